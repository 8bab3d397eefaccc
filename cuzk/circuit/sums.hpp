// Whole-circuit loops: masks, fingerprints and the check of the rows.
#pragma once
#include <array>
#include <optional>
#include <tuple>

#include "arrays.hpp"
#include "parallel.hpp"

namespace cuzk::circuit {

// Sets the mask's bit for each flagged local wire of each instance.
inline void mark(const WritableWords& mask, const Array<const bool, nb::ndim<1>>& flags,
                 const Words& first_wire, const WordTable& ports) {
  const Instances instances(first_wire, ports, flags.size(), 32 * mask.size());
  std::vector<uint32_t> own((instances.wires + 31) / 32);
  for (size_t i = 0; i < instances.wires; i++)
    own[i / 32] |= uint32_t(flags(instances.ports + i)) << i % 32;
  for (size_t i = 0; i < instances.count; i++) {
    for (size_t local = 0; local < instances.ports; local++) {
      const size_t wire = instances.port(i, local);
      mask(wire / 32) |= uint32_t(flags(local)) << wire % 32;
    }
    const size_t first = instances.first(i);
    for (size_t word = 0; word < own.size(); word++) {
      const uint64_t shifted = uint64_t(own[word]) << first % 32;
      mask(first / 32 + word) |= uint32_t(shifted);
      if (shifted >> 32) mask(first / 32 + word + 1) |= shifted >> 32;
    }
  }
}

// A template's matrix: row starts, columns, indices of coefficients.
using Matrix = std::tuple<Words, Words, Words>;

// A template's rows, checked, to be applied to values of its local wires.
class Rows {
 public:
  Rows(const std::array<Matrix, 3>& matrices, const Scalars& coefficients, size_t local_wires)
      : matrices_(matrices) {
    for (size_t i = 0; i < coefficients.shape(0); i++) {
      plain_.push_back(scalar(coefficients, i));
      montgomery_.push_back(plain_.back().to_montgomery());
    }
    for (const auto& [starts, columns, indices] : matrices) {
      require(starts.size() > 0 && starts.size() == count() + 1, "the matrices' heights differ");
      require(columns.size() == indices.size(), "each term needs one coefficient");
      for (size_t i = 0; i < starts.size(); i++)
        require(starts(i) <= columns.size(), "a row lies outside its matrix");
      for (size_t i = 0; i < columns.size(); i++)
        require(columns(i) < local_wires && indices(i) < plain_.size(), "a term is out of range");
    }
  }

  size_t count() const { return std::get<0>(matrices_[0]).size() - 1; }

  // The sum is in the values' form, plain or Montgomery.
  Fr apply(size_t matrix, size_t row, const Fr* values) const {
    const auto& [starts, columns, indices] = matrices_[matrix];
    Fr sum = Fr::zero();
    for (size_t term = starts.data()[row]; term < starts.data()[row + 1]; term++) {
      const Fr& value = values[columns.data()[term]];
      const size_t index = indices.data()[term];
      if (value.is_zero()) continue;
      sum += value == Fr{{1}} ? plain_[index] : value * montgomery_[index];
    }
    return sum;
  }

 private:
  const std::array<Matrix, 3>& matrices_;
  std::vector<Fr> plain_, montgomery_;
};

// The circuit's number of the first row of these instances where a·b ≠ c.
inline std::optional<size_t> first_unsatisfied(const FieldIndex& index,
                                               const std::array<Matrix, 3>& matrices,
                                               const Scalars& coefficients, size_t local_wires,
                                               const Words& first_row, const Words& first_wire,
                                               const WordTable& ports, const Words& bits,
                                               const Scalars& elements, size_t threads) {
  index.require_fit(bits.size(), elements.shape(0));
  const Instances instances(first_wire, ports, local_wires, index.wires());
  require(first_row.size() == instances.count, "each instance needs a first row");
  const Rows rows(matrices, coefficients, local_wires);
  std::optional<size_t> first;
  std::mutex lock;
  parallel_for(instances.count, threads, [&](size_t i) {
    std::vector<Fr> values(local_wires);
    for (size_t local = 0; local < local_wires; local++) {
      const size_t wire = local < instances.ports ? instances.port(i, local)
                                                  : instances.first(i) + local - instances.ports;
      values[local] = index.is_field(wire) ? scalar(elements, index.rank(wire))
                                           : Fr{{bits(wire / 32) >> wire % 32 & 1}};
    }
    for (size_t row = 0; row < rows.count(); row++) {
      const Fr a = rows.apply(0, row, values.data()), b = rows.apply(1, row, values.data());
      const Fr product = a.is_zero() || b.is_zero() ? Fr::zero() : a.to_montgomery() * b;
      if (product == rows.apply(2, row, values.data())) continue;
      std::lock_guard guard(lock);
      first = std::min(first.value_or(SIZE_MAX), first_row(i) + row);
      return;
    }
  });
  return first;
}

// base^n in Montgomery form, for n up to 2^32, with one multiplication.
class Powers {
 public:
  explicit Powers(const Fr& plain_base) : low_(STEP + 1, Fr::one()), high_(STEP + 1, Fr::one()) {
    const Fr base = plain_base.to_montgomery();
    for (size_t i = 1; i <= STEP; i++) low_[i] = low_[i - 1] * base;
    for (size_t i = 1; i <= STEP; i++) high_[i] = high_[i - 1] * low_[STEP];
  }
  Fr operator()(size_t n) const { return low_[n % STEP] * high_[n / STEP]; }

