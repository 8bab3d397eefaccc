// Kernels on curve points. Compiled once with GROUP = 1 and once with GROUP = 2.
// Points are in Montgomery form, except in the bytes of a key file.
#include "buckets.hpp"

#if GROUP == 1
namespace cuzk::g1 {
constexpr char MODULE[] = "g1";
using F = Fp1;
using HotF = Fp;  // for the one loop that is worth inlining
INLINE F curve_b_over_4() { return F::one(); }
#else
namespace cuzk::g2 {
constexpr char MODULE[] = "g2";
using F = Fp2;
using HotF = Fp2;
INLINE F curve_b_over_4() { return {Fp::one(), Fp::one()}; }
#endif

// 168 registers a thread in G1, and 255 in G2. Blocks have the four warps of lockstep.hpp.
#define POINT_KERNEL(name, ...) SHAPED_KERNEL(128, GROUP == 1 ? 3 : 2, name, __VA_ARGS__)

using Point = Affine<F>;
using Sum = Xyzz<F>;

// Each round halves a list of entries, so that 2^rounds of them leave one partial sum. The list's
// length is known only on the device. This is how many sums a round makes.
INLINE u32 sums_in_round(const u32* length, u32 rounds, u32 rounds_left) {
  return ((*length >> rounds) + LANES - 1) / LANES * LANES << rounds_left;
}

POINT_KERNEL(add_listed_pairs, u64 threads, const u32* length, u64 rounds, u64 rounds_left,
             Quad* out, const Affine<HotF>* bases, const Pair* entries) {
  const u32 sums = sums_in_round(length, rounds, rounds_left);
  FOR_EACH(i) add_share<HotF>(ListedPoints<HotF>{bases, entries}, {out}, sums, i, threads);
}

POINT_KERNEL(add_pairs, u64 threads, const u32* length, u64 rounds, u64 rounds_left, Quad* out,
             Quad* in) {
  const u32 sums = sums_in_round(length, rounds, rounds_left);
  FOR_EACH(i) add_share<HotF>(StripedPoints<HotF>{in}, {out}, sums, i, threads);
}

// Items are threads from `first_thread`, in whole warps.
POINT_KERNEL(add_listed_stretches, u64 first_thread, u64 threads, const u32* starts, u64 buckets,
             u64 rounds, Sum* sums, Head<F>* heads, const Point* bases, const Pair* entries) {
  const BucketList list{starts, u32(buckets), u32(rounds)};
  FOR_EACH(i)
    add_stretch(ListedPoints<F>{bases, entries}, list, sums, heads, first_thread + i, threads);
}

POINT_KERNEL(add_stretches, u64 first_thread, u64 threads, const u32* starts, u64 buckets,
             u64 rounds, Sum* sums, Head<F>* heads, Quad* partials) {
  const BucketList list{starts, u32(buckets), u32(rounds)};
  FOR_EACH(i) add_stretch(StripedPoints<F>{partials}, list, sums, heads, first_thread + i, threads);
}

// One level of a tree over each bucket's heads, which joins `fan` of them, `step` apart. The last
// level is given the buckets, and adds each one's total to it.
POINT_KERNEL(join_heads, Head<F>* heads, u64 threads, u64 step, u64 fan, Sum* buckets) {
  FOR_EACH(i) {
    Head<F>& head = heads[i];
    const bool leads = head.bucket != NOTHING && head.rank % u32(step * fan) == 0;
    for (u64 other = i + step; other < i + step * fan; other += step) {
      const bool wanted = leads && other < threads && heads[other].bucket == head.bucket;
      if (!in_any_lane(wanted)) break;
      add_in_lockstep(&head.sum, &heads[other].sum, wanted);
    }
    if (buckets) add_in_lockstep(buckets + head.bucket, &head.sum, leads);
  }
}

// Multiplies each bucket's x by a cube root of one, and so its sum by a power of λ.
KERNEL(turn_buckets, Sum* buckets, const Fp* root) {
  FOR_EACH(i) {
    Fp* parts = reinterpret_cast<Fp*>(&buckets[i].x);
    UNROLL for (u32 part = 0; part < GROUP; part++) parts[part] = product_of(parts[part], *root);
  }
}

// One step towards the sums by bit. A window has 2^bits buckets, and its live stretches, of
// 2^(half_bits + 1) each, start at 0 and at each higher power of two. Adding each upper half to
// its lower half leaves one more stretch. In the end, bucket 0 holds the total, and bucket 2^j
// the sum of those whose index has bit j.
POINT_KERNEL(fold_buckets, Sum* buckets, u64 bits, u64 half_bits) {
  const u32 stretches = bits - half_bits, half = 1u << half_bits;
  FOR_EACH_IN_LOCKSTEP(i, wanted) {
    const u32 stretch = u32(i >> half_bits) % stretches, window = u32(i >> half_bits) / stretches;
    Sum* lower = buckets + (u64(window) << bits) + (stretch ? half << stretch : 0) + i % half;
    add_in_lockstep(lower, lower + half, wanted);
  }
}

// Copies out each window's total and then its sums by bit.
KERNEL(collect_folds, const Sum* buckets, u64 bits, Sum* out) {
  FOR_EACH(i) out[i] = buckets[(i / (bits + 1) << bits) + ((1u << i % (bits + 1)) >> 1)];
}

// A key file's point: x then y, big-endian, with c1 before c0. Bit 6 of byte 0 marks infinity.
struct Encoded {
  static constexpr u32 PARTS = sizeof(Point) / sizeof(Fp), WORDS = sizeof(Fp) / 4;
  static constexpr u32 INFINITY_FLAG = 0x40;
  alignas(16) u32 words[PARTS][WORDS];

