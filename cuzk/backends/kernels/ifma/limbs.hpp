// Eight numbers modulo the base prime p, one in each lane.
//
// A limb has 48 bits. So Montgomery's radix is 2^384 as it is in memory, limbs start at whole
// bytes, and sums can grow by four bits before the multiplier needs their carries passed on.
#pragma once
#include "field/primes.hpp"
#include "vector.hpp"

namespace cuzk::ifma {

struct alignas(64) Limbs {
  static constexpr int COUNT = 8, BITS = 48, TOP = COUNT - 1;
  static constexpr u64 MASK = (u64(1) << BITS) - 1;
  Vector at[COUNT];
};

// factor·p, in which each limb has borrowed `loan` from the next.
constexpr std::array<u64, Limbs::COUNT> multiple_of_p(u64 factor, u64 loan = 0) {
  std::array<u64, Limbs::COUNT> limbs{};
  for (int i = 0; i < Limbs::COUNT; i++) {
    limbs[i] = digit_of_multiple<BasePrime>(factor, Limbs::BITS, i);
    limbs[i] += (i < Limbs::TOP ? loan << Limbs::BITS : 0) - (i > 0 ? loan : 0);
  }
  return limbs;
}

constexpr auto P = multiple_of_p(1);

WIDE void pass_carries(Limbs& x) {
  UNROLL for (int i = 0; i < Limbs::TOP; i++) {
    x.at[i + 1] += x.at[i] >> Limbs::BITS;
    x.at[i] &= Limbs::MASK;
  }
}

// x + times·(2^384 - p). The top limb's bits from 48 up equal `times` unless x < times·p.
WIDE Limbs add_complements(Limbs x, Vector times) {
  UNROLL for (int i = 0; i < Limbs::COUNT; i++)
    x.at[i] = add_low(x.at[i], times, spread(Limbs::MASK - P[i] + (i == 0)));
  pass_carries(x);
  return x;
}

WIDE_OUTLINE void subtract_p_if_over(Limbs& x) {
  Limbs less = add_complements(x, spread(1));
  const Mask over = at_least(less.at[Limbs::TOP], Limbs::MASK + 1);
  less.at[Limbs::TOP] &= Limbs::MASK;
  UNROLL for (int i = 0; i < Limbs::COUNT; i++) x.at[i] = select(over, less.at[i], x.at[i]);
}

// From below 16p to below p. The top limb gives the quotient, or one less when the remainder is
// very near zero.
WIDE Limbs remainder(const Limbs& x) {
  constexpr u64 reciprocal = (static_cast<unsigned __int128>(1) << 96) / (P[Limbs::TOP] + 1);
  Limbs rest = add_complements(x, add_high(Vector{}, x.at[Limbs::TOP], spread(reciprocal)) >> 44);
  rest.at[Limbs::TOP] &= Limbs::MASK;
  if (__builtin_expect(at_least(rest.at[Limbs::TOP], P[Limbs::TOP]), 0)) {
    Limbs in_memory = rest;
    subtract_p_if_over(in_memory);
    rest = in_memory;
  }
  return rest;
}

// A long multiplication with Montgomery's reduction between its rows. The multiplier cuts a product
// at bit 52, so a high half counts 16 times in the next column.
class Columns {
 public:
  WIDE void add(int column, Vector x, Vector y) {
    low[column] = add_low(low[column], x, y);
    high[column] = add_high(high[column], x, y);
  }

  WIDE void add_row(int row, const Limbs& x, Vector y) {
    UNROLL for (int i = 0; i < Limbs::COUNT; i++) add(row + i, x.at[i], y);
  }

  // Adds the multiple of p that makes the lowest column zero.
  WIDE void clear(int column) {
    const Vector m =
        add_low(Vector{}, low[column], spread(BasePrime::NEGATIVE_INVERSE)) & Limbs::MASK;
    UNROLL for (int i = 0; i < Limbs::COUNT; i++) add(column + i, m, spread(P[i]));
    carry(column);
  }

  WIDE Limbs upper_half() {
    Limbs x;
    UNROLL for (int i = 0; i < Limbs::TOP; i++) {
      carry(Limbs::COUNT + i);
      x.at[i] = low[Limbs::COUNT + i] & Limbs::MASK;
    }
    x.at[Limbs::TOP] = low[Limbs::COUNT + Limbs::TOP];
    return x;
  }

