// The arrays of system.py as native code sees them.
#pragma once
#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>

#include <cstdint>
#include <stdexcept>
#include <vector>

#include "field/field.hpp"

namespace cuzk::circuit {

namespace nb = nanobind;

template <class T, class... Shape>
using Array = nb::ndarray<T, Shape..., nb::c_contig, nb::device::cpu>;
using Words = Array<const uint32_t, nb::ndim<1>>;
using WordTable = Array<const uint32_t, nb::ndim<2>>;
using Scalars = Array<const uint64_t, nb::shape<-1, 4>>;
using WritableWords = Array<uint32_t, nb::ndim<1>>;
using WritableScalars = Array<uint64_t, nb::shape<-1, 4>>;

inline void require(bool condition, const char* complaint) {
  if (!condition) throw std::invalid_argument(complaint);
}

inline Fr scalar(const Scalars& scalars, size_t index) {
  return Fr::load(scalars.data() + 4 * index);
}

// Not __builtin_popcount, which is a library call unless the build names a processor.
inline uint32_t count_ones(uint32_t x) {
  x -= x >> 1 & 0x55555555;
  x = (x & 0x33333333) + (x >> 2 & 0x33333333);
  return ((x + (x >> 4)) & 0x0F0F0F0F) * 0x01010101 >> 24;
}

// Finds a field wire's place among an assignment's elements.
class FieldIndex {
 public:
  explicit FieldIndex(const Words& mask) : entries_(mask.size() + 1) {
    require(mask.size() < size_t(1) << 27, "the mask is too long");
    for (size_t i = 0; i < mask.size(); i++) {
      entries_[i].mask = mask.data()[i];
      entries_[i + 1].before = entries_[i].before + count_ones(entries_[i].mask);
    }
  }

  size_t words() const { return entries_.size() - 1; }
  size_t wires() const { return 32 * words(); }
  size_t elements() const { return entries_.back().before; }
  uint32_t mask(size_t word) const { return entries_[word].mask; }
  bool is_field(size_t wire) const { return mask(wire / 32) >> wire % 32 & 1; }

  // The number of field wires before this one.
  size_t rank(size_t wire) const {
    const Entry& entry = entries_[wire / 32];
    return entry.before + count_ones(entry.mask & ((1u << wire % 32) - 1));
  }

  void require_fit(size_t bit_words, size_t element_count) const {
    require(bit_words == words() && element_count == elements(),
            "the assignment's size doesn't fit the circuit");
  }

 private:
  struct Entry {
    uint32_t mask = 0, before = 0;
  };
  std::vector<Entry> entries_;
};

// Where the instances of a template stand, checked to lie within `limit` wires.
struct Instances {
  Words first_wire;
  WordTable port_table;
  size_t count, ports, wires;

  Instances(Words first, WordTable table, size_t local_wires, size_t limit)
      : first_wire(first), port_table(table), count(first.size()), ports(table.shape(1)) {
    require(table.shape(0) == count, "each instance needs one row of ports");
    require(0 < ports && ports <= local_wires, "the ports don't fit the template");
    wires = local_wires - ports;
    for (size_t i = 0; i < count; i++)
      require(first.data()[i] + wires <= limit, "an instance's wires lie outside the circuit");
    for (size_t i = 0; i < table.size(); i++)
      require(table.data()[i] < limit, "a port lies outside the circuit");
  }

  size_t first(size_t instance) const { return first_wire.data()[instance]; }
  size_t port(size_t instance, size_t local) const {
    return port_table.data()[instance * ports + local];
  }
};

}  // namespace cuzk::circuit
