// Poseidon over many preimages, in the optimised form that poseidon.py describes.
#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>

#include <algorithm>
#include <stdexcept>
#include <vector>

#include "field.hpp"
#include "parallel.hpp"

namespace nb = nanobind;
using cuzk::Fr;

namespace {

template <class Word, class Shape>
using Array = nb::ndarray<Word, Shape, nb::c_contig, nb::device::cpu>;

constexpr size_t FULL_ROUNDS = 8, MAX_WIDTH = 12, PREIMAGES_A_TASK = 8;

Fr fifth_power(const Fr& x) { return x.square().square() * x; }

Fr dot(const Fr* state, const Fr* column, size_t width) {
  Fr sum = state[0] * column[0];
  for (size_t i = 1; i < width; i++) sum += state[i] * column[i];
  return sum;
}

// `next` runs through the constants in the order of their use; matrices are stored by column.
void hash(const uint64_t* preimage, uint64_t* digest, size_t width, size_t partial_rounds,
          const Fr* next) {
  Fr state[MAX_WIDTH], powers[MAX_WIDTH];
  state[0] = *next++;
  for (size_t i = 1; i < width; i++)
    state[i] = Fr::load(preimage + 4 * (i - 1)).to_montgomery() + *next++;
  for (size_t round = 1; round < FULL_ROUNDS; round++) {
    for (size_t i = 0; i < width; i++) powers[i] = fifth_power(state[i]) + *next++;
    for (size_t i = 0; i < width; i++, next += width) state[i] = dot(powers, next, width);
    if (round != FULL_ROUNDS / 2) continue;
    for (size_t partial = 0; partial < partial_rounds; partial++) {
      const Fr power = state[0] = fifth_power(state[0]) + *next++;
      state[0] = dot(state, next, width);
      next += width;
      for (size_t i = 1; i < width; i++) state[i] += power * *next++;
    }
  }
  for (size_t i = 0; i < width; i++) powers[i] = fifth_power(state[i]);
  dot(powers, next, width).from_montgomery().store(digest);
}

void poseidon(Array<const uint64_t, nb::shape<-1, -1, 4>> preimages,
              Array<uint64_t, nb::shape<-1, 4>> digests,
              Array<const uint64_t, nb::shape<-1, 4>> schedule, size_t partial_rounds,
              size_t threads) {
  const size_t count = preimages.shape(0), arity = preimages.shape(1), width = arity + 1;
  if (width > MAX_WIDTH || digests.shape(0) != count || partial_rounds > schedule.shape(0) ||
      schedule.shape(0) != width * (2 + (FULL_ROUNDS - 1) * (width + 1) + 2 * partial_rounds))
    throw std::invalid_argument("the arrays' shapes do not fit together");
  std::vector<Fr> constants(schedule.shape(0));
  for (size_t i = 0; i < constants.size(); i++)
    constants[i] = Fr::load(schedule.data() + 4 * i).to_montgomery();
  cuzk::parallel_for((count + PREIMAGES_A_TASK - 1) / PREIMAGES_A_TASK, threads, [&](size_t task) {
    for (size_t i = task * PREIMAGES_A_TASK; i < std::min(count, (task + 1) * PREIMAGES_A_TASK); i++)
      hash(preimages.data() + 4 * arity * i, digests.data() + 4 * i, width, partial_rounds,
           constants.data());
  });
}

}  // namespace

NB_MODULE(_hashes, m) {
  using namespace nb::literals;
  m.def("poseidon", poseidon, "preimages"_a, "digests"_a.noconvert(), "schedule"_a,
        "partial_rounds"_a, "threads"_a, nb::call_guard<nb::gil_scoped_release>());
}
