// Kernels that list which points go into which bucket. A key is a bucket's index, as an entry is
// a point's, and takes the same flags.
#include "field/field.hpp"
#include "halves.hpp"
#include "indexing.hpp"

namespace cuzk::sorting {
constexpr char MODULE[] = "sorting";

KERNEL(fill, Quad* out, u64 word) {
  FOR_EACH(i) out[i] = {{u32(word), u32(word), u32(word), u32(word)}};
}

// Each window's keys start at a whole quad.
INLINE u32 stride_of(u32 points) { return (points + 3) / 4 * 4; }

// Booth's signed digits of one half of each scalar, which need no carry: a window, less 2^width if
// its top bit is set, plus the bit below it. Digit ±d goes to its window's bucket d - 1. `picks`,
// if given, says which scalar goes with each point. The windows follow each other, and those after
// the first `wide` are one bit narrower.
KERNEL(key_digits, const Quad* scalars, const u32* picks, u64 points, u64 takes_b, u64 first_bit,
       u64 first_width, u64 wide, u64 windows, u32* keys) {
  FOR_EACH(i) {
    const Halves halves = Halves::of(scalars + 2 * u64(picks ? picks[i] : i));
    const SignedHalf half = takes_b ? halves.b : halves.a;
    u32 position = first_bit;
    for (u32 window = 0; window < windows; window++) {
      const u32 width = first_width - (window >= wide);
      const u32 bits = u32(position ? (half >> (position - 1)).low : half.low << 1) & ((2u << width) - 1);
      const bool negative = bits >> width;
      const u32 rounded = (bits + 1) / 2, magnitude = negative ? (1u << width) - rounded : rounded;
      keys[window * stride_of(points) + i] = magnitude ? (magnitude - 1) | (negative ? NEGATED : 0) : NOTHING;
      position += width;
    }
  }
}

// A bit wire's bucket is the pattern of its values across `assignments`, below `spread_bits` that
// even out the bins. Items are wires from `first_wire`; keys are for points from `first_point`.
KERNEL(key_patterns, const MaskWord* query, u64 first_wire, u64 first_point, u64 points,
       const u32* const* bits, u64 assignments, u64 spread_bits, u32* keys) {
  FOR_EACH(i) {
    const u32 wire = first_wire + i;
    const MaskWord word = query[wire / 32];
    const u32 point = word.rank(wire) - first_point;
    if (!word.has(wire) || point >= points) continue;
    u32 pattern = 0;
    for (u32 k = 0; k < assignments; k++) pattern |= (bits[k][wire / 32] >> wire % 32 & 1) << k;
    keys[point] = pattern ? point % (1u << spread_bits) << assignments | pattern : NOTHING;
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

// An exclusive prefix sum in two kernels, each item taking `span` counts.
KERNEL(sum_spans, const u32* counts, u64 length, u64 span, u32* totals) {
  FOR_EACH(i) {
    u32 total = 0;
    for (u64 at = i * span; at < smaller((i + 1) * span, length); at++) total += counts[at];
    totals[i] = total;
  }
}

// Replaces the counts by their prefix sums.
KERNEL(scan_spans, u32* counts, u64 length, u64 span, const u32* bases) {
  FOR_EACH(i) {
    u32 total = bases ? bases[i] : 0;
    for (u64 at = i * span; at < smaller((i + 1) * span, length); at++) {
      const u32 count = counts[at];
      counts[at] = total;
      total += count;
    }
  }
}

// The sort has two levels, so that all its counters lie in shared memory. A key's high bits are
// its bin. First each tile of keys is grouped by bin, in place, as records. Then one block for
// each bin visits its segment of every tile: once to count, and once to list the points.
constexpr u32 TILE_WORDS = 16384, MOST_BINS = 2048, SPANS = 64;
constexpr u32 TILE_KEYS = TILE_WORDS - MOST_BINS - SPANS;
constexpr u32 SPAN = MOST_BINS / SPANS + 1;  // odd, so that neighbouring spans share no bank
constexpr u32 PLACE_SHIFT = 16;              // A record: sign, place in the tile, and the low bits.

// Calls visit(index, word) for those of a quad's words that lie from `low` to `high`.
template <class Visit>
INLINE void visit_quad(const u32* words, u32 quad, u32 low, u32 high, Visit visit) {
  const Quad four = reinterpret_cast<const Quad*>(words)[quad];
  UNROLL for (u32 k = 0; k < 4; k++)
    if (4 * quad + k - low < high - low) visit(4 * quad + k, four.words[k]);
}

struct Binning {
  u32 points, tiles, bin_bits, low_bits;

  INLINE u32 first_key(u32 window, u32 tile) const {
    return window * stride_of(points) + tile * TILE_KEYS;
  }

  // Calls visit(entry, low bits) for each record of a bin, which counts through all windows.
  template <class Visit>
  INLINE void visit_bin(const u32* records, const u32* segments, u32 bin, Visit visit) const {
    // With few tiles, several threads share a segment.
    const u32 sharer_bits = LANES == 1 || tiles > 512 ? 0 : tiles > 128 ? 1 : tiles > 32 ? 2 : 4;
    FOR_EACH_IN_TILE(i, tiles << sharer_bits) {
      const u32 tile = i >> sharer_bits, segment = segments[bin * tiles + tile];
      const u32 first = first_key(bin >> bin_bits, tile);
      const u32 low = first + (segment & 0xffff), high = first + (segment >> 16);
      for (u32 quad = low / 4 + i % (1 << sharer_bits); 4 * quad < high; quad += 1 << sharer_bits)
        visit_quad(records, quad, low, high, [&](u32, u32 record) {
          const u32 point = tile * TILE_KEYS + ((record & ~NEGATED) >> PLACE_SHIFT);
          visit(point | (record & NEGATED), record % (1 << PLACE_SHIFT));
        });
    }
  }
};

#define SORT_KERNEL(threads, blocks, name, ...)                                          \
  SHAPED_KERNEL(threads, blocks, name, u32* keys, u32* segments, u64 points, u64 tiles, \
                u64 bin_bits, u64 low_bits, ##__VA_ARGS__)

// Items are tiles, through all windows. A segment is its start, and its end times 2^16. Where only
// one tile fits a multiprocessor, its block has more threads.
SORT_KERNEL(SHARED_KIB > 130 ? 512 : 1024, 1, group_pass) {
  TILE_MEMORY(memory, TILE_WORDS / 4);
  u32* records = reinterpret_cast<u32*>(memory);
  u32 *cursors = records + TILE_KEYS, *totals = cursors + MOST_BINS;
  const Binning binning{u32(points), u32(tiles), u32(bin_bits), u32(low_bits)};
  const u32 bins = 1 << bin_bits, spans = (bins + SPAN - 1) / SPAN;
  FOR_EACH_TILE(item) {
    const u32 window = u32(item) / binning.tiles, tile = u32(item) % binning.tiles;
    const u32 low = binning.first_key(window, tile);
    const u32 high = smaller(low + TILE_KEYS, binning.first_key(window, 0) + binning.points);
    const u32 quads = (high - low + 3) / 4;
    FOR_EACH_IN_TILE(bin, bins) cursors[bin] = 0;
    tile_barrier();
    FOR_EACH_IN_TILE(i, quads) visit_quad(keys, low / 4 + i, low, high, [&](u32, u32 key) {
      if (key != NOTHING) fetch_add_in_tile(cursors + ((key & ~NEGATED) >> binning.low_bits));
    });
    tile_barrier();
    FOR_EACH_IN_TILE(span, spans) {
      u32 total = 0;
      for (u32 bin = span * SPAN; bin < smaller(bins, (span + 1) * SPAN); bin++)
        total += cursors[bin];
      totals[span] = total;
    }
    tile_barrier();
    FOR_EACH_IN_TILE(span, spans) {
      u32 total = 0;
      for (u32 before = 0; before < span; before++) total += totals[before];
      for (u32 bin = span * SPAN; bin < smaller(bins, (span + 1) * SPAN); bin++) {
        const u32 count = cursors[bin];
        cursors[bin] = total, total += count;
      }
    }
    tile_barrier();
    FOR_EACH_IN_TILE(i, quads) visit_quad(keys, low / 4 + i, low, high, [&](u32 at, u32 key) {
      if (key == NOTHING) return;
      const u32 place = fetch_add_in_tile(cursors + ((key & ~NEGATED) >> binning.low_bits));
      records[place] = (key & (NEGATED | ((1 << binning.low_bits) - 1))) | (at - low) << PLACE_SHIFT;
    });
    tile_barrier();
    FOR_EACH_IN_TILE(i, cursors[bins - 1]) keys[low + i] = records[i];
    FOR_EACH_IN_TILE(bin, bins)
      segments[(window * bins + bin) * binning.tiles + tile] =
          (bin ? cursors[bin - 1] : 0) | cursors[bin] << 16;
  }
}

// Items are bins, through all windows. With `rounds` there are two lists, each with a count for
// every bucket and one more. The first takes a bucket's whole runs of 2^rounds, and the second its
// rest. Between them lies a gap, so that the first can be filled up to a run for every lane.
SORT_KERNEL(512, 2, count_pass, u64 rounds, u64 all_buckets, u32* counts) {
  TILE_MEMORY(memory, 2048);  // A bin has at most 2^13 buckets.
  u32* counters = reinterpret_cast<u32*>(memory);
  const Binning binning{u32(points), u32(tiles), u32(bin_bits), u32(low_bits)};
  FOR_EACH_TILE(bin) {
    FOR_EACH_IN_TILE(i, 1u << low_bits) counters[i] = 0;
    tile_barrier();
    binning.visit_bin(keys, segments, bin, [&](u32, u32 low) { fetch_add_in_tile(counters + low); });
    tile_barrier();
    FOR_EACH_IN_TILE(i, 1u << low_bits) {
      const u32 bucket = (bin << low_bits) + i, rest = counters[i] & ((1u << rounds) - 1);
      counts[bucket] = counters[i] - rest;
      if (rounds) counts[all_buckets + 1 + bucket] = rest;
      if (!bucket) counts[all_buckets] = LANES << rounds;
    }
  }
}

// Where the buckets of one bin start in both lists.
struct BinStarts {
  const u32 *runs, *rests;

  // How many entries its first so many buckets have.
  INLINE u32 in_runs(u32 buckets) const { return runs[buckets] - runs[0]; }
  INLINE u32 in_rests(u32 buckets) const { return rests ? rests[buckets] - rests[0] : 0; }
  INLINE u32 in_both(u32 buckets) const { return in_runs(buckets) + in_rests(buckets); }
};

// Scattered writes to global memory are several times slower than the rest of the sort. So the
// lists are put together in shared memory, which has `words` in all, for as many buckets as fit.
SORT_KERNEL(1024, 1, list_pass, u64 rounds, u64 all_buckets, const u32* all_starts, u32* entries,
            u64 words) {
  TILE_MEMORY(memory, TILE_WORDS / 4);
  const u32 buckets = 1 << low_bits, room = smaller<u32>(words - buckets, 0xffff);
  u32 *cursors = reinterpret_cast<u32*>(memory), *staged = cursors + buckets;
  const Binning binning{u32(points), u32(tiles), u32(bin_bits), u32(low_bits)};
  FOR_EACH_TILE(bin) {
    const u32* runs = all_starts + (bin << low_bits);
    const BinStarts starts{runs, rounds ? runs + all_buckets + 1 : nullptr};
    u32 fitting = buckets;
    if (starts.in_both(buckets) > room) {
      fitting = 0;
      for (u32 step = buckets / 2; step; step /= 2)
        if (starts.in_both(fitting + step) <= room) fitting += step;
    }
    const u32 in_runs = starts.in_runs(fitting), in_rests = starts.in_rests(fitting);
    const u32 first_run = runs[0], first_rest = rounds ? starts.rests[0] : 0;
    // In shared memory, a cursor's upper half says where its bucket's runs stop.
    FOR_EACH_IN_TILE(i, buckets)
      cursors[i] = i < fitting ? starts.in_runs(i) | starts.in_runs(i + 1) << 16 : runs[i];
    tile_barrier();
    binning.visit_bin(keys, segments, bin, [&](u32 entry, u32 bucket) {
      const u32 cursor = fetch_add_in_tile(cursors + bucket);
      const bool stages = bucket < fitting;
      const u32 stop = stages ? cursor >> 16 : runs[bucket + 1];
      u32 at = stages ? cursor & 0xffff : cursor;
      if (at >= stop) at += starts.rests[bucket] - stop + (stages ? in_runs - first_rest : 0);
      if (stages) staged[at] = entry;
      else entries[at] = entry;
    });
    tile_barrier();
    FOR_EACH_IN_TILE(i, in_runs) entries[first_run + i] = staged[i];
    FOR_EACH_IN_TILE(i, in_rests) entries[first_rest + i] = staged[in_runs + i];
    if (!bin && rounds)
      FOR_EACH_IN_TILE(i, LANES << rounds) entries[all_starts[all_buckets] + i] = 0;
  }
}

// `width` bits of a plain scalar, at most 32.
INLINE u32 bits_at(const u32* words, u32 position, u32 width) {
  const u32 word = position / 32;
  const u64 both = words[word] | (word < 7 ? u64(words[word + 1]) << 32 : 0);
  return (both >> position % 32) & ((u64(1) << width) - 1);
}

// For multiples of one point: each scalar's windows, as entries into a table that holds
// d · 2^(window · width) at index window · 2^width + d. Items are entries.
KERNEL(list_multiples, const u32* scalars, const u32* picks, u64 width, u32* entries) {
  const u32 windows = 256 / width;
  FOR_EACH(i) {
    const u32 point = u32(i) / windows, window = u32(i) % windows;
    const u32* scalar = scalars + 8 * u64(picks ? picks[point] : point);
    const u32 digit = bits_at(scalar, window * width, width);
    entries[i] = (window << width) + digit;
  }
}

}  // namespace cuzk::sorting
