// Multiplying a point of G1 by a scalar of its own.
//
// (x, y) -> (βx, y) multiplies by λ, a cube root of one (Gallant, Lambert and Vanstone, 2001). So a
// scalar is an Eisenstein integer a + bλ with halves of 128 bits, which has 43 digits in base 8.
// A digit is one of 11 entries times one of the six units ±λ^i, which cost nothing. Every scalar
// takes the same steps, so the threads of a warp stay together.
#pragma once
#include "curve.hpp"

namespace cuzk::glv {

using u8 = unsigned char;
constexpr u32 ENTRIES = 11, DIGITS = 43;
constexpr u64 CURVE_SEED = 0xd201000000010000;  // |z|, of which λ = z² - 1
constexpr u64 LAMBDA_LOW = 0x00000000ffffffff, LAMBDA_HIGH = 0xac45a4010001a402;

// Made by point_vectors.py. Unit u is (-1)^u·λ^(u/2).
struct Constants {
  Fp beta;
  struct {
    u8 entry, unit, a_carry, b_carry;
  } digits[64];           // by a % 8 + b % 8 * 8
  u8 steps[ENTRIES - 2];  // The entries are 1 and 2, and then each is a unit more than the last.
};

// A point with its images under λ and λ².
struct Orbit {
  Fp x[3], y;

  INLINE void set(const Fp& new_x, const Fp& new_y, const Fp& beta) {
    const Fp image = product_of(new_x, beta);
    x[0] = new_x, x[1] = image, x[2] = -(new_x + image), y = new_y;
  }

  INLINE Affine<Fp> times_unit(u32 unit) const { return {x[unit / 2], unit % 2 ? -y : y}; }
};

// (x/z², y/z³), with the formulas of hyperelliptic.org/EFD. None uses the curve's b, so points that
// share a z can be taken as affine, and the result's z multiplied by theirs.
struct Jacobian {
  Fp x, y, z;

  // dbl-2009-l: 2M + 5S. A card gains by inlining the products where most doublings are done.
  template <bool HOT = false>
  INLINE void twice() {
    z = product<HOT>(y + y, z);
    Fp b = square<HOT>(y);
    b += b;
    const Fp a = square<HOT>(x), c = square<HOT>(b);
    const Fp d = square<HOT>(x + b) - a - c, e = a + a + a;
    x = square<HOT>(e) - d - d;
    y = product<HOT>(e, d - x) - c - c;
  }

  // madd-2004-hmv: 8M + 3S. `q` is finite. Returns the factor by which z grew.
  INLINE Fp add(const Affine<Fp>& q) {
    if (z.is_zero()) {
      *this = {q.x, q.y, Fp::one()};
      return z;
    }
    const Fp zz = square_of(z);
    const Fp h = product_of(q.x, zz) - x, r = product_of(product_of(zz, z), q.y) - y;
    if (h.is_zero() && r.is_zero()) {
      *this = doubled(*this);
      return h;
    }
    z = product_of(z, h);
    const Fp hh = square_of(h), hhh = product_of(h, hh), v = product_of(x, hh);
    x = square_of(r) - hhh - v - v;
    y = product_of(r, v - x) - product_of(y, hhh);
    return h;
  }

  OUTLINE static Jacobian doubled(Jacobian p) {
    p.twice();
    return p;
  }

  // For a multiple of `origin`, whose x and y were taken as affine.
  INLINE Xyzz<Fp1> beside(const Xyzz<Fp1>& origin) const {
    const Fp1 scale{z}, squared = scale.square();
    return {{x}, {y}, origin.zz * squared, origin.zzz * squared * scale};
  }

 private:
  template <bool HOT>
  INLINE static Fp product(const Fp& a, const Fp& b) {
    if constexpr (HOT) return a * b;
    else return product_of(a, b);
  }

  template <bool HOT>
  INLINE static Fp square(const Fp& a) {
    if constexpr (HOT) return a.square();
    else return square_of(a);
  }
};

#ifdef __CUDACC__
constexpr bool ON_A_CARD = true;
#else
constexpr bool ON_A_CARD = false;
#endif

struct Half {
  u64 low, high;

