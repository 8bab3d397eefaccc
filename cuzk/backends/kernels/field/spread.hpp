// Numbers modulo r that are spread over four lanes, so that tensor cores can multiply them by a
// constant.
//
// A product with a constant is linear in the number's bytes: it is the sum of each byte times a
// multiple of the constant that was reduced beforehand. Tensor cores compute that for sixteen
// numbers at once. Each lane keeps what overflows its share of the result in a third word, and that
// word goes into the next product as the other two do. So no carry ever passes between lanes.
#pragma once
#include "field/field.hpp"
#include "kernel.hpp"
#include "field/tensor_cores.hpp"

namespace cuzk {

// Lane t's share of a number, which weighs 2^(64·t). The overflow is signed. A product leaves it
// below 2^14, and a number may be the sum or difference of eight products.
struct Spread {
  u32 low, high, overflow;

  INLINE Spread operator+(const Spread& b) const {
    Chain chain;
    return {chain.add(low, b.low), chain.add(high, b.high), chain.add(overflow, b.overflow)};
  }

  INLINE Spread operator-(const Spread& b) const {
    Chain chain;
    return {chain.subtract(low, b.low), chain.subtract(high, b.high),
            chain.subtract(overflow, b.overflow)};
  }
};

// A constant's multiples, in the order in which the lanes take them. tensor_ntt.py makes these.
struct ByteMatrix {
  Quad quads[3][LANES];
};

// One lane's part of a ByteMatrix.
struct Factor {
  Quad quads[3];

  INLINE Factor(const ByteMatrix& matrix) {
    UNROLL for (int k = 0; k < 3; k++) quads[k] = matrix.quads[k][threadIdx.x % LANES];
  }

  // Every lane of the warp must call it, with the same constant.
  INLINE void multiply(Spread (&x)[2]) const {
    u32 pairs[2][4];
    UNROLL for (int k = 0; k < 4; k++) {
      u32 sums[4];
      const u32* entries = quads[k / 2].words + k % 2 * 2;
      tensor::multiply(sums, {x[0].low, x[1].low, x[0].high, x[1].high}, x[0].overflow,
                       x[1].overflow, entries[0], entries[1], quads[2].words[k]);
      UNROLL for (int i = 0; i < 2; i++)
        pairs[i][k] = tensor::join_columns(sums[2 * i], sums[2 * i + 1]);
    }
    UNROLL for (int i = 0; i < 2; i++) {
      const u32* p = pairs[i];  // The share is Σ p[k]·2^(16·k).
      Chain chain;
      x[i] = {chain.add(p[0], p[1] << 16), chain.add(p[2], __funnelshift_l(p[1], p[3], 16)),
              chain.add(0, p[3] >> 16)};
    }
  }
};

// A number below 2^283, in one lane.
struct Overflowing {
  static constexpr int LIMBS = Fr::LIMBS;
  Fr low;
  u32 top;

  // Gathers the four shares. Adding 2^19·r makes the total positive, and that number's even limbs
  // are so far from 0 and from 2^32 that the overflows can join them without a carry.
  INLINE static Overflowing of(const Fr& limbs, const Quad& overflows) {
    const Fr r = Fr::modulus();
    u32 rest[LIMBS + 1];
    UNROLL for (int j = 0; j <= LIMBS; j++) {
      rest[j] = (j < LIMBS ? r.limbs[j] << 19 : 0) | (j ? r.limbs[j - 1] >> 13 : 0);
      if (j && j % 2 == 0) rest[j] += overflows.words[j / 2 - 1];
    }
    Overflowing x;
    Chain chain;
    UNROLL for (int j = 0; j < LIMBS; j++) x.low.limbs[j] = chain.add(limbs.limbs[j], rest[j]);
    x.top = chain.add(rest[LIMBS], 0);
    return x;
  }

  // x·k, for k below 2^27.
  INLINE static Overflowing product(const Fr& x, u32 k) {
    Overflowing wide{};
    u32 odd[LIMBS + 1] = {};
    UNROLL for (int j = 0; j < LIMBS; j++) {
      const u64 both = u64(x.limbs[j]) * k;
      u32* to = j % 2 ? odd : wide.low.limbs;
      to[j] = both, to[j + 1] = both >> 32;
    }
    Chain chain;
    UNROLL for (int j = 1; j < LIMBS; j++) wide.low.limbs[j] = chain.add(wide.low.limbs[j], odd[j]);
    wide.top = chain.add(odd[LIMBS], 0);
    return wide;
  }

  // The same modulo r, and below 2r (Barrett). Subtracting q·r is adding q·(2^256 - r) and dropping
  // the top, and that complement's second limb is zero.
  INLINE Fr shrunk() const {
    constexpr u32 RECIPROCAL = (1ull << 60) / ((ScalarPrime::modulus(3) >> 32) + 1);  // 2^284 / r
    const u32 q = u64(top << 4 | low.limbs[LIMBS - 1] >> 28) * RECIPROCAL >> 32;
    const Fr r = Fr::modulus();
    Fr x = low;
    u32 odd[LIMBS + 1];
    UNROLL for (int j = 3; j < LIMBS; j += 2) {
      const u64 both = u64(~r.limbs[j]) * q;
      odd[j] = both, odd[j + 1] = both >> 32;
    }
    Chain evens, odds;
    UNROLL for (int j = 0; j < LIMBS; j += 2)
      evens.add_product(x.limbs[j], x.limbs[j + 1], j ? ~r.limbs[j] : -r.limbs[0], q);
    UNROLL for (int j = 3; j < LIMBS; j++) x.limbs[j] = odds.add(x.limbs[j], odd[j]);
    return x;
  }
};

}  // namespace cuzk
