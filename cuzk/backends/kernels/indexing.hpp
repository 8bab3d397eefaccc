// How kernels name wires and points.
#pragma once
#include "kernel.hpp"

namespace cuzk {

// Thirty-two wires of a set, and how many members come before them.
struct alignas(8) MaskWord {
  u32 members, before;

  INLINE bool has(u32 wire) const { return members >> (wire % 32) & 1; }
  INLINE u32 rank(u32 wire) const { return before + count_ones(members & ((1u << wire % 32) - 1)); }
};

// An entry is an index, perhaps with the flag that its point is to be negated.
constexpr u32 NEGATED = 1u << 31;
// In place of a key, a bucket or an entry. No list of entries holds it.
constexpr u32 NOTHING = ~0u;

}  // namespace cuzk
