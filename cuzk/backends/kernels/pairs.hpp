// Many affine additions that share an inversion (Montgomery's trick): 5M + 1S each.
#pragma once
#include "field/lockstep.hpp"
#include "sources.hpp"

namespace cuzk {

INLINE Limb lowest_limb(const Fp& x) { return x.limbs[0]; }
INLINE Limb lowest_limb(const Fp2& x) { return x.c0.limbs[0]; }

// Whether two points with these x-coordinates lie on a chord that is not vertical.
template <class F>
INLINE bool on_chord(const F& x1, const F& x2) {
  // The lowest limbs nearly always settle it.
  const Limb low1 = lowest_limb(x1), low2 = lowest_limb(x2);
  if (__builtin_expect(low1 && low2 && low1 != low2, true)) return true;
  return !(x1.is_zero() | x2.is_zero() | (x1 == x2));
}

template <class F>
OUTLINE F tangent_rise(F x) {
  F xx = x.square();
  return xx + xx + xx;
}

// One thread's share of out[i] = the sum of pair i, for `sums` values of i, a multiple of LANES.
// Going forward, out[i].x takes the product of the denominators before it. Going back, each
// denominator's inverse comes from that and from the inverse of the whole product.
//
//   P or Q is infinity   the other; no denominator
//   P = -Q               infinity; no denominator
//   P = Q                slope 3x² / 2y
//   otherwise            slope (y2 - y1) / (x2 - x1)
template <class F, class Source>
INLINE void add_share(const Source& points, StripedPoints<F> out, u32 sums, u32 thread,
                      u32 threads) {
  const u32 warp = thread / LANES, warps = threads / LANES;
  const u32 first = u64(sums / LANES) * warp / warps * LANES + thread % LANES;
  const u32 end = u64(sums / LANES) * (warp + 1) / warps * LANES + thread % LANES;
  if (first == end) return;
  const u32 last = end - LANES;

  // A warp stays in step, so a lane with no denominator takes one.
  auto product = lockstep(F::one());
  Fetcher<F, Source, int(LANES)> forward(points, out, first, (last - first) / LANES);
  NO_UNROLL for (u32 i = first; i < end; i += LANES) {
    const Operands<F> operands = forward.take(i, (last - i) / LANES);
    const F &x1 = operands.x1, &x2 = operands.x2;
    F run = x2 - x1;
    bool sloped = on_chord(x1, x2);
    if (!sloped) {
      if (!(x1.is_zero() | x2.is_zero())) {
        const Pair pair = points.pair(i);
        run = points.y(pair.left) + points.y(pair.right);
        sloped = !run.is_zero();
      }
      if (!sloped) run = F::one();
    }
    if (!in_any_lane(sloped)) continue;
    out.set_x(i, reinterpret_cast<const F&>(product));
    product = product * lockstep(run);
  }

  Fetcher<F, Source, -int(LANES)> back(points, out, last, (last - first) / LANES);
  auto reciprocal = lockstep(inverse(settled(product)));
  NO_UNROLL for (u32 i = end; i > first;) {
    i -= LANES;
    auto [x1, y1, x2, y2, before] = back.take(i, (i - first) / LANES);
    F run = x2 - x1, rise = y2 - y1;
    bool sloped = on_chord(x1, x2);
    if (!sloped) {
      if (x1.is_zero()) {
        x1 = x2, y1 = y2;
      } else if (!x2.is_zero()) {
        run = y1 + y2;
        sloped = !run.is_zero();
        if (sloped) rise = tangent_rise(x1);
        else x1 = y1 = F::zero();
      }
      if (!sloped) run = F::one(), out.set_x(i, x1), out.set_y(i, y1);
    }
    if (!in_any_lane(sloped)) continue;
    const auto over_run = reciprocal * lockstep(before);
    reciprocal = reciprocal * lockstep(run);
    const auto slope = lockstep(rise) * over_run;
    const auto x3 = slope.square() - lockstep(x1) - lockstep(x2);
    const auto y3 = slope * (lockstep(x1) - x3) - lockstep(y1);
    if (sloped) out.set_x(i, settled(x3)), out.set_y(i, settled(y3));
  }
}

}  // namespace cuzk
