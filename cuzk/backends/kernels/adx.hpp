// Montgomery multiplication for x86-64 processors with two carry flags (ADX), found at run time.
#pragma once
#include "carry.hpp"

#if defined(__x86_64__) && !defined(__CUDACC__) && !defined(CUZK_GPU_LIMBS)
#define CUZK_ADX
#include <cpuid.h>

namespace cuzk::adx {

inline const bool available = [] {
  unsigned a, b, c, d;
  return __get_cpuid_count(7, 0, &a, &b, &c, &d) && (b & bit_ADX) && (b & bit_BMI2);
}();

#define CUZK_STEP(offset, here, next)           \
  "mulx " #offset "(%[x]), %[low], %[high]\n\t" \
  "adox %[low], %[" #here "]\n\t"               \
  "adcx %[high], %[" #next "]\n\t"

// t[0..N] += x·y, where the sum is known to fit.
template <int N>
INLINE void add_row(u64* t, const u64* x, u64 y) {
  u64 low, high;
  const auto& whole = *reinterpret_cast<const u64(*)[N]>(x);
  if constexpr (N == 4)
    asm("xor %k[low], %k[low]\n\t"
        CUZK_STEP(0, t0, t1) CUZK_STEP(8, t1, t2) CUZK_STEP(16, t2, t3) CUZK_STEP(24, t3, t4)
        "mov $0, %k[low]\n\tadox %[low], %[t4]"
        : [t0] "+&r"(t[0]), [t1] "+&r"(t[1]), [t2] "+&r"(t[2]), [t3] "+&r"(t[3]),
          [t4] "+&r"(t[4]), [low] "=&r"(low), [high] "=&r"(high)
        : [x] "r"(x), "d"(y), "m"(whole)
        : "cc");
  else
    asm("xor %k[low], %k[low]\n\t"
        CUZK_STEP(0, t0, t1) CUZK_STEP(8, t1, t2) CUZK_STEP(16, t2, t3) CUZK_STEP(24, t3, t4)
        CUZK_STEP(32, t4, t5) CUZK_STEP(40, t5, t6)
        "mov $0, %k[low]\n\tadox %[low], %[t6]"
        : [t0] "+&r"(t[0]), [t1] "+&r"(t[1]), [t2] "+&r"(t[2]), [t3] "+&r"(t[3]),
          [t4] "+&r"(t[4]), [t5] "+&r"(t[5]), [t6] "+&r"(t[6]), [low] "=&r"(low),
          [high] "=&r"(high)
        : [x] "r"(x), "d"(y), "m"(whole)
        : "cc");
}

#undef CUZK_STEP

// out = a·b / 2^(64N) mod p, below 2p.
template <int N>
INLINE void multiply(u64* out, const u64* a, const u64* b, const u64* p, u64 negative_inverse) {
  u64 t[2 * N] = {};
  UNROLL for (int i = 0; i < N; i++) {
    add_row<N>(t + i, a, b[i]);
    add_row<N>(t + i, p, t[i] * negative_inverse);
  }
  UNROLL for (int i = 0; i < N; i++) out[i] = t[N + i];
}

}  // namespace cuzk::adx
#endif
