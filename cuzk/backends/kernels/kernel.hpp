// One way to write a kernel for both backends.
//
// A kernel is launched over a number of items, and takes pointers and u64s. On the GPU each item
// is a thread, or with FOR_EACH_TILE a block. On the CPU each call covers a range of items.
// Kernels trust their arguments: the Python wrapper of each family sizes the buffers.
#pragma once
#include "platform.hpp"

#ifdef __CUDACC__

#define SHAPED_KERNEL(threads, blocks, name, ...) \
  static_assert(MODULE[0]);                       \
  extern "C" __global__ __launch_bounds__(threads, blocks) void name(u64 items, __VA_ARGS__)
#define FOR_EACH(i)                                                             \
  NO_UNROLL for (u64 i = u64(blockIdx.x) * blockDim.x + threadIdx.x; i < items; \
                 i += gridDim.x * blockDim.x)
// Spare threads of the last block take part too, as not `wanted`.
#define FOR_EACH_IN_LOCKSTEP(i, wanted)                                                   \
  for (u64 i = u64(blockIdx.x) * blockDim.x + threadIdx.x, wanted = i < items, once = 1; \
       once; once = 0)
#define FOR_EACH_TILE(tile) for (u64 tile = blockIdx.x, once = 1; once; once = 0)
#define FOR_EACH_IN_TILE(i, count) for (u32 i = threadIdx.x; i < (count); i += blockDim.x)
#define TILE_MEMORY(name, quads) extern __shared__ Quad name[]

namespace cuzk {
// Threads that run in step, and should touch neighbouring addresses.
constexpr u32 LANES = 32;

INLINE void tile_barrier() { __syncthreads(); }
INLINE u32 fetch_add(u32* counter, u32 amount) { return atomicAdd(counter, amount); }
INLINE u32 fetch_add_in_tile(u32* counter) { return atomicAdd(counter, 1); }
INLINE bool in_any_lane(bool condition) { return __any_sync(~0u, condition); }
// The word of the lane whose number differs by `bit`. A whole team of aligned lanes must call it.
INLINE u32 from_teammate(u32 word, u32 bit, u32 team) {
  return __shfl_xor_sync(~0u >> (LANES - team) << (threadIdx.x % LANES & -team), word, bit);
}
INLINE u32 count_ones(u32 x) { return __popc(x); }
INLINE u32 reverse_bits(u32 x, u32 width) { return width ? __brev(x) >> (32 - width) : 0; }
}  // namespace cuzk

#else

#include <string>
#include <unordered_map>
#include <utility>

#define SHAPED_KERNEL(threads, blocks, name, ...)                        \
  void name(Items items, __VA_ARGS__);                                   \
  const bool name##_registered = register_kernel<name>(MODULE, #name, name); \
  void name(Items items, __VA_ARGS__)
#define FOR_EACH(i) for (u64 i = items.begin; i < items.end; i++)
#define FOR_EACH_IN_LOCKSTEP(i, wanted) FOR_EACH(i) if (const bool wanted = true)
#define FOR_EACH_TILE(tile) FOR_EACH(tile)
#define FOR_EACH_IN_TILE(i, count) for (u32 i = 0; i < (count); i++)
#define TILE_MEMORY(name, quads) Quad name[quads]

namespace cuzk {
constexpr u32 LANES = 1;

INLINE void tile_barrier() {}
INLINE u32 fetch_add(u32* counter, u32 amount) {
  return __atomic_fetch_add(counter, amount, __ATOMIC_RELAXED);
}
INLINE u32 fetch_add_in_tile(u32* counter) { return (*counter)++; }
INLINE bool in_any_lane(bool condition) { return condition; }
INLINE u32 from_teammate(u32 word, u32, u32) { return word; }
INLINE u32 count_ones(u32 x) { return __builtin_popcount(x); }
INLINE u32 reverse_bits(u32 x, u32 width) {
  x = (x & 0x55555555) << 1 | (x >> 1 & 0x55555555);
  x = (x & 0x33333333) << 2 | (x >> 2 & 0x33333333);
  x = (x & 0x0f0f0f0f) << 4 | (x >> 4 & 0x0f0f0f0f);
  return u64(__builtin_bswap32(x)) >> (32 - width);
}

struct Items {
  u64 begin, end;
};

struct Kernel {
  size_t arity;
  void (*run)(Items, const u64* arguments);
};

inline std::unordered_map<std::string, Kernel> kernels;

template <auto kernel, class... Parameters, size_t... I>
void unpack(Items items, const u64* arguments, std::index_sequence<I...>) {
  kernel(items, Parameters(arguments[I])...);
}

template <auto kernel, class... Parameters>
bool register_kernel(std::string module, const char* name, void (*)(Items, Parameters...)) {
  auto run = [](Items items, const u64* arguments) {
    unpack<kernel, Parameters...>(items, arguments, std::index_sequence_for<Parameters...>{});
  };
  return kernels.emplace(module + "." + name, Kernel{sizeof...(Parameters), run}).second;
}
}  // namespace cuzk

#endif

#define KERNEL(name, ...) SHAPED_KERNEL(128, 1, name, __VA_ARGS__)
