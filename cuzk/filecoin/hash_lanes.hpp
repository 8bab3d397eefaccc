// Lanes in Montgomery form. The circuits' lanes keep every value plain, because it is a wire, and
// pay for that with a second reduction in each product. A hash alone need not.
#pragma once
#include <algorithm>
#include <array>

#include "../circuit/lanes.hpp"

namespace cuzk::circuit {

struct MontgomeryLanes {
  using Pack = std::array<Fr, PACK>;
  struct Constant {
    Fr value;
    bool is_one;
    explicit Constant(const Fr& x) : value(x.to_montgomery()), is_one(value == Fr::one()) {}
  };

  static void load(Pack& pack, const uint64_t* const from[PACK]) {
    for (size_t i = 0; i < PACK; i++) pack[i] = Fr::load(from[i]).to_montgomery();
  }

  static void store(const Pack& pack, uint64_t* const to[PACK], size_t offset, size_t lanes) {
    for (size_t i = 0; i < lanes; i++) pack[i].from_montgomery().store(to[i] + offset);
  }

  static void compute(Pack& out, const Arithmetic<MontgomeryLanes>& op, size_t lanes) {
    Pack sums;
    for (size_t i = 0; i < lanes; i++)
      sums[i] = op.x ? (*op.x)[i] * (*op.y)[i] + op.constant.value : op.constant.value;
    for (size_t t = 0; t < op.count; t++) {
      const Pack& x = op.registers[op.terms[2 * t]];
      const Constant& factor = op.constants[op.terms[2 * t + 1]];
      for (size_t i = 0; i < lanes; i++) sums[i] += factor.is_one ? x[i] : x[i] * factor.value;
    }
    std::copy_n(sums.begin(), lanes, out.begin());
  }
};

#ifdef CUZK_IFMA

struct IfmaMontgomeryLanes : IfmaLanes {
  struct Constant {
    Limbs value;
    bool is_zero, is_one;
    explicit Constant(const Fr& x)
        : value(times_radix(x)), is_zero(x == Fr::zero()), is_one(x == Fr{{1}}) {}
  };

  CUZK_IFMA static void load(Pack& pack, const uint64_t* const from[PACK]) {
    IfmaLanes::load(pack, from);
    scale(pack, RADIX_SQUARED);
  }

  CUZK_IFMA static void store(Pack pack, uint64_t* const to[PACK], size_t offset, size_t lanes) {
    scale(pack, Limbs(Fr{{1}}));
    IfmaLanes::store(pack, to, offset, lanes);
  }

  CUZK_IFMA static void compute(Pack& out, const Arithmetic<IfmaMontgomeryLanes>& op, size_t) {
    Vector total[10] = {}, x[5], y[5];
    // The reduced products are below twice the modulus, and each addend is below it.
    unsigned addends = !op.constant.is_zero;
    UNROLL for (int i = 0; i < 5; i++) total[5 + i] += op.constant.value.at[i];
    if (op.x) {
      read(x, *op.x);
      read(y, *op.y);
      add_product(total, x, y);
    }
    for (size_t t = 0; t < op.count; t++) {
      const Constant& factor = op.constants[op.terms[2 * t + 1]];
      read(x, op.registers[op.terms[2 * t]]);
      if (factor.is_one) {
        UNROLL for (int i = 0; i < 5; i++) total[5 + i] += x[i];
        addends++;
      } else {
        spread(y, factor.value);
        add_product(total, x, y);
      }
    }
    reduce(total, x);
    for (unsigned i = 0; i <= addends; i++) subtract_if_over(x);
    std::memcpy(&out, x, sizeof out);
  }

 private:
  // pack = pack · factor / 2^260
  CUZK_IFMA static void scale(Pack& pack, const Limbs& factor) {
    Vector total[10] = {}, x[5], y[5];
    read(x, pack);
    spread(y, factor);
    add_product(total, x, y);
    reduce(total, x);
    subtract_if_over(x);
    std::memcpy(&pack, x, sizeof pack);
  }
};

#endif

}  // namespace cuzk::circuit
