// The affine additions of ../pairs.hpp, eight at a time.
#pragma once
#include <memory>

#include "../pairs.hpp"
#include "tower.hpp"

namespace cuzk::ifma {

template <class F>
constexpr int DEGREE_OF = sizeof(F) / sizeof(Fp);

template <class F>
inline const Affine<F> AT_INFINITY = {};

template <class F>
const Affine<F>* address_of(const StripedPoints<F>& points, u32 entry) {
  return entry == NOTHING ? &AT_INFINITY<F> : reinterpret_cast<Affine<F>*>(points.quads) + entry;
}

template <class F>
const Affine<F>* address_of(const ListedPoints<F>& points, u32 entry) {
  return entry == NOTHING ? &AT_INFINITY<F> : points.bases + (entry & ~NEGATED);
}

// A point for each lane.
template <class F>
struct Addends {
  const Affine<F>* at[WIDTH];
  Mask negated = 0;

  template <class Source>
  WIDE void set(u32 lane, const Source& points, u32 entry) {
    at[lane] = address_of(points, entry);
    negated |= (entry >= NEGATED && entry != NOTHING) << lane;
  }

  WIDE auto x() const { return Lanes<DEGREE_OF<F>>::load(at); }

  WIDE auto y() const {
    const auto y = Lanes<DEGREE_OF<F>>::load(at, 1);
    return select(negated, -y, y);
  }
};

// The inverse of each lane, none of which is zero.
template <class F>
WIDE_OUTLINE Lanes<DEGREE_OF<F>> invert_lanes(const Lanes<DEGREE_OF<F>>& lanes) {
  F values[WIDTH], before[WIDTH], *addresses[WIDTH], product = F::one();
  for (u32 lane = 0; lane < WIDTH; lane++) addresses[lane] = values + lane;
  lanes.store(addresses);
  for (u32 lane = 0; lane < WIDTH; lane++) before[lane] = product, product = product * values[lane];
  F reciprocal = inverse(product);
  for (u32 lane = WIDTH; lane--;) {
    const F value = values[lane];
    values[lane] = reciprocal * before[lane];
    reciprocal = reciprocal * value;
  }
  return lanes.load(addresses);
}

// Each lane has its own product of denominators. A batch is as many sums as share an inversion; it
// is small enough for what the way forward leaves for the way back to stay in the cache.
template <class F>
class PairAdder {
  static constexpr int DEGREE = DEGREE_OF<F>;
  static constexpr u32 STEPS = 128 / DEGREE, AHEAD = 3 * WIDTH;
  template <int BOUND = 1>
  using Wide = Lanes<DEGREE, BOUND>;
  using Product = Wide<2>;

  // Eight sums on their way. Where there is no slope, the sum is (x1, y1) and the run is one.
  struct Step {
    Wide<> x1;
    Wide<2> y1;
    Wide<3> run, scaled_rise;  // the rise times the runs before it
    Mask chord, sloped;
    u32 first;
  };

  const std::unique_ptr<Step[]> steps{new Step[STEPS]};
  const Wide<> one = Wide<>::all(F::one());

 public:
  WIDE PairAdder() {}

  // The way back through one batch alternates with the way forward through the next, which spreads
  // the reads from memory evenly, and hands each slot on while it is in the nearest cache.
  template <class Source>
  WIDE void add(const Source& points, Affine<F>* out, u32 next, u32 end) {
    Product reciprocal;
    for (u32 flip = 0, unfinished = 0; next < end || unfinished; flip ^= STEPS - 1) {
      Product product = one;
      u32 begun = 0;
      for (u32 k = 0; k < STEPS; k++) {
        Step& step = steps[k ^ flip];
        prefetch(points, next + AHEAD, end);
        if (STEPS - k <= unfinished) finish(step, reciprocal, out, end);
        if (next < end) begin(step, product, points, next, end), next += WIDTH, begun++;
      }
      if ((unfinished = begun)) reciprocal = invert_lanes<F>(product);
    }
  }

 private:
  template <class Source>
  WIDE static void prefetch(const Source& points, u32 first, u32 end) {
    for (u32 i = first; i < smaller(first + WIDTH, end); i++) {
      const Pair pair = points.pair(i);
      ifma::prefetch(address_of(points, pair.left), sizeof(Affine<F>));
      ifma::prefetch(address_of(points, pair.right), sizeof(Affine<F>));
    }
  }

  template <class Source>
  WIDE_OUTLINE void begin(Step& step, Product& product, const Source& points, u32 first,
                          u32 end) const {
    step.first = first;
    Addends<F> left, right;
    UNROLL for (u32 lane = 0; lane < WIDTH; lane++) {
      const Pair pair = first + lane < end ? points.pair(first + lane) : Pair{NOTHING, NOTHING};
      left.set(lane, points, pair.left), right.set(lane, points, pair.right);
    }
    const Wide<> x1 = left.x(), x2 = right.x();
    const Mask only_right = x1.zeros(), finite = ~(only_right | x2.zeros());
    const Mask vertical = finite & x1.equals(x2);
    step.chord = step.sloped = finite & ~vertical;
    step.x1 = select(only_right, x2, x1);
    step.run = select(step.chord, x2 - x1, one);
    const Wide<2> y1 = left.y(), y2 = right.y();
    step.y1 = select(only_right, y2, y1);
    Wide<5> rise = y2 - y1;
    if (vertical) double_or_cancel(step, rise, vertical);
    step.scaled_rise = product * rise;
    product = product * step.run;
  }

  WIDE_OUTLINE static void double_or_cancel(Step& step, Wide<5>& rise, Mask vertical) {
    const Wide<> run = step.y1 + step.y1 + rise, xx = step.x1.square();
    const Mask opposite = vertical & run.zeros(), equal = vertical & ~opposite;
    step.sloped |= equal;
    step.run = select(equal, run, step.run);
    rise = select(equal, xx + xx + xx, rise);
    step.x1 = select(opposite, Wide<>{}, step.x1);
    step.y1 = select(opposite, Wide<>{}, step.y1);
  }

  WIDE_OUTLINE static void finish(const Step& step, Product& reciprocal, Affine<F>* out, u32 end) {
    const u32 first = step.first;
    Affine<F> unwanted, *to[WIDTH];
    UNROLL for (u32 lane = 0; lane < WIDTH; lane++)
      to[lane] = first + lane < end ? out + first + lane : &unwanted;
    if (first >= AHEAD) ifma::prefetch(out + first - AHEAD, WIDTH * sizeof(Affine<F>));
    const auto slope = reciprocal * step.scaled_rise;
    reciprocal = reciprocal * step.run;
    const auto x1_and_x2 = step.x1 + step.x1 + select(step.chord, step.run, Wide<>{});
    const Wide<> x3 = select(step.sloped, slope.square() - x1_and_x2, step.x1);
    x3.store(to);
    const Wide<> y3 = select(step.sloped, slope * (step.x1 - x3) - step.y1, step.y1);
    y3.store(to, 1);
  }
};

}  // namespace cuzk::ifma
