// Linear algebra on points, which only deriving a key needs. Points lie in rows of `width`, and
// the threads of a warp take neighbours in a row. Scalars are plain.
#include "glv.hpp"
#include "pairs.hpp"

namespace cuzk::derive {
constexpr char MODULE[] = "derive";

using Sum = Xyzz<Fp1>;

// 168 registers a thread.
#define SCALING_KERNEL(name, ...) SHAPED_KERNEL(128, 3, name, __VA_ARGS__)

OUTLINE void add_to(Sum& sum, Sum term, bool negated) {
  if (negated) term.y = -term.y;
  sum += term;
}

// `in` has `height` points for each column of `out`, one column after another.
KERNEL(spread_points, const Affine<Fp1>* in, Sum* out, u64 height, u64 width) {
  FOR_EACH(i) {
    const Affine<Fp1> point = in[i];
    const Fp1 one = point.is_infinity() ? Fp1::zero() : Fp1::one();
    out[i % height * width + i / height] = {point.x, point.y, one, one};
  }
}

// Undoes the bit-reversed order of the rows, and lays rows and columns out at these steps.
KERNEL(collect_points, const Sum* in, Quad* out, u64 width, u64 row_bits, u64 row_step,
       u64 column_step) {
  FOR_EACH(i) {
    const u32 place = reverse_bits(i / width, row_bits) * row_step + i % width * column_step;
    const Affine<Fp1> point = Sum(in[i]).to_affine();
    StripedPoints<Fp1>{out}.set_x(place, point.x);
    StripedPoints<Fp1>{out}.set_y(place, point.y);
  }
}

// Swaps each row with the one whose number has the bits in reverse.
KERNEL(reverse_rows, Sum* points, u64 width, u64 row_bits) {
  FOR_EACH(i) {
    const u64 other = reverse_bits(i / width, row_bits) * width + i % width;
    if (other <= i) continue;
    const Sum point = points[i];
    points[i] = points[other], points[other] = point;
  }
}

// (p, q) = (p + q, p - q), for points `distance` apart.
KERNEL(butterflies, Sum* points, u64 distance) {
  FOR_EACH(i) {
    Sum* low = points + i + i / distance * distance;
    Sum sum = *low, difference = sum;
    add_to(sum, low[distance], false), add_to(difference, low[distance], true);
    *low = sum, low[distance] = difference;
  }
}

// Row targets[r] = scalars[r]·row sources[r]. Without the lists, both are r.
SCALING_KERNEL(scale_rows, Sum* points, u64 width, const u32* targets, const u32* sources,
               const u64* scalars, const glv::Constants* constants) {
  FOR_EACH(i) {
    const u64 r = i / width, column = i % width;
    const u64 target = targets ? targets[r] : r, source = sources ? sources[r] : r;
    points[target * width + column] =
        glv::multiply(points[source * width + column], scalars + 4 * r, *constants);
  }
}

// Multiplies the listed rows by a fourth root of one. Those are ±z³, and z² is a unit.
SCALING_KERNEL(turn_rows, Sum* points, u64 width, const u32* rows, u64 unit,
               const glv::Constants* constants) {
  FOR_EACH(i) {
    Sum& point = points[rows[i / width] * width + i % width];
    point = glv::multiply_by_seed(point, unit, *constants);
  }
}

struct Run {
  u32 target, begin, end;
};

// Adds to a run's row of `out` the rows of `in` that its entries name.
KERNEL(add_runs, Sum* out, u64 width, const Run* runs, const u32* entries, const Sum* in) {
  FOR_EACH(i) {
    const Run run = runs[i / width];
    Sum sum = out[run.target * width + i % width];
    for (u32 at = run.begin; at < run.end; at++)
      add_to(sum, in[(entries[at] & ~NEGATED) * width + i % width], entries[at] & NEGATED);
    out[run.target * width + i % width] = sum;
  }
}

// Adds each column of `in` to `out`, from that column's start on. What falls outside is left out.
KERNEL(add_stretches, Sum* out, u64 count, const Sum* in, u64 width, const i64* starts) {
  FOR_EACH(i) {
    const u64 place = starts[i % width] + i / width;
    if (place < count) add_to(out[place], in[i], false);
  }
}

// Sums each column of `height` rows of points of G2.
KERNEL(sum_columns_in_g2, const Affine<Fp2>* in, u64 width, u64 height, Quad* out) {
  FOR_EACH(i) {
    Xyzz<Fp2> sum{};
    NO_UNROLL for (u64 row = 0; row < height; row++) sum += Affine<Fp2>(in[row * width + i]);
    const Affine<Fp2> point = sum.to_affine();
    StripedPoints<Fp2>{out}.set_x(i, point.x);
    StripedPoints<Fp2>{out}.set_y(i, point.y);
  }
}

// Each point's place in a matrix of `row_step` columns, of which these start at `first_column`.
KERNEL(list_places, Fr* out, u64 width, u64 row_step, u64 first_column) {
  FOR_EACH(i) out[i] = Fr{{Limb(i / width * row_step + first_column + i % width)}};
}

// The magnitude of the value at that place, whose sign goes into the point. Scaling by -1 would
// otherwise take as long as by any other number.
KERNEL(list_magnitudes, Fr* out, u64 width, u64 row_step, u64 first_column, const Fr* values,
       Sum* points) {
  FOR_EACH(i) {
    const Fr value = values[i / width * row_step + first_column + i % width], opposite = -value;
    if (opposite.limbs[Fr::LIMBS - 1] < value.limbs[Fr::LIMBS - 1]) {
      out[i] = opposite;
      points[i].y = -points[i].y;
    } else {
      out[i] = value;
    }
  }
}

// base^e = coarse[e / 2^fine_bits] · fine[e % 2^fine_bits]
INLINE Fr power(u64 e, const Fr* coarse, const Fr* fine, u64 fine_bits) {
  return coarse[e >> fine_bits] * fine[e % (1u << fine_bits)];
}

// base^(row·column), for rows in bit-reversed order.
KERNEL(list_twiddles, Fr* out, u64 width, u64 row_bits, u64 first_column, const Fr* coarse,
       const Fr* fine, u64 fine_bits) {
  FOR_EACH(i) {
    const u64 exponent = reverse_bits(i / width, row_bits) * (first_column + i % width);
    out[i] = power(exponent, coarse, fine, fine_bits);
  }
}

KERNEL(list_reversed, u32* out, u64 first, u64 bits) {
  FOR_EACH(i) out[i] = reverse_bits(first + i, bits);
}

// Writes the value of each row that has terms, where wire w is base^w. Coefficients are in
// Montgomery form.
KERNEL(set_rows_at_powers, Fr* out, u64 instances, const u32* row_starts, const u32* columns,
       const u32* coefficients, const Fr* table, const u32* first_row, const u32* first_wire,
       const u32* ports, u64 port_count, const Fr* coarse, const Fr* fine, u64 fine_bits) {
  FOR_EACH(i) {
    const u64 instance = i % instances, row = i / instances;
    if (row_starts[row] == row_starts[row + 1]) continue;
    Fr sum = Fr::zero();
    for (u32 at = row_starts[row]; at < row_starts[row + 1]; at++) {
      const u32 column = columns[at];
      const u32 wire = column < port_count ? ports[instance * port_count + column]
                                           : first_wire[instance] + column - port_count;
      sum += power(wire, coarse, fine, fine_bits) * table[coefficients[at]];
    }
    out[first_row[instance] + row] = sum;
  }
}

}  // namespace cuzk::derive
