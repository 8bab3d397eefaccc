// Many affine additions that share an inversion (Montgomery's trick): 5M + 1S each.
#pragma once
#include "curve.hpp"
#include "indexing.hpp"

namespace cuzk {

// An array in which LANES neighbouring values are interleaved, 16 bytes at a time, so that a
// warp's accesses coalesce. Its length is a multiple of LANES.
template <class F, u32 PARTS>
struct Striped {
  static constexpr u32 QUADS = sizeof(F) / sizeof(Quad);
  Quad* quads;

  INLINE Quad* start(u32 i, u32 part) const {
    return quads + (u64(i / LANES) * PARTS + part) * (QUADS * LANES) + i % LANES;
  }

  INLINE F get(u32 i, u32 part = 0) const {
    F value;
    const Quad* from = start(i, part);
    UNROLL for (u32 k = 0; k < QUADS; k++) reinterpret_cast<Quad*>(&value)[k] = from[k * LANES];
    return value;
  }

  // Asks for the first `parts` of all LANES values beside i, `sharing` threads doing so together.
  INLINE void prefetch(u32 i, u32 parts, u32 sharing) const {
#ifdef __CUDACC__
    const u32 share = parts * sizeof(F) * LANES / sharing;
    const char* bytes = reinterpret_cast<const char*>(start(i - i % LANES, 0)) + threadIdx.x % sharing * share;
    if (PREFETCH)
      UNROLL for (u32 at = 0; at < share; at += 128) asm volatile("prefetch.global.L2 [%0];" ::"l"(bytes + at));
#endif
  }

  INLINE void set(u32 i, u32 part, const F& value) const {
    Quad* to = start(i, part);
    UNROLL for (u32 k = 0; k < QUADS; k++) to[k * LANES] = reinterpret_cast<const Quad*>(&value)[k];
  }
};

// A source of points. `pair(i)` names the two that make up sum i.
struct alignas(8) Pair {
  u32 left, right;
};

template <class F>
struct StripedPoints : Striped<F, 2> {
  INLINE Pair pair(u32 i) const { return {2 * i, 2 * i + 1}; }
  INLINE F x(u32 i) const { return this->get(i, 0); }
  INLINE F y(u32 i) const { return this->get(i, 1); }
  INLINE Affine<F> operator[](u32 i) const { return {x(i), y(i)}; }
  INLINE void prefetch(u32 i, u32 parts) const { Striped<F, 2>::prefetch(2 * i, parts, LANES / 2); }
};

// A point of a key. Those at odd indices have y first, which puts every x of G1 within one
// 64-byte burst of the GPU's memory.
template <class F>
struct Base {
  F parts[2];

  INLINE static u32 x_part(u32 index) { return index % 2 * SWAP; }
  INLINE void set(u32 index, const Affine<F>& p) { parts[x_part(index)] = p.x, parts[1 - x_part(index)] = p.y; }
};

template <class F>
struct ListedPoints {
  const Base<F>* bases;
  const Pair* entries;

  INLINE Pair pair(u32 i) const { return entries[i]; }
  INLINE F x(u32 entry) const { return coordinate(entry, Base<F>::x_part(entry)); }

  INLINE F y(u32 entry) const {
    const F y = coordinate(entry, 1 - Base<F>::x_part(entry));
    return entry & NEGATED ? -y : y;
  }

  INLINE F coordinate(u32 entry, u32 part) const {
    return entry == NOTHING ? F::zero() : bases[entry & ~NEGATED].parts[part];
  }

  // On the GPU this would fetch whole lines, and the extra traffic costs more than the wait.
  INLINE void prefetch(u32 i, u32) const {
#ifndef __CUDACC__
    for (const u32 entry : {entries[i].left, entries[i].right})
      for (u32 at = 0; entry != NOTHING && at < sizeof(Base<F>); at += 64)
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

// Sets out[i] to the sum of pair i, for `steps` values of i that start at `first`, LANES apart.
// `products` has room for as many, from `slot`.
//
//   P or Q is infinity   the other; no inversion
//   P = -Q               infinity; no inversion
//   P = Q                slope 3x² / 2y
//   otherwise            slope (y2 - y1) / (x2 - x1)
template <class F, class Source>
INLINE void add_batch(const Source& points, StripedPoints<F> out, u32 first, u32 steps,
                      Striped<F, 1> products, u32 slot) {
  constexpr u32 AHEAD = LANES == 1 ? 8 : 1;
  F product = F::one();
  Pair next = points.pair(first);
  NO_UNROLL for (u32 step = 0; step < steps; step++) {
    const u32 i = first + step * LANES;
    const Pair pair = next;
    if (step + 1 < steps) next = points.pair(i + LANES);
    const F x1 = points.x(pair.left), x2 = points.x(pair.right);
    if (step + AHEAD < steps) points.prefetch(i + AHEAD * LANES, 1);
    F run = x2 - x1;
    if (!on_chord(x1, x2)) {
      if (x1.is_zero() | x2.is_zero()) continue;
      run = points.y(pair.left) + points.y(pair.right);
      if (run.is_zero()) continue;
    }
    products.set(slot + step * LANES, 0, product);
    product = product * run;
  }

  F reciprocal = inverse(product);
  NO_UNROLL for (u32 step = steps; step-- > 0;) {
    const u32 i = first + step * LANES;
    const Pair pair = next;
    if (step > 0) next = points.pair(i - LANES);
    const F before = products.get(slot + step * LANES);
    F x1 = points.x(pair.left), y1 = points.y(pair.left);
    F x2 = points.x(pair.right), y2 = points.y(pair.right);
    if (step >= AHEAD) {
      points.prefetch(i - AHEAD * LANES, 2);
      products.prefetch(slot + (step - AHEAD) * LANES, 1, LANES);
    }
    F run = x2 - x1, rise = y2 - y1;
    bool sloped = on_chord(x1, x2);
    if (!sloped) {
      if (x1.is_zero()) x1 = x2, y1 = y2;
      else if (!x2.is_zero()) {
        run = y1 + y2;
        sloped = !run.is_zero();
        if (sloped) rise = tangent_rise(x1);
        else x1 = y1 = F::zero();
      }
    }
    if (sloped) {
      const F over_run = reciprocal * before;
      reciprocal = reciprocal * run;
      const F slope = rise * over_run;
      const F x3 = slope.square() - x1 - x2;
      y1 = slope * (x1 - x3) - y1;
      x1 = x3;
    }
    out.set(i, 0, x1);
    out.set(i, 1, y1);
  }
}

// One thread's share of `sums` additions, a multiple of LANES, in batches of at most `batch`.
// A batch first waits on memory and then on arithmetic. First batches differ in length so that
// the warps of a multiprocessor fall out of step, and the two kinds of wait overlap.
template <class F, class Source>
INLINE void add_share(const Source& points, StripedPoints<F> out, u32 sums, u32 thread,
                      u32 threads, Quad* products, u32 batch) {
  const u32 warp = thread / LANES, lane = thread % LANES, warps = threads / LANES;
  u32 row = u64(sums / LANES) * warp / warps;
  const u32 end = u64(sums / LANES) * (warp + 1) / warps;
  const u32 phase = (warp * 0x9e3779b9u) >> 29;
  u32 steps = end - row <= batch ? batch : batch - batch * phase / 8;
  for (; row < end; row += steps, steps = batch) {
    steps = smaller(steps, end - row);
    add_batch(points, out, row * LANES + lane, steps, {products}, warp * batch * LANES + lane);
  }
}

}  // namespace cuzk
