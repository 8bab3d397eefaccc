// What differs between NVRTC and a host compiler. NVRTC has no standard library.
#pragma once

#ifdef __CUDACC__
#define INLINE __device__ __forceinline__
#define OUTLINE __device__ __noinline__
#define UNROLL _Pragma("unroll")
#define NO_UNROLL _Pragma("unroll 1")
#elif defined(__SANITIZE_ADDRESS__)  // Inlined and unrolled, the checks take GCC many minutes.
#define INLINE inline
#define OUTLINE inline
#define UNROLL
#define NO_UNROLL
#else
#define INLINE inline __attribute__((always_inline))
#define OUTLINE inline __attribute__((noinline))
#define UNROLL _Pragma("GCC unroll 32")
#define NO_UNROLL
#endif

namespace cuzk {

using u32 = unsigned int;
using i32 = int;
using u64 = unsigned long long;
using i64 = long long;

// The widest load and store.
struct alignas(16) Quad {
  u32 words[4];
};

template <class T>
INLINE T smaller(T a, T b) {
  return a < b ? a : b;
}

}  // namespace cuzk
