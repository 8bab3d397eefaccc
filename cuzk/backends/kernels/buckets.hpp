// Adding a sorted list of points into buckets, in XYZZ form, and folding the buckets.
#pragma once
#include "pairs.hpp"

namespace cuzk {

template <class F>
INLINE auto lockstep(const Xyzz<F>& p) {
  return Xyzz<decltype(lockstep(p.x).square())>{lockstep(p.x), lockstep(p.y), lockstep(p.zz),
                                                lockstep(p.zzz)};
}

template <class F>
INLINE auto settled(const Xyzz<F>& p) {
  return Xyzz<decltype(settled(p.x).square())>{settled(p.x), settled(p.y), settled(p.zz),
                                               settled(p.zzz)};
}

// For points that may be equal or opposite. It is rare, and any lane may call it alone.
template <class F>
OUTLINE void add_carefully(Xyzz<F>* sum, const Xyzz<F>* q) {
  *sum += *q;
}

// Bucket b's points lie from starts[b] >> shift up to the next bucket's.
struct BucketList {
  const u32* starts;
  u32 buckets, shift;

  INLINE u32 start(u32 bucket) const { return starts[bucket] >> shift; }
  INLINE u32 stretch(u32 threads) const { return (start(buckets) - start(0)) / threads + 1; }

  // Among the stretches that begin in a bucket.
  INLINE u32 rank(u32 thread, u32 bucket, u32 stretch) const {
    return thread - (start(bucket) - start(0) + stretch - 1) / stretch;
  }

  // The bucket that has this place. It is not before `low`, and most often near it.
  INLINE u32 find(u32 at, u32 low) const {
    u32 high = low;
    for (u32 step = 1; start(high + 1) <= at; step *= 2)
      low = high + 1, high = smaller(high + step, buckets - 1);
    while (low < high) {
      const u32 middle = (low + high) / 2;
      if (start(middle + 1) > at) high = middle;
      else low = middle + 1;
    }
    return low;
  }
};

// Each thread takes an equal stretch of the list, however full the buckets are. Its first bucket
// may be shared with threads before it, so its sum for that one is set aside as a head.
template <class F>
struct Head {
  Xyzz<F> sum;
  u32 bucket, rank;  // among that bucket's heads; both NOTHING if the stretch is empty
};

// Adds to what the buckets hold.
template <class F, class Source>
INLINE void add_stretch(const Source& points, const BucketList& list, Xyzz<F>* buckets,
                        Head<F>* heads, u32 thread, u32 threads) {
  const u32 each = list.stretch(threads);
  u32 at = list.start(0) + thread * each, bucket = NOTHING, rank = NOTHING, stop = at;
  const u32 end = smaller(at + each, list.start(list.buckets));
  if (at < end) {
    bucket = list.find(at, 0);
    rank = list.rank(thread, bucket, each);
    stop = smaller(list.start(bucket + 1), end);
  }
  heads[thread].bucket = bucket, heads[thread].rank = rank;

  Xyzz<F>* out = &heads[thread].sum;
  auto sum = lockstep(Xyzz<F>{});
  bool empty = true, working = at < end;
  for (Affine<F> q{};;) {
    // Each lane goes on alone until it has two points to add. One that has finished adds junk.
    while (working) {
      if (at == stop) {
        *out = empty ? Xyzz<F>{} : settled(sum);
        working = at < end;
        if (!working) break;
        bucket = list.find(at, bucket + 1);
        stop = smaller(list.start(bucket + 1), end), out = buckets + bucket;
        const Xyzz<F> held = *out;
        sum = lockstep(held), empty = held.is_infinity();
      }
      q = points[at];
      if (!q.is_infinity()) {
        if (!empty) break;
        sum = lockstep(Xyzz<F>{q.x, q.y, F::one(), F::one()}), empty = false;
      }
      at++;
    }
    if (!in_any_lane(working)) return;

    const auto p = lockstep(q.x) * sum.zz - sum.x, r = lockstep(q.y) * sum.zzz - sum.y;
    const bool unusual = working && may_be_zero(p);
    if (!in_any_lane(unusual)) {
      sum.add_distinct(p, r), at++;
    } else if (unusual) {
      const Affine<F> again = points[at++];
      Xyzz<F> total = settled(sum), other{again.x, again.y, F::one(), F::one()};
      add_carefully(&total, &other);
      sum = lockstep(total), empty = total.is_infinity();
    }
  }
}

// *sum += *q, in the lanes that are `wanted`.
template <class F>
INLINE void add_in_lockstep(Xyzz<F>* sum, const Xyzz<F>* q, bool wanted) {
  Xyzz<F> left{}, right{};
  if (wanted) left = *sum, right = *q;
  if (wanted && left.is_infinity()) *sum = right;
  wanted &= !left.is_infinity() & !right.is_infinity();
  if (!in_any_lane(wanted)) return;

  auto total = lockstep(left);
  const auto [p, r] = total.align_with(lockstep(right));
  const bool unusual = may_be_zero(p);
  total.add_distinct(p, r);
  if (wanted && unusual) add_carefully(sum, q);
  else if (wanted) *sum = settled(total);
}

}  // namespace cuzk
