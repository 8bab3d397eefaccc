// Number-theoretic transforms and arithmetic on vectors of scalars. Constants are in Montgomery
// form, so the data keeps whichever form it came in.
#include "kernel.hpp"
#include "field/multiplier.hpp"

namespace cuzk::ntt {
constexpr char MODULE[] = "ntt";

constexpr u32 ORDER_BITS = 28;  // of the root Ω, whose powers are all the twiddles
constexpr u32 FINE_BITS = 9;
constexpr u32 MAX_STAGES = 9, COLUMN_BITS = 2;

// Ω^e is coarse[e / 2^FINE_BITS] · fine[e % 2^FINE_BITS]. The roots that stages use, of order
// 2^MAX_STAGES, are few enough to be kept ready for quicker products, and so are the fine ones.
struct Roots {
  Multiplier staged[1 << MAX_STAGES], fine[1 << FINE_BITS];
  Fr coarse[1 << (ORDER_BITS - FINE_BITS)];
};

struct Twiddles {
  const Roots* roots;
  bool inverted;

  // The exponent of Ω that gives the given power of the root of order 2^order_bits.
  INLINE u32 exponent(u32 power, u32 order_bits) const {
    const u32 e = power << (ORDER_BITS - order_bits);
    return (inverted ? -e : e) % (1u << ORDER_BITS);
  }

  // x times that power, for an order of at most 2^MAX_STAGES.
  INLINE Fr turn(const Fr& x, u32 power, u32 order_bits) const {
    return roots->staged[exponent(power, order_bits) >> (ORDER_BITS - MAX_STAGES)].times(x);
  }

  INLINE Fr turn_finely(const Fr& x, u32 power, u32 order_bits) const {
    const u32 e = exponent(power, order_bits);
    const Fr root = roots->coarse[e >> FINE_BITS];
    if (order_bits <= ORDER_BITS - FINE_BITS) return x * root;
    return roots->fine[e % (1u << FINE_BITS)].times(x * root);
  }
};

// A tile's values, row by row. Halves lie apart, and the parity swap puts any two rows that differ
// in one bit on different banks of shared memory.
struct Tile {
  static constexpr u32 CAPACITY = 1 << (MAX_STAGES + COLUMN_BITS);
  Quad* quads;

  INLINE static u32 place(u32 i, u32 half) {
    return LANES == 1 ? 2 * i + half : half * CAPACITY + (i ^ (count_ones(i >> 3) & 1) << 2);
  }

  INLINE Fr get(u32 i) const {
    Fr x;
    UNROLL for (u32 half = 0; half < 2; half++)
      reinterpret_cast<Quad*>(&x)[half] = quads[place(i, half)];
    return x;
  }

  INLINE void set(u32 i, const Fr& x) const {
    UNROLL for (u32 half = 0; half < 2; half++)
      quads[place(i, half)] = reinterpret_cast<const Quad*>(&x)[half];
  }
};

// A pass does `stages` radix-2 stages on columns of 2^stages values, 2^stride_bits apart.
struct Pass {
  u32 stages, stride_bits, column_bits;

  INLINE u32 size() const { return 1u << (stages + column_bits); }
  INLINE u32 row(u32 i) const { return i >> column_bits; }
  INLINE u32 column(u32 tile, u32 i) const { return tile << column_bits | i % (1u << column_bits); }
  INLINE u32 offset(u32 tile, u32 i) const { return column(tile, i) % (1u << stride_bits); }

  INLINE u32 address(u32 tile, u32 i) const {
    return ((column(tile, i) >> stride_bits << stages | row(i)) << stride_bits) | offset(tile, i);
  }

  // x times the twiddle that joins this pass to those of smaller stride.
  INLINE Fr link(const Fr& x, const Twiddles& twiddles, u32 tile, u32 i, u32 shifted) const {
    if (!stride_bits && !shifted) return x;
    const u32 power = (2 * offset(tile, i) + shifted) * reverse_bits(row(i), stages);
    return twiddles.turn_finely(x, power, stages + stride_bits + 1);
  }
};

// The four values that two stages mix: rows 2^stage apart, and twice that. Neighbouring threads
// share their twiddles' power, so whole warps skip the products by one.
struct Quartet {
  u32 power, first, step;

