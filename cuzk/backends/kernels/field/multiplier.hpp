// A constant of Fr, prepared so that a product with it needs less reduction.
#pragma once
#include "field/field.hpp"

namespace cuzk {

#if defined(__CUDACC__) || defined(CUZK_GPU_LIMBS)

// Cut x into PARTS pieces of SPAN limbs. With the constant already shifted for each piece, modulo
// r, their products add up to only SPAN limbs more than a scalar. So SPAN + 1 limbs are left to
// clear, not eight: 82 wide products in all, where Montgomery's takes 112.
struct Multiplier {
  static constexpr int PARTS = 4, LIMBS = Fr::LIMBS, SPAN = LIMBS / PARTS;
  static constexpr int STEPS = SPAN + 1;
  Fr parts[PARTS];

  // From Montgomery form. Part j is the constant times 2^(32·(SPAN·j + STEPS)).
  INLINE static Multiplier of(const Fr& constant) {
    Multiplier prepared{};
    Fr shift{}, part{};
    shift.limbs[SPAN] = part.limbs[STEPS] = 1;
    part *= constant;
    for (int j = 0; j < PARTS; j++, part *= shift.to_montgomery()) prepared.parts[j] = part;
    return prepared;
  }

  // The two accumulators and the clearing by complement are those of Field::product. Here they
  // fill up to their tops, so carries out of a row are counted apart.
  INLINE Fr times(const Fr x) const {
    Limb totals[2][LIMBS + STEPS] = {}, carries[STEPS + 1] = {};
    UNROLL for (int j = 0; j < PARTS; j++) {
      const Fr part = parts[j];
      UNROLL for (int i = 0; i < SPAN; i++) {
        Chain evens, odds;
        add_alternate<0>(evens, totals[i & 1] + i, carries + i, part, x.limbs[SPAN * j + i]);
        add_alternate<1>(odds, totals[~i & 1] + i, carries + i, part, x.limbs[SPAN * j + i]);
      }
    }
    Fr complement = Fr::modulus(), multiples{}, sum;
    UNROLL for (int j = 0; j < LIMBS; j++) complement.limbs[j] = ~complement.limbs[j];
    UNROLL for (int i = 0; i < STEPS; i++) {
      Limb *even = totals[i & 1] + i, *odd = totals[~i & 1] + i;
      Chain evens, odds;
      const Limb m = multiples.limbs[LIMBS - STEPS + i] = i ? evens.add(even[0], odd[0]) : even[0];
      even[1] = evens.add(even[1], m);
      add_alternate<2>(evens, even, carries + i, complement, m);
      add_alternate<3>(odds, odd, carries + i, complement, m);
    }
    Chain both, counted;
    UNROLL for (int j = 0; j < LIMBS; j++)
      sum.limbs[j] = both.add(totals[0][STEPS + j], totals[1][STEPS + j]);
    UNROLL for (int i = 0; i < STEPS; i++)
      sum.limbs[LIMBS - STEPS + i] = counted.add(sum.limbs[LIMBS - STEPS + i], carries[i]);
    return sum - multiples;
  }

 private:
  // Adds the products of every other limb from FIRST.
  template <int FIRST>
  INLINE static void add_alternate(Chain& chain, Limb* total, Limb* carries, const Fr& a,
                                   Limb factor) {
    UNROLL for (int j = FIRST; j < LIMBS; j += 2)
      chain.add_product(total[j], total[j + 1], a.limbs[j], factor);
    carries[FIRST % 2] = chain.add(carries[FIRST % 2], 0);
  }
};

#else

// A host's product gains nothing from it. The size is the same.
struct Multiplier {
  Fr constant, unused[3];

  INLINE static Multiplier of(const Fr& constant) { return {constant, {}}; }
  INLINE Fr times(const Fr& x) const { return x * constant; }
};

#endif

}  // namespace cuzk
