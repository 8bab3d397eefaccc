// Products of matrices of bytes, on the tensor cores of Ampere and later cards.
#pragma once
#include "field/carry.hpp"

namespace cuzk::tensor {

// Sixteen numbers of 48 bytes, times eight columns of a matrix. Every lane of the warp must call
// it. Lane 4g + t gives three words of number g (a[0], a[2], a4), three of number g + 8 (a[1], a[3],
// a5), and the entries of column g for those bytes. It gets columns 2t and 2t + 1 of both numbers.
INLINE void multiply(u32 (&sums)[4], const u32 (&a)[4], u32 a4, u32 a5, u32 b0, u32 b1, u32 b2) {
  asm volatile(
      "mma.sync.aligned.m16n8k32.row.col.s32.u8.u8.s32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, "
      "{%10, %11}, {0, 0, 0, 0};"
      "mma.sync.aligned.m16n8k16.row.col.s32.u8.u8.s32 {%0, %1, %2, %3}, {%8, %9}, {%12}, "
      "{%0, %1, %2, %3};"
      : "=&r"(sums[0]), "=&r"(sums[1]), "=&r"(sums[2]), "=&r"(sums[3])
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(a4), "r"(a5), "r"(b0), "r"(b1), "r"(b2));
}

// low + 256·high, for two columns' sums, which are below 2^24. A plain shift would be compiled
// into a multiplication.
INLINE u32 join_columns(u32 low, u32 high) { return low + __funnelshift_l(low, high, 8); }

}  // namespace cuzk::tensor
