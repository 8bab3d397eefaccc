// Products of a circuit's matrices with vectors, one template's instances at a time.
// Vectors hold plain numbers.
#include "field.hpp"
#include "indexing.hpp"

namespace cuzk::matrix {
constexpr char MODULE[] = "matrix";

struct Coefficient {
  Fr plain, montgomery;
};

// One non-zero of a row or of a column. Coefficient 0 is the number one.
struct alignas(8) Term {
  u32 index, coefficient;

  INLINE Fr times(const Fr x, const Coefficient* table) const {
    if (coefficient == 0) return x;
    return x * table[coefficient].montgomery;
  }
};

// Evaluates the `listed` rows of every instance. A warp takes neighbouring rows of one instance,
// or with `across` one row of neighbouring instances, which keeps it in step on long rows.
// Only the terms of `wires` wires from `low` count, and `elements` starts with theirs. Unless they
// are the first wires, the sums are added to `out`.
KERNEL(evaluate_rows, Fr* out, const u32* rows, u64 listed, u64 instances, u64 across,
       const u32* row_starts, const Term* terms, const Coefficient* table, const u32* first_row,
       const u32* first_wire, const u32* ports, u64 port_count, const MaskWord* field_wires,
       const u32* bits, const Fr* elements, u64 low, u64 wires) {
  elements -= field_wires[low / 32].before;
  FOR_EACH(item) {
    const u32 i = item, divisor = across ? instances : listed;
    const u32 instance = across ? i % divisor : i / divisor;
    const u32 row = rows[across ? i / divisor : i % divisor];
    const u32 own_wires = first_wire[instance] - port_count;
    Fr sum = Fr::zero();
    for (u32 at = row_starts[row], end = row_starts[row + 1]; at < end; at++) {
      const Term term = terms[at];
      const u32 wire = term.index < port_count ? ports[instance * port_count + term.index]
                                               : own_wires + term.index;
      if (wire - u32(low) >= u32(wires)) continue;
      const MaskWord word = field_wires[wire / 32];
      Fr value;
      if (word.has(wire)) value = term.times(elements[word.rank(wire)], table);
      else if (bits[wire / 32] >> wire % 32 & 1) value = table[term.coefficient].plain;
      else continue;
      sum += value;
    }
    Fr* value = out + first_row[instance] + row;
    if (low) sum += Fr(*value);
    *value = sum;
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