 private:
  Vector low[2 * Limbs::COUNT] = {}, high[2 * Limbs::COUNT] = {};

  WIDE void carry(int column) {
    low[column + 1] += (high[column] << (52 - Limbs::BITS)) + (low[column] >> Limbs::BITS);
  }
};

// Each of these is below its exact value / 2^384 + p.
WIDE_OUTLINE void multiply(Limbs& out, const Limbs& a, const Limbs& b) {
  Columns columns;
  UNROLL for (int i = 0; i < Limbs::COUNT; i++) columns.add_row(i, a, b.at[i]), columns.clear(i);
  out = columns.upper_half();
}

// a·b + c·d
WIDE_OUTLINE void multiply(Limbs& out, const Limbs& a, const Limbs& b, const Limbs& c,
                           const Limbs& d) {
  Columns columns;
  UNROLL for (int i = 0; i < Limbs::COUNT; i++)
    columns.add_row(i, a, b.at[i]), columns.add_row(i, c, d.at[i]), columns.clear(i);
  out = columns.upper_half();
}

// Takes each cross term once, so the limbs must have room to double.
WIDE_OUTLINE void multiply_by_itself(Limbs& out, const Limbs& a) {
  Columns columns;
  UNROLL for (int i = 0; i < Limbs::COUNT; i++) {
    columns.add(2 * i, a.at[i], a.at[i]);
    UNROLL for (int j = i + 1; j < Limbs::COUNT; j++) columns.add(i + j, a.at[j], a.at[i] << 1);
    columns.clear(i);
  }
  out = columns.upper_half();
}

// Where each byte of a vector comes from, to turn a number's 48 bytes into limbs or back.
struct alignas(64) ByteOrder {
  unsigned char from[64];

  static constexpr ByteOrder to_limbs(bool big_endian, int first) {
    ByteOrder order{};
    for (int i = 0; i < 48; i++) order.from[i / 6 * 8 + i % 6] = first + (big_endian ? 47 - i : i);
    return order;
  }

  static constexpr ByteOrder from_limbs() {
    ByteOrder order{};
    for (int i = 0; i < 48; i++) order.from[i] = i / 6 * 8 + i % 6;
    return order;
  }

  WIDE __m512i apply(u64 kept, __m512i bytes) const {
    return _mm512_maskz_permutexvar_epi8(kept, _mm512_load_si512(from), bytes);
  }
};

// Each lane's number lies `offset` bytes after its address. A masked access waits for all 64 bytes'
// cache lines, so the unused 16 are put before the number where that keeps them inside a point.
template <bool BIG_ENDIAN_BYTES = false, class T>
WIDE Limbs load_limbs(T* const* addresses, u32 offset) {
  static constexpr ByteOrder orders[] = {ByteOrder::to_limbs(BIG_ENDIAN_BYTES, 0),
                                         ByteOrder::to_limbs(BIG_ENDIAN_BYTES, 16)};
  const u32 unused = offset ? 16 : 0;
  Limbs x;
  UNROLL for (u32 lane = 0; lane < WIDTH; lane++) {
    const char* from = reinterpret_cast<const char*>(addresses[lane]) + offset - unused;
    const __m512i bytes = _mm512_maskz_loadu_epi64(0x3f << unused / 8, from);
    x.at[lane] = Vector(orders[unused / 16].apply(0x3f3f3f3f3f3f3f3f, bytes));
  }
  transpose<WIDTH>(x.at);
  return x;
}

template <class T>
WIDE void store_limbs(Limbs x, T* const* addresses, u32 offset) {
  static constexpr ByteOrder order = ByteOrder::from_limbs();
  transpose<WIDTH>(x.at);
  UNROLL for (u32 lane = 0; lane < WIDTH; lane++) {
    const __m512i bytes = order.apply(~u64(0), __m512i(x.at[lane]));
    __builtin_memcpy(reinterpret_cast<char*>(addresses[lane]) + offset, &bytes, 48);
  }
}

}  // namespace cuzk::ifma
