// Field arithmetic for x86-64, whose carry chains GCC would pass through memory. The product needs
// two carry flags (ADX), which are looked for at run time.
#pragma once
#include "field/carry.hpp"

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

// t = t op x along a chain; gives all ones if it ends in a carry or a borrow.
#define CUZK_CHAIN(name, first, next)                                                        \
  template <int N>                                                                           \
  INLINE u64 name(u64* t, const u64* x) {                                                    \
    u64 mask;                                                                                \
    if constexpr (N == 4)                                                                    \
      asm(first " %5, %1\n\t" next " %6, %2\n\t" next " %7, %3\n\t" next " %8, %4\n\t"       \
          "sbb %0, %0"                                                                       \
          : "=r"(mask), "+&r"(t[0]), "+&r"(t[1]), "+&r"(t[2]), "+&r"(t[3])                   \
          : "rm"(x[0]), "rm"(x[1]), "rm"(x[2]), "rm"(x[3])                                   \
          : "cc");                                                                           \
    else                                                                                     \
      asm(first " %7, %1\n\t" next " %8, %2\n\t" next " %9, %3\n\t" next " %10, %4\n\t"      \
          next " %11, %5\n\t" next " %12, %6\n\tsbb %0, %0"                                  \
          : "=r"(mask), "+&r"(t[0]), "+&r"(t[1]), "+&r"(t[2]), "+&r"(t[3]), "+&r"(t[4]),     \
            "+&r"(t[5])                                                                      \
          : "rm"(x[0]), "rm"(x[1]), "rm"(x[2]), "rm"(x[3]), "rm"(x[4]), "rm"(x[5])           \
          : "cc");                                                                           \
    return mask;                                                                             \
  }
CUZK_CHAIN(add, "add", "adc")
CUZK_CHAIN(borrow, "sub", "sbb")
#undef CUZK_CHAIN

// t = t - x mod p, where t - x is in [-p, p).
template <int N>
INLINE void subtract(u64* t, const u64* x, const u64* p) {
  const u64 borrowed = borrow<N>(t, x);
  u64 back[N];
  UNROLL for (int i = 0; i < N; i++) back[i] = p[i] & borrowed;
  add<N>(t, back);
}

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
