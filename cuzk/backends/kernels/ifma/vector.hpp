// AVX-512 with its 52-bit multiplier (IFMA), and how a kernel that uses it takes another's place.
//
// Include this before a kernel file, to get its types and helpers without compiling its kernels
// again. Only functions marked WIDE hold AVX-512 instructions: a compiler flag would also put them
// into the inline functions that are shared with other processors' code.
#pragma once
#include <immintrin.h>

#include <array>

#include "kernel.hpp"
#include "replacements.hpp"

#undef SHAPED_KERNEL
#define SHAPED_KERNEL(threads, blocks, name, ...) \
  [[maybe_unused]] static void name(Items items, __VA_ARGS__)

#define WIDE inline __attribute__((target("avx512f,avx512bw,avx512ifma,avx512vbmi,popcnt")))
// Inlines all that it calls but other WIDE_OUTLINE functions, and is not inlined itself.
#ifdef __SANITIZE_ADDRESS__
#define WIDE_OUTLINE WIDE
#else
#define WIDE_OUTLINE WIDE __attribute__((noinline, flatten))
#endif

// It does not compile unless both kernels take the same arguments.
#define REPLACE(module, name, ...) \
  replace<__VA_ARGS__>(#module "." #name, decltype(&cuzk::module::name){})

namespace cuzk::ifma {

template <auto kernel, class... Parameters>
void replace(const char* name, void (*)(Items, Parameters...)) {
  static_assert(std::is_same_v<decltype(kernel), void (*)(Items, Parameters...)>);
  auto run = [](Items items, const u64* arguments) {
    unpack<kernel, Parameters...>(items, arguments, std::index_sequence_for<Parameters...>{});
  };
  replacements.emplace(name, Kernel{sizeof...(Parameters), run});
}

inline bool available() {
  __builtin_cpu_init();
  return __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512bw") &&
         __builtin_cpu_supports("avx512ifma") && __builtin_cpu_supports("avx512vbmi");
}

// GCC drops calls to a function that holds only __builtin_prefetch.
inline void prefetch(const void* start, u32 bytes = 1) {
  UNROLL for (u32 at = 0; at < bytes; at += 64)
    asm volatile("prefetcht0 (%0)" : : "r"(static_cast<const char*>(start) + at));
}

constexpr u32 WIDTH = 8;
using Vector = u64 __attribute__((vector_size(8 * WIDTH)));
using Mask = unsigned char;  // a bit for each lane

// sum + bits 0 to 51, or 52 to 103, of x·y. Only the low 52 bits of x and y count.
WIDE Vector add_low(Vector sum, Vector x, Vector y) {
  return Vector(_mm512_madd52lo_epu64(__m512i(sum), __m512i(x), __m512i(y)));
}
WIDE Vector add_high(Vector sum, Vector x, Vector y) {
  return Vector(_mm512_madd52hi_epu64(__m512i(sum), __m512i(x), __m512i(y)));
}

WIDE Vector spread(u64 x) { return Vector{} + x; }
WIDE Mask zeros(Vector x) { return _mm512_testn_epi64_mask(__m512i(x), __m512i(x)); }
WIDE Mask at_least(Vector x, u64 y) {
  return _mm512_cmpge_epu64_mask(__m512i(x), __m512i(spread(y)));
}
WIDE Vector select(Mask condition, Vector then, Vector otherwise) {
  return Vector(_mm512_mask_blend_epi64(condition, __m512i(otherwise), __m512i(then)));
}

// Lanes 0 to 7 are x's, and 8 to 15 are y's.
WIDE Vector pick(Vector x, Vector y, Vector lanes) {
  return Vector(_mm512_permutex2var_epi64(__m512i(x), __m512i(lanes), __m512i(y)));
}

// Of each square of SIDE rows and lanes. It exchanges their indices a bit at a time.
template <u32 SIDE>
WIDE void transpose(Vector* rows) {
  const Vector lanes = {0, 1, 2, 3, 4, 5, 6, 7};
  UNROLL for (u32 bit = 1; bit < SIDE; bit *= 2) {
    const Vector lower = (lanes & ~u64(bit)) + (lanes & bit) * (WIDTH / bit);
    UNROLL for (u32 i = 0; i < SIDE; i++) {
      if (i & bit) continue;
      const Vector x = rows[i], y = rows[i + bit];
      rows[i] = pick(x, y, lower), rows[i + bit] = pick(x, y, lower + bit);
    }
  }
}

// `width` bits of factor·p, from bit `width`·i.
template <class Prime>
constexpr u64 digit_of_multiple(u64 factor, int width, int i) {
  u64 words[Prime::WORDS + 2] = {};
  unsigned __int128 carry = 0;
  for (int k = 0; k <= Prime::WORDS; k++, carry >>= 64) {
    if (k < Prime::WORDS) carry += static_cast<unsigned __int128>(factor) * Prime::modulus(k);
    words[k] = u64(carry);
  }
  const int word = width * i / 64;
  const auto both = static_cast<unsigned __int128>(words[word + 1]) << 64 | words[word];
  return u64(both >> width * i % 64) & ((u64(1) << width) - 1);
}

}  // namespace cuzk::ifma
