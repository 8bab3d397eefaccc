// Work on each point of a vector by itself: multiplying it, and decompressing it.
#include "curve.hpp"
#include "field/fp12.hpp"
#include "kernel.hpp"

namespace cuzk::vectors {
constexpr char MODULE[] = "vectors";
using pairing::bit_of;

// Scalars are plain, and need not be below r.
template <class F>
struct Terms {
  const Affine<F>*starts, *points;  // `starts` may be null
  const Fr* scalars;
  u64 stride;  // 0 if one scalar serves all points

  // starts[i] + scalars[i]·points[i]
  INLINE Affine<F> operator[](u64 i) const {
    Xyzz<F> sum{};
    NO_UNROLL for (int bit = 255; bit >= -1; bit--) {
      if (bit >= 0 && !sum.is_infinity()) sum = Xyzz<F>::twice(sum);
      const bool adds = bit < 0 ? starts != nullptr : bit_of(scalars[stride * i], bit);
      if (adds) sum += (bit < 0 ? starts : points)[i];
    }
    return sum.to_affine();
  }
};

// Items go by vector and point.
KERNEL(combine_g1, const Terms<Fp1>* vectors, u64 length, Affine<Fp1>* out) {
  FOR_EACH(i) out[i] = vectors[i / length][i % length];
}
KERNEL(combine_g2, const Terms<Fp2>* vectors, u64 length, Affine<Fp2>* out) {
  FOR_EACH(i) out[i] = vectors[i / length][i % length];
}

// x^((p - 3)/4). If x is a square, this is the inverse of a root.
OUTLINE Fp1 inverse_root(Fp1 x) {
  const Fp p = Fp::modulus();
  Fp1 result = x;
  NO_UNROLL for (int bit = 379; bit >= 2; bit--) {
    result = result.square();
    if (bit_of(p, bit)) result = result * x;
  }
  return result;
}

// A square root, if there is one.
INLINE Fp1 root(const Fp1& x) { return inverse_root(x) * x; }

// With h = (c0 + |x|)/2, one part of the root is that of h or of -h, and the other is c1 over
// twice that.
INLINE Fp2 root(const Fp2& x) {
  const Fp1 c0{x.c0}, c1{x.c1}, half = inverse(Fp1::one() + Fp1::one());
  const Fp1 h = c1.is_zero() ? c0 : (c0 + root(c0.square() + c1.square())) * half;
  const Fp1 scale = inverse_root(h), one_part = scale * h, other = c1 * scale * half;
  return one_part.square() == h ? Fp2{one_part.c0, other.c0} : Fp2{-other.c0, one_part.c0};
}

// Whether y is the larger of y and -y. Then 2·y passes p, which leaves it odd.
INLINE bool is_larger(const Fp1& y) { return product_of(y.c0, Fp{{2}}).limbs[0] & 1; }
INLINE bool is_larger(const Fp2& y) { return is_larger(Fp1{y.c1.is_zero() ? y.c0 : y.c1}); }

// A compressed point with its bytes reversed: a plain x, under three flags.
// Gives infinity for anything but a finite point of the curve.
template <class F>
INLINE Affine<F> decompress(F x) {
  constexpr u32 PARTS = sizeof(F) / sizeof(Fp), COMPRESSED = 4, LARGER = 1;
  Fp* parts = reinterpret_cast<Fp*>(&x);
  Limb& top = parts[PARTS - 1].limbs[Fp::LIMBS - 1];
  const u32 flags = top >> (LIMB_BITS - 3);
  top = top << 3 >> 3;
  if ((flags & ~LARGER) != COMPRESSED) return {};

  F quarter_b;
  UNROLL for (u32 i = 0; i < PARTS; i++) {
    if (!parts[i].is_canonical()) return {};
    parts[i] = product_of(parts[i], Fp::radix_squared());
    reinterpret_cast<Fp*>(&quarter_b)[i] = Fp::one();
  }
  const F half_b = quarter_b + quarter_b, yy = x.square() * x + half_b + half_b, y = root(yy);
  if (!(y.square() == yy)) return {};
  return {x, is_larger(y) == bool(flags & LARGER) ? y : -y};
}

KERNEL(decompress_g1, const Fp1* in, Affine<Fp1>* out) { FOR_EACH(i) out[i] = decompress(in[i]); }
KERNEL(decompress_g2, const Fp2* in, Affine<Fp2>* out) { FOR_EACH(i) out[i] = decompress(in[i]); }

}  // namespace cuzk::vectors
