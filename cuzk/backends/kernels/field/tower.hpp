// The fields that G1's and G2's coordinates lie in.
#pragma once
#include "field/field.hpp"
#include "field/inverse.hpp"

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

// A base field, with its products called and not inlined.
template <class Base>
struct Called {
  Base c0;

  INLINE static Called zero() { return {}; }
  INLINE static Called one() { return {Base::one()}; }
  INLINE bool is_zero() const { return c0.is_zero(); }
  INLINE bool operator==(const Called& b) const { return c0 == b.c0; }
  INLINE Called operator+(const Called& b) const { return {c0 + b.c0}; }
  INLINE Called operator-(const Called& b) const { return {c0 - b.c0}; }
  INLINE Called operator-() const { return {-c0}; }
  INLINE Called operator*(const Called& b) const { return {product_of(c0, b.c0)}; }
  INLINE Called square() const { return {square_of(c0)}; }
};

// c0 + c1·u, where u² = -1.
template <class Base>
struct Quadratic {
  Base c0, c1;

  INLINE static Quadratic zero() { return {}; }
  INLINE static Quadratic one() { return {Base::one(), Base::zero()}; }
  INLINE bool is_zero() const { return c0.is_zero() & c1.is_zero(); }
  INLINE bool operator==(const Quadratic& b) const { return (c0 == b.c0) & (c1 == b.c1); }
  INLINE Quadratic operator+(const Quadratic& b) const { return {c0 + b.c0, c1 + b.c1}; }
  INLINE Quadratic operator-(const Quadratic& b) const { return {c0 - b.c0, c1 - b.c1}; }
  INLINE Quadratic operator-() const { return {-c0, -c1}; }

  // Karatsuba: 3 products.
  INLINE Quadratic operator*(const Quadratic& b) const {
    Base cross = product_of(c0 + c1, b.c0 + b.c1);
    Base real = product_of(c0, b.c0), imaginary = product_of(c1, b.c1);
    return {real - imaginary, cross - real - imaginary};
  }

  INLINE Quadratic square() const {
    return {product_of(c0 + c1, c0 - c1), product_of(c0 + c0, c1)};
  }
};

using Fp1 = Called<Fp>;
using Fp2 = Quadratic<Fp>;

// a·b - c·d
template <class F, class G>
INLINE F determinant(const F& a, const G& b, const F& c, const F& d) {
  return a * b - c * d;
}

INLINE Fp1 inverse(const Fp1& x) { return {inverse(x.c0)}; }

INLINE Fp2 inverse(const Fp2& x) {
  Fp scale = inverse(square_of(x.c0) + square_of(x.c1));
  return {product_of(x.c0, scale), -product_of(x.c1, scale)};
}

}  // namespace cuzk
