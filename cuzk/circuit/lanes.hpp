// Field arithmetic on eight instances at once. Values are plain and below the modulus.
#pragma once
#include <array>
#include <cstdint>
#include <cstring>

#include "field/field.hpp"

#if defined(__x86_64__) && defined(__GNUC__)
#include <immintrin.h>
#define CUZK_IFMA __attribute__((target("avx512f,avx512ifma")))
#endif

namespace cuzk::circuit {

constexpr size_t PACK = 8;
constexpr size_t MAX_TERMS = 24;

// The operands of x·y + constant + Σ coefficient·register. x and y are both null, or neither.
template <class Lanes>
struct Arithmetic {
  const typename Lanes::Pack *x, *y;
  const typename Lanes::Constant& constant;
  size_t count;
  const uint32_t* terms;  // pairs (register, coefficient)
  const typename Lanes::Pack* registers;
  const typename Lanes::Constant* constants;
};

// One lane after another, on 64-bit limbs. A whole sum of products takes a single reduction, by a
// radix of 2^320 so that what is left is barely above the modulus.
struct PortableLanes {
  using Limbs = std::array<uint64_t, 4>;
  struct Pack {
    Limbs lanes[PACK];
  };
  struct Constant {
    Fr plain;
    Limbs montgomery;
    explicit Constant(const Fr& x) : plain(x) {
      const Limbs two_to_64{0, 1};
      (x.to_montgomery() * Fr::load(&two_to_64)).to_montgomery().store(&montgomery);
    }
  };

  static void load(Pack& pack, const uint64_t* const from[PACK]) {
    for (size_t i = 0; i < PACK; i++) std::memcpy(&pack.lanes[i], from[i], sizeof(Limbs));
  }

  static void store(const Pack& pack, uint64_t* const to[PACK], size_t offset, size_t lanes) {
    for (size_t i = 0; i < lanes; i++) std::memcpy(to[i] + offset, &pack.lanes[i], sizeof(Limbs));
  }

  static void either(Pack& out, uint8_t condition, const Pack& then, const Pack& otherwise) {
    for (size_t i = 0; i < PACK; i++)
      out.lanes[i] = (condition >> i & 1 ? then : otherwise).lanes[i];
  }

  static void compute(Pack& out, const Arithmetic<PortableLanes>& op, size_t lanes) {
    Fr values[PACK];
    for (size_t i = 0; i < lanes; i++) values[i] = op.constant.plain;
    if (op.x) {
      Fr products[PACK];
      for (size_t i = 0; i < lanes; i++)
        products[i] = Fr::load(&op.x->lanes[i]) * Fr::load(&op.y->lanes[i]);
      for (size_t i = 0; i < lanes; i++) values[i] += products[i].to_montgomery();
    }
    if (op.count) {
      Term terms[MAX_TERMS];
      for (size_t t = 0; t < op.count; t++)
        terms[t] = {op.registers + op.terms[2 * t], op.constants[op.terms[2 * t + 1]].montgomery};
      for (size_t i = 0; i < lanes; i++) values[i] = sum(terms, op.count, i) + values[i];
    }
    for (size_t i = 0; i < lanes; i++) values[i].store(&out.lanes[i]);
  }

 private:
  struct Term {
    const Pack* value;
    Limbs coefficient;
  };

  // A column of a long multiplication.
  struct Column {
    unsigned __int128 low = 0;
    uint64_t high = 0;

    INLINE void add(uint64_t x, uint64_t y) {
      const auto product = static_cast<unsigned __int128>(x) * y;
      low += product;
      high += low < product;
    }
    INLINE uint64_t next() {
      const uint64_t digit = low;
      low = low >> 64 | static_cast<unsigned __int128>(high) << 64;
      high = 0;
      return digit;
    }
  };

  // Product scanning, with Montgomery's reduction in the same columns.
  static Fr sum(const Term* terms, size_t count, size_t lane) {
    Column column;
    uint64_t m[5], digits[4];
    UNROLL for (int k = 0; k < 9; k++) {
      for (size_t t = 0; k < 7 && t < count; t++) {
        const Limbs &x = terms[t].value->lanes[lane], &y = terms[t].coefficient;
        UNROLL for (int i = 0; i < 4; i++)
          if (0 <= k - i && k - i < 4) column.add(x[i], y[k - i]);
      }
      UNROLL for (int j = 3; j >= 0; j--) {
        if (j == 0 && k < 5) m[k] = uint64_t(column.low) * ScalarPrime::NEGATIVE_INVERSE;
        if (0 <= k - j && k - j < 5) column.add(m[k - j], ScalarPrime::modulus(j));
      }
      const uint64_t digit = column.next();
      if (k >= 5) digits[k - 5] = digit;
    }
    return Fr::load(digits) + Fr::zero();  // the addition takes the modulus off
  }
};

#ifdef CUZK_IFMA

// AVX-512's 52-bit multiplier. A number is five limbs, so Montgomery's radix is 2^260, about 35
// times the modulus: a whole sum of products needs only one reduction.
struct IfmaLanes {
  static constexpr uint64_t MASK = (uint64_t(1) << 52) - 1;

  struct alignas(64) Pack {
    uint64_t limbs[5][PACK];
  };
  struct Limbs {
    uint64_t at[5];
    explicit Limbs(const Fr& x) {
      uint64_t w[4];
      x.store(w);
      at[0] = w[0] & MASK;
      for (int i = 1; i < 4; i++) at[i] = (w[i - 1] >> (64 - 12 * i) | w[i] << 12 * i) & MASK;
      at[4] = w[3] >> 16;
    }
  };
  static Fr times_radix(const Fr& x) { return (x.to_montgomery() * Fr{{16}}).to_montgomery(); }
  struct Constant {
    Limbs plain, montgomery;
    explicit Constant(const Fr& x) : plain(x), montgomery(times_radix(x)) {}
  };
  static inline const Limbs MODULUS{Fr::modulus()};
  static inline const Limbs RADIX_SQUARED{times_radix(times_radix(Fr{{1}}))};