  // Reverses the bytes of each coordinate, which also swaps c0 and c1.
  INLINE Encoded reversed() const {
    Encoded other;
    UNROLL for (u32 part = 0; part < PARTS; part++) UNROLL for (u32 i = 0; i < WORDS; i++) {
      const u32 x = words[part ^ (GROUP - 1)][WORDS - 1 - i];
      other.words[part][i] = x << 24 | (x & 0xff00) << 8 | (x >> 8 & 0xff00) | x >> 24;
    }
    return other;
  }
};

INLINE Encoded encode(Point point) {
  if (point.is_infinity()) return {{{Encoded::INFINITY_FLAG}}};
  Fp* parts = reinterpret_cast<Fp*>(&point);
  UNROLL for (u32 i = 0; i < Encoded::PARTS; i++) parts[i] = product_of(parts[i], Fp{{1}});
  return reinterpret_cast<Encoded&>(point).reversed();
}

// False unless the bytes are infinity's or those of a point on the curve.
INLINE bool decode(Encoded bytes, Point& point) {
  const bool infinite = bytes.words[0][0] == Encoded::INFINITY_FLAG;
  if (infinite) bytes.words[0][0] = 0;
  reinterpret_cast<Encoded&>(point) = bytes.reversed();
  if (infinite) return point.x.is_zero() && point.y.is_zero();
  bool canonical = true;
  Fp* parts = reinterpret_cast<Fp*>(&point);
  UNROLL for (u32 i = 0; i < Encoded::PARTS; i++) {
    canonical &= parts[i].is_canonical();
    parts[i] = product_of(parts[i], Fp::radix_squared());
  }
  const F half_b = curve_b_over_4() + curve_b_over_4();
  return canonical && !point.is_infinity() &&
         point.y.square() == point.x.square() * point.x + half_b + half_b;
}

// faults[0] counts bad points, and faults[1] is the index of one of them.
INLINE void decode_or_report(const Encoded& bytes, Point* out, u32* faults, u32 index) {
  Point point;
  if (!decode(bytes, point) && fetch_add(faults, 1) == 0) faults[1] = index;
  *out = point;
}

// `in` may be `out`.
KERNEL(decode_points, const Encoded* in, Point* out, u32* faults, u64 first_index) {
  FOR_EACH(i) decode_or_report(in[i], out + i, faults, first_index + i);
}

// A query has a point for each wire of `chosen` and of `others`, in wire order. This decodes
// those of `chosen`. Items, `in` and `out` all start at `first_wire`, a multiple of 32.
KERNEL(decode_chosen_points, const Encoded* in, Point* out, u32* faults, const MaskWord* chosen,
       const MaskWord* others, u64 first_wire) {
  const u32 chosen_before = chosen[first_wire / 32].before;
  const u32 all_before = chosen_before + others[first_wire / 32].before;
  FOR_EACH(i) {
    const u32 wire = first_wire + i;
    if (!chosen[wire / 32].has(wire)) continue;
    const u32 rank = chosen[wire / 32].rank(wire), index = rank + others[wire / 32].rank(wire);
    decode_or_report(in[index - all_before], out + rank - chosen_before, faults, index);
  }
}

KERNEL(encode_partials, Quad* partials, Encoded* out) {
  FOR_EACH(i) out[i] = encode(StripedPoints<F>{partials}[i]);
}

#ifndef __CUDACC__
// Σ 2^exponents[i] · sums[order[i]], with the exponents falling. It is one long chain of
// doublings, so it runs on the host.
KERNEL(weigh_sums, const Sum* sums, const u32* order, const u32* exponents, u64 count,
       Encoded* out) {
  Sum total{};
  for (u64 i = 0; i < count; i++) {
    total += sums[order[i]];
    const u32 next = i + 1 < count ? exponents[i + 1] : 0;
    for (u32 exponent = exponents[i]; exponent > next; exponent--) total = Sum::twice(total);
  }
  *out = encode(total.to_affine());
}
#endif

}  // namespace cuzk::g1 or cuzk::g2
