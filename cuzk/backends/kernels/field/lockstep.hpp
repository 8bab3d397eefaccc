// Fp for loops in which a whole warp multiplies together, so that tensor cores can reduce.
//
// Half of Montgomery's product is spent multiplying by a constant. Here the low 44 bytes of a·b
// are instead each replaced by their value over 2^352, modulo p. Summed, that is a vector of bytes
// times a fixed matrix, which tensor cores compute for 32 products at once. One ordinary step
// divides by the last 2^32. So a product takes 156 wide multiplications, not 288.
//
// Every lane of the warp must reach each product. Without suitable tensor cores, on the host, and
// under PLAIN_REDUCTION, which `cuzk tune` may choose, these types are the usual ones.
#pragma once
#include "kernel.hpp"
#include "field/tower.hpp"

#if __CUDA_ARCH__ >= 800 && !defined(PLAIN_REDUCTION)
#define TENSOR_REDUCTION
#include "field/tensor_cores.hpp"
#endif

namespace cuzk {

#ifdef TENSOR_REDUCTION

namespace tensor {

constexpr int LIMBS = Fp::LIMBS, FOLDED = LIMBS - 1, WARPS = 4;

// The matrix as each lane holds it for mma. Lane 4g + t has four input bytes of limbs t, 4 + t and
// 8 + t, for six output bytes. Those are ordered so that each lane's sums come out side by side.
struct Matrix {
  Quad quads[5][LANES] = {};

  INLINE static constexpr int slot(int tile, int third) {
    return third < 2 ? 2 * tile + third : 12 + tile;
  }

  INLINE constexpr Matrix() {
    u32 power[LIMBS] = {1};
    for (int input = 4 * FOLDED - 1; input >= 0; input--) {
      // Dividing by 256 makes it 2^(8·input - 352).
      const u64 multiple = power[0] * u32(BasePrime::NEGATIVE_INVERSE) % 256;
      u64 carry = 0;
      for (int i = 0; i < LIMBS; i++) {
        carry += power[i] + multiple * u32(BasePrime::modulus(i / 2) >> i % 2 * 32);
        if (i > 0) power[i - 1] |= u32(carry) << 24;
        power[i] = u32(carry) >> 8;
        carry >>= 32;
      }
      power[LIMBS - 1] |= u32(carry) << 24;
      for (int output = 0; output < 4 * LIMBS; output++) {
        const int lane = 4 * (output / 12 * 2 + output % 2) + input / 4 % 4;
        const int at = slot(output % 12 / 2, input / 16);
        const u32 byte = power[output / 4] >> output % 4 * 8 & 255;
        quads[at / 4][lane].words[at % 4] |= byte << input % 4 * 8;
      }
    }
  }
};

__device__ constexpr Matrix MATRIX;

// Where a warp's lanes swap limbs. The padding keeps them on different banks.
struct Exchange {
  Quad limbs[3][LANES], sums[4][LANES + 2];
};

INLINE void load_fragments(u32 (&out)[4], const Quad* row) {
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(out[0]), "=r"(out[1]), "=r"(out[2]), "=r"(out[3])
               : "r"(u32(__cvta_generic_to_shared(row)))
               : "memory");
}

// Σ pairs[i]·2^(16·i), in three limbs and what overflows them.
INLINE Quad pack(const u32 (&pairs)[6]) {
  Chain chain;
  return {{chain.add(pairs[0], pairs[1] << 16),
           chain.add(pairs[2], __funnelshift_l(pairs[1], pairs[3], 16)),
           chain.add(pairs[4], __funnelshift_l(pairs[3], pairs[5], 16)),
           chain.add(0, pairs[5] >> 16)}};
}

// A number that is congruent to low / 2^352 and below 2^14·p, as Σ quarters[t]·2^(96·t).
INLINE void fold(const Limb* low, Quad (&quarters)[4]) {
  __shared__ Exchange exchanges[WARPS];
  Exchange& exchange = exchanges[threadIdx.x / LANES];
  const u32 lane = threadIdx.x % LANES;
  UNROLL for (int k = 0; k < 3; k++)  // The matrix has zeros for the twelfth limb.
    exchange.limbs[k][lane] = {{low[4 * k], low[4 * k + 1], low[4 * k + 2], low[4 * k + 3]}};
  __syncwarp();

  u32 matrix[20], last[4];
  UNROLL for (int k = 0; k < 5; k++) {
    const Quad quad = MATRIX.quads[k][lane];
    UNROLL for (int j = 0; j < 4; j++) matrix[4 * k + j] = quad.words[j];
  }
  load_fragments(last, &exchange.limbs[2][lane]);
  UNROLL for (int half = 0; half < 2; half++) {
    u32 first[4], pairs[2][6];
    load_fragments(first, &exchange.limbs[lane / 16][16 * half + lane % 16]);
    UNROLL for (int tile = 0; tile < 6; tile++) {
      u32 sums[4];
      multiply(sums, first, last[2 * half], last[2 * half + 1], matrix[Matrix::slot(tile, 0)],
               matrix[Matrix::slot(tile, 1)], matrix[Matrix::slot(tile, 2)]);
      UNROLL for (int k = 0; k < 2; k++) pairs[k][tile] = join_columns(sums[2 * k], sums[2 * k + 1]);
    }
    UNROLL for (int k = 0; k < 2; k++)
      exchange.sums[lane % 4][16 * half + 8 * k + lane / 4] = pack(pairs[k]);
  }
  __syncwarp();
  UNROLL for (int t = 0; t < 4; t++) quarters[t] = exchange.sums[t][lane];
}

// A product before its reduction. Sums and differences wrap around at the radix squared.
struct Wide {
  Limb limbs[2 * LIMBS];

