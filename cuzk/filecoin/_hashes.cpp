// Poseidon over many preimages, in the optimised form that poseidon.py describes, and the graph's
// permutation of many edges.
#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>
#include <nanobind/stl/array.h>

#include <algorithm>
#include <stdexcept>
#include <vector>

#include "feistel.hpp"
#include "hash_lanes.hpp"
#include "parallel.hpp"

namespace nb = nanobind;
using namespace cuzk;
using namespace cuzk::circuit;

namespace {

template <class Word, class Shape>
using Array = nb::ndarray<Word, Shape, nb::c_contig, nb::device::cpu>;
using Preimages = Array<const uint64_t, nb::shape<-1, -1, 4>>;
using Digests = Array<uint64_t, nb::shape<-1, 4>>;
using Schedule = Array<const uint64_t, nb::shape<-1, 4>>;

constexpr uint32_t FULL_ROUNDS = 8, MAX_WIDTH = 12;
// Fewer hashes than this don't repay starting a thread.
constexpr size_t PREIMAGES_A_THREAD = 32;
constexpr unsigned MOST_HALF_BITS = 24;

// The states of up to eight hashes. `constants` has 0 and 1, then the schedule.
template <class Lanes>
class Permutation {
 public:
  using Constant = typename Lanes::Constant;

  Permutation(const Constant* constants, uint32_t width, size_t lanes)
      : constants(constants), width(width), lanes(lanes) {}

  void hash(const uint64_t* preimages, uint64_t* digests, size_t partial_rounds) {
    absorb(preimages);
    for (uint32_t round = 1; round < FULL_ROUNDS; round++) {
      for (uint32_t i = 0; i < width; i++) fifth_power(i, next++);
      for (uint32_t i = 0; i < width; i++) mix(i, width);
      if (round == FULL_ROUNDS / 2)
        for (size_t i = 0; i < partial_rounds; i++) partial_round();
    }
    for (uint32_t i = 0; i < width; i++) fifth_power(i, ZERO);
    mix(0, width);
    uint64_t* to[PACK] = {};
    for (size_t lane = 0; lane < lanes; lane++) to[lane] = digests + 4 * lane;
    Lanes::store(registers[0], to, 0, lanes);
  }

 private:
  static constexpr uint32_t ZERO = 0, ONE = 1, POWERS = MAX_WIDTH;

  void absorb(const uint64_t* preimages) {
    sum(0, next++, nullptr, 0);
    for (uint32_t i = 1; i < width; i++) {
      const uint64_t* from[PACK];
      for (size_t lane = 0; lane < PACK; lane++)
        from[lane] = preimages + 4 * (std::min(lane, lanes - 1) * (width - 1) + i - 1);
      Lanes::load(registers[i], from);
      const uint32_t term[] = {i, ONE};
      sum(i, next++, term, 1);
    }
  }

  void partial_round() {
    fifth_power(0, next++);
    mix(0, 1);
    for (uint32_t i = 1; i < width; i++) {
      const uint32_t terms[] = {i, ONE, POWERS, next++};
      sum(i, ZERO, terms, 2);
    }
  }

  // powers[i] = state[i]^5 + key
  void fifth_power(uint32_t i, uint32_t key) {
    auto &x = registers[i], &power = registers[POWERS + i];
    Lanes::compute(power, {&x, &x, constants[ZERO], 0, nullptr, registers, constants}, lanes);
    Lanes::compute(power, {&power, &power, constants[ZERO], 0, nullptr, registers, constants},
                   lanes);
    Lanes::compute(power, {&power, &x, constants[key], 0, nullptr, registers, constants}, lanes);
  }

  // state[i] = the next column times the state, whose first elements have been raised to powers
  void mix(uint32_t i, uint32_t raised) {
    uint32_t terms[2 * MAX_WIDTH];
    for (uint32_t j = 0; j < width; j++) {
      terms[2 * j] = j < raised ? POWERS + j : j;
      terms[2 * j + 1] = next++;
    }
    sum(i, ZERO, terms, width);
  }

  void sum(uint32_t i, uint32_t key, const uint32_t* terms, size_t count) {
    Lanes::compute(registers[i],
                   {nullptr, nullptr, constants[key], count, terms, registers, constants}, lanes);
  }

  typename Lanes::Pack registers[2 * MAX_WIDTH];  // the state, then its powers
  const Constant* constants;
  uint32_t width, next = ONE + 1;
  size_t lanes;
};

template <class Lanes>
void hash_all(Preimages& preimages, Digests& digests, Schedule& schedule, size_t partial_rounds,
              size_t threads) {
  std::vector<typename Lanes::Constant> constants;
  constants.emplace_back(Fr::zero());
  constants.emplace_back(Fr{{1}});
  for (size_t i = 0; i < schedule.shape(0); i++) constants.emplace_back(Fr::load(&schedule(i, 0)));
  const size_t count = preimages.shape(0);
  threads = std::min(threads, count / PREIMAGES_A_THREAD + 1);
  parallel_for((count + PACK - 1) / PACK, threads, [&](size_t pack) {
    const size_t first = pack * PACK, lanes = std::min(PACK, count - first);
    Permutation<Lanes>(constants.data(), preimages.shape(1) + 1, lanes)
        .hash(&preimages(first, 0, 0), &digests(first, 0), partial_rounds);
  });
}

void poseidon(Preimages preimages, Digests digests, Schedule schedule, size_t partial_rounds,
              size_t threads, [[maybe_unused]] bool portable) {
  const size_t width = preimages.shape(1) + 1;
  if (width > MAX_WIDTH || digests.shape(0) != preimages.shape(0) ||
      partial_rounds > schedule.shape(0) ||
      schedule.shape(0) != width * (2 + (FULL_ROUNDS - 1) * (width + 1) + 2 * partial_rounds))
    throw std::invalid_argument("the arrays' shapes do not fit together");
#ifdef CUZK_IFMA
  if (!portable && IfmaLanes::available())
    return hash_all<IfmaMontgomeryLanes>(preimages, digests, schedule, partial_rounds, threads);
#endif
  hash_all<MontgomeryLanes>(preimages, digests, schedule, partial_rounds, threads);
}

void permute_edges(Array<int64_t, nb::shape<-1>> edges, uint64_t count, Feistel::Keys keys) {
  unsigned half_bits = 1;
  while (half_bits < MOST_HALF_BITS && uint64_t{1} << 2 * half_bits < count) half_bits++;
  if (uint64_t{1} << 2 * half_bits < count) throw std::invalid_argument("too many edges");
  Feistel permute(keys, half_bits);
  for (size_t i = 0; i < edges.shape(0); i++) {
    uint64_t edge = edges(i);
    // From an edge in range, the walk along its cycle is sure to come back into range.
    if (edge >= count) throw std::invalid_argument("an edge is out of range");
    do edge = permute(edge);
    while (edge >= count);
    edges(i) = edge;
  }
}

}  // namespace

NB_MODULE(_hashes, m) {
  using namespace nb::literals;
  m.def("poseidon", poseidon, "preimages"_a, "digests"_a.noconvert(), "schedule"_a,
        "partial_rounds"_a, "threads"_a, "portable"_a = false,
        nb::call_guard<nb::gil_scoped_release>());
  m.def("permute_edges", permute_edges, "edges"_a.noconvert(), "count"_a, "keys"_a,
        nb::call_guard<nb::gil_scoped_release>());
}
