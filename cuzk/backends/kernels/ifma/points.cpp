// The kernels of points.cu that take the time, for AVX-512 IFMA.
#ifdef __x86_64__
#include "vector.hpp"

#define GROUP 1
#include "points.cu"
#undef GROUP
#define GROUP 2
#include "points.cu"

#include "decoder.hpp"
#include "pairs.hpp"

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

// *sums[lane] += *others[lane], for the first `count` lanes. The formula gives zz = 0 in a lane
// that has infinity, or equal or opposite points, and such a lane is added on its own.
template <class F>
WIDE_OUTLINE void add_sums(Xyzz<F>** sums, Xyzz<F>* const* others, u32 count) {
  using Wide = Lanes<DEGREE_OF<F>>;
  Xyzz<Wide> sum, other;
  for (u32 i = 0; i < 4; i++)
    (&sum.x)[i] = Wide::load(sums, i), (&other.x)[i] = Wide::load(others, i);
  sum += other;
  const Mask special = sum.zz.zeros();
  Xyzz<F> unwanted;
  for (u32 lane = 0; lane < WIDTH; lane++) {
    if (lane < count && special >> lane & 1) *sums[lane] += *others[lane];
    if (lane >= count || special >> lane & 1) sums[lane] = &unwanted;
  }
  for (u32 i = 0; i < 4; i++) (&sum.x)[i].store(sums, i);
}

template <class F>
void fold_buckets(Items items, Xyzz<F>* buckets, u64 bits, u64 half_bits) {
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
    add_sums(lower, upper, smaller<u64>(WIDTH, items.end - first));
  }
}

template <class F, class Encoded>
void decode_points(Items items, const Encoded* in, Affine<F>* out, u32* faults, u64 first_index) {
  Decoder<F, Encoded> decoder{faults};
  FOR_EACH(i) decoder.add(in + i, out + i, first_index + i);
  decoder.flush();
}

template <class F, class Encoded>
void decode_chosen_points(Items items, const Encoded* in, Affine<F>* out, u32* faults,
                          const MaskWord* chosen, const MaskWord* others, u64 first_wire) {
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
