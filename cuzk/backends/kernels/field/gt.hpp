// Single elements of the pairing's target group. Each operation is one long chain, so they run on
// the host. The kernels here take and give plain numbers, not Montgomery's form.
#pragma once
#include "field/fp12.hpp"
#include "kernel.hpp"

namespace cuzk::pairing {

template <class T>
OUTLINE T scaled(T x, const Fp& factor) {
  Fp* parts = reinterpret_cast<Fp*>(&x);
  for (u32 i = 0; i < sizeof x / sizeof(Fp); i++) parts[i] = product_of(parts[i], factor);
  return x;
}
template <class T>
T from_plain(const T& x) { return scaled(x, Fp::radix_squared()); }
template <class T>
T to_plain(const T& x) { return scaled(x, Fp{{1}}); }

OUTLINE Fp12 operator*(Fp12 a, const Fp12& b) { return a *= b, a; }

OUTLINE Fp12 square(const Fp12& a) {
  const Fp6 cross = a.c0 * a.c1;
  return {(a.c0 + a.c1) * (a.c0 + times_s(a.c1)) - cross - times_s(cross), cross + cross};
}

// a^(p⁶). Once the easy part of the final exponentiation is done, this is the inverse.
OUTLINE Fp12 conjugate(const Fp12& a) { return {a.c0, Fp6{} - a.c1}; }

OUTLINE Fp6 reciprocal(const Fp6& a) {
  const E2 b0 = square(a.c0) - times_xi(a.c1 * a.c2), b1 = times_xi(square(a.c2)) - a.c0 * a.c1;
  const E2 b2 = square(a.c1) - a.c0 * a.c2;
  const E2 scale{inverse((a.c0 * b0 + times_xi(a.c2 * b1 + a.c1 * b2)).value)};
  return {b0 * scale, b1 * scale, b2 * scale};
}

// conjugate(a) / a
OUTLINE Fp12 conjugate_over(const Fp12& a) {
  return square(conjugate(a)) * Fp12{reciprocal(a.c0 * a.c0 - times_s(a.c1 * a.c1)), {}};
}

// a^p. The coefficient of t^i is conjugated, and gains γ^i, where γ = t^(p-1) = ξ^((p-1)/6).
OUTLINE Fp12 frobenius(Fp12 a) {
  static constexpr u64 GAMMA[] = {
      0x8d0775ed92235fb8, 0xf67ea53d63e7813d, 0x7b2443d784bab9c4, 0x0fd603fd3cbd5f4f,
      0xc231beb4202c0d1f, 0x1904d3bf02bb0667, 0x2cf78a126ddc4af3, 0x282d5ac14d6c7ec2,
      0xec0c8ec971f63c5f, 0x54a14787b6c7b36f, 0x88e9e902231f9fb8, 0x00fc3e2b36c4e032};
  const E2 gamma = from_plain(E2{{Fp::load(GAMMA), Fp::load(GAMMA + 6)}});
  E2 factor = E2::one();
  for (E2* part : {&a.c0.c0, &a.c1.c0, &a.c0.c1, &a.c1.c1, &a.c0.c2, &a.c1.c2}) {
    *part = E2{{part->value.c0, -part->value.c1}} * factor;
    factor = factor * gamma;
  }
  return a;
}

// The exponent is plain, and need not be below r.
OUTLINE Fp12 power(const Fp12& a, const Fr& exponent) {
  int bit = 255;
  while (bit >= 0 && !bit_of(exponent, bit)) bit--;
  Fp12 result = bit < 0 ? Fp12::one() : a;
  while (--bit >= 0) {
    result = square(result);
    if (bit_of(exponent, bit)) result *= a;
  }
  return result;
}

// f^(3·(p¹² - 1)/r), as blst has it. The hard part is (z - 1)²·(z + p)·(z² + p² - 1) + 3
// (Hayashida, Hayasaka and Teruya, 2020).
OUTLINE Fp12 final_exponentiation(Fp12 f) {
  const u64 words[4] = {Z};
  auto to_z = [&](const Fp12& a) { return conjugate(power(a, Fr::load(words))); };
  f = conjugate_over(f);
  f *= frobenius(frobenius(f));
  Fp12 a = to_z(f) * conjugate(f);
  a = to_z(a) * conjugate(a);
  a = to_z(a) * frobenius(a);
  a = to_z(to_z(a)) * frobenius(frobenius(a)) * conjugate(a);
  return a * square(f) * f;
}

// Ends one product of pairings. `steps` has rows of STEPS values, as the device left them.
KERNEL(finish, const Fp12* steps, u64 rows, Fp12* out) {
  Fp12 f = Fp12::one();
  auto take_step = [&] {
    for (u64 row = 0; row < rows; row++) f *= steps[row * STEPS];
    steps++;
  };
  for (int bit = 62; bit >= 0; bit--) {
    f = square(f);
    take_step();
    if (Z >> bit & 1) take_step();
  }
  *out = to_plain(final_exponentiation(conjugate(f)));
}

KERNEL(multiply, const Fp12* a, const Fp12* b, Fp12* out) { *out = from_plain(*a) * *b; }

KERNEL(raise, const Fp12* a, const Fr* exponent, Fp12* out) {
  *out = to_plain(power(from_plain(*a), *exponent));
}

// k = (c0 + 1) / c1
KERNEL(compress, const Fp12* a, Fp6* k) {
  *k = to_plain((from_plain(a->c0) + Fp6::one()) * reciprocal(from_plain(a->c1)));
}

// (k + t) / (k - t)
KERNEL(expand, const Fp6* k, Fp12* out) {
  *out = to_plain(conjugate_over({from_plain(*k), Fp6{} - Fp6::one()}));
}

}  // namespace cuzk::pairing
