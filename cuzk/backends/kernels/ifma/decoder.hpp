// Decodes a key file's points and checks that they are on the curve, eight at a time.
#pragma once
#include "pairs.hpp"

namespace cuzk::ifma {

// Only what is plainly a point is passed here. Infinity, damage and coordinates close to p go to
// points.cu's decode_or_report, which has the last word.
template <class F, class Encoded>
class Decoder {
  static constexpr int DEGREE = DEGREE_OF<F>;
  using Wide = Lanes<DEGREE>;

  u32* const faults;
  const Encoded* in[WIDTH];
  Affine<F>* out[WIDTH];
  u32 indices[WIDTH], count = 0;
  const Lanes<1> radix_squared = Lanes<1>::all(Fp::radix_squared());
  Wide b;  // of the curve: 4, or 4 + 4u

 public:
  WIDE_OUTLINE explicit Decoder(u32* faults) : faults(faults) {
    for (Limbs& part : b.parts) part = Lanes<1>::all(Fp{{4}}.to_montgomery()).parts[0];
  }

  void add(const Encoded* bytes, Affine<F>* point, u32 index) {
    in[count] = bytes, out[count] = point, indices[count] = index;
    prefetch(bytes + 2 * WIDTH, sizeof *bytes), prefetch(point + 2 * WIDTH, sizeof *point);
    if (++count == WIDTH) flush();
  }

  WIDE_OUTLINE void flush() {
    if (!count) return;
    for (u32 lane = count; lane < WIDTH; lane++) in[lane] = in[0];
    Mask doubtful = 0;
    const Wide x = coordinate(0, doubtful), y = coordinate(1, doubtful);
    const Wide left = y.square(), right = x.square() * x + b;
    doubtful |= x.zeros() | ~left.equals(right);
    Affine<F> unwanted;
    for (u32 lane = 0; lane < WIDTH; lane++) {
      if (lane < count && doubtful >> lane & 1) decode_alone(lane);
      if (lane >= count || doubtful >> lane & 1) out[lane] = &unwanted;
    }
    x.store(out), y.store(out, 1);
    count = 0;
  }

 private:
  WIDE Wide coordinate(u32 index, Mask& doubtful) const {
    Wide value;
    UNROLL for (int part = 0; part < DEGREE; part++) {
      Lanes<1, 10> plain;  // any 384 bits
      plain.parts[0] = load_limbs<true>(in, index * Wide::BYTES + part * Wide::PART_BYTES);
      doubtful |= at_least(plain.parts[0].at[Limbs::TOP], P[Limbs::TOP]);
      value.parts[DEGREE - 1 - part] = remainder((plain * radix_squared).parts[0]);
    }
    return value;
  }

  OUTLINE void decode_alone(u32 lane) const {
    decode_or_report(*in[lane], out[lane], faults, indices[lane]);
  }
};

}  // namespace cuzk::ifma
