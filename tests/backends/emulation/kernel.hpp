// Stands in for kernel.hpp, and runs a block's threads as a card would. Each thread is a coroutine.
// They take turns, and each gives way wherever it needs the others to have caught up.
#pragma once
#include <ucontext.h>

#include <functional>
#include <vector>

#include "platform.hpp"

#define __CUDA_ARCH__ 800
#define TILE_MEMORY(name, quads) static Quad name[4096]
#define SHAPED_KERNEL(threads, blocks, name, ...)                                  \
  void name(__VA_ARGS__);                                                          \
  extern "C" void emulate_##name(u64 items, const u64* arguments) {                \
    run_blocks(items, threads, name, arguments);                                   \
  }                                                                                \
  void name(__VA_ARGS__)

namespace cuzk {

constexpr u32 LANES = 32;
inline struct { u32 x; } threadIdx, blockIdx;
inline ucontext_t scheduler, contexts[1024];
inline std::function<void()> body;

inline void tile_barrier() { swapcontext(contexts + threadIdx.x, &scheduler); }
inline u32 __funnelshift_l(u32 low, u32 high, u32 by) { return high << by | low >> (32 - by); }

inline u32 reverse_bits(u32 x, u32 width) {
  u32 reversed = 0;
  for (u32 bit = 0; bit < width; bit++) reversed = reversed << 1 | (x >> bit & 1);
  return reversed;
}

template <class... Parameters, size_t... I>
void call(void (*kernel)(Parameters...), const u64* arguments, std::index_sequence<I...>) {
  kernel(Parameters(arguments[I])...);
}

// Every thread gives way equally often, so they all end in the same turn.
template <class... Parameters>
void run_blocks(u64 blocks, u32 threads, void (*kernel)(Parameters...), const u64* arguments) {
  constexpr size_t STACK = 1 << 16;
  std::vector<char> stacks(threads * STACK);
  bool ended;
  body = [&] { call(kernel, arguments, std::index_sequence_for<Parameters...>{}), ended = true; };
  for (blockIdx.x = 0; blockIdx.x < blocks; blockIdx.x++) {
    for (u32 i = 0; i < threads; i++) {
      getcontext(contexts + i);
      contexts[i].uc_stack = {&stacks[i * STACK], 0, STACK}, contexts[i].uc_link = &scheduler;
      makecontext(contexts + i, [] { body(); }, 0);
    }
    for (ended = false; !ended;)
      for (threadIdx.x = 0; threadIdx.x < threads; threadIdx.x++)
        swapcontext(&scheduler, contexts + threadIdx.x);
  }
}

}  // namespace cuzk
