// The passes of ntt.cu that have nine stages, for cards with tensor cores. They leave the same
// bytes. A block takes two columns of 512 values.
//
// A row's index is three octal digits, and a column's transform is three rounds of DFTs of length
// eight, one along each digit. In a round, one of the other digits picks the warp and the last one
// picks the team of four lanes. They are chosen so that a warp's sixteen DFTs share their twiddles.
#if __CUDA_ARCH__ >= 800
#include "field/spread.hpp"

namespace cuzk::tensor_ntt {
constexpr char MODULE[] = "tensor_ntt";

constexpr u32 STAGES = 9, ROWS = 1 << STAGES, THREADS = 8 * LANES;

// The powers of ω, the root of order 512, up to ω^255.
using Powers = const ByteMatrix* __restrict__;

// The gaps put the two columns on different banks of shared memory.
struct Tile {
  struct { Fr rows[ROWS]; Quad gap[1]; } limbs[2];
  struct { Quad rows[ROWS]; Quad gap[4]; } overflows[2];

  // Rows that differ in any one digit lie on different banks.
  INLINE static u32 place(u32 row) { return row ^ (row >> 3 ^ row >> 6) % 8; }

  // Any number below 2^256. It has no overflows, and the first round reads none.
  INLINE void set(u32 row, u32 column, const Fr& x) { limbs[column].rows[place(row)] = x; }

  // Below 2r, so it may be a product's second factor.
  INLINE Fr get(u32 row, u32 column) const {
    const Fr x = limbs[column].rows[place(row)];
    const Quad rest = overflows[column].rows[place(row)];
    return Overflowing::of(x, rest).shrunk();
  }

  // Shares are counted four to a place.
  INLINE Spread get_share(u32 share, u32 column, bool overflowing) const {
    const u64 both = reinterpret_cast<const u64*>(limbs[column].rows)[share];
    const u32* rest = reinterpret_cast<const u32*>(overflows[column].rows);
    return {u32(both), u32(both >> 32), overflowing ? rest[share] : 0};
  }

  INLINE void set_share(u32 share, u32 column, const Spread& x) {
    reinterpret_cast<u64*>(limbs[column].rows)[share] = u64(x.high) << 32 | x.low;
    reinterpret_cast<u32*>(overflows[column].rows)[share] = x.overflow;
  }
};
static_assert(sizeof(Tile) == 49312, "launch_shapes.py has this size.");

INLINE constexpr u32 reversed_digit(u32 d) { return (d & 1) << 2 | (d & 2) | d >> 2; }

// Evaluates Σ x[n]·X^n at X = ω^(8·twist + 64·k), by Cooley-Tukey. The k-th value is left at the
// index that is k reversed.
template <bool TWISTED, u32 LENGTH = 8, u32 FIRST = 0>
INLINE void evaluate(Spread (&x)[8][2], Powers powers, u32 twist) {
  constexpr u32 HALF = LENGTH / 2;
  if constexpr (TWISTED || FIRST) {
    const Factor factor(powers[HALF * (8 * twist + 64 * reversed_digit(FIRST))]);
    UNROLL for (u32 n = 0; n < HALF; n++) factor.multiply(x[FIRST + HALF + n]);
  }
  UNROLL for (u32 n = FIRST; n < FIRST + HALF; n++) UNROLL for (u32 column = 0; column < 2; column++) {
    const Spread lower = x[n][column], upper = x[n + HALF][column];
    x[n][column] = lower + upper, x[n + HALF][column] = lower - upper;
  }
  if constexpr (HALF > 1) {
    evaluate<TWISTED, HALF, FIRST>(x, powers, twist);
    evaluate<TWISTED, HALF, FIRST + HALF>(x, powers, twist);
  }
}

// With the input's index n = 64·n1 + 8·n2 + n3 and the output's k = k1 + 8·k2 + 64·k3,
//
//   ω^(nk) = ω^(64·n1·k1)·ω^(n3·k1) · ω^(n2·(8·k1 + 64·k2)) · ω^(n3·(8·k2 + 64·k3))
//
// Round 1 sums over n1, round 2 over n2 and round 3 over n3. Splitting, the rows go from natural
// order to bit-reversed. MERGING goes the other way. `digit` is the place of n's digit in a row's
// index, and `shared` that of the digit that picks the warp.
template <bool MERGING, bool FIRST>
INLINE void do_round(Tile& tile, Powers powers, u32 digit, u32 shared) {
  const u32 warp = threadIdx.x / LANES, team = threadIdx.x % LANES / 4;
  const u32 first = Tile::place(warp << shared | team << (9 - digit - shared)) * 4 + threadIdx.x % 4;
  const u32 step = Tile::place(1 << digit) * 4;
  const auto share = [&](u32 n) { return first ^ (MERGING ? reversed_digit(n) : n) * step; };
  const u32 index = MERGING == FIRST ? reversed_digit(warp) : warp;

  Spread x[8][2];
  tile_barrier();
  UNROLL for (u32 n = 0; n < 8; n++) UNROLL for (u32 column = 0; column < 2; column++)
    x[n][column] = tile.get_share(share(n), column, !FIRST);
  evaluate<!FIRST>(x, powers, FIRST ? 0 : index);
  UNROLL for (u32 n = 0; n < 8; n++) {
    if (FIRST && n) Factor(powers[index * reversed_digit(n)]).multiply(x[n]);
    UNROLL for (u32 column = 0; column < 2; column++) tile.set_share(share(n), column, x[n][column]);
  }
}

// Transforms both columns with the root ω.
template <bool MERGING>
INLINE void transform(Tile& tile, Powers powers) {
  constexpr u32 N1 = MERGING ? 0 : 6, N2 = 3, N3 = 6 - N1;
  do_round<MERGING, true>(tile, powers, N1, N3);
  NO_UNROLL for (u32 last = 0; last < 2; last++)
    do_round<MERGING, false>(tile, powers, last ? N3 : N2, last ? N2 : N1);
  tile_barrier();
}

// The transform with the inverse root has the same values, at the negated indices.
INLINE u32 negated(u32 index) { return -index % ROWS; }

// The column that a thread loads and stores. Its values lie 2^stride_bits apart.
struct Column {
  u32 side = threadIdx.x % 2, index = 2 * blockIdx.x + side, stride_bits;

