// The kernels, compiled for the host.
#include <nanobind/nanobind.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <cstring>
#include <stdexcept>

#include "derive.cu"
#include "ifma/replacements.hpp"
#include "matrix.cu"
#include "ntt.cu"
#include "pairing.cu"
#include "parallel.hpp"
#include "sorting.cu"
#include "vectors.cu"
#define GROUP 1
#include "points.cu"
#undef GROUP
#define GROUP 2
#include "points.cu"

namespace nb = nanobind;
using cuzk::u64;

namespace {

// Calls body(begin, end) on pieces of at least `grain`, several for each thread.
template <class Body>
void split(u64 count, u64 grain, u64 threads, Body body) {
  const u64 piece = std::max({grain, count / (8 * std::max<u64>(threads, 1)), u64(1)});
  cuzk::parallel_for((count + piece - 1) / piece, threads,
                     [&](size_t i) { body(i * piece, std::min(count, (i + 1) * piece)); });
}

void launch(const std::string& name, u64 items, const std::vector<u64>& arguments, u64 grain,
            u64 threads, bool portable) {
  const auto found = cuzk::kernels.find(name);
  if (found == cuzk::kernels.end()) throw std::invalid_argument("no kernel is named " + name);
  const auto& replacements = cuzk::ifma::replacements;
  const bool replaced = !portable && replacements.count(name);
  const cuzk::Kernel kernel = replaced ? replacements.at(name) : found->second;
  if (arguments.size() != kernel.arity)
    throw std::invalid_argument(name + " takes " + std::to_string(kernel.arity) +
                                " arguments, not " + std::to_string(arguments.size()));
  split(items, grain, threads,
        [&](u64 begin, u64 end) { kernel.run({begin, end}, arguments.data()); });
}

std::vector<std::string> vector_kernels() {
  std::vector<std::string> names;
  for (const auto& [name, kernel] : cuzk::ifma::replacements) names.push_back(name);
  return names;
}

void copy(u64 to, u64 from, u64 size, u64 threads) {
  split(size, 1 << 22, threads, [&](u64 begin, u64 end) {
    std::memcpy(reinterpret_cast<void*>(to + begin), reinterpret_cast<void*>(from + begin),
                end - begin);
  });
}

}  // namespace

NB_MODULE(_cpu, m) {
  using namespace nb::literals;
  m.def("launch", launch, "name"_a, "items"_a, "arguments"_a, "grain"_a, "threads"_a,
        "portable"_a = false, nb::call_guard<nb::gil_scoped_release>());
  m.def("vector_kernels", vector_kernels);
  m.def("copy", copy, nb::call_guard<nb::gil_scoped_release>());
}