  INLINE Wide operator+(Wide b) const {
    Chain chain;
    UNROLL for (int j = 0; j < 2 * LIMBS; j++) b.limbs[j] = chain.add(limbs[j], b.limbs[j]);
    return b;
  }

  INLINE Wide operator-(Wide b) const {
    Chain chain;
    UNROLL for (int j = 0; j < 2 * LIMBS; j++) b.limbs[j] = chain.subtract(limbs[j], b.limbs[j]);
    return b;
  }

  // Over the radix, modulo p. It is below the exact quotient plus 1.001·p.
  INLINE Fp reduced() const {
    Wide whole = *this;
    Limb *even = whole.limbs + FOLDED, odd[LIMBS + 1];
    Quad quarters[4];
    fold(limbs, quarters);
    UNROLL for (int j = 0; j < LIMBS; j++) odd[j] = quarters[j / 3].words[j % 3];
    odd[LIMBS] = quarters[3].words[3];

    Chain first, overflows, last;
    even[0] = first.add(even[0], odd[0]);
    Fp::clear(even, odd, first);
    UNROLL for (int j = 3; j <= LIMBS; j++)
      even[j] = overflows.add(even[j], j % 3 || j == LIMBS ? 0 : quarters[j / 3 - 1].words[3]);
    Fp x;
    UNROLL for (int j = 0; j < LIMBS; j++) x.limbs[j] = last.add(even[j + 1], odd[j + 1]);
    return x;
  }
};

// A product's rows, in the two accumulators of Field::product.
struct Rows {
  Limb totals[2][2 * LIMBS + 1] = {};
  // No carry leaves a row. But given independent rows, ptxas 13.0 starts so many at once that it
  // runs out of predicates for their carries, so all rows continue the same two chains.
  Chain odds, evens;

  template <bool SQUARE = false>
  INLINE void add(const Fp& a, const Fp& b, int i, bool fresh = true) {
    Limb *even = totals[i & 1] + i, *odd = totals[~i & 1] + i;
    Fp::add_row<SQUARE>(even, odd, a, b.limbs[i], fresh ? i : 1, odds, evens);
  }

  INLINE Wide total() const {
    Wide whole{{totals[0][0]}};
    Chain both;
    UNROLL for (int j = 1; j < 2 * LIMBS; j++) whole.limbs[j] = both.add(totals[0][j], totals[1][j]);
    return whole;
  }
};

// The factors are below 4p.
template <bool SQUARE = false>
INLINE Wide product(const Fp& a, const Fp& b) {
  Rows rows;
  UNROLL for (int i = 0; i < LIMBS; i++) rows.add<SQUARE>(a, b, i);
  return rows.total();
}

// A multiple of p that is just above 4p², so above any product of two numbers below 2p.
INLINE constexpr Wide above_any_product() {
  const u64 factor = 4 * ((BasePrime::modulus(5) >> 32) + 1);
  Wide wide{};
  u64 carry = 0;
  for (int j = 0; j <= LIMBS; j++, carry >>= 32) {
    if (j < LIMBS) carry += factor * u32(BasePrime::modulus(j / 2) >> j % 2 * 32);
    wide.limbs[FOLDED + j] = u32(carry);
  }
  return wide;
}

}  // namespace tensor

// Below 2p, which spares a product its last subtraction: 8p² / radix is below 0.82·p.
struct LockstepFp {
  Fp loose;

