// The field that pairings land in: Fp6 = Fp2[s]/(s³ - ξ) with ξ = u + 1, and Fp12 = Fp6[t]/(t² - s).
// Every operation is called, not inlined, or one product would be a megabyte of code.
#pragma once
#include "field/tower.hpp"

namespace cuzk::pairing {

// Fp2, with its sums called as well as its products.
struct E2 {
  Fp2 value;

  INLINE static E2 one() { return {Fp2::one()}; }
};

#ifdef __CUDACC__
using E2Operand = E2;
#else
using E2Operand = const E2&;
#endif
OUTLINE E2 operator+(E2Operand a, E2Operand b) { return {a.value + b.value}; }
OUTLINE E2 operator-(E2Operand a, E2Operand b) { return {a.value - b.value}; }
OUTLINE E2 operator*(E2Operand a, E2Operand b) { return {a.value * b.value}; }
OUTLINE E2 square(E2Operand a) { return {a.value.square()}; }
OUTLINE E2 times_xi(E2Operand a) { return {{a.value.c0 - a.value.c1, a.value.c0 + a.value.c1}}; }
INLINE E2 operator-(const E2& a) { return E2{} - a; }
INLINE E2 twice(const E2& a) { return a + a; }
INLINE E2 thrice(const E2& a) { return a + a + a; }
INLINE E2 operator*(const E2& a, const Fp& b) {
  return {{product_of(a.value.c0, b), product_of(a.value.c1, b)}};
}

struct Fp6 {
  E2 c0, c1, c2;

  INLINE static Fp6 one() { return {E2::one(), {}, {}}; }
};

INLINE Fp6 operator+(const Fp6& a, const Fp6& b) { return {a.c0 + b.c0, a.c1 + b.c1, a.c2 + b.c2}; }
INLINE Fp6 operator-(const Fp6& a, const Fp6& b) { return {a.c0 - b.c0, a.c1 - b.c1, a.c2 - b.c2}; }
INLINE Fp6 times_s(const Fp6& a) { return {times_xi(a.c2), a.c0, a.c1}; }

// Karatsuba: 6 products.
OUTLINE Fp6 operator*(const Fp6& a, const Fp6& b) {
  const E2 p0 = a.c0 * b.c0, p1 = a.c1 * b.c1, p2 = a.c2 * b.c2;
  return {p0 + times_xi((a.c1 + a.c2) * (b.c1 + b.c2) - p1 - p2),
          (a.c0 + a.c1) * (b.c0 + b.c1) - p0 - p1 + times_xi(p2),
          (a.c0 + a.c2) * (b.c0 + b.c2) - p0 - p2 + p1};
}

// a·(b0 + b1·s): 5 products.
OUTLINE Fp6 times_linear(const Fp6& a, const E2& b0, const E2& b1) {
  const E2 p0 = a.c0 * b0, p1 = a.c1 * b1;
  return {p0 + times_xi(a.c2 * b1), (a.c0 + a.c1) * (b0 + b1) - p0 - p1, a.c2 * b0 + p1};
}

struct Fp12 {
  Fp6 c0, c1;

  INLINE static Fp12 one() { return {Fp6::one(), {}}; }

  // `b` may be this.
  OUTLINE void operator*=(const Fp12& b) {
    const Fp6 p1 = c1 * b.c1, sum = b.c0 + b.c1;
    c1 = c0 + c1;
    c0 = c0 * b.c0;
    c1 = c1 * sum - c0 - p1;
    c0 = c0 + times_s(p1);
  }

  // Multiplies by a + b·s + c·s·t, which is the shape of a line: 13 products.
  INLINE void multiply_sparse(const E2& a, const E2& b, const E2& c) {
    const Fp6 p1 = times_s({c1.c0 * c, c1.c1 * c, c1.c2 * c});
    c1 = times_linear(c0 + c1, a, b + c);
    c0 = times_linear(c0, a, b);
    c1 = c1 - c0 - p1;
    c0 = c0 + times_s(p1);
  }
};

template <class Prime>
INLINE bool bit_of(const Field<Prime>& x, int i) {
  return x.limbs[i / LIMB_BITS] >> (i % LIMB_BITS) & 1;
}

}  // namespace cuzk::pairing
