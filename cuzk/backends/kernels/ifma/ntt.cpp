// The passes of ntt.cu for AVX-512 IFMA. Each lane takes one of a pass's columns.
#ifdef __x86_64__
#include <memory>

#include "scalars.hpp"

#include "ntt.cu"

namespace cuzk::ifma {
namespace {

using ntt::Pass;
using ntt::Roots;
using ntt::Twiddles;

// A product of Scalars divides by 2^260 and not by Fr's radix, so one factor is shifted by this.
constexpr int RADIX_GAP = Scalars::COUNT * Scalars::BITS - 256;

// Eight columns. Lanes past the last one repeat it, and store the same values again.
struct Strip {
  const Pass& pass;
  u32 columns[WIDTH], starts[WIDTH];

  Strip(const Pass& pass, u32 first, u32 end) : pass(pass) {
    for (u32 lane = 0; lane < WIDTH; lane++) {
      const u32 column = columns[lane] = smaller(first + lane, end - 1);
      starts[lane] = pass.address(column >> pass.column_bits, column % (1u << pass.column_bits));
    }
  }
};

// A strip's place in one vector.
template <class T>
struct Rows {
  static constexpr u32 AHEAD = 6;
  T* at[WIDTH];
  u32 stride_bits;

  Rows(const Strip& strip, T* values) : stride_bits(strip.pass.stride_bits) {
    for (u32 lane = 0; lane < WIDTH; lane++) at[lane] = values + strip.starts[lane];
  }

  template <int SHIFT = 0>
  WIDE Scalars get(u32 row) const {
    return Scalars::load<SHIFT>(at, u64(row) << stride_bits);
  }

  WIDE void set(u32 row, const Scalars& x) const { x.store(at, u64(row) << stride_bits); }

  void prefetch(u32 row) const {
    UNROLL for (u32 lane = 0; lane < WIDTH; lane += stride_bits ? 2 : 1)
      ifma::prefetch(at[lane] + (u64(row) << stride_bits));
  }
};

// The twiddles that join a pass to those of smaller stride. For the row whose index is k reversed,
// it is the k-th power of a root that depends on the column.
class Links {
  Scalars ratio, power;

 public:
  WIDE_OUTLINE Links(const Strip& strip, const Twiddles& twiddles, u32 shifted) {
    const Fr one = Fr{{1 << RADIX_GAP}}.to_montgomery(), *ones[WIDTH], *ratios[WIDTH];
    Fr roots[WIDTH];
    for (u32 lane = 0; lane < WIDTH; lane++) {
      const u32 offset = strip.columns[lane] % (1u << strip.pass.stride_bits);
      const u32 order_bits = strip.pass.stages + strip.pass.stride_bits + 1;
      roots[lane] = twiddles.turn_finely(one, 2 * offset + shifted, order_bits);
      ratios[lane] = roots + lane, ones[lane] = &one;
    }
    ratio = Scalars::load(ratios), power = Scalars::load(ones);
  }

  // x times the next power. Below 2r, for x below 30r.
  WIDE Scalars next(const Scalars& x) {
    const Scalars linked = x * power;
    power = power * ratio;
    return linked;
  }
};

// A strip's values, and their transform from natural order to bit-reversed. Values go in below 2r,
// and each of at most nine stages adds 2r.
class Transform {
  const u32 stages;
  const std::unique_ptr<Scalars[]> values{new Scalars[size()]};
  const std::unique_ptr<Constant[]> block_twiddles{new Constant[size() / 2]};

 public:
  WIDE_OUTLINE Transform(u32 stages, const Twiddles& twiddles) : stages(stages) {
    for (u32 block = 1; block < size() / 2; block++)
      block_twiddles[block].set(twiddles.turn(Fr::one(), reverse_bits(block, stages - 1), stages));
  }

  u32 size() const { return 1u << stages; }
  u32 reversed(u32 i) const { return reverse_bits(i % size(), stages); }
  Scalars& operator[](u32 i) const { return values[i]; }

  WIDE void run() const { run(values.get(), size() / 2, 0); }

 private:
  // Cooley-Tukey, depth first so that the later stages stay in the nearest cache.
  WIDE void run(Scalars* x, u32 half, u32 block) const {
    if (half <= 16) {
      for (u32 blocks = 1; half; half /= 2, blocks *= 2) stage(x, half, block * blocks, blocks);
      return;
    }
    stage(x, half, block, 1);
    run(x, half / 2, 2 * block), run(x + half, half / 2, 2 * block + 1);
  }

