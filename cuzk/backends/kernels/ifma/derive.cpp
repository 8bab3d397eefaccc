// The kernels of derive.cu that take the time, for AVX-512 IFMA: glv.hpp's steps, on eight points.
// The formulas give z = 0 in a lane that meets infinity, or equal or opposite points, and such a
// lane is done again on its own.
#ifdef __x86_64__
#include "vector.hpp"

#include "derive.cu"
#include "tower.hpp"

namespace cuzk::ifma {
namespace {

using derive::Sum;
using glv::Constants;
using Wide = Lanes<1, 2>;

struct Point {
  Wide x, y;
};

struct Orbit {
  Wide x[3], y[2];

  WIDE_OUTLINE void set(const Point& point, const Wide& beta) {
    const Wide image = point.x * beta;
    x[0] = point.x, x[1] = image, x[2] = -(point.x + image), y[0] = point.y, y[1] = -point.y;
  }

  WIDE Point times_unit(u32 unit) const { return {x[unit / 2], y[unit % 2]}; }
};

struct Jacobian {
  Wide x, y, z;

  WIDE_OUTLINE void twice() {
    const auto yy = y.square();
    const auto b = yy + yy;
    const auto a = x.square();
    const auto c = b.square(), d = (x + x) * b;
    const auto e = a + a + a;
    z = (y + y) * z;
    x = e.square() - (d + d);
    y = e * (d - x) - (c + c);
  }

  // Returns the factor by which z grew.
  WIDE_OUTLINE Wide add(const Point& q) {
    const auto zz = z.square();
    const Wide h = q.x * zz - x, r = zz * z * q.y - y;
    const auto hh = h.square(), hhh = h * hh, v = x * hh;
    z = z * h;
    x = r.square() - (hhh + v + v);
    y = r * (v - x) - y * hhh;
    return h;
  }

