// Writing a scalar as a + b·λ modulo r, with halves of 128 bits. endomorphism.py says why.
#pragma once
#include "platform.hpp"

namespace cuzk {

// In two's complement.
struct SignedHalf {
  u64 low, high;

  INLINE SignedHalf operator-(const SignedHalf& b) const {
    return {low - b.low, high - b.high - (low < b.low)};
  }

  INLINE bool is_negative() const { return high >> 63; }

  // Drops the lowest `count` bits, which are fewer than 128.
  INLINE SignedHalf operator>>(u32 count) const {
    if (count >= 64) return {high >> (count - 64), 0};
    return {low >> count | high << 1 << (63 - count), high >> count};
  }
};

// The lowest words of a·b, for `out` that starts as zero.
template <int OUT, int A, int B>
INLINE void multiply_words(u32 (&out)[OUT], const u32 (&a)[A], const u32 (&b)[B]) {
  UNROLL for (int i = 0; i < A; i++) {
    u64 carry = 0;
    UNROLL for (int j = 0; j <= B; j++) {
      if (i + j >= OUT) break;
      carry += out[i + j] + (j < B ? u64(a[i]) * b[j] : 0);
      out[i + j] = u32(carry), carry >>= 32;
    }
  }
}

struct Halves {
  SignedHalf a, b;

  // Of a plain scalar below r. With b the nearest whole number to scalar / λ, the rest is within
  // λ/2 of zero. That is 0.34·2^128, so the quotient need not be exact.
  INLINE static Halves of(const Quad* scalar) {
    constexpr u32 LAMBDA[] = {0xffffffff, 0, 0x0001a402, 0xac45a401};
    constexpr u32 RECIPROCAL[] = {0x389f49a7, 0xf6cfee30, 0x63f6e522,
                                  0xe01faadd, 0x7c6becf1, 1};  // 2^288 / λ
    const Quad low = scalar[0], high = scalar[1];
    const u32 top[] = {low.words[3], high.words[0], high.words[1], high.words[2], high.words[3]};
    u32 scaled[10] = {}, multiple[4] = {};
    multiply_words(scaled, top, RECIPROCAL);
    const u32 quotient[] = {scaled[6], scaled[7], scaled[8], scaled[9]};
    multiply_words(multiple, quotient, LAMBDA);

    Halves halves{joined(low.words) - joined(multiple), joined(quotient)};
    const SignedHalf lambda = joined(LAMBDA), one{1, 0}, minus_one{~0ull, ~0ull};
    const bool rounds_up = scaled[5] >> 31;
    if (rounds_up) halves = {halves.a - lambda, halves.b - minus_one};
    // A quotient with its top bit set is too large for a signed half, but r is 1 + (λ + 1)·λ.
    if (halves.b.is_negative()) halves = {halves.a - one, halves.b - lambda - one};
    return halves;
  }

 private:
  INLINE static SignedHalf joined(const u32* words) {
    return {u64(words[1]) << 32 | words[0], u64(words[3]) << 32 | words[2]};
  }
};

}  // namespace cuzk
