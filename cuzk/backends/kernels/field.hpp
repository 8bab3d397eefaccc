// Prime fields. A product is Montgomery's: x * y is x·y/radix. So two numbers in Montgomery form
// give one in that form, and a plain number times one in Montgomery form gives a plain number.
#pragma once
#include "adx.hpp"
#include "carry.hpp"
#include "primes.hpp"

namespace cuzk {

// The scalar prime's is -1 in 32 bits. When ptxas 13 knows that, it moves the sign into the low
// halves of the products that follow, and then fails to fuse them with the high halves.
template <class Prime>
#ifdef __CUDACC__
__constant__
#else
constexpr
#endif
    Limb negative_inverse = Limb(Prime::NEGATIVE_INVERSE);

// Always below the modulus.
template <class Prime>
struct alignas(16) Field {
  static constexpr int LIMBS = Prime::WORDS * 64 / LIMB_BITS;
  Limb limbs[LIMBS];

  INLINE static Field zero() { return {}; }
  INLINE static Field one() { return constant<Prime::radix>(); }
  INLINE static Field modulus() { return constant<Prime::modulus>(); }
  INLINE static Field radix_squared() { return constant<Prime::radix_squared>(); }

#ifndef __CUDACC__
  // For memory of any alignment.
  INLINE static Field load(const void* bytes) {
    Field x;
    __builtin_memcpy(x.limbs, bytes, sizeof x);
    return x;
  }
  INLINE void store(void* bytes) const { __builtin_memcpy(bytes, limbs, sizeof limbs); }
#endif

  INLINE Field to_montgomery() const { return *this * radix_squared(); }
  INLINE Field from_montgomery() const { return *this * Field{{1}}; }

  INLINE bool is_zero() const { return *this == zero(); }

  // For limbs that came from outside.
  INLINE bool is_canonical() const { return reduced() == *this; }

  INLINE friend bool operator==(const Field& a, const Field& b) {
    Limb difference = 0;
    UNROLL for (int i = 0; i < LIMBS; i++) difference |= a.limbs[i] ^ b.limbs[i];
    return difference == 0;
  }
  INLINE friend bool operator!=(const Field& a, const Field& b) { return !(a == b); }

  INLINE friend Field operator+(const Field& a, const Field& b) {
    Field sum;
    Chain chain;  // both primes leave a spare top bit
    UNROLL for (int i = 0; i < LIMBS; i++) sum.limbs[i] = chain.add(a.limbs[i], b.limbs[i]);
    return sum.reduced();
  }

  INLINE friend Field operator-(const Field& a, const Field& b) {
    Field difference, p = modulus();
    Chain down, up;
    UNROLL for (int i = 0; i < LIMBS; i++)
      difference.limbs[i] = down.subtract(a.limbs[i], b.limbs[i]);
    Limb borrowed = down.subtract(0, 0);
    UNROLL for (int i = 0; i < LIMBS; i++) p.limbs[i] &= borrowed;
    UNROLL for (int i = 0; i < LIMBS; i++)
      difference.limbs[i] = up.add(difference.limbs[i], p.limbs[i]);
    return difference;
  }

  INLINE Field operator-() const { return zero() - *this; }

  INLINE friend Field operator*(const Field& a, const Field& b) {
#ifdef CUZK_ADX
    if (!adx::available) return product_out_of_line(a, b);
    static constexpr Field p = constant<Prime::modulus>();
    Field x;
    adx::multiply<LIMBS>(x.limbs, a.limbs, b.limbs, p.limbs, Prime::NEGATIVE_INVERSE);
    return x.reduced();
#else
    return product<false>(a, b);
#endif
  }

  INLINE Field square() const {
#ifdef CUZK_ADX
    return *this * *this;
#else
    constexpr bool room_to_double = Prime::modulus(Prime::WORDS - 1) >> 62 == 0;
    return product<room_to_double>(*this, *this);
#endif
  }

  INLINE Field& operator+=(const Field& b) { return *this = *this + b; }
  INLINE Field& operator-=(const Field& b) { return *this = *this - b; }
  INLINE Field& operator*=(const Field& b) { return *this = *this * b; }

