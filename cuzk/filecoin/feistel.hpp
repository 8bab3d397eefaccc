// The permutation of edges that gives a node its expander parents.
#pragma once
#include <array>
#include <cstdint>
#include <utility>
#include <vector>

namespace cuzk {

// The first eight bytes of BLAKE2b-512 (RFC 7693) of sixteen bytes, all as little-endian words.
inline uint64_t blake2b_word(uint64_t first, uint64_t second) {
  static constexpr uint64_t IV[8] = {0x6a09e667f3bcc908, 0xbb67ae8584caa73b, 0x3c6ef372fe94f82b,
                                     0xa54ff53a5f1d36f1, 0x510e527fade682d1, 0x9b05688c2b3e6c1f,
                                     0x1f83d9abfb41bd6b, 0x5be0cd19137e2179};
  // Each round's order of the message's words, a hex digit for each.
  static constexpr uint64_t SIGMA[10] = {
      0x0123456789abcdef, 0xea489fd61c02b753, 0xb8c052fdae367194, 0x7931dcbe265a40f8,
      0x905724afe1bc683d, 0x2c6a0b834d75fe19, 0xc51fed4a0763928b, 0xdb7ec13950f4862a,
      0x6fe9b308c2d714a5, 0xa2847615fb9e3cd0};
  constexpr uint64_t PARAMETERS = 0x01010040, MESSAGE_BYTES = 16;

  const uint64_t message[16] = {first, second};
  uint64_t v[16];
  for (int i = 0; i < 16; i++) v[i] = IV[i % 8];
  v[0] ^= PARAMETERS;
  v[12] ^= MESSAGE_BYTES;
  v[14] = ~v[14];  // the last block
  const auto rotate = [](uint64_t x, int bits) { return x >> bits | x << (64 - bits); };
#pragma GCC unroll 12
  for (int round = 0; round < 12; round++) {
#pragma GCC unroll 16
    for (int step = 0; step < 16; step++) {  // G has two halves: four columns, four diagonals.
      const int i = step / 2 % 4, slant = step / 8;
      uint64_t &a = v[i], &b = v[4 + (i + slant) % 4], &c = v[8 + (i + 2 * slant) % 4],
               &d = v[12 + (i + 3 * slant) % 4];
      a += b + message[SIGMA[round % 10] >> (60 - 4 * step) & 15];
      d = rotate(d ^ a, step % 2 ? 16 : 32);
      c += d;
      b = rotate(b ^ c, step % 2 ? 63 : 24);
    }
  }
  return IV[0] ^ PARAMETERS ^ v[0] ^ v[8];
}

// Permutes the numbers below 4^half_bits.
class Feistel {
 public:
  static constexpr size_t ROUNDS = 3;
  using Keys = std::array<uint64_t, ROUNDS>;

  Feistel(const Keys& keys, unsigned half_bits)
      : keys(keys), half_bits(half_bits), mask((uint64_t{1} << half_bits) - 1),
        known(ROUNDS << half_bits, UNKNOWN) {}

  uint64_t operator()(uint64_t number) {
    uint64_t left = number >> half_bits & mask, right = number & mask;
    for (size_t round = 0; round < ROUNDS; round++) {
      uint32_t& hash = known[round << half_bits | right];
      if (hash == UNKNOWN) hash = big(blake2b_word(big(right), big(keys[round]))) & mask;
      left ^= hash;
      std::swap(left, right);
    }
    return left << half_bits | right;
  }

 private:
  static constexpr uint32_t UNKNOWN = ~0u;
  static uint64_t big(uint64_t word) { return __builtin_bswap64(word); }

  Keys keys;
  unsigned half_bits;
  uint64_t mask;
  std::vector<uint32_t> known;  // A round has few inputs, which many sectors' edges share.
};

}  // namespace cuzk