  INLINE Quartet(const Pass& pass, u32 i, u32 stage) {
    const u32 block_bits = pass.stages - 2 - stage, row = pass.row(i);
    power = row >> block_bits;
    first = (row % (1u << block_bits) << (stage + 2) | power) << pass.column_bits |
            i % (1u << pass.column_bits);
    step = 1u << (stage + pass.column_bits);
  }

  INLINE u32 operator[](u32 k) const { return first | k * step; }
};

INLINE void butterfly(Fr& x, Fr& y) {
  const Fr difference = x - y;
  x += y;
  y = difference;
}

// With an odd number of stages, the one on neighbouring rows is alone. It has no twiddles.
INLINE void lone_stage(const Tile& local, const Pass& pass) {
  if (pass.stages % 2 == 0) return;
  tile_barrier();
  FOR_EACH_IN_TILE(i, pass.size() / 2) {
    const u32 first = i + (pass.row(i) << pass.column_bits);
    const u32 second = first + (1u << pass.column_bits);
    Fr x = local.get(first), y = local.get(second);
    butterfly(x, y);
    local.set(first, x), local.set(second, y);
  }
}

// Gentleman-Sande on a tile's columns: from natural order to bit-reversed.
INLINE void split_stages(const Tile& local, const Pass& pass, const Twiddles& twiddles) {
  for (int stage = pass.stages - 2; stage >= 0; stage -= 2) {
    tile_barrier();
    FOR_EACH_IN_TILE(i, pass.size() / 4) {
      const Quartet at(pass, i, stage);
      Fr x0 = local.get(at[0]), x1 = local.get(at[1]);
      Fr x2 = local.get(at[2]), x3 = local.get(at[3]);
      butterfly(x0, x2), butterfly(x1, x3);
      x3 = twiddles.turn(x3, at.power + (1u << stage), stage + 2);
      butterfly(x0, x1);
      local.set(at[0], x0);
      if (at.power) x2 = twiddles.turn(x2, at.power, stage + 2);
      butterfly(x2, x3);
      local.set(at[2], x2);
      if (at.power) {
        x1 = twiddles.turn(x1, at.power, stage + 1);
        x3 = twiddles.turn(x3, at.power, stage + 1);
      }
      local.set(at[1], x1), local.set(at[3], x3);
    }
  }
  lone_stage(local, pass);
  tile_barrier();
}

// Cooley-Tukey on a tile's columns: from bit-reversed order to natural.
INLINE void merge_stages(const Tile& local, const Pass& pass, const Twiddles& twiddles) {
  lone_stage(local, pass);
  for (u32 stage = pass.stages % 2; stage < pass.stages; stage += 2) {
    tile_barrier();
    FOR_EACH_IN_TILE(i, pass.size() / 4) {
      const Quartet at(pass, i, stage);
      Fr x1 = local.get(at[1]), x3 = local.get(at[3]);
      if (at.power) {
        x1 = twiddles.turn(x1, at.power, stage + 1);
        x3 = twiddles.turn(x3, at.power, stage + 1);
      }
      Fr x2 = local.get(at[2]);
      butterfly(x2, x3);
      if (at.power) x2 = twiddles.turn(x2, at.power, stage + 2);
      x3 = twiddles.turn(x3, at.power + (1u << stage), stage + 2);
      Fr x0 = local.get(at[0]);
      butterfly(x0, x1), butterfly(x0, x2), butterfly(x1, x3);
      local.set(at[0], x0), local.set(at[1], x1), local.set(at[2], x2), local.set(at[3], x3);
    }
  }
  tile_barrier();
}

// A tile fills a GeForce card's shared memory, so its one block needs many threads.
#define PASS_KERNEL(name, ...) \
  SHAPED_KERNEL(512, 1, name, Fr* values, const Roots* roots, u64 stages, u64 stride_bits, \
                u64 column_bits, __VA_ARGS__)

// From natural order towards bit-reversed, by passes of falling stride. Each value is first
// multiplied by its entry in `factors`, if that is given. It uses the inverse roots, and undoes
// merge_pass, but for a factor.
PASS_KERNEL(split_pass, u64 shifted, const Fr* factors) {
  TILE_MEMORY(memory, 2 * Tile::CAPACITY);
  const Tile local{memory};
  const Twiddles twiddles{roots, true};
  const Pass pass{u32(stages), u32(stride_bits), u32(column_bits)};
  FOR_EACH_TILE(tile) {
    FOR_EACH_IN_TILE(i, pass.size()) {
      const Fr x = values[pass.address(tile, i)];
      local.set(i, factors ? x * factors[pass.address(tile, i)] : x);
    }
    split_stages(local, pass, twiddles);
    FOR_EACH_IN_TILE(i, pass.size())
      values[pass.address(tile, i)] = pass.link(local.get(i), twiddles, tile, i, shifted);
  }
}

// From bit-reversed order towards natural, by passes of rising stride. With `shifted` it evaluates
// at the odd powers of the root of twice the order, the coset on which X^n = -1.
PASS_KERNEL(merge_pass, u64 shifted) {
  TILE_MEMORY(memory, 2 * Tile::CAPACITY);
  const Tile local{memory};
  const Twiddles twiddles{roots, false};
  const Pass pass{u32(stages), u32(stride_bits), u32(column_bits)};
  FOR_EACH_TILE(tile) {
    FOR_EACH_IN_TILE(i, pass.size())
      local.set(i, pass.link(values[pass.address(tile, i)], twiddles, tile, i, shifted));
    merge_stages(local, pass, twiddles);
    FOR_EACH_IN_TILE(i, pass.size()) values[pass.address(tile, i)] = local.get(i);
  }
}

// The last split_pass and the first merge_pass of 2^bits values, and between them coefficient k
// times k. `steps` holds each of k's digits in base 2^9 times its weight, in Montgomery form.
PASS_KERNEL(weigh_pass, u64 bits, const Fr (*steps)[512]) {
  TILE_MEMORY(memory, 2 * Tile::CAPACITY);
  const Tile local{memory};
  const Pass pass{u32(stages), u32(stride_bits), u32(column_bits)};
  FOR_EACH_TILE(tile) {
    FOR_EACH_IN_TILE(i, pass.size()) local.set(i, values[pass.address(tile, i)]);
    split_stages(local, pass, {roots, true});
    FOR_EACH_IN_TILE(i, pass.size()) {
      const u32 k = reverse_bits(pass.address(tile, i), bits);
      const Fr weight = steps[0][k % 512] + steps[1][k / 512 % 512] + steps[2][k / 512 / 512];
      local.set(i, local.get(i) * weight);
    }
    merge_stages(local, pass, {roots, false});
    FOR_EACH_IN_TILE(i, pass.size()) values[pass.address(tile, i)] = local.get(i);
  }
}

// Items are rotated so that a warp reads runs of eight values and writes runs of four.
KERNEL(reverse_order, const Fr* in, Fr* out, u64 bits) {
  FOR_EACH(item) {
    const u32 i = bits < 5 ? item : (item & 7) | item >> 5 << 3 | (item >> 3 & 3) << (bits - 2);
    out[reverse_bits(i, bits)] = in[i];
  }
}

// The twiddles of Pass::link for a pass of nine stages, as a table for tensor_ntt.cu. It has 512 for
// each of the offsets 0, `step`, 2·step and so on.
KERNEL(list_links, Fr* out, const Roots* roots, u64 stride_bits, u64 step, u64 shifted,
       u64 inverted) {
  const Twiddles twiddles{roots, bool(inverted)};
  FOR_EACH(i) {
    const u32 offset = (i >> MAX_STAGES) * step, row = i % (1u << MAX_STAGES);
    const u32 power = (2 * offset + shifted) * reverse_bits(row, MAX_STAGES);
    out[i] = twiddles.turn_finely(Fr::one(), power, MAX_STAGES + stride_bits + 1);
  }
}

KERNEL(prepare_multipliers, const Fr* constants, Multiplier* out) {
  FOR_EACH(i) out[i] = Multiplier::of(constants[i]);
}

// x = weights[0]·x + weights[1]·y
KERNEL(combine, Fr* x, const Fr* y, const Fr* weights) {
  FOR_EACH(i) {
    const Fr left = x[i], right = y[i];
    x[i] = left * weights[0] + right * weights[1];
  }
}

// out[i] = coarse[i / 2^fine_bits] · fine[i % 2^fine_bits]
KERNEL(outer_product, Fr* out, const Fr* coarse, const Fr* fine, u64 fine_bits) {
  FOR_EACH(i) out[i] = coarse[i >> fine_bits] * fine[i % (1u << fine_bits)];
}

}  // namespace cuzk::ntt
