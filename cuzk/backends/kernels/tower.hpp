// The fields that G1's and G2's coordinates lie in.
#pragma once
#include "field.hpp"
#include "inverse.hpp"

namespace cuzk {

// A product is kilobytes of code, so long formulas call one copy of it. The GPU passes operands in
// registers, and the CPU reads them where they are.
#ifdef __CUDACC__
using Operand = Fp;
#else
using Operand = const Fp&;
#endif
OUTLINE Fp product_of(Operand a, Operand b) { return a * b; }
OUTLINE Fp square_of(Operand a) { return a.square(); }

// Fp, with its products called and not inlined.
struct Fp1 {
  Fp c0;

  INLINE static Fp1 zero() { return {}; }
  INLINE static Fp1 one() { return {Fp::one()}; }
  INLINE bool is_zero() const { return c0.is_zero(); }
  INLINE bool operator==(const Fp1& b) const { return c0 == b.c0; }
  INLINE Fp1 operator+(const Fp1& b) const { return {c0 + b.c0}; }
  INLINE Fp1 operator-(const Fp1& b) const { return {c0 - b.c0}; }
  INLINE Fp1 operator-() const { return {-c0}; }
  INLINE Fp1 operator*(const Fp1& b) const { return {product_of(c0, b.c0)}; }
  INLINE Fp1 square() const { return {square_of(c0)}; }
};

INLINE Fp1 inverse(const Fp1& x) { return {inverse(x.c0)}; }

// c0 + c1·u, where u² = -1.
struct Fp2 {
  Fp c0, c1;

  INLINE static Fp2 zero() { return {}; }
  INLINE static Fp2 one() { return {Fp::one(), Fp::zero()}; }
  INLINE bool is_zero() const { return c0.is_zero() & c1.is_zero(); }
  INLINE bool operator==(const Fp2& b) const { return (c0 == b.c0) & (c1 == b.c1); }
  INLINE Fp2 operator+(const Fp2& b) const { return {c0 + b.c0, c1 + b.c1}; }
  INLINE Fp2 operator-(const Fp2& b) const { return {c0 - b.c0, c1 - b.c1}; }
  INLINE Fp2 operator-() const { return {-c0, -c1}; }

  // Karatsuba: 3 products.
  INLINE Fp2 operator*(const Fp2& b) const {
    Fp cross = product_of(c0 + c1, b.c0 + b.c1);
    Fp real = product_of(c0, b.c0), imaginary = product_of(c1, b.c1);
    return {real - imaginary, cross - real - imaginary};
  }

  INLINE Fp2 square() const { return {product_of(c0 + c1, c0 - c1), product_of(c0 + c0, c1)}; }
};

INLINE Fp2 inverse(const Fp2& x) {
  Fp scale = inverse(square_of(x.c0) + square_of(x.c1));
  return {product_of(x.c0, scale), -product_of(x.c1, scale)};
}

}  // namespace cuzk
