// Eight elements of Fp (DEGREE 1) or of Fp2 (DEGREE 2), in Montgomery form.
//
// Nothing is reduced until it has to be. A type's BOUND says that each number is at most BOUND·p and
// each limb below BOUND·2^48; the compiler works it out, and converting to a lower one reduces.
// Lanes<DEGREE> is fully reduced, and a field for the formulas of curve.hpp. `auto` stays lazy.
#pragma once
#include "limbs.hpp"

#define EACH_LIMB(part, i)                          \
  UNROLL for (int part = 0; part < DEGREE; part++) \
  UNROLL for (int i = 0; i < Limbs::COUNT; i++)

namespace cuzk::ifma {

// Of a reduced sum of products whose bounds come to `products`, given that 2^384 > 9.8p.
constexpr int bound_after_reduction(int products) { return (10 * products + 97) / 98 + 1; }

template <int DEGREE, int BOUND = 1>
struct Lanes {
  static_assert(BOUND < 16, "the multiplier takes 52 bits");
  static constexpr u32 PART_BYTES = 8 * BasePrime::WORDS, BYTES = DEGREE * PART_BYTES;
  Limbs parts[DEGREE];

  Lanes() = default;

  template <int OTHER>
  WIDE Lanes(const Lanes<DEGREE, OTHER>& x) {
    UNROLL for (int part = 0; part < DEGREE; part++)
      parts[part] = OTHER > BOUND ? remainder(x.parts[part]) : x.parts[part];
  }

  template <class F>
  WIDE static Lanes all(const F& x) {
    static_assert(sizeof x == BYTES);
    const F* const addresses[WIDTH] = {&x, &x, &x, &x, &x, &x, &x, &x};
    return load(addresses);
  }

  // The element of that index at each lane's address.
  template <class T>
  WIDE static Lanes load(T* const* addresses, u32 index = 0) {
    Lanes x;
    UNROLL for (int part = 0; part < DEGREE; part++)
      x.parts[part] = load_limbs(addresses, index * BYTES + part * PART_BYTES);
    return x;
  }

  template <class T>
  WIDE void store(T* const* addresses, u32 index = 0) const {
    static_assert(BOUND == 1);
    UNROLL for (int part = 0; part < DEGREE; part++)
      store_limbs(parts[part], addresses, index * BYTES + part * PART_BYTES);
  }

  WIDE Mask equals(const Lanes& other) const {
    static_assert(BOUND == 1);
    Vector difference = {};
    EACH_LIMB(part, i) difference |= parts[part].at[i] ^ other.parts[part].at[i];
    return ifma::zeros(difference);
  }

  WIDE Mask zeros() const { return equals(Lanes{}); }

  WIDE auto square() const {
    if constexpr (DEGREE == 1) {
      static_assert(2 * BOUND <= 16);
      Lanes<1, bound_after_reduction(BOUND * BOUND)> x;
      multiply_by_itself(x.parts[0], parts[0]);
      return x;
    } else {
      const auto c0 = part(0), c1 = part(1);
      Lanes<2> x;
      x.parts[0] = remainder(((c0 + c1) * (c0 - c1)).parts[0]);
      x.parts[1] = remainder(((c0 + c0) * c1).parts[0]);
      return x;
    }
  }

  WIDE Lanes<1, BOUND> part(int index) const {
    Lanes<1, BOUND> x;
    x.parts[0] = parts[index];
    return x;
  }
};

template <int DEGREE, int A, int B>
WIDE auto select(Mask condition, const Lanes<DEGREE, A>& then, const Lanes<DEGREE, B>& otherwise) {
  Lanes<DEGREE, (A > B ? A : B)> x;
  EACH_LIMB(part, i)
    x.parts[part].at[i] = select(condition, then.parts[part].at[i], otherwise.parts[part].at[i]);
  return x;
}

template <int DEGREE, int A, int B>
WIDE auto operator+(const Lanes<DEGREE, A>& a, const Lanes<DEGREE, B>& b) {
  Lanes<DEGREE, A + B> x;
  EACH_LIMB(part, i) x.parts[part].at[i] = a.parts[part].at[i] + b.parts[part].at[i];
  return x;
}

// Subtracts from a multiple of p that is the larger in every limb.
template <int DEGREE, int BOUND>
WIDE auto operator-(const Lanes<DEGREE, BOUND>& x) {
  static_assert(BOUND < 9, "the multiple must fit 384 bits");
  constexpr auto multiple = multiple_of_p(BOUND + 1, BOUND);
  Lanes<DEGREE, BOUND + 1> negative;
  EACH_LIMB(part, i) negative.parts[part].at[i] = multiple[i] - x.parts[part].at[i];
  return negative;
}

template <int DEGREE, int A, int B>
WIDE auto operator-(const Lanes<DEGREE, A>& a, const Lanes<DEGREE, B>& b) {
  return a + -b;
}

template <int A, int B>
WIDE auto operator*(const Lanes<1, A>& a, const Lanes<1, B>& b) {
  Lanes<1, bound_after_reduction(A * B)> x;
  multiply(x.parts[0], a.parts[0], b.parts[0]);
  return x;
}

// Four products and two reductions cost what Karatsuba's three of each do, with fewer sums.
template <int A, int B>
WIDE Lanes<2> operator*(const Lanes<2, A>& a, const Lanes<2, B>& b) {
  Lanes<2, bound_after_reduction(A * (2 * B + 1))> x;
  multiply(x.parts[0], a.parts[0], b.parts[0], a.parts[1], (-b.part(1)).parts[0]);
  multiply(x.parts[1], a.parts[0], b.parts[1], a.parts[1], b.parts[0]);
  return x;
}

}  // namespace cuzk::ifma

#undef EACH_LIMB