  INLINE static LockstepFp zero() { return {}; }
  INLINE static LockstepFp one() { return {Fp::one()}; }

  INLINE LockstepFp operator-(const LockstepFp& b) const {
    return {Fp::difference(loose, b.loose, twice_p())};
  }

  INLINE LockstepFp operator+(const LockstepFp& b) const {
    return {Fp::difference(unreduced_sum(b), twice_p(), twice_p())};
  }

  INLINE LockstepFp operator*(const LockstepFp& b) const {
    return {tensor::product(loose, b.loose).reduced()};
  }

  INLINE LockstepFp square() const { return {tensor::product<true>(loose, loose).reduced()}; }

  // Below 4p.
  INLINE Fp unreduced_sum(const LockstepFp& b) const {
    Fp sum;
    Chain chain;
    UNROLL for (int i = 0; i < Fp::LIMBS; i++)
      sum.limbs[i] = chain.add(loose.limbs[i], b.loose.limbs[i]);
    return sum;
  }

  INLINE static Fp twice_p() {
    Fp x = Fp::modulus();
    UNROLL for (int i = Fp::LIMBS - 1; i >= 0; i--)
      x.limbs[i] = x.limbs[i] << 1 | (i ? x.limbs[i - 1] >> 31 : 0);
    return x;
  }
};

OUTLINE LockstepFp product_of(LockstepFp a, LockstepFp b) { return a * b; }
OUTLINE LockstepFp square_of(LockstepFp a) { return a.square(); }

// a·b - c·d, with one reduction.
OUTLINE Called<LockstepFp> determinant(Called<LockstepFp> a, Called<LockstepFp> b,
                                       Called<LockstepFp> c, Called<LockstepFp> d) {
  Fp minus_c = LockstepFp::twice_p();
  Chain chain;
  UNROLL for (int i = 0; i < Fp::LIMBS; i++)
    minus_c.limbs[i] = chain.subtract(minus_c.limbs[i], c.c0.loose.limbs[i]);
  tensor::Rows rows;
  UNROLL for (int i = 0; i < Fp::LIMBS; i++)
    rows.add(a.c0.loose, b.c0.loose, i), rows.add(minus_c, d.c0.loose, i, false);
  return {{rows.total().reduced()}};
}

using LockstepFp2 = Quadratic<LockstepFp>;

// Karatsuba's three products are combined while they are wide, so that two reductions do for three.
OUTLINE LockstepFp2 product_of(LockstepFp2 a, LockstepFp2 b) {
  constexpr tensor::Wide lift = tensor::above_any_product();
  const tensor::Wide real = tensor::product(a.c0.loose, b.c0.loose);
  const Fp a_sum = a.c0.unreduced_sum(a.c1), b_sum = b.c0.unreduced_sum(b.c1);
  const tensor::Wide imaginary = tensor::product(a.c1.loose, b.c1.loose), both = real + imaginary;
  const Fp c0 = (real - imaginary + lift).reduced();
  return {{c0}, {(tensor::product(a_sum, b_sum) - both).reduced()}};
}

template <>
INLINE LockstepFp2 LockstepFp2::operator*(const LockstepFp2& b) const {
  return product_of(*this, b);
}

INLINE LockstepFp lockstep(const Fp& x) { return {x}; }
INLINE Fp settled(const LockstepFp& x) { return x.loose.reduced(); }

INLINE bool may_be_zero(const LockstepFp& x) {
  return (x.loose.limbs[0] == 0) | (x.loose.limbs[0] == Fp::modulus().limbs[0]);
}

#else

using LockstepFp = Fp;

INLINE const Fp& lockstep(const Fp& x) { return x; }
INLINE const Fp& settled(const Fp& x) { return x; }
INLINE bool may_be_zero(const Fp& x) { return x.limbs[0] == 0; }

#endif

// `lockstep` converts to these types, and `settled` back.
INLINE Called<LockstepFp> lockstep(const Fp1& x) { return {lockstep(x.c0)}; }
INLINE Quadratic<LockstepFp> lockstep(const Fp2& x) { return {lockstep(x.c0), lockstep(x.c1)}; }
INLINE Fp1 settled(const Called<LockstepFp>& x) { return {settled(x.c0)}; }
INLINE Fp2 settled(const Quadratic<LockstepFp>& x) { return {settled(x.c0), settled(x.c1)}; }
INLINE bool may_be_zero(const Called<LockstepFp>& x) { return may_be_zero(x.c0); }
INLINE bool may_be_zero(const Quadratic<LockstepFp>& x) { return may_be_zero(x.c0); }

}  // namespace cuzk
