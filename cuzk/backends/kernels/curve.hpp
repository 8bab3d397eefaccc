// Points on y² = x³ + b, over either field. Formulas and their names are those of the
// Explicit-Formulas Database (hyperelliptic.org/EFD, short Weierstrass, XYZZ).
#pragma once
#include "field/tower.hpp"

namespace cuzk {

// Infinity has x = 0. The curve's own points with x = 0 have order 3, so no key holds one.
template <class F>
struct Affine {
  F x, y;

  INLINE bool is_infinity() const { return x.is_zero(); }
};

// (x/zz, y/zzz), where zz³ = zzz². Infinity has zz = 0.
template <class F>
struct Xyzz {
  F x, y, zz, zzz;

  INLINE bool is_infinity() const { return zz.is_zero(); }

  INLINE Affine<F> to_affine() const {
    F scale = inverse(zz * zzz);
    return {x * zzz * scale, y * zz * scale};
  }

  // dbl-2008-s-1: 6M + 3S.
  OUTLINE static Xyzz twice(Xyzz p) {
    F u = p.y + p.y, v = u.square(), w = u * v, s = p.x * v;
    F xx = p.x.square(), m = xx + xx + xx;
    F x3 = m.square() - s - s;
    return {x3, m * (s - x3) - w * p.y, v * p.zz, w * p.zzz};
  }

  // madd-2008-s: 8M + 2S.
  INLINE void operator+=(const Affine<F>& q) {
    if (q.is_infinity()) return;
    if (is_infinity()) *this = {q.x, q.y, F::one(), F::one()};
    else add_aligned(q.x * zz - x, q.y * zzz - y);
  }

  // add-2008-s: 12M + 2S.
  INLINE void operator+=(const Xyzz& q) {
    if (q.is_infinity()) return;
    if (is_infinity()) {
      *this = q;
      return;
    }
    const auto [p, r] = align_with(q);
    add_aligned(p, r);
  }

  // Rescales this point so that q is (x + p, y + r, zz, zzz), and gives p and r.
  INLINE Affine<F> align_with(const Xyzz& q) {
    x = x * q.zz, y = y * q.zzz;
    const F p = q.x * zz - x, r = q.y * zzz - y;
    zz = zz * q.zz, zzz = zzz * q.zzz;
    return {p, r};
  }

  // Adds the point (x + p, y + r, zz, zzz), where p is not zero.
  INLINE void add_distinct(const F& p, const F& r) {
    const F pp = p.square(), ppp = p * pp;
    zz = zz * pp, zzz = zzz * ppp;
    const F q = x * pp;
    x = r.square() - ppp - q - q;
    y = determinant(r, q - x, y, ppp);
  }

 private:
  INLINE void add_aligned(const F& p, const F& r) {
    if (p.is_zero()) *this = r.is_zero() ? twice(*this) : Xyzz{};
    else add_distinct(p, r);
  }
};

}  // namespace cuzk