 private:
  static constexpr size_t STEP = 1 << 16;
  std::vector<Fr> low_, high_;
};

// Row i weighs X^(i+1), input j weighs U^(j+1), and auxiliary wire j weighs V^(j+1).
class Fingerprinter {
 public:
  Fingerprinter(const Scalars& xuv, uint32_t inputs)
      : x_(base(xuv, 0)), u_(base(xuv, 1)), v_(base(xuv, 2)), inputs_(inputs) {}

  // Writes these instances' shares of F_A, F_B and F_C.
  void matrices(const std::array<Matrix, 3>& matrices, const Scalars& coefficients,
                uint32_t local_wires, const Words& first_row, const Words& first_wire,
                const WordTable& ports, const WritableScalars& out) const {
    const Instances instances(first_wire, ports, local_wires, UINT32_MAX);
    require(first_row.size() == instances.count, "each instance needs a first row");
    require(out.shape(0) == 3, "there are three matrices");
    const Rows rows(matrices, coefficients, local_wires);

    // The sums are linear, so add each local wire's weight over the instances first.
    std::vector<Fr> weights(local_wires, Fr::zero());
    Fr own = Fr::zero();
    for (size_t i = 0; i < instances.count; i++) {
      const Fr shift = x_(first_row(i));
      for (size_t port = 0; port < instances.ports; port++)
        weights[port] += shift * weight(instances.port(i, port));
      own += shift * weight(instances.first(i));
    }
    for (size_t i = 0; i < instances.wires; i++) weights[instances.ports + i] = own * v_(i);
    for (size_t matrix = 0; matrix < 3; matrix++) {
      Fr sum = Fr::zero();
      for (size_t row = 0; row < rows.count(); row++)
        sum += x_(row + 1) * rows.apply(matrix, row, weights.data());
      sum.from_montgomery().store(&out(matrix, 0));
    }
  }

  // Writes W.
  void witness(const FieldIndex& index, const Words& bits, const Scalars& elements, size_t threads,
               const WritableScalars& out) const {
    index.require_fit(bits.size(), elements.shape(0));
    require(out.shape(0) == 1 && inputs_ <= index.wires(), "the sizes don't fit the circuit");
    const size_t head = (size_t(inputs_) + 31) / 32;
    Fr sum = Fr::zero();
    for (size_t wire = 0; wire < 32 * head; wire++) {
      if (index.is_field(wire)) sum += scalar(elements, index.rank(wire)) * weight(wire);
      if (bits(wire / 32) >> wire % 32 & 1) sum += weight(wire).from_montgomery();
    }

    // Past the inputs a word's wires weigh the same, but for a common factor.
    std::vector<Fr> powers, bytes(4 * 256, Fr::zero());
    for (size_t i = 0; i < 32; i++) powers.push_back(v_(i));
    for (size_t i = 0; i < bytes.size(); i++)
      for (size_t bit = 0; bit < 8; bit++)
        if (i >> bit & 1) bytes[i] += powers[i / 256 * 8 + bit].from_montgomery();
    constexpr size_t CHUNK = 1 << 12;
    std::vector<Fr> parts((index.words() - head + CHUNK - 1) / CHUNK, Fr::zero());
    parallel_for(parts.size(), threads, [&](size_t chunk) {
      const size_t start = head + chunk * CHUNK, stop = std::min(start + CHUNK, index.words());
      Fr part = Fr::zero();
      for (size_t word = start, element = index.rank(32 * start); word < stop; word++) {
        Fr inner = Fr::zero();
        for (size_t i = 0; i < 4; i++) inner += bytes[256 * i + (bits(word) >> 8 * i & 255)];
        for (uint32_t left = index.mask(word); left; left &= left - 1)
          inner += scalar(elements, element++) * powers[__builtin_ctz(left)];
        part += inner * weight(32 * word);
      }
      parts[chunk] = part;
    });
    for (const Fr& part : parts) sum += part;
    sum.store(out.data());
  }

 private:
  Powers x_, u_, v_;
  uint32_t inputs_;

  static Fr base(const Scalars& xuv, size_t index) {
    require(xuv.shape(0) == 3, "there are three bases");
    return scalar(xuv, index);
  }
  Fr weight(size_t wire) const { return wire < inputs_ ? u_(wire + 1) : v_(wire - inputs_ + 1); }
};

}  // namespace cuzk::circuit
