// Products of a circuit's matrices with vectors, one template's instances at a time.
// Vectors hold plain numbers.
#include "field/field.hpp"
#include "indexing.hpp"

namespace cuzk::matrix {
constexpr char MODULE[] = "matrix";

struct Coefficient {
  Fr plain[2], montgomery;  // The second plain one is the negative.
};

// One non-zero of a row or of a column. Coefficient 0 is the number one.
struct alignas(8) Term {
  u32 index, coefficient;

  INLINE Fr times(const Fr x, const Coefficient* table) const {
    if (coefficient == 0) return x;
    return x * table[coefficient].montgomery;
  }
};

// Which row of which instance an item is. Without a `team` a warp takes neighbouring rows of one
// instance. With one it takes a row of neighbouring instances, which keeps it in step on long rows,
// and that many lanes share each row's terms.
struct Place {
  u32 instance, row, member = 0, members = 1;

  INLINE Place(u32 i, const u32* rows, u32 listed, u32 instances, u32 team) {
    if (team) members = team, member = i & (team - 1), i >>= count_ones(team - 1);
    const u32 divisor = team ? instances : listed;
    instance = team ? i % divisor : i / divisor;
    row = rows[team ? i / divisor : i % divisor];
  }

  INLINE Fr total(Fr share) const {
    NO_UNROLL for (u32 bit = 1; bit < members; bit *= 2) {
      Fr other;
      UNROLL for (int k = 0; k < Fr::LIMBS; k++)
        other.limbs[k] = from_teammate(share.limbs[k], bit, members);
      share += other;
    }
    return share;
  }
};

// An assignment, as a template's instances see it. After its `first` elements, a window of it
// leaves `skipped` out. If there is a reference, which is whole, the rows get the difference.
struct Wires {
  const Coefficient* table;
  const u32 *first_wire, *ports;
  u64 port_count;
  const MaskWord* field_wires;
  const u32* bits;
  const Fr* elements;
  u32 first, skipped;
  const u32* reference_bits = nullptr;
  const Fr* reference_elements = nullptr;

  INLINE Fr row(Place place, const u32* row_starts, const Term* terms) const {
    const u32 own_wires = first_wire[place.instance] - port_count;
    Fr sum = Fr::zero();
    const u32 end = row_starts[place.row + 1];
    for (u32 at = row_starts[place.row] + place.member; at < end; at += place.members) {
      const Term term = terms[at];
      const u32 wire = term.index < port_count ? ports[place.instance * port_count + term.index]
                                               : own_wires + term.index;
      const MaskWord word = field_wires[wire / 32];
      Fr value;
      if (word.has(wire)) {
        const u32 rank = word.rank(wire);
        value = elements[rank < first ? rank : rank - skipped];
        if (reference_bits) value -= Fr(reference_elements[rank]);
        value = term.times(value, table);
      } else {
        const u32 subtracted = reference_bits ? reference_bits[wire / 32] >> wire % 32 & 1 : 0;
        if ((bits[wire / 32] >> wire % 32 & 1) == subtracted) continue;
        value = table[term.coefficient].plain[subtracted];
      }
      sum += value;
    }
    return place.total(sum);
  }
};

// Evaluates the `listed` rows of every instance.
KERNEL(evaluate_rows, Fr* out, const u32* row_starts, const Term* terms, const u32* rows,
       u64 listed, u64 instances, u64 team, const Coefficient* table, const u32* first_row,
       const u32* first_wire, const u32* ports, u64 port_count, const MaskWord* field_wires,
       const u32* bits, const Fr* elements, u64 first, u64 skipped) {
  const Wires z{table, first_wire, ports,      port_count,  field_wires,
                bits,  elements,   u32(first), u32(skipped)};
  FOR_EACH(i) {
    const Place place(i, rows, listed, instances, team);
    const Fr sum = z.row(place, row_starts, terms);
    if (!place.member) out[first_row[place.instance] + place.row] = sum;
  }
}

// x = (a - pair[0])·y + (b - pair[1])·x, where a and b are the row's values less the reference's.
KERNEL(cross_rows, Fr* x, const Fr* y, const Fr* pair, const u32* reference_bits,
       const Fr* reference_elements, const u32* a_starts, const Term* a_terms, const u32* b_starts,
       const Term* b_terms, const u32* rows, u64 listed, u64 instances, u64 team,
       const Coefficient* table, const u32* first_row, const u32* first_wire, const u32* ports,
       u64 port_count, const MaskWord* field_wires, const u32* bits, const Fr* elements, u64 first,
       u64 skipped) {
  const Wires z{table,    first_wire, ports,        port_count,     field_wires,       bits,
                elements, u32(first), u32(skipped), reference_bits, reference_elements};
  FOR_EACH(i) {
    const Place place(i, rows, listed, instances, team);
    const u32 at = first_row[place.instance] + place.row;
    const Fr a = z.row(place, a_starts, a_terms) - Fr(pair[0]);
    const Fr b = z.row(place, b_starts, b_terms) - Fr(pair[1]);
    if (place.member) continue;
    Fr sum = a.is_zero() ? a : a * y[at];
    if (!b.is_zero()) sum += b * x[at];
    x[at] = sum;
  }
}

// Weighs each column of every instance by `row_weights`. An own wire's sum is added to `out`.
// A port's goes to `port_sums`, since other instances share that wire.
KERNEL(weigh_columns, Fr* out, Fr* port_sums, u64 columns, const u32* column_starts,
       const Term* terms, const Coefficient* table, const u32* first_row, const u32* first_wire,
       u64 port_count, const Fr* row_weights) {
  FOR_EACH(i) {
    const u64 instance = i / columns, column = i % columns;
    const Fr* weights = row_weights + first_row[instance];
    Fr sum = Fr::zero();
    for (u32 at = column_starts[column]; at < column_starts[column + 1]; at++)
      sum += terms[at].times(weights[terms[at].index], table);
    if (column < port_count) port_sums[instance * port_count + column] = sum;
    else out[first_wire[instance] + column - port_count] += sum;
  }
}

// out[wires[i]] += the port sums that `order` lists from starts[i].
KERNEL(gather_ports, Fr* out, const Fr* port_sums, const u32* wires, const u32* starts,
       const u32* order) {
  FOR_EACH(i) {
    Fr sum = out[wires[i]];
    for (u32 at = starts[i]; at < starts[i + 1]; at++) sum += Fr(port_sums[order[at]]);
    out[wires[i]] = sum;
  }
}

}  // namespace cuzk::matrix
