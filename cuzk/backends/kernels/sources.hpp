// Where additions take their points from, and how a card fetches them ahead of the arithmetic.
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
  INLINE F x(u32 entry) const { return bases[entry & ~NEGATED].x; }

  INLINE F y(u32 entry) const {
    const F y = bases[entry & ~NEGATED].y;
    return entry & NEGATED ? -y : y;
  }

  INLINE u32 entry(u32 i) const { return reinterpret_cast<const u32*>(entries)[i]; }

  INLINE Affine<F> operator[](u32 i) const {
    const u32 chosen = entry(i);
    Affine<F> point = bases[chosen & ~NEGATED];
    if (chosen & NEGATED) point.y = -point.y;
    return point;
  }

  // A card has Fetcher for this.
  INLINE void prefetch(u32 i) const {
#ifndef __CUDACC__
    for (const u32 entry : {entries[i].left, entries[i].right})
      for (u32 at = 0; at < sizeof(Affine<F>); at += 64)
        __builtin_prefetch(reinterpret_cast<const char*>(bases + (entry & ~NEGATED)) + at);
#endif
  }
};

// A sum's two points, and what the forward sweep left in its place.
template <class F>
struct Operands {
  F x1, y1, x2, y2, before;
};

// Gives a sweep its operands: the sums from `i`, `STEP` apart. Going forward only x1 and x2 are set.
template <class F, class Source, int STEP>
struct Fetcher {
  static constexpr u32 AHEAD = 8;
  const Source& points;
  const StripedPoints<F>& out;

  INLINE Fetcher(const Source& points, const StripedPoints<F>& out, u32, u32)
      : points(points), out(out) {}

  // `left` sums follow this one.
  INLINE Operands<F> take(u32 i, u32 left) {
    const Pair pair = points.pair(i);
    if (left >= AHEAD) points.prefetch(i + AHEAD * u32(STEP));
    if (STEP > 0) return {points.x(pair.left), {}, points.x(pair.right)};
    return {points.x(pair.left), points.y(pair.left), points.x(pair.right), points.y(pair.right),
            out.x(i)};
  }
};

// With less shared memory, as on a GeForce card, only two blocks would have room for their stages.
#if __CUDA_ARCH__ >= 800 && SHARED_KIB >= 140

// Copies from global to shared memory, which have ended after `finish_copies`.
INLINE void start_copy(Quad* to, const Quad* from) {
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16;"
               :
               : "r"(u32(__cvta_generic_to_shared(to))), "l"(__cvta_generic_to_global(from))
               : "memory");
}

INLINE void start_copy(Pair* to, const Pair* from) {
  asm volatile("cp.async.ca.shared.global [%0], [%1], 8;"
               :
               : "r"(u32(__cvta_generic_to_shared(to))), "l"(__cvta_generic_to_global(from))
               : "memory");
}

INLINE void finish_copies() { asm volatile("cp.async.wait_all;" ::: "memory"); }

// For each lane, one sum's operands and the next one's pair. Fifteen quads apart, operands share
// no bank.
struct Stage {
  Operands<Fp> operands[LANES];
  Pair pairs[LANES];

  INLINE static Stage& of_this_warp() {
    __shared__ Stage stages[4];
    return stages[threadIdx.x / LANES];
  }
};

// In G1 the next sum's operands are copied to shared memory while this one is worked on. A warp
// copies together, so that each sector of memory is asked for once.
template <class Source, int STEP>
struct Fetcher<Fp, Source, STEP> {
  static constexpr u32 QUADS = sizeof(Fp) / sizeof(Quad), WANTED = STEP > 0 ? QUADS : 2 * QUADS;
  const Source& points;
  const StripedPoints<Fp>& out;
  Stage& stage = Stage::of_this_warp();
  const u32 lane = threadIdx.x % LANES;
  Pair signs{};

  INLINE Fetcher(const Source& points, const StripedPoints<Fp>& out, u32 i, u32 left)
      : points(points), out(out) {
    stage.pairs[lane] = points.pair(i);
    __syncwarp();
    request(i, left);
  }

  INLINE Operands<Fp> take(u32 i, u32 left) {
    finish_copies();
    __syncwarp();
    Operands<Fp> operands = stage.operands[lane];
    if (STEP < 0 && signs.left & NEGATED) negate(operands.y1);
    if (STEP < 0 && signs.right & NEGATED) negate(operands.y2);
    __syncwarp();
    if (left) request(i + u32(STEP), left - 1);
    return operands;
  }

 private:
  // Zero gives p, but only infinity has y = 0, and nothing reads its y.
  INLINE static void negate(Fp& y) {
    Chain chain;
    UNROLL for (int i = 0; i < Fp::LIMBS; i++)
      y.limbs[i] = chain.subtract(Fp::modulus().limbs[i], y.limbs[i]);
  }

  INLINE Quad* place(u32 owner, u32 side, u32 quad) const {
    return reinterpret_cast<Quad*>(stage.operands + owner) + 2 * QUADS * side + quad;
  }

  INLINE void request(u32 i, u32 left) {
    copy_points(points, i, left);
    if (STEP < 0)
      UNROLL for (u32 k = 0; k < QUADS; k++)
        start_copy(place(lane, 2, k), out.start(i) + k * LANES);
  }

  INLINE void copy_points(const StripedPoints<Fp>& from, u32 i, u32) {
    const Quad* first = from.start(2 * (i - lane)) + lane;
    UNROLL for (u32 half = 0; half < 2; half++) UNROLL for (u32 k = 0; k < WANTED; k++)
      start_copy(place(LANES / 2 * half + lane / 2, lane % 2, k),
                 first + (2 * QUADS * half + k) * LANES);
  }

  // Each team of lanes takes its members' points, one after another.
  INLINE void copy_points(const ListedPoints<Fp>& from, u32 i, u32 left) {
    constexpr u32 TEAM = STEP > 0 ? 4 : 2, TEAMS = LANES / TEAM;
    const u32 team = lane / TEAM, member = lane % TEAM;
    constexpr u32 TAKEN = STEP > 0 ? 4 : WANTED;  // x alone would leave a lane out.
    const char* bases = reinterpret_cast<const char*>(from.bases) + member * sizeof(Quad);
    Quad* places = place(team, 0, member);
    signs = stage.pairs[lane];
    Pair pairs[TEAM];
    UNROLL for (u32 k = 0; k < TEAM; k++) pairs[k] = (stage.pairs + team)[k * TEAMS];
    UNROLL for (u32 k = 0; k < TEAM; k++) UNROLL for (u32 side = 0; side < 2; side++) {
      const u32 entry = side ? pairs[k].right : pairs[k].left;
      const char* point = bases + u64(2 * entry) * sizeof(Fp);  // Doubling drops the sign.
      UNROLL for (u32 quad = 0; quad < TAKEN; quad += TEAM)
        start_copy(places + (k * TEAMS * 5 + side * 2) * QUADS + quad,
                   reinterpret_cast<const Quad*>(point) + quad);
    }
    __syncwarp();
    if (left) start_copy(stage.pairs + lane, from.entries + (i + u32(STEP)));
  }
};

#endif

}  // namespace cuzk
