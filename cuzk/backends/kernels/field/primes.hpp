// BLS12-381's primes as 64-bit words, least significant first. For each prime p, `radix` is
// 2^(64·WORDS) mod p, and NEGATIVE_INVERSE is -1/p mod 2^64. They are functions because device
// code cannot index a host's constant array.
#pragma once
#include "platform.hpp"

namespace cuzk {

struct ScalarPrime {
  static constexpr int WORDS = 4;
  static constexpr u64 NEGATIVE_INVERSE = 0xfffffffeffffffff;
  INLINE static constexpr u64 modulus(int i) {
    constexpr u64 w[] = {0xffffffff00000001, 0x53bda402fffe5bfe,
                         0x3339d80809a1d805, 0x73eda753299d7d48};
    return w[i];
  }
  INLINE static constexpr u64 radix(int i) {
    constexpr u64 w[] = {0x00000001fffffffe, 0x5884b7fa00034802,
                         0x998c4fefecbc4ff5, 0x1824b159acc5056f};
    return w[i];
  }
  INLINE static constexpr u64 radix_squared(int i) {
    constexpr u64 w[] = {0xc999e990f3f29c6d, 0x2b6cedcb87925c23,
                         0x05d314967254398f, 0x0748d9d99f59ff11};
    return w[i];
  }
};

struct BasePrime {
  static constexpr int WORDS = 6;
  static constexpr u64 NEGATIVE_INVERSE = 0x89f3fffcfffcfffd;
  INLINE static constexpr u64 modulus(int i) {
    constexpr u64 w[] = {0xb9feffffffffaaab, 0x1eabfffeb153ffff, 0x6730d2a0f6b0f624,
                         0x64774b84f38512bf, 0x4b1ba7b6434bacd7, 0x1a0111ea397fe69a};
    return w[i];
  }
  INLINE static constexpr u64 radix(int i) {
    constexpr u64 w[] = {0x760900000002fffd, 0xebf4000bc40c0002, 0x5f48985753c758ba,
                         0x77ce585370525745, 0x5c071a97a256ec6d, 0x15f65ec3fa80e493};
    return w[i];
  }
  INLINE static constexpr u64 radix_squared(int i) {
    constexpr u64 w[] = {0xf4df1f341c341746, 0x0a76e6a609d104f1, 0x8de5476c4c95b6d5,
                         0x67eb88a9939d83c0, 0x9a793e85b519952d, 0x11988fe592cae3aa};
    return w[i];
  }
};

}  // namespace cuzk