  INLINE bool is_zero() const { return (low | high) == 0; }

  // Returns the bit that falls out.
  INLINE u64 shift_in(u64 bit) {
    const u64 top = high >> 63;
    high = high << 1 | low >> 63, low = low << 1 | bit;
    return top;
  }

  INLINE void drop_digit(u32 carry) {
    low = (low >> 3 | high << 61) + carry;
    high = (high >> 3) + (low < carry);
  }
};

// Writes a plain scalar's digits as indices of Constants::digits, lowest first, and counts them.
INLINE u32 recode(const u64* scalar, const Constants& constants, u8* digits) {
  Half a{scalar[2], scalar[3]}, b{scalar[0], scalar[1]};
  NO_UNROLL for (u32 bit = 0; bit < 128; bit++) {  // Long division leaves scalar = a + bλ.
    const u64 overflow = a.shift_in(b.shift_in(0));
    if (overflow || a.high > LAMBDA_HIGH || (a.high == LAMBDA_HIGH && a.low >= LAMBDA_LOW)) {
      a.high -= LAMBDA_HIGH + (a.low < LAMBDA_LOW), a.low -= LAMBDA_LOW;
      b.low |= 1;
    }
  }
  u32 count = 0;
  NO_UNROLL for (; count < DIGITS && !(a.is_zero() && b.is_zero()); count++) {
    const u32 digit = digits[count] = a.low % 8 + b.low % 8 * 8;
    a.drop_digit(constants.digits[digit].a_carry), b.drop_digit(constants.digits[digit].b_carry);
  }
  return count;
}

// Fills the table with the entries times (x, y), and returns the z that they share.
INLINE Fp fill_table(Orbit* table, const Fp& x, const Fp& y, const Constants& constants) {
  table[0].set(x, y, constants.beta);
  Jacobian entry = Jacobian::doubled({x, y, Fp::one()});
  Fp growth = entry.z;
  NO_UNROLL for (u32 i = 1; i < ENTRIES; i++) {
    if (i > 1) growth = entry.add(table[0].times_unit(constants.steps[i - 2]));
    table[i].x[0] = entry.x, table[i].y = entry.y, table[i].x[1] = growth;
  }
  Fp scale = Fp::one();
  NO_UNROLL for (u32 i = ENTRIES; i--;) {
    const Fp squared = square_of(scale), cubed = product_of(squared, scale);
    scale = product_of(scale, table[i].x[1]);
    table[i].set(product_of(table[i].x[0], squared), product_of(table[i].y, cubed), constants.beta);
  }
  return entry.z;
}

// About 1,400 products for a full scalar, and fewer for a short one.
INLINE Xyzz<Fp1> multiply(const Xyzz<Fp1>& point, const u64* scalar, const Constants& constants) {
  u8 digits[DIGITS];
  const u32 count = recode(scalar, constants, digits);
  if (count == 0 || point.is_infinity()) return {};
  Orbit table[ENTRIES];
  const Fp shared_z = fill_table(table, point.x.c0, point.y.c0, constants);
  Jacobian sum{};
  NO_UNROLL for (u32 i = count; i--;) {
    const auto digit = constants.digits[digits[i]];
    if (digits[i]) sum.add(table[digit.entry].times_unit(digit.unit));
    NO_UNROLL for (u32 left = i ? 3 : 0; left; left--) sum.twice<ON_A_CARD>();
  }
  sum.z = product_of(sum.z, shared_z);
  return sum.beside(point);
}

// Multiplies by a unit times |z|, which has six bits set: about 450 products.
INLINE Xyzz<Fp1> multiply_by_seed(const Xyzz<Fp1>& point, u32 unit, const Constants& constants) {
  Orbit orbit;
  orbit.set(point.x.c0, point.y.c0, constants.beta);
  Jacobian sum{};
  NO_UNROLL for (u32 bit = 64; bit--;) {
    if (CURVE_SEED >> bit & 1) sum.add(orbit.times_unit(unit));
    if (bit) sum.twice<ON_A_CARD>();
  }
  return sum.beside(point);
}

}  // namespace cuzk::glv
