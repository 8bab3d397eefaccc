// Stands in for tensor_cores.hpp, with the layouts that the PTX manual gives for mma.m16n8k32 and
// mma.m16n8k16.
#pragma once
#include "kernel.hpp"

namespace cuzk::tensor {

inline void multiply(u32 (&sums)[4], const u32 (&a)[4], u32 a4, u32 a5, u32 b0, u32 b1, u32 b2) {
  // A thread can be one call ahead of another, so calls alternate between two places.
  static struct Given { u32 rows[2][3], column[3]; } given[2][1024];
  static bool odd[1024];
  Given* all = given[odd[threadIdx.x] ^= 1];
  all[threadIdx.x] = {{{a[0], a[2], a4}, {a[1], a[3], a5}}, {b0, b1, b2}};
  tile_barrier();
  const Given* warp = all + threadIdx.x / LANES * LANES;
  const u32 g = threadIdx.x % LANES / 4, t = threadIdx.x % 4;
  for (u32 i = 0; i < 4; i++) {
    sums[i] = 0;
    for (u32 lane = 0; lane < 4; lane++) {
      auto row = reinterpret_cast<const unsigned char*>(warp[4 * g + lane].rows[i / 2]);
      auto column = reinterpret_cast<const unsigned char*>(warp[4 * (2 * t + i % 2) + lane].column);
      for (u32 byte = 0; byte < 12; byte++) sums[i] += row[byte] * column[byte];
    }
  }
}

inline u32 join_columns(u32 low, u32 high) { return low + (high << 8); }

}  // namespace cuzk::tensor
