// The kernels of points.cu that take the time, for AVX-512 IFMA.
#ifdef __x86_64__
#include "vector.hpp"

#define GROUP 1
#include "points.cu"
#undef GROUP
#define GROUP 2
#include "points.cu"

#include "buckets.hpp"
#include "decoder.hpp"

namespace cuzk::ifma {
namespace {

template <class F, class Source>
WIDE_OUTLINE void add_shares(Items items, u64 threads, u64 sums, const Source& points, Quad* out) {
  PairAdder<F>().add(points, reinterpret_cast<Affine<F>*>(out), sums * items.begin / threads,
                     sums * items.end / threads);
}

template <class F>
void add_listed_pairs(Items items, u64 threads, const u32* length, u64 rounds, u64 rounds_left,
                      Quad* out, const Affine<F>* bases, const Pair* entries) {
  const u32 sums = g1::sums_in_round(length, rounds, rounds_left);
  add_shares<F>(items, threads, sums, ListedPoints<F>{bases, entries}, out);
}

template <class F>
void add_pairs(Items items, u64 threads, const u32* length, u64 rounds, u64 rounds_left, Quad* out,
               Quad* in) {
  const u32 sums = g1::sums_in_round(length, rounds, rounds_left);
  add_shares<F>(items, threads, sums, StripedPoints<F>{in}, out);
}

template <class F, class Source>
void add_any_stretches(Items items, u64 first_thread, u64 threads, const BucketList& list,
                       Xyzz<F>* sums, Head<F>* heads, const Source& points) {
  const Items own{first_thread + items.begin, first_thread + items.end};
  StretchAdder<F, Source>(points, {list, sums, heads, own, u32(threads)}).run();
}

template <class F>
void add_listed_stretches(Items items, u64 first_thread, u64 threads, const u32* starts,
                          u64 buckets, u64 rounds, Xyzz<F>* sums, Head<F>* heads,
                          const Affine<F>* bases, const Pair* entries) {
  add_any_stretches(items, first_thread, threads, {starts, u32(buckets), u32(rounds)}, sums, heads,
                    ListedPoints<F>{bases, entries});
}

template <class F>
void add_stretches(Items items, u64 first_thread, u64 threads, const u32* starts, u64 buckets,
                   u64 rounds, Xyzz<F>* sums, Head<F>* heads, Quad* partials) {
  add_any_stretches(items, first_thread, threads, {starts, u32(buckets), u32(rounds)}, sums, heads,
                    StripedPoints<F>{partials});
}

template <class F>
WIDE_OUTLINE void fold_buckets(Items items, Xyzz<F>* buckets, u64 bits, u64 half_bits) {
  const u32 stretches = bits - half_bits, half = 1u << half_bits;
  for (u64 first = items.begin; first < items.end; first += WIDTH) {
    Xyzz<F>*lower[WIDTH], *upper[WIDTH];
    for (u32 lane = 0; lane < WIDTH; lane++) {
      const u32 i = smaller(first + lane, items.end - 1);
      const u32 stretch = (i >> half_bits) % stretches, window = (i >> half_bits) / stretches;
      lower[lane] = buckets + (u64(window) << bits) + (stretch ? half << stretch : 0) + i % half;
      upper[lane] = lower[lane] + half;
      prefetch(lower[lane] + WIDTH, sizeof *buckets);
      prefetch(upper[lane] + WIDTH, sizeof *buckets);
    }
    const Mask wanted = (1 << smaller<u64>(WIDTH, items.end - first)) - 1;
    for (u32 left = add_to_sums(lower, load_sums(upper), wanted); left; left &= left - 1)
      add_carefully(lower[__builtin_ctz(left)], upper[__builtin_ctz(left)]);
  }
}

template <class F, class Encoded>
void decode_points(Items items, const Encoded* in, Affine<F>* out, u32* faults, u64 first_index) {
  Decoder<F, Encoded> decoder{faults};
  FOR_EACH(i) decoder.add(in + i, out + i, first_index + i);
  decoder.flush();
}

template <class F, class Encoded>
WIDE_OUTLINE void decode_chosen_points(Items items, const Encoded* in, Affine<F>* out, u32* faults,
                                       const MaskWord* chosen, const MaskWord* others,
                                       u64 first_wire) {
  Decoder<F, Encoded> decoder{faults};
  const u32 chosen_before = chosen[first_wire / 32].before;
  const u32 all_before = chosen_before + others[first_wire / 32].before;
  FOR_EACH(i) {
    const u32 wire = first_wire + i;
    if (!chosen[wire / 32].has(wire)) continue;
    const u32 rank = chosen[wire / 32].rank(wire), index = rank + others[wire / 32].rank(wire);
    decoder.add(in + (index - all_before), out + (rank - chosen_before), index);
  }
  decoder.flush();
}

#define REPLACE_GROUP(g)                                             \
  REPLACE(g, add_listed_pairs, add_listed_pairs<g::HotF>);           \
  REPLACE(g, add_pairs, add_pairs<g::HotF>);                         \
  REPLACE(g, add_listed_stretches, add_listed_stretches<g::F>);      \
  REPLACE(g, add_stretches, add_stretches<g::F>);                    \
  REPLACE(g, fold_buckets, fold_buckets<g::F>);                      \
  REPLACE(g, decode_points, decode_points<g::F, g::Encoded>);        \
  REPLACE(g, decode_chosen_points, decode_chosen_points<g::F, g::Encoded>)

[[maybe_unused]] const bool replaced = available() && [] {
  REPLACE_GROUP(g1);
  REPLACE_GROUP(g2);
  return true;
}();

}  // namespace
}  // namespace cuzk::ifma
#endif
