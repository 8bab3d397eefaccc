// Products of many optimal ate pairings.
//
// A Miller loop squares, and multiplies by a line, for each bit of the curve's parameter. In a
// product, each step's lines can be multiplied first, over all pairs at once. The squarings are
// then done once for the whole product, on the host, with the final exponentiation.
#include "curve.hpp"
#include "field/fp12.hpp"
#include "kernel.hpp"

namespace cuzk::pairing {
constexpr char MODULE[] = "pairing";

// The curve's parameter is z = -Z. Below its top bit are 63 doublings and 5 additions.
constexpr u64 Z = 0xd201000000010000;
constexpr u32 STEPS = 68;
// How many factors one thread multiplies.
constexpr u32 RUN = 8;

// At the point (x, y) of G1, its value is constant + by_x·x·s + by_y·y·s·t.
struct Line {
  E2 constant, by_x, by_y;
};

// A multiple of a point of G2, as (x/z, y/z). The formulas are from Costello, Lange and Naehrig,
// "Faster pairing computations on curves with high-degree twists", 2010.
struct Walk {
  E2 x, y, z;

  INLINE Line tangent() {
    const E2 yy = square(y), zz = square(z), yz2 = square(y + z) - yy - zz;
    const E2 e = thrice(twice(twice(times_xi(zz)))), f = thrice(e);  // 3·b·z², for b = 4·ξ
    const Line line{e - yy, thrice(square(x)), -yz2};
    x = twice(x * y) * (yy - f);
    y = square(yy + f) - thrice(square(twice(e)));
    z = twice(twice(yy * yz2));
    return line;
  }

  INLINE Line chord(const E2& qx, const E2& qy) {
    const E2 rise = y - qy * z, run = x - qx * z;
    const E2 rr = square(run), rrr = run * rr, g = x * rr, h = rrr + z * square(rise) - twice(g);
    x = run * h;
    y = rise * (g - h) - rrr * y;
    z = z * rrr;
    return {rise * qx - run * qy, -rise, run};
  }
};

// The lines of `count` points of each vector, by vector, step and point.
KERNEL(trace_lines, const Affine<Fp2>* const* vectors, u64 first, u64 count, Line* lines) {
  FOR_EACH(i) {
    const Affine<Fp2>& q = vectors[i / count][first + i % count];
    Line* line = lines + i / count * STEPS * count + i % count;
    if (q.is_infinity()) {
      NO_UNROLL for (u32 step = 0; step < STEPS; step++) line[step * count] = {E2::one(), {}, {}};
      continue;
    }
    Walk walk{{q.x}, {q.y}, E2::one()};
    NO_UNROLL for (int bit = 62; bit >= 0; bit--) {
      *line = walk.tangent(), line += count;
      if (Z >> bit & 1) *line = walk.chord({q.x}, {q.y}), line += count;
    }
  }
}

// A vector in G1, and the number of the vector in G2 that it is paired with.
struct Factor {
  const Affine<Fp>* points;
  u64 partner;
};

// Multiplies the lines' values in runs. Items go by factor, step and run.
KERNEL(multiply_lines, const Factor* factors, u64 first, u64 count, const Line* lines, Fp12* out) {
  const u64 runs = (count + RUN - 1) / RUN;
  FOR_EACH(i) {
    const Factor factor = factors[i / runs / STEPS];
    const Line* row = lines + (factor.partner * STEPS + i / runs % STEPS) * count;
    Fp12& product = out[i];  // On the stack, the driver would reserve room for every thread's.
    product = Fp12::one();
    NO_UNROLL for (u64 at = i % runs; at < count; at += runs) {
      const Affine<Fp>& p = factor.points[first + at];
      if (p.is_infinity()) continue;
      const E2 b = row[at].by_x * p.x, c = row[at].by_y * p.y;
      if (at < runs) product.c0.c0 = row[at].constant, product.c0.c1 = b, product.c1.c1 = c;
      else product.multiply_sparse(row[at].constant, b, c);
    }
  }
}

// Shortens each row of `count` values to its runs' products.
KERNEL(multiply_runs, const Fp12* in, u64 count, Fp12* out) {
  const u64 runs = (count + RUN - 1) / RUN;
  FOR_EACH(i) {
    const Fp12* row = in + i / runs * count;
    out[i] = row[i % runs];
    NO_UNROLL for (u64 at = i % runs + runs; at < count; at += runs) out[i] *= row[at];
  }
}

}  // namespace cuzk::pairing

#ifndef __CUDACC__
#include "field/gt.hpp"
#endif
