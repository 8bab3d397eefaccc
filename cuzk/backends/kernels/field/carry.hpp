// Chains of additions that pass a carry along. On the GPU the carry is the hardware's flag, so
// two chains must never interleave.
#pragma once
#include "platform.hpp"

#if defined(__x86_64__) && !defined(__CUDACC__)
#include <immintrin.h>
#endif

namespace cuzk {

#ifdef __CUDACC__

using Limb = u32;

struct Chain {
  bool started = false;  // known at compile time once loops are unrolled

  INLINE Limb add(Limb a, Limb b) {
    Limb sum;
    if (started) asm volatile("addc.cc.u32 %0, %1, %2;" : "=r"(sum) : "r"(a), "r"(b));
    else asm volatile("add.cc.u32 %0, %1, %2;" : "=r"(sum) : "r"(a), "r"(b));
    started = true;
    return sum;
  }

  // a += b, where the mask is all ones and not zero. It is the same along a chain.
  INLINE void add_if(Limb mask, Limb& a, Limb b) {
    if (started)
      asm volatile("{.reg .pred p; setp.ne.u32 p, %2, 0; @p addc.cc.u32 %0, %0, %1;}"
                   : "+r"(a) : "r"(b), "r"(mask));
    else
      asm volatile("{.reg .pred p; setp.ne.u32 p, %2, 0; @p add.cc.u32 %0, %0, %1;}"
                   : "+r"(a) : "r"(b), "r"(mask));
    started = true;
  }

  INLINE Limb subtract(Limb a, Limb b) {
    Limb difference;
    if (started) asm volatile("subc.cc.u32 %0, %1, %2;" : "=r"(difference) : "r"(a), "r"(b));
    else asm volatile("sub.cc.u32 %0, %1, %2;" : "=r"(difference) : "r"(a), "r"(b));
    started = true;
    return difference;
  }

  // (high, low) += a·b. ptxas fuses the two halves into one IMAD.WIDE.
  INLINE void add_product(Limb& low, Limb& high, Limb a, Limb b) {
    if (started)
      asm volatile("madc.lo.cc.u32 %0, %2, %3, %0; madc.hi.cc.u32 %1, %2, %3, %1;"
                   : "+r"(low), "+r"(high) : "r"(a), "r"(b));
    else
      asm volatile("mad.lo.cc.u32 %0, %2, %3, %0; madc.hi.cc.u32 %1, %2, %3, %1;"
                   : "+r"(low), "+r"(high) : "r"(a), "r"(b));
    started = true;
  }
};

#else

// CUZK_GPU_LIMBS makes a host build compute exactly as the GPU does, for tests.
#ifdef CUZK_GPU_LIMBS
using Limb = u32;
using DoubleLimb = u64;
#else
using Limb = u64;
using DoubleLimb = unsigned __int128;
#endif

struct Chain {
  unsigned char carry = 0;

#if defined(__x86_64__) && !defined(CUZK_GPU_LIMBS)
  INLINE Limb add(Limb a, Limb b) {
    carry = _addcarry_u64(carry, a, b, &a);
    return a;
  }

  INLINE Limb subtract(Limb a, Limb b) {
    carry = _subborrow_u64(carry, a, b, &a);
    return a;
  }
#else
  INLINE Limb add(Limb a, Limb b) { return keep_carry(DoubleLimb(a) + b + carry); }
  INLINE Limb subtract(Limb a, Limb b) { return keep_carry(DoubleLimb(a) - b - carry); }

  INLINE Limb keep_carry(DoubleLimb wide) {
    carry = (wide >> (8 * sizeof(Limb))) & 1;
    return Limb(wide);
  }
#endif

  INLINE void add_if(Limb mask, Limb& a, Limb b) { a = add(a, b & mask); }

  INLINE void add_product(Limb& low, Limb& high, Limb a, Limb b) {
    DoubleLimb product = DoubleLimb(a) * b;
    low = add(low, Limb(product));
    high = add(high, Limb(product >> (8 * sizeof(Limb))));
  }
};

#endif

constexpr int LIMB_BITS = 8 * sizeof(Limb);

}  // namespace cuzk
