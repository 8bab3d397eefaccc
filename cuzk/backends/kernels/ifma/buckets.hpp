// The XYZZ additions of ../buckets.hpp, eight at a time.
#pragma once
#include "../buckets.hpp"
#include "pairs.hpp"

namespace cuzk::ifma {

// a·b - c·d with one reduction, for curve.hpp.
template <int BOUND>
WIDE Lanes<1> determinant(const Lanes<1>& a, const Lanes<1, BOUND>& b, const Lanes<1>& c,
                          const Lanes<1>& d) {
  Lanes<1, bound_after_reduction(BOUND + 2)> x;
  multiply(x.parts[0], a.parts[0], b.parts[0], (-c).parts[0], d.parts[0]);
  return x;
}

template <class F>
WIDE Xyzz<Lanes<DEGREE_OF<F>>> load_sums(Xyzz<F>* const* sums) {
  using Wide = Lanes<DEGREE_OF<F>>;
  return {Wide::load(sums), Wide::load(sums, 1), Wide::load(sums, 2), Wide::load(sums, 3)};
}

// These give zz = 0 in a lane where an XYZZ point is infinity, or the two are equal or opposite.
template <class Wide>
WIDE void add_unless_special(Xyzz<Wide>& sum, const Affine<Wide>& q) {
  sum.add_distinct(q.x * sum.zz - sum.x, q.y * sum.zzz - sum.y);
}

template <class Wide>
WIDE void add_unless_special(Xyzz<Wide>& sum, const Xyzz<Wide>& q) {
  const auto [p, r] = sum.align_with(q);
  sum.add_distinct(p, r);
}

// Adds a term to the sum of each `wanted` lane, and gives the lanes that it left to the caller.
template <class F, class Terms>
WIDE Mask add_to_sums(Xyzz<F>* const* sums, const Terms& terms, Mask wanted) {
  auto sum = load_sums(sums);
  add_unless_special(sum, terms);
  const Mask done = wanted & ~sum.zz.zeros();
  Xyzz<F> unwanted, *to[WIDTH];
  UNROLL for (u32 lane = 0; lane < WIDTH; lane++)
    to[lane] = done >> lane & 1 ? sums[lane] : &unwanted;
  sum.x.store(to), sum.y.store(to, 1), sum.zz.store(to, 2), sum.zzz.store(to, 3);
  return wanted & ~done;
}

// The parts of some threads' stretches that each lie in one bucket, in order.
template <class F>
class Segments {
  const BucketList list;
  Xyzz<F>* const buckets;
  Head<F>* const heads;
  const u32 length = list.start(list.buckets), each, end_thread;
  u32 thread, bucket = 0, at = 0, end = 0;

 public:
  struct Segment {
    u32 at, stop;
    Xyzz<F>* out;  // null once there are no more
  };

  Segments(const BucketList& list, Xyzz<F>* buckets, Head<F>* heads, Items own, u32 threads)
      : list(list), buckets(buckets), heads(heads), each(list.stretch(threads)),
        end_thread(own.end), thread(own.begin) {}

  u32 last() const { return length - 1; }

  Segment next() {
    if (at < end) {
      bucket = list.find(at, bucket + 1);
      return take(buckets + bucket);
    }
    while (thread < end_thread) {
      Head<F>& head = heads[thread];
      at = list.start(0) + thread++ * each, end = smaller(at + each, length);
      head.bucket = head.rank = NOTHING;
      if (at >= end) continue;
      head.bucket = bucket = list.find(at, 0);
      head.rank = list.rank(thread - 1, bucket, each), head.sum = {};
      return take(&head.sum);
    }
    return {};
  }

 private:
  Segment take(Xyzz<F>* out) {
    const u32 first = at;
    at = smaller(list.start(bucket + 1), end);
    return {first, at, out};
  }
};

template <class F>
u32 entry_at(const StripedPoints<F>&, u32 at) {
  return at;
}

template <class F>
u32 entry_at(const ListedPoints<F>& points, u32 at) {
  return points.entry(at);
}

// Each lane sums a segment, and takes the next one when that ends.
template <class F, class Source>
class StretchAdder {
  static constexpr u32 AHEAD = 64;
  static constexpr u32 FEWEST_LANES = 3;  // that are quicker together than alone
  const Source points;
  Segments<F> segments;
  typename Segments<F>::Segment own[WIDTH];
  Xyzz<F> sums[WIDTH] = {};

 public:
  StretchAdder(const Source& points, const Segments<F>& all) : points(points), segments(all) {
    for (u32 lane = 0; lane < WIDTH; lane++) take_segment(lane);
  }

  WIDE_OUTLINE void run() {
    Xyzz<F>* addresses[WIDTH];
    for (u32 lane = 0; lane < WIDTH; lane++) addresses[lane] = sums + lane;
    for (;;) {
      Addends<F> terms;
      Mask working = 0;
      for (u32 lane = 0; lane < WIDTH; lane++) {
        const u32 entry = next_term(lane);
        terms.set(lane, points, entry);
        working |= (entry != NOTHING) << lane;
      }
      if (!working) return;
      u32 left = working;
      if (count_ones(working) >= FEWEST_LANES)
        left = add_to_sums(addresses, Affine<Lanes<DEGREE_OF<F>>>{terms.x(), terms.y()}, working);
      for (; left; left &= left - 1) add_last_term_alone(__builtin_ctz(left));
    }
  }

 private:
  void take_segment(u32 lane) {
    own[lane] = segments.next();
    if (!own[lane].out) return;
    sums[lane] = *own[lane].out;
    prefetch(own[lane].out + WIDTH, sizeof *sums);
  }

  // Goes on until the lane has a finite sum and a finite term, or else has finished.
  OUTLINE u32 next_term(u32 lane) {
    Xyzz<F>& sum = sums[lane];
    for (auto& segment = own[lane]; segment.out;) {
      if (segment.at == segment.stop) {
        *segment.out = sum;
        take_segment(lane);
        continue;
      }
      const u32 at = segment.at++, ahead = smaller(at + AHEAD, segments.last());
      prefetch(address_of(points, entry_at(points, ahead)), sizeof(Affine<F>));
      if (address_of(points, entry_at(points, at))->is_infinity()) continue;
      if (!sum.is_infinity()) return entry_at(points, at);
      const Affine<F> first = points[at];
      sum = {first.x, first.y, F::one(), F::one()};
    }
    return NOTHING;
  }

  OUTLINE void add_last_term_alone(u32 lane) { sums[lane] += points[own[lane].at - 1]; }
};

}  // namespace cuzk::ifma