  WIDE_OUTLINE void take(Mask lanes, const Jacobian& other) {
    x = select(lanes, other.x, x), y = select(lanes, other.y, y), z = select(lanes, other.z, z);
  }
};

WIDE_OUTLINE Point load_point(const Sum* const* points) {
  return {Lanes<1>::load(points, 0), Lanes<1>::load(points, 1)};
}

// Stores the first `count` lanes' multiples of `origins`. Returns those that have z = 0 instead.
WIDE_OUTLINE Mask store_beside(const Jacobian& sum, const Sum* const* origins, Sum* const* out,
                               u32 count) {
  const auto squared = sum.z.square();
  const Lanes<1> parts[] = {sum.x, sum.y, Lanes<1>::load(origins, 2) * squared,
                            Lanes<1>::load(origins, 3) * squared * sum.z};
  const Mask wanted = (1u << count) - 1, special = parts[2].zeros() & wanted;
  Sum unwanted, *targets[WIDTH];
  for (u32 lane = 0; lane < WIDTH; lane++)
    targets[lane] = (wanted & ~special) >> lane & 1 ? out[lane] : &unwanted;
  for (u32 i = 0; i < 4; i++) parts[i].store(targets, i);
  return special;
}

WIDE_OUTLINE Wide fill_table(Orbit* table, const Point& point, const Constants& constants) {
  const Wide one = Lanes<1>::all(Fp::one()), beta = Lanes<1>::all(constants.beta);
  Point entries[glv::ENTRIES] = {point};
  Wide growth[glv::ENTRIES] = {one};
  table[0].set(point, beta);
  Jacobian entry{point.x, point.y, one};
  entry.twice();
  for (u32 i = 1; i < glv::ENTRIES; i++) {
    growth[i] = i > 1 ? entry.add(table[0].times_unit(constants.steps[i - 2])) : entry.z;
    entries[i] = {entry.x, entry.y};
  }
  Wide scale = one;
  for (u32 i = glv::ENTRIES; i--;) {
    const auto squared = scale.square();
    table[i].set({entries[i].x * squared, entries[i].y * squared * scale}, beta);
    scale = scale * growth[i];
  }
  return entry.z;
}

WIDE_OUTLINE Jacobian multiply_lanes(const Point& point, const u64* const* scalars,
                                     const Constants& constants) {
  glv::u8 digits[WIDTH][glv::DIGITS] = {};
  u32 count = 0;
  for (u32 lane = 0; lane < WIDTH; lane++) {
    if (lane && scalars[lane] == scalars[lane - 1])
      __builtin_memcpy(digits[lane], digits[lane - 1], glv::DIGITS);
    else count = std::max(count, glv::recode(scalars[lane], constants, digits[lane]));
  }
  Orbit table[glv::ENTRIES];
  const Wide shared_z = fill_table(table, point, constants), one = Lanes<1>::all(Fp::one());
  Jacobian sum{};
  Mask started = 0;
  for (u32 i = count; i--;) {
    Point term{};
    Mask adding = 0;
    for (u32 lane = 0; lane < WIDTH; lane++) {
      const auto digit = constants.digits[digits[lane][i]];
      term.x = select(1 << lane, table[digit.entry].x[digit.unit / 2], term.x);
      term.y = select(1 << lane, table[digit.entry].y[digit.unit % 2], term.y);
      adding |= (digits[lane][i] != 0) << lane;
    }
    Jacobian added = sum;
    added.add(term);
    sum.take(adding & started, added);
    sum.take(adding & ~started, {term.x, term.y, one});
    started |= adding;
    for (u32 left = i ? 3 : 0; left; left--) sum.twice();
  }
  sum.z = sum.z * shared_z;
  return sum;
}

WIDE_OUTLINE void scale_rows(Items items, Sum* points, u64 width, const u32* targets,
                             const u32* sources, const u64* scalars, const Constants* constants) {
  for (u64 first = items.begin; first < items.end; first += WIDTH) {
    Sum *in[WIDTH], *out[WIDTH];
    const u64* factors[WIDTH];
    for (u32 lane = 0; lane < WIDTH; lane++) {
      const u64 i = smaller(first + lane, items.end - 1), r = i / width;
      in[lane] = points + (sources ? sources[r] : r) * width + i % width;
      out[lane] = points + (targets ? targets[r] : r) * width + i % width;
      factors[lane] = scalars + 4 * r;
    }
    const Jacobian sum = multiply_lanes(load_point(in), factors, *constants);
    const Mask special = store_beside(sum, in, out, smaller<u64>(WIDTH, items.end - first));
    for (u64 lane = 0, i = first; lane < WIDTH; lane++, i++)
      if (special >> lane & 1)
        derive::scale_rows({i, i + 1}, points, width, targets, sources, scalars, constants);
  }
}

WIDE_OUTLINE Jacobian multiply_lanes_by_seed(const Point& point, u32 unit, const Fp& beta) {
  Orbit orbit;
  orbit.set(point, Lanes<1>::all(beta));
  const Point term = orbit.times_unit(unit);
  Jacobian sum{term.x, term.y, Lanes<1>::all(Fp::one())};
  for (u32 bit = 63; bit--;) {
    sum.twice();
    if (glv::CURVE_SEED >> bit & 1) sum.add(term);
  }
  return sum;
}

WIDE_OUTLINE void turn_rows(Items items, Sum* points, u64 width, const u32* rows, u64 unit,
                            const Constants* constants) {
  for (u64 first = items.begin; first < items.end; first += WIDTH) {
    Sum* lanes[WIDTH];
    for (u32 lane = 0; lane < WIDTH; lane++) {
      const u64 i = smaller(first + lane, items.end - 1);
      lanes[lane] = points + rows[i / width] * width + i % width;
    }
    const Jacobian sum = multiply_lanes_by_seed(load_point(lanes), unit, constants->beta);
    const Mask special = store_beside(sum, lanes, lanes, smaller<u64>(WIDTH, items.end - first));
    for (u64 lane = 0, i = first; lane < WIDTH; lane++, i++)
      if (special >> lane & 1) derive::turn_rows({i, i + 1}, points, width, rows, unit, constants);
  }
}

[[maybe_unused]] const bool replaced = available() && [] {
  REPLACE(derive, scale_rows, scale_rows);
  REPLACE(derive, turn_rows, turn_rows);
  return true;
}();

}  // namespace
}  // namespace cuzk::ifma
#endif