  static bool available() {
    return __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512ifma");
  }

  static void load(Pack& pack, const uint64_t* const from[PACK]) {
    for (size_t lane = 0; lane < PACK; lane++) {
      const Limbs x(Fr::load(from[lane]));
      for (int i = 0; i < 5; i++) pack.limbs[i][lane] = x.at[i];
    }
  }

  CUZK_IFMA static void store(const Pack& pack, uint64_t* const to[PACK], size_t offset,
                              size_t lanes) {
    Vector x[5], w[4];
    read(x, pack);
    UNROLL for (int i = 0; i < 4; i++) w[i] = x[i] >> 12 * i | x[i + 1] << (52 - 12 * i);
    for (size_t lane = 0; lane < lanes; lane++)
      UNROLL for (int i = 0; i < 4; i++) to[lane][offset + i] = w[i][lane];
  }

  CUZK_IFMA static void either(Pack& out, uint8_t condition, const Pack& then,
                               const Pack& otherwise) {
    Vector a[5], b[5];
    read(a, then);
    read(b, otherwise);
    UNROLL for (int i = 0; i < 5; i++) a[i] = blend(condition, a[i], b[i]);
    std::memcpy(&out, a, sizeof out);
  }

  CUZK_IFMA static void compute(Pack& out, const Arithmetic<IfmaLanes>& op, size_t) {
    Vector total[10] = {}, x[5], y[5];
    if (op.x) {
      Vector product[10] = {};
      read(x, *op.x);
      read(y, *op.y);
      add_product(product, x, y);
      reduce(product, x);
      spread(y, RADIX_SQUARED);
      add_product(total, x, y);
    }
    for (size_t t = 0; t < op.count; t++) {
      read(x, op.registers[op.terms[2 * t]]);
      spread(y, op.constants[op.terms[2 * t + 1]].montgomery);
      add_product(total, x, y);
    }
    UNROLL for (int i = 0; i < 5; i++) total[5 + i] += op.constant.plain.at[i];
    reduce(total, x);
    // The products, the reduction and the constant each gave less than the modulus.
    subtract_if_over(x);
    subtract_if_over(x);
    std::memcpy(&out, x, sizeof out);
  }

 protected:
  using Vector = uint64_t __attribute__((vector_size(64)));

  CUZK_IFMA INLINE static Vector add_low(Vector sum, Vector x, Vector y) {
    return Vector(_mm512_madd52lo_epu64(__m512i(sum), __m512i(x), __m512i(y)));
  }
  CUZK_IFMA INLINE static Vector add_high(Vector sum, Vector x, Vector y) {
    return Vector(_mm512_madd52hi_epu64(__m512i(sum), __m512i(x), __m512i(y)));
  }
  CUZK_IFMA INLINE static Vector blend(uint8_t condition, Vector then, Vector otherwise) {
    return Vector(_mm512_mask_blend_epi64(condition, __m512i(otherwise), __m512i(then)));
  }
  CUZK_IFMA INLINE static void read(Vector* x, const Pack& pack) {
    UNROLL for (int i = 0; i < 5; i++) x[i] = Vector(_mm512_load_si512(pack.limbs[i]));
  }
  CUZK_IFMA INLINE static void spread(Vector* x, const Limbs& limbs) {
    UNROLL for (int i = 0; i < 5; i++) x[i] = Vector{} + limbs.at[i];
  }

  CUZK_IFMA INLINE static void add_product(Vector* total, const Vector* x, const Vector* y) {
    UNROLL for (int i = 0; i < 5; i++) {
      UNROLL for (int j = 0; j < 5; j++) {
        total[i + j] = add_low(total[i + j], x[i], y[j]);
        total[i + j + 1] = add_high(total[i + j + 1], x[i], y[j]);
      }
    }
  }

  // out = total / 2^260, with its carries passed up.
  CUZK_IFMA INLINE static void reduce(Vector* total, Vector* out) {
    Vector p[5];
    spread(p, MODULUS);
    UNROLL for (int i = 0; i < 5; i++) {
      const Vector m = add_low(Vector{}, total[i], Vector{} + ScalarPrime::NEGATIVE_INVERSE);
      UNROLL for (int j = 0; j < 5; j++) {
        total[i + j] = add_low(total[i + j], m, p[j]);
        total[i + j + 1] = add_high(total[i + j + 1], m, p[j]);
      }
      total[i + 1] += total[i] >> 52;
    }
    UNROLL for (int i = 5; i < 9; i++) total[i + 1] += total[i] >> 52;
    UNROLL for (int i = 0; i < 5; i++) out[i] = total[5 + i] & MASK;
  }

  CUZK_IFMA INLINE static void subtract_if_over(Vector* x) {
    Vector less[5], borrow = {};
    UNROLL for (int i = 0; i < 5; i++) {
      less[i] = x[i] - MODULUS.at[i] - borrow;
      borrow = less[i] >> 63;
    }
    const uint8_t below = _mm512_test_epi64_mask(__m512i(borrow), __m512i(borrow));
    UNROLL for (int i = 0; i < 5; i++) x[i] = blend(below, x[i], less[i] & MASK);
  }
};

#endif

}  // namespace cuzk::circuit