  WIDE_OUTLINE void stage(Scalars* x, u32 half, u32 first_block, u32 blocks) const {
    for (u32 block = first_block; block < first_block + blocks; block++, x += 2 * half)
      for (u32 i = 0; i < half; i++) {
        Scalars &lower = x[i], &upper = x[i + half];
        butterfly(lower, upper, lower, block ? block_twiddles[block].times(upper) : upper.shrunk());
      }
  }
};

#define FOR_EACH_STRIP(first, end)                                             \
  for (u32 first = items.begin << column_bits, end = items.end << column_bits; \
       first < end; first += WIDTH)

WIDE_OUTLINE void split_pass(Items items, Fr* values, const Roots* roots, u64 stages,
                             u64 stride_bits, u64 column_bits, u64 shifted, const Fr* factors) {
  const Twiddles twiddles{roots, true};
  const Pass pass{u32(stages), u32(stride_bits), u32(column_bits)};
  const Transform local(stages, twiddles);
  FOR_EACH_STRIP(first, end) {
    const Strip strip(pass, first, end);
    const Rows<Fr> rows(strip, values);
    const Rows<const Fr> others(strip, factors ? factors : values);
    for (u32 i = 0; i < local.size(); i++) {
      rows.prefetch((i + rows.AHEAD) % local.size());
      if (factors) others.prefetch((i + rows.AHEAD) % local.size());
      local[i] = factors ? rows.get(i) * others.get<RADIX_GAP>(i) : rows.get(i);
    }
    local.run();
    if (!stride_bits && !shifted) {
      for (u32 i = 0; i < local.size(); i++) rows.set(i, local[i]);
      continue;
    }
    Links links(strip, twiddles, shifted);
    for (u32 k = 0; k < local.size(); k++) {
      rows.prefetch(local.reversed(k + rows.AHEAD));
      rows.set(local.reversed(k), links.next(local[local.reversed(k)]));
    }
  }
}

WIDE void store_in_natural_order(const Transform& local, const Rows<Fr>& rows) {
  for (u32 i = 0; i < local.size(); i++) {
    rows.prefetch((i + rows.AHEAD) % local.size());
    rows.set(i, local[local.reversed(i)]);
  }
}

WIDE_OUTLINE void merge_pass(Items items, Fr* values, const Roots* roots, u64 stages,
                             u64 stride_bits, u64 column_bits, u64 shifted) {
  const Twiddles twiddles{roots, false};
  const Pass pass{u32(stages), u32(stride_bits), u32(column_bits)};
  const Transform local(stages, twiddles);
  FOR_EACH_STRIP(first, end) {
    const Strip strip(pass, first, end);
    const Rows<Fr> rows(strip, values);
    Links links(strip, twiddles, shifted);
    for (u32 k = 0; k < local.size(); k++) {
      rows.prefetch(local.reversed(k + rows.AHEAD));
      const Scalars x = rows.get(local.reversed(k));
      local[k] = stride_bits || shifted ? links.next(x) : x;
    }
    local.run();
    store_in_natural_order(local, rows);
  }
}

WIDE_OUTLINE void weigh_pass(Items items, Fr* values, const Roots* roots, u64 stages,
                             u64 stride_bits, u64 column_bits, u64 bits, const Fr (*steps)[512]) {
  const Pass pass{u32(stages), u32(stride_bits), u32(column_bits)};
  const Transform split(stages, {roots, true}), merged(stages, {roots, false});
  FOR_EACH_STRIP(first, end) {
    const Strip strip(pass, first, end);
    const Rows<Fr> rows(strip, values);
    for (u32 i = 0; i < split.size(); i++) split[i] = rows.get(i);
    split.run();
    for (u32 i = 0; i < split.size(); i++) {
      const Fr* digits[3][WIDTH];
      for (u32 lane = 0; lane < WIDTH; lane++) {
        const u32 k = reverse_bits(strip.starts[lane] | i << stride_bits, bits);
        for (u32 place = 0; place < 3; place++)
          digits[place][lane] = steps[place] + (k >> 9 * place) % 512;
      }
      Scalars weight =
          (Scalars::load(digits[0]) + Scalars::load(digits[1]) + Scalars::load(digits[2])).shrunk();
      for (Vector& limb : weight.at) limb <<= RADIX_GAP;
      merged[split.reversed(i)] = (split[i] * weight).shrunk();
    }
    merged.run();
    store_in_natural_order(merged, rows);
  }
}

WIDE_OUTLINE void combine(Items items, Fr* x, const Fr* y, const Fr* weights) {
  Constant left, right;
  left.set(weights[0]), right.set(weights[1]);
  for (u64 first = items.begin; first < items.end; first += WIDTH) {
    Fr* xs[WIDTH];
    const Fr* ys[WIDTH];
    for (u32 lane = 0; lane < WIDTH; lane++) {
      const u64 i = smaller(first + lane, items.end - 1);
      xs[lane] = x + i, ys[lane] = y + i;
    }
    (left.times(Scalars::load(xs)) + right.times(Scalars::load(ys))).store(xs);
  }
}

[[maybe_unused]] const bool replaced = available() && [] {
  REPLACE(ntt, split_pass, split_pass);
  REPLACE(ntt, merge_pass, merge_pass);
  REPLACE(ntt, weigh_pass, weigh_pass);
  REPLACE(ntt, combine, combine);
  return true;
}();

}  // namespace
}  // namespace cuzk::ifma
#endif