  INLINE Column(u32 stride_bits) : stride_bits(stride_bits) {}
  INLINE u32 offset() const { return index % (1u << stride_bits); }

  INLINE u32 address(u32 row) const {
    return (index >> stride_bits << STAGES | row) << stride_bits | offset();
  }
};

constexpr u32 ROWS_AT_ONCE = THREADS / 2, TURNS = ROWS / ROWS_AT_ONCE;

INLINE u32 row_in_turn(u32 turn) { return ROWS_AT_ONCE * turn + threadIdx.x / 2; }

INLINE void load(Tile& tile, const Column& column, const Fr* values) {
  Fr x[TURNS];
  UNROLL for (u32 turn = 0; turn < TURNS; turn++) x[turn] = values[column.address(row_in_turn(turn))];
  UNROLL for (u32 turn = 0; turn < TURNS; turn++) tile.set(row_in_turn(turn), column.side, x[turn]);
}

// The twiddles that join a pass to those of smaller stride, from ntt.list_links. There is a table
// for the low nine bits of a column's offset, and one for the rest if it has more.
struct Links {
  const Fr *__restrict__ low, *__restrict__ high;

  INLINE Fr times(const Fr& x, const Column& column, u32 row) const {
    Fr link = low[column.offset() % ROWS * ROWS + row];
    if (high) link *= Fr(high[column.offset() / ROWS * ROWS + row]);
    return link * x;
  }
};

// Two tiles fit a GeForce card's multiprocessor, and the rounds need the registers that two leave.
#define TENSOR_KERNEL(name, ...) \
  SHAPED_KERNEL(THREADS, 2, name, Fr* values, Powers powers, __VA_ARGS__)

INLINE Tile& tile_of_this_block() {
  TILE_MEMORY(memory, 0);
  return *reinterpret_cast<Tile*>(memory);
}

TENSOR_KERNEL(split_pass, u64 stride_bits, const Fr* low_links, const Fr* high_links,
              const Fr* factors) {
  Tile& tile = tile_of_this_block();
  const Column column(stride_bits);
  const Links links{low_links, high_links};
  if (factors) {
    NO_UNROLL for (u32 turn = 0; turn < TURNS; turn++) {
      const u32 row = row_in_turn(turn), at = column.address(row);
      tile.set(row, column.side, Fr(values[at]) * Fr(factors[at]));
    }
  } else {
    load(tile, column, values);
  }
  transform<false>(tile, powers);
  NO_UNROLL for (u32 turn = 0; turn < TURNS; turn++) {
    const u32 row = row_in_turn(turn);
    const Fr x = tile.get(reverse_bits(negated(reverse_bits(row, STAGES)), STAGES), column.side);
    values[column.address(row)] = low_links ? links.times(x, column, row) : x.reduced();
  }
}

TENSOR_KERNEL(merge_pass, u64 stride_bits, const Fr* low_links, const Fr* high_links) {
  Tile& tile = tile_of_this_block();
  const Column column(stride_bits);
  const Links links{low_links, high_links};
  load(tile, column, values);
  if (low_links) {
    NO_UNROLL for (u32 turn = 0; turn < TURNS; turn++) {
      const u32 row = row_in_turn(turn);
      const Fr x = tile.limbs[column.side].rows[Tile::place(row)];
      tile.set(row, column.side, links.times(x, column, row));
    }
  }
  transform<true>(tile, powers);
  NO_UNROLL for (u32 turn = 0; turn < TURNS; turn++)
    values[column.address(row_in_turn(turn))] = tile.get(row_in_turn(turn), column.side).reduced();
}

// The last split_pass and the first merge_pass of 2^bits values, and between them coefficient k
// times k.
TENSOR_KERNEL(weigh_pass, u64 bits) {
  Tile& tile = tile_of_this_block();
  const Column column(0);
  load(tile, column, values);
  transform<false>(tile, powers);
  NO_UNROLL for (u32 turn = 0; turn < TURNS; turn++) {
    const u32 row = row_in_turn(turn), low_bits = bits - STAGES;
    const u32 k = negated(reverse_bits(row, STAGES)) << low_bits | reverse_bits(column.index, low_bits);
    tile.set(row, column.side, Overflowing::product(tile.get(row, column.side), k).shrunk());
  }
  transform<true>(tile, powers);
  NO_UNROLL for (u32 turn = 0; turn < TURNS; turn++) {
    const u32 row = row_in_turn(turn);
    values[column.address(row)] = tile.get(negated(row), column.side).reduced();
  }
}

}  // namespace cuzk::tensor_ntt
#endif