 private:
  template <u64 (*word)(int)>
  INLINE static constexpr Field constant() {
    Field x{};
    UNROLL for (int i = 0; i < LIMBS; i++)
      x.limbs[i] = Limb(word(i * LIMB_BITS / 64) >> (i * LIMB_BITS % 64));
    return x;
  }

  // From below 2p to below p.
  INLINE Field reduced() const {
    Field less, p = modulus();
    Chain chain;
    UNROLL for (int i = 0; i < LIMBS; i++) less.limbs[i] = chain.subtract(limbs[i], p.limbs[i]);
    Limb borrowed = chain.subtract(0, 0);
#ifdef __CUDACC__
    UNROLL for (int i = 0; i < LIMBS; i++) less.limbs[i] = borrowed ? limbs[i] : less.limbs[i];
#else  // GCC would branch on a coin toss
    UNROLL for (int i = 0; i < LIMBS; i++) less.limbs[i] ^= (less.limbs[i] ^ limbs[i]) & borrowed;
#endif
    return less;
  }

  // (high, low) += m·limb. The scalar prime starts with the 32-bit limbs 1 and 2^32 - 1, which
  // need no multiplier.
  INLINE static void add_multiple(Chain& chain, Limb* pair, Limb m, Limb limb) {
    if (limb == 1 || limb == ~Limb(0)) {
      Limb low = limb == 1 ? m : -m, high = limb == 1 ? 0 : m - (m != 0);
      pair[0] = chain.add(pair[0], low);
      pair[1] = chain.add(pair[1], high);
    } else {
      chain.add_product(pair[0], pair[1], m, limb);
    }
  }

  // Operand scanning with the reduction interleaved. The GPU adds a whole two-limb product in one
  // instruction only to an aligned pair of registers, so products at even positions go to one
  // accumulator and those at odd positions to another; the total is their sum.
  // A square takes each cross term once, from the doubled operand.
  template <bool SQUARE>
  INLINE static Field product(const Field a, const Field b) {
    const Field p = modulus();
    Limb totals[2][2 * LIMBS + 1] = {};
    UNROLL for (int i = 0; i < LIMBS; i++) {
      Limb *even = totals[i & 1] + i, *odd = totals[~i & 1] + i;
      Limb row[LIMBS];
      UNROLL for (int j = 0; j < LIMBS; j++) {
        row[j] = a.limbs[j];
        if (SQUARE && j > i) row[j] <<= 1;
        if (SQUARE && j > i + 1) row[j] |= a.limbs[j - 1] >> (LIMB_BITS - 1);
      }
      const int first = SQUARE ? i : 0;
      Chain odd_row, even_row, odd_reduction, even_reduction;
      UNROLL for (int j = 1; j < LIMBS; j += 2)
        if (j >= first) odd_row.add_product(odd[j], odd[j + 1], row[j], b.limbs[i]);
      UNROLL for (int j = 0; j < LIMBS; j += 2)
        if (j >= first) even_row.add_product(even[j], even[j + 1], row[j], b.limbs[i]);
      if (first <= LIMBS - 2 && i > 0) odd[LIMBS] = even_row.add(odd[LIMBS], 0);

      if (i > 0) even[0] = odd_reduction.add(even[0], odd[0]);
      const Limb m = even[0] * negative_inverse<Prime>;
      UNROLL for (int j = 1; j < LIMBS; j += 2) add_multiple(odd_reduction, odd + j, m, p.limbs[j]);
      UNROLL for (int j = 0; j < LIMBS; j += 2)
        add_multiple(even_reduction, even + j, m, p.limbs[j]);
      odd[LIMBS] = even_reduction.add(odd[LIMBS], 0);
    }
    Field x;
    Chain chain;
    UNROLL for (int j = 0; j < LIMBS; j++)
      x.limbs[j] = chain.add(totals[0][LIMBS + j], totals[1][LIMBS + j]);
    return x.reduced();
  }

  OUTLINE static Field product_out_of_line(Field a, Field b) { return product<false>(a, b); }
};

using Fr = Field<ScalarPrime>;
using Fp = Field<BasePrime>;

}  // namespace cuzk
