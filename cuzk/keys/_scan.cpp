// Looks for damaged points in a key file's lists.
#include <nanobind/nanobind.h>

#include <algorithm>
#include <atomic>
#include <cstdint>

#include "field.hpp"
#include "parallel.hpp"

namespace nb = nanobind;
using cuzk::Fp;

namespace {

constexpr size_t FP_BYTES = 48, POINTS_PER_TASK = 4096;

// A flag bit, such as infinity's, makes a coordinate too large.
template <size_t N>
bool read_coordinates(const uint8_t* bytes, Fp (&coordinates)[N]) {
  for (Fp& coordinate : coordinates) {
    uint8_t little_endian[FP_BYTES];
    std::reverse_copy(bytes, bytes + FP_BYTES, little_endian);
    bytes += FP_BYTES;
    coordinate = Fp::load(little_endian);
    if (!coordinate.is_canonical()) return false;
    coordinate = coordinate.to_montgomery();
  }
  return true;
}

Fp four() { return Fp::one() + Fp::one() + Fp::one() + Fp::one(); }

// y² = x³ + 4
bool on_g1(const uint8_t* bytes) {
  Fp point[2];
  const auto& [x, y] = point;
  return read_coordinates(bytes, point) && y.square() == x.square() * x + four();
}

// y² = x³ + 4(1 + u), where u² = -1.
bool on_g2(const uint8_t* bytes) {
  Fp point[4];
  if (!read_coordinates(bytes, point)) return false;
  const auto& [x1, x0, y1, y0] = point;
  const Fp square0 = (x0 + x1) * (x0 - x1), square1 = (x0 + x0) * x1;
  return (y0 + y1) * (y0 - y1) == square0 * x0 - square1 * x1 + four() &&
         (y0 + y0) * y1 == square0 * x1 + square1 * x0 + four();
}

int64_t first_damaged(const nb::bytes& points, size_t point_bytes, size_t threads) {
  if ((point_bytes != 2 * FP_BYTES && point_bytes != 4 * FP_BYTES) || points.size() % point_bytes)
    throw nb::value_error("expected whole points of 96 or 192 bytes");
  const auto* bytes = static_cast<const uint8_t*>(points.data());
  const auto on_curve = point_bytes == 2 * FP_BYTES ? on_g1 : on_g2;
  const size_t count = points.size() / point_bytes;
  std::atomic<size_t> first{count};
  nb::gil_scoped_release unlocked;
  cuzk::parallel_for((count + POINTS_PER_TASK - 1) / POINTS_PER_TASK, threads, [&](size_t task) {
    const size_t start = task * POINTS_PER_TASK;
    for (size_t i = start; i < std::min(start + POINTS_PER_TASK, first.load()); i++)
      if (!on_curve(bytes + i * point_bytes))
        for (size_t seen = first; i < seen && !first.compare_exchange_weak(seen, i);) continue;
  });
  return first == count ? -1 : int64_t(first);
}

}  // namespace

NB_MODULE(_scan, module) { module.def("first_damaged", &first_damaged); }
