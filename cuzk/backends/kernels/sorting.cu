// Kernels that list which points go into which bucket. A key is a bucket's index, as an entry is
// a point's, and takes the same flags.
#include "field.hpp"
#include "indexing.hpp"

namespace cuzk::sorting {
constexpr char MODULE[] = "sorting";

SIDE_KERNEL(fill, Quad* out, u64 word) {
  FOR_EACH(i) out[i] = {{u32(word), u32(word), u32(word), u32(word)}};
}

// `width` bits of a plain scalar, at most 32.
INLINE u32 bits_at(const u32* words, u32 position, u32 width) {
  const u32 word = position / 32;
  const u64 both = words[word] | (word < 7 ? u64(words[word + 1]) << 32 : 0);
  return (both >> position % 32) & ((u64(1) << width) - 1);
}

// Booth's signed digits, which need no carry: a window, less 2^width if its top bit is set, plus
// the bit below it. Digit ±d goes to its window's bucket d - 1. `picks`, if given, says which
// scalar goes with each point.
SIDE_KERNEL(key_digits, const u32* scalars, const u32* picks, u64 points, u64 first_bit, u64 width,
       u64 windows, u32* keys, u32* counts) {
  FOR_EACH(i) {
    const u32* scalar = scalars + 8 * u64(picks ? picks[i] : i);
    for (u32 window = 0; window < windows; window++) {
      const u32 position = first_bit + window * width;
      const u32 bits =
          position ? bits_at(scalar, position - 1, width + 1) : bits_at(scalar, 0, width) << 1;
      const bool negative = bits >> width;
      const u32 rounded = (bits + 1) / 2, magnitude = negative ? (1u << width) - rounded : rounded;
      u32 key = NOTHING;
      if (magnitude) {
        const u32 bucket = (window << (width - 1)) + magnitude - 1;
        fetch_add(counts + bucket, 1);
        key = bucket | (negative ? NEGATED : 0);
      }
      keys[window * points + i] = key;
    }
  }
}

// A bit wire's bucket is the pattern of its values across `assignments`, above `spread_bits` that
// keep buckets small. Items are wires from `first_wire`; keys are for points from `first_point`.
KERNEL(key_patterns, const MaskWord* query, u64 first_wire, u64 first_point, u64 points,
       const u32* const* bits, u64 assignments, u64 spread_bits, u32* keys, u32* counts) {
  FOR_EACH(i) {
    const u32 wire = first_wire + i;
    const MaskWord word = query[wire / 32];
    const u32 point = word.rank(wire) - first_point;
    if (!word.has(wire) || point >= points) continue;
    u32 pattern = 0;
    for (u32 k = 0; k < assignments; k++) pattern |= (bits[k][wire / 32] >> wire % 32 & 1) << k;
    const u32 bucket = pattern << spread_bits | (point & ((1u << spread_bits) - 1));
    if (pattern) fetch_add(counts + bucket, 1);
    keys[point] = pattern ? bucket : NOTHING;
  }
}

// For each of a query's points from `first_point`, its wire's rank in `among`, or the wire itself.
// Items are mask words from `first_word`.
KERNEL(pick_wires, const MaskWord* query, u64 first_word, u64 first_point, u64 points,
       const MaskWord* among, u32* picks) {
  FOR_EACH(i) {
    const u32 word = first_word + i;
    u32 point = query[word].before - first_point;
    for (u32 left = query[word].members; left; left &= left - 1, point++) {
      const u32 wire = 32 * word + count_ones(~left & (left - 1));
      if (point < points) picks[point] = among ? among[word].rank(wire) : wire;
    }
  }
}

// An exclusive prefix sum in two kernels, each item taking `span` counts. Each count is first
// rounded up to a multiple of 2^rounds.
INLINE u32 padded(u32 count, u32 rounds) {
  return (count + (1u << rounds) - 1) >> rounds << rounds;
}

SIDE_KERNEL(sum_spans, const u32* counts, u64 length, u64 span, u64 rounds, u32* totals) {
  FOR_EACH(i) {
    u32 total = 0;
    for (u64 at = i * span; at < smaller((i + 1) * span, length); at++)
      total += padded(counts[at], rounds);
    totals[i] = total;
  }
}

// Replaces the counts by their prefix sums, and copies those to `copy` if it is given.
SIDE_KERNEL(scan_spans, u32* counts, u64 length, u64 span, u64 rounds, const u32* bases,
            u32* copy) {
  FOR_EACH(i) {
    u32 total = bases ? bases[i] : 0;
    for (u64 at = i * span; at < smaller((i + 1) * span, length); at++) {
      const u32 count = padded(counts[at], rounds);
      counts[at] = total;
      if (copy) copy[at] = total;
      total += count;
    }
  }
}

// Lists each point whose bucket is among `buckets` from `first_bucket`. Items are keys, four each.
SIDE_KERNEL(scatter, const Quad* keys, u64 length, u64 points, u64 first_bucket, u64 buckets,
       u32* cursors, u32* entries) {
  FOR_EACH(i) {
    const Quad four = keys[i];
    u32 places[4];
    UNROLL for (u32 k = 0; k < 4; k++) {
      const u32 bucket = four.words[k] & ~NEGATED;
      const bool wanted = 4 * i + k < length && bucket - u32(first_bucket) < u32(buckets);
      places[k] = wanted ? fetch_add(cursors + bucket, 1) : NOTHING;
    }
    UNROLL for (u32 k = 0; k < 4; k++)
      if (places[k] != NOTHING)
        entries[places[k]] = u32(4 * i + k) % u32(points) | (four.words[k] & NEGATED);
  }
}

// For multiples of one point: each scalar's windows, as entries into a table that holds
// d · 2^(window · width) at index window · 2^width + d. Items are entries.
KERNEL(list_multiples, const u32* scalars, const u32* picks, u64 width, u32* entries) {
  const u32 windows = 256 / width;
  FOR_EACH(i) {
    const u32 point = u32(i) / windows, window = u32(i) % windows;
    const u32* scalar = scalars + 8 * u64(picks ? picks[point] : point);
    const u32 digit = bits_at(scalar, window * width, width);
    entries[i] = digit ? (window << width) + digit : NOTHING;
  }
}

}  // namespace cuzk::sorting
