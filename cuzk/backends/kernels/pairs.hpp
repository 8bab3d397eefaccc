// Many affine additions that share an inversion (Montgomery's trick): 5M + 1S each.
#pragma once
#include "curve.hpp"
#include "indexing.hpp"

namespace cuzk {

// Each source of points says with `pair(i)` which two make up sum i.
struct alignas(8) Pair {
  u32 left, right;
};

// An array in which LANES neighbouring points are interleaved, 16 bytes at a time, so that a
// warp's accesses coalesce. Its length is a multiple of LANES.
template <class F>
struct StripedPoints {
  static constexpr u32 QUADS = sizeof(F) / sizeof(Quad);
  Quad* quads;

  INLINE Pair pair(u32 i) const { return {2 * i, 2 * i + 1}; }
  INLINE F x(u32 i) const { return get(start(i)); }
  INLINE F y(u32 i) const { return get(start(i) + QUADS * LANES); }
  INLINE void set_x(u32 i, const F& x) const { set(start(i), x); }
  INLINE void set_y(u32 i, const F& y) const { set(start(i) + QUADS * LANES, y); }
  INLINE Affine<F> operator[](u32 i) const { return {x(i), y(i)}; }
  INLINE void prefetch(u32) const {}

  INLINE Quad* start(u32 i) const {
    return quads + u64(i / LANES) * (2 * QUADS * LANES) + i % LANES;
  }

  INLINE static F get(const Quad* from) {
    F value;
    UNROLL for (u32 k = 0; k < QUADS; k++) reinterpret_cast<Quad*>(&value)[k] = from[k * LANES];
    return value;
  }

  INLINE static void set(Quad* to, const F& value) {
    UNROLL for (u32 k = 0; k < QUADS; k++) to[k * LANES] = reinterpret_cast<const Quad*>(&value)[k];
  }
};

template <class F>
struct ListedPoints {
  const Affine<F>* bases;
  const Pair* entries;

  INLINE Pair pair(u32 i) const { return entries[i]; }
  INLINE F x(u32 entry) const { return entry == NOTHING ? F::zero() : bases[entry & ~NEGATED].x; }

  INLINE F y(u32 entry) const {
    const F y = entry == NOTHING ? F::zero() : bases[entry & ~NEGATED].y;
    return entry & NEGATED ? -y : y;
  }

  // Only for the CPU: on an H100, prefetching made these additions a third slower.
  INLINE void prefetch(u32 i) const {
#ifndef __CUDACC__
    for (const u32 entry : {entries[i].left, entries[i].right})
      for (u32 at = 0; entry != NOTHING && at < sizeof(Affine<F>); at += 64)
        __builtin_prefetch(reinterpret_cast<const char*>(bases + (entry & ~NEGATED)) + at);
#endif
  }
};

// Whether two points with these x-coordinates lie on a chord that is not vertical.
template <class F>
INLINE bool on_chord(const F& x1, const F& x2) {
  return !(x1.is_zero() | x2.is_zero() | (x1 == x2));
}

template <class F>
OUTLINE F tangent_rise(F x) {
  F xx = x.square();
  return xx + xx + xx;
}

// One thread's share of out[i] = the sum of pair i, for `sums` values of i, a multiple of LANES.
// Going forward, out[i].x takes the product of the denominators before it. Going back, each
// denominator's inverse comes from that and from the inverse of the whole product.
//
//   P or Q is infinity   the other; no denominator
//   P = -Q               infinity; no denominator
//   P = Q                slope 3x² / 2y
//   otherwise            slope (y2 - y1) / (x2 - x1)
template <class F, class Source>
INLINE void add_share(const Source& points, StripedPoints<F> out, u32 sums, u32 thread,
                      u32 threads) {
  constexpr u32 AHEAD = 8;
  const u32 warp = thread / LANES, warps = threads / LANES;
  const u32 first = u64(sums / LANES) * warp / warps * LANES + thread % LANES;
  const u32 end = u64(sums / LANES) * (warp + 1) / warps * LANES + thread % LANES;

  F product = F::one();
  NO_UNROLL for (u32 i = first; i < end; i += LANES) {
    const Pair pair = points.pair(i);
    const F x1 = points.x(pair.left), x2 = points.x(pair.right);
    if (i + AHEAD < end) points.prefetch(i + AHEAD);
    F run = x2 - x1;
    if (!on_chord(x1, x2)) {
      if (x1.is_zero() | x2.is_zero()) continue;
      run = points.y(pair.left) + points.y(pair.right);
      if (run.is_zero()) continue;
    }
    out.set_x(i, product);
    product = product * run;
  }
  if (first == end) return;

  F reciprocal = inverse(product);
  NO_UNROLL for (u32 i = end; i > first;) {
    i -= LANES;
    const Pair pair = points.pair(i);
    F x1 = points.x(pair.left), y1 = points.y(pair.left);
    const F x2 = points.x(pair.right), y2 = points.y(pair.right);
    if (i >= first + AHEAD) points.prefetch(i - AHEAD);
    F run = x2 - x1, rise = y2 - y1;
    bool sloped = on_chord(x1, x2);
    if (!sloped && x1.is_zero()) {
      x1 = x2, y1 = y2;
    } else if (!sloped && !x2.is_zero()) {
      run = y1 + y2;
      sloped = !run.is_zero();
      if (sloped) rise = tangent_rise(x1);
      else x1 = y1 = F::zero();
    }
    if (sloped) {
      const F over_run = reciprocal * out.x(i);
      reciprocal = reciprocal * run;
      const F slope = rise * over_run;
      const F x3 = slope.square() - x1 - x2;
      y1 = slope * (x1 - x3) - y1;
      x1 = x3;
    }
    out.set_x(i, x1);
    out.set_y(i, y1);
  }
}

}  // namespace cuzk
