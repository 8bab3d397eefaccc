// Eight numbers modulo the scalar prime r, one in each lane, as five limbs of 52 bits.
//
// Sums pass no carries, so a limb may be negative or too long. A number must stay between zero and
// 2^260, which is above 35r. A product, or what `shrunk` gives, has limbs below 2^57 in magnitude
// whatever went in, so 63 of those can be added up.
#pragma once
#include "field/field.hpp"
#include "vector.hpp"

namespace cuzk::ifma {

struct alignas(64) Scalars {
  static constexpr int COUNT = 5, BITS = 52, TOP = COUNT - 1;
  static constexpr u64 MASK = (u64(1) << BITS) - 1;
  Vector at[COUNT];

  static constexpr std::array<u64, COUNT> multiple_of_r(u64 factor) {
    std::array<u64, COUNT> limbs{};
    for (int i = 0; i < COUNT; i++) limbs[i] = digit_of_multiple<ScalarPrime>(factor, BITS, i);
    return limbs;
  }

  // Limb i of 2^shift times the number that has these four words.
  template <class Word>
  WIDE static Word limb(const Word* words, int i, int shift = 0) {
    if (i == 0) return words[0] << shift & MASK;
    const int word = (BITS * i - shift) / 64, bit = (BITS * i - shift) % 64;
    return (words[word] >> bit | (word < 3 ? words[word + 1] << (64 - bit) : Word{})) & MASK;
  }

  // The scalar of that index at each lane's address, times 2^SHIFT.
  template <int SHIFT = 0>
  WIDE static Scalars load(const Fr* const* addresses, u64 index = 0) {
    Vector words[4];
    UNROLL for (u32 i = 0; i < 4; i++) {
      const __m512i lower = _mm512_castsi256_si512(read(addresses[i] + index));
      words[i] = Vector(_mm512_mask_broadcast_i64x4(lower, 0xf0, read(addresses[i + 4] + index)));
    }
    transpose<4>(words);
    Scalars x;
    UNROLL for (int i = 0; i < COUNT; i++) x.at[i] = limb(words, i, SHIFT);
    return x;
  }

  // Stores the remainders.
  WIDE void store(Fr* const* addresses, u64 index = 0) const {
    const Scalars x = remainder();
    Vector words[4];
    UNROLL for (int i = 0; i < 4; i++)
      words[i] = x.at[i] >> 12 * i | x.at[i + 1] << (BITS - 12 * i);
    transpose<4>(words);
    UNROLL for (u32 i = 0; i < 4; i++) {
      __builtin_memcpy(addresses[i] + index, words + i, sizeof(Fr));
      __builtin_memcpy(addresses[i + 4] + index, reinterpret_cast<Fr*>(words + i) + 1, sizeof(Fr));
    }
  }

  // Only the low 52 bits of each limb count afterwards, which is all that the multiplier reads.
  WIDE Scalars carried() const {
    using Signed = i64 __attribute__((vector_size(sizeof(Vector))));
    Scalars x = *this;
    UNROLL for (int i = 0; i < TOP; i++) x.at[i + 1] += Vector(Signed(x.at[i]) >> BITS);
    return x;
  }

  // Below 2r: the top limb gives the quotient, or one less when the remainder is very near zero.
  WIDE Scalars shrunk() const {
    constexpr auto r = multiple_of_r(1);
    constexpr u64 reciprocal = (static_cast<unsigned __int128>(1) << 98) / (r[TOP] + 1);
    Scalars x = carried();
    const Vector quotient = add_high(Vector{}, x.at[TOP], spread(reciprocal)) >> 46;
    UNROLL for (int i = 0; i < COUNT; i++) {
      const Vector high = i ? add_high(Vector{}, quotient, spread(r[i - 1])) : Vector{};
      x.at[i] = (x.at[i] & MASK) - add_low(high, quotient, spread(r[i]));
    }
    return x;
  }

 private:
  WIDE static __m256i read(const Fr* x) {
    return _mm256_loadu_si256(reinterpret_cast<const __m256i*>(x));
  }

