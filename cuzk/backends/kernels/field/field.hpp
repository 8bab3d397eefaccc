// Prime fields. A product is Montgomery's: x * y is x·y/radix. So two numbers in Montgomery form
// give one in that form, and a plain number times one in Montgomery form gives a plain number.
#pragma once
#include "field/adx.hpp"
#include "field/carry.hpp"
#include "field/primes.hpp"

namespace cuzk {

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
    Field sum = a;  // both primes leave a spare top bit
#ifdef CUZK_ADX
    adx::add<LIMBS>(sum.limbs, b.limbs);
#else
    Chain chain;
    UNROLL for (int i = 0; i < LIMBS; i++) sum.limbs[i] = chain.add(a.limbs[i], b.limbs[i]);
#endif
    return sum.reduced();
  }

  INLINE friend Field operator-(const Field& a, const Field& b) {
    return difference(a, b, modulus());
  }

  // a - b, plus `wrap` if that is negative.
  INLINE static Field difference(Field a, const Field& b, const Field& wrap) {
#ifdef CUZK_ADX
    adx::subtract<LIMBS>(a.limbs, b.limbs, wrap.limbs);
#else
    Chain chain, back;
    UNROLL for (int i = 0; i < LIMBS; i++) a.limbs[i] = chain.subtract(a.limbs[i], b.limbs[i]);
    const Limb borrowed = chain.subtract(0, 0);
    UNROLL for (int i = 0; i < LIMBS; i++) back.add_if(borrowed, a.limbs[i], wrap.limbs[i]);
#endif
    return a;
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

  // The rest are the steps of a product, which lockstep.hpp shares.

  template <u64 (*word)(int)>
  INLINE static constexpr Field constant() {
    Field x{};
    UNROLL for (int i = 0; i < LIMBS; i++)
      x.limbs[i] = Limb(word(i * LIMB_BITS / 64) >> (i * LIMB_BITS % 64));
    return x;
  }

  // From below 2p to below p.
  INLINE Field reduced() const {
#ifdef CUZK_ADX
    return *this - modulus();
#else
    Field less, p = modulus();
    Chain chain;
    UNROLL for (int i = 0; i < LIMBS; i++) less.limbs[i] = chain.subtract(limbs[i], p.limbs[i]);
    Limb borrowed = chain.subtract(0, 0);
    UNROLL for (int i = 0; i < LIMBS; i++) less.limbs[i] = borrowed ? limbs[i] : less.limbs[i];
    return less;
#endif
  }

  // Operand scanning with the reduction interleaved. The GPU adds a whole two-limb product in one
  // instruction only to an aligned pair of registers, so products at even positions go to one
  // accumulator and those at odd positions to another; the total is their sum.
  template <bool SQUARE>
  INLINE static Field product(const Field a, const Field b) {
    constexpr bool sparse = LIMB_BITS == 32 && Prime::modulus(0) == 0xffffffff00000001;
    Limb totals[2][2 * LIMBS + 1] = {};
    Field multiples, x;
    UNROLL for (int i = 0; i < LIMBS; i++) {
      Limb *even = totals[i & 1] + i, *odd = totals[~i & 1] + i;
      Chain odds, evens, chain;
      add_row<SQUARE>(even, odd, a, b.limbs[i], i, odds, evens);
      if (i > 0) even[0] = chain.add(even[0], odd[0]);
      if (sparse) clear_by_complement(even, odd, chain, multiples.limbs[i] = even[0]);
      else clear(even, odd, chain);
    }
    Chain chain;
    UNROLL for (int j = 0; j < LIMBS; j++)
      x.limbs[j] = chain.add(totals[0][LIMBS + j], totals[1][LIMBS + j]);
    return sparse ? x - multiples : x.reduced();
  }

  // Adds a·factor. A square takes each cross term once, from the doubled operand.
  template <bool SQUARE>
  INLINE static void add_row(Limb* even, Limb* odd, Field a, Limb factor, int i, Chain& odds,
                             Chain& evens) {
    const int first = SQUARE ? i : 0;
    UNROLL for (int j = LIMBS - 1; j > 0; j--) {
      if (SQUARE && j > i) a.limbs[j] <<= 1;
      if (SQUARE && j > i + 1) a.limbs[j] |= a.limbs[j - 1] >> (LIMB_BITS - 1);
    }
    UNROLL for (int j = 1; j < LIMBS; j += 2)
      if (j >= first) odds.add_product(odd[j], odd[j + 1], a.limbs[j], factor);
    UNROLL for (int j = 0; j < LIMBS; j += 2)
      if (j >= first) evens.add_product(even[j], even[j + 1], a.limbs[j], factor);
    if (first <= LIMBS - 2 && i > 0) odd[LIMBS] = evens.add(odd[LIMBS], 0);
  }

  // Adds the multiple of p that makes the lowest limb zero. `odds` carries into position 1.
  INLINE static void clear(Limb* even, Limb* odd, Chain& odds) {
    const Field p = modulus();
    const Limb m = even[0] * Limb(Prime::NEGATIVE_INVERSE);
    Chain evens;
    UNROLL for (int j = 1; j < LIMBS; j += 2) odds.add_product(odd[j], odd[j + 1], m, p.limbs[j]);
    UNROLL for (int j = 0; j < LIMBS; j += 2)
      evens.add_product(even[j], even[j + 1], m, p.limbs[j]);
    odd[LIMBS] = evens.add(odd[LIMBS], 0);
  }

  // The scalar prime ends in ffffffff 00000001, so q = radix - p ends in 00000000 ffffffff. With m
  // the lowest limb, adding m·q clears it and needs no product for those two limbs. That leaves
  // m·radix for the caller to subtract.
  INLINE static void clear_by_complement(Limb* even, Limb* odd, Chain& evens, Limb m) {
    const Field p = modulus();
    Chain odds;
    even[1] = evens.add(even[1], m);
    UNROLL for (int j = 2; j < LIMBS; j += 2)
      evens.add_product(even[j], even[j + 1], m, ~p.limbs[j]);
    odd[LIMBS] = evens.add(odd[LIMBS], 0);
    UNROLL for (int j = 3; j < LIMBS; j += 2) odds.add_product(odd[j], odd[j + 1], m, ~p.limbs[j]);
  }

  OUTLINE static Field product_out_of_line(Field a, Field b) { return product<false>(a, b); }
};

using Fr = Field<ScalarPrime>;
using Fp = Field<BasePrime>;

}  // namespace cuzk
