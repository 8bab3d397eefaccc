// Inversion in Fp by division steps (Bernstein and Yang, "Fast constant-time gcd computation and
// modular inversion", 2019). It takes about as long as 30 products, where Fermat's takes 460.
// This version stops early, so its time depends on the operand.
#pragma once
#include "field/field.hpp"

namespace cuzk {

// An integer in base 2^30. Only the top digit is signed.
struct Digits {
  static constexpr int COUNT = 13, BITS = 30;
  static constexpr i32 MASK = (1 << BITS) - 1;
  i32 at[COUNT];

  INLINE static Digits of(const Fp& x) {
    Digits d;
    UNROLL for (int i = 0; i < COUNT; i++) {
      const int limb = i * BITS / LIMB_BITS, shift = i * BITS % LIMB_BITS;
      Limb bits = x.limbs[limb] >> shift;
      if (shift + BITS > LIMB_BITS && limb + 1 < Fp::LIMBS)
        bits |= x.limbs[limb + 1] << (LIMB_BITS - shift);
      d.at[i] = i32(bits & MASK);
    }
    return d;
  }

  // The value must be in [0, p).
  INLINE Fp to_field() const {
    Fp x = Fp::zero();
    UNROLL for (int i = 0; i < COUNT; i++) {
      const int limb = i * BITS / LIMB_BITS, shift = i * BITS % LIMB_BITS;
      x.limbs[limb] |= Limb(at[i]) << shift;
      if (shift + BITS > LIMB_BITS && limb + 1 < Fp::LIMBS)
        x.limbs[limb + 1] |= Limb(at[i]) >> (LIMB_BITS - shift);
    }
    return x;
  }

  INLINE bool is_negative() const { return at[COUNT - 1] < 0; }

  INLINE bool is_zero() const {
    i32 any = 0;
    UNROLL for (int i = 0; i < COUNT; i++) any |= at[i];
    return any == 0;
  }

  // this += sign·other
  INLINE void add(i32 sign, const Digits& other) {
    i32 carry = 0;
    UNROLL for (int i = 0; i < COUNT; i++) {
      carry += at[i] + sign * other.at[i];
      at[i] = i + 1 < COUNT ? carry & MASK : carry;
      carry >>= BITS;
    }
  }
};

// Thirty division steps take (f, g) to (u·f + v·g, q·f + r·g) / 2^30.
struct Transition {
  i32 u = 1, v = 0, q = 0, r = 1;

  // The lowest digits decide all thirty. `delta` is twice the paper's, so that it can start at ½.
  INLINE Transition(i32& delta, u32 f, u32 g) {
    UNROLL for (int step = 0; step < Digits::BITS; step++) {
      const i32 odd = -i32(g & 1), swap = odd & (-delta >> 31);
      g += ((f ^ swap) - swap) & odd;
      q += ((u ^ swap) - swap) & odd;
      r += ((v ^ swap) - swap) & odd;
      f += g & swap;
      u = (u + (q & swap)) * 2;
      v = (v + (r & swap)) * 2;
      g >>= 1;
      delta = (delta ^ swap) - swap + 2;
    }
  }

  // With MODULAR the division is mod p, and each result grows by at most p/2 in magnitude.
  template <bool MODULAR>
  INLINE void apply(Digits& x, Digits& y) const {
    const Digits p = Digits::of(Fp::modulus());
    i64 new_x = 0, new_y = 0;
    i32 x_multiple = 0, y_multiple = 0;
    UNROLL for (int i = 0; i < Digits::COUNT; i++) {
      new_x += i64(u) * x.at[i] + i64(v) * y.at[i];
      new_y += i64(q) * x.at[i] + i64(r) * y.at[i];
      if (MODULAR && i == 0) x_multiple = clearing(new_x), y_multiple = clearing(new_y);
      new_x += i64(x_multiple) * p.at[i];
      new_y += i64(y_multiple) * p.at[i];
      if (i > 0) x.at[i - 1] = new_x & Digits::MASK, y.at[i - 1] = new_y & Digits::MASK;
      new_x >>= Digits::BITS;
      new_y >>= Digits::BITS;
    }
    x.at[Digits::COUNT - 1] = i32(new_x);
    y.at[Digits::COUNT - 1] = i32(new_y);
  }

  // The k nearest zero that makes low + k·p a multiple of 2^30.
  INLINE static i32 clearing(i64 low) {
    return i32(u32(low) * u32(BasePrime::NEGATIVE_INVERSE) << 2) >> 2;
  }
};

// Montgomery form in and out. Zero gives zero.
OUTLINE Fp inverse(Fp x) {
  const Digits p = Digits::of(Fp::modulus());
  // Throughout, d·x = f·radix² and e·x = g·radix² mod p. At the end g is 0 and f is ±1.
  Digits f = p, g = Digits::of(x), d = {}, e = Digits::of(Fp::radix_squared());
  for (i32 delta = 1; !g.is_zero();) {
    const Transition steps(delta, f.at[0], g.at[0]);
    steps.apply<false>(f, g);
    steps.apply<true>(d, e);
  }
  while (!d.is_negative()) d.add(-1, p);
  while (d.is_negative()) d.add(1, p);
  return f.is_negative() ? -d.to_field() : d.to_field();
}

}  // namespace cuzk