  WIDE Scalars remainder() const {
    constexpr auto r = multiple_of_r(1);
    Scalars x = shrunk();
    if (__builtin_expect(at_least(x.carried().at[TOP], r[TOP]), 0)) {
      Scalars less;
      UNROLL for (int i = 0; i < COUNT; i++) less.at[i] = x.at[i] - r[i];
      const Mask negative = at_least(less.carried().at[TOP], u64(1) << 63);
      UNROLL for (int i = 0; i < COUNT; i++) x.at[i] = select(negative, x.at[i], less.at[i]);
    }
    x = x.carried();
    UNROLL for (int i = 0; i < TOP; i++) x.at[i] &= MASK;
    return x;
  }
};

// Adds the multiple of r that makes the lowest of six columns zero, and passes its carry on.
WIDE void clear_column(Vector* columns) {
  constexpr auto r = Scalars::multiple_of_r(1);
  const Vector m = add_low(Vector{}, columns[0], spread(ScalarPrime::NEGATIVE_INVERSE));
  UNROLL for (int i = 0; i < Scalars::COUNT; i++) {
    columns[i] = add_low(columns[i], m, spread(r[i]));
    columns[i + 1] = add_high(columns[i + 1], m, spread(r[i]));
  }
  columns[1] += columns[0] >> Scalars::BITS;
}

// x·y / 2^260, and at most r more.
WIDE Scalars operator*(const Scalars& x, const Scalars& y) {
  const Scalars a = x.carried(), b = y.carried();
  Vector columns[2 * Scalars::COUNT] = {};
  UNROLL for (int i = 0; i < Scalars::COUNT; i++) {
    UNROLL for (int j = 0; j < Scalars::COUNT; j++) {
      columns[i + j] = add_low(columns[i + j], a.at[j], b.at[i]);
      columns[i + j + 1] = add_high(columns[i + j + 1], a.at[j], b.at[i]);
    }
    clear_column(columns + i);
  }
  return {{columns[5], columns[6], columns[7], columns[8], columns[9]}};
}

WIDE Scalars operator+(const Scalars& x, const Scalars& y) {
  Scalars sum;
  UNROLL for (int i = 0; i < Scalars::COUNT; i++) sum.at[i] = x.at[i] + y.at[i];
  return sum;
}

// x + y and x - y + 2r, for y below 2r. Each is at most 2r above x.
WIDE void butterfly(Scalars& sum, Scalars& difference, const Scalars x, const Scalars y) {
  constexpr auto twice_r = Scalars::multiple_of_r(2);
  sum = x + y;
  UNROLL for (int i = 0; i < Scalars::COUNT; i++) difference.at[i] = x.at[i] - y.at[i] + twice_r[i];
}

// A constant for all lanes, already shifted modulo r for each limb of the other factor. That leaves
// two columns to clear and not five: 72 multiplications, not 105.
class Constant {
  static constexpr int COUNT = Scalars::COUNT, CLEARED = 2;
  u64 shifted[COUNT][COUNT];

 public:
  // From Montgomery form.
  WIDE void set(const Fr& constant) {
    static const Fr limb = Fr{{u64(1) << Scalars::BITS}}.to_montgomery();
    static const Fr cleared = (limb * limb).from_montgomery();
    Fr part = constant * cleared;
    for (int i = 0; i < COUNT; i++, part *= limb)
      UNROLL for (int j = 0; j < COUNT; j++) shifted[i][j] = Scalars::limb(part.limbs, j);
  }

  // Below 2r.
  WIDE Scalars times(const Scalars& x) const {
    const Scalars a = x.carried();
    Vector columns[COUNT + CLEARED] = {};
    UNROLL for (int j = 0; j < COUNT; j++) {
      Vector high = {};
      UNROLL for (int i = 0; i < COUNT; i++) {
        columns[j] = add_low(columns[j], a.at[i], spread(shifted[i][j]));
        high = add_high(high, a.at[i], spread(shifted[i][j]));
      }
      columns[j + 1] = high;
    }
    UNROLL for (int i = 0; i < CLEARED; i++) clear_column(columns + i);
    return {{columns[2], columns[3], columns[4], columns[5], columns[6]}};
  }
};

}  // namespace cuzk::ifma
