// Fills in a whole assignment: the given wires, then each stage's instances in batches.
#pragma once
#include <tuple>
#include <utility>

#include "interpreter.hpp"
#include "parallel.hpp"

namespace cuzk::circuit {

// Code, constants, registers, each instance's first wire, each instance's ports.
using PlacedProgram = std::tuple<Words, Scalars, Words, Words, WordTable>;
using GivenElements = std::vector<std::pair<Words, Scalars>>;
using GivenBits = std::vector<std::pair<Words, Array<const bool, nb::ndim<1>>>>;

class Synthesizer {
 public:
  Synthesizer(const Words& field_mask, const std::vector<PlacedProgram>& programs,
              const Array<const uint32_t, nb::shape<-1, 3>>& stages, const Words& order)
      : index_(field_mask), order_(order) {
    require(index_.words() > 0, "the circuit lacks the constant one");
    for (const auto& [code, constants, registers, first_wire, ports] : programs)
      programs_.emplace_back(code, constants, registers, first_wire, ports, index_);
    for (size_t i = 0; i < stages.shape(0); i++) {
      const Stage stage{stages(i, 0), stages(i, 1), stages(i, 2)};
      require(stage.program < programs_.size() && stage.start < stage.stop &&
                  stage.stop <= order.size(),
              "a stage is out of range");
      for (size_t at = stage.start; at < stage.stop; at++)
        require(order(at) < programs_[stage.program].instances.count, "an instance is missing");
      stages_.push_back(stage);
    }
  }

  size_t elements() const { return index_.elements(); }

  // `bits` must be zero on entry.
  void run(const GivenElements& given, const GivenBits& given_bits, const WritableWords& bits,
           const WritableScalars& elements, size_t threads, bool portable) const {
    index_.require_fit(bits.size(), elements.shape(0));
    const Values values{index_, bits.data(), elements.data()};
    values.bits[0] = 1;
    for (const auto& [wires, numbers] : given) give(values, wires, numbers, threads);
    for (const auto& [wires, flags] : given_bits) {
      require(wires.size() == flags.size(), "each given wire needs one value");
      for (size_t i = 0; i < wires.size(); i++) {
        require(wires(i) < index_.wires() && !index_.is_field(wires(i)), "a given wire is no bit");
        values.bits[wires(i) / 32] |= uint32_t(flags(i)) << wires(i) % 32;
      }
    }
#ifdef CUZK_IFMA
    if (!portable && IfmaLanes::available()) return run_stages<IfmaLanes>(values, threads);
#endif
    run_stages<PortableLanes>(values, threads);
  }

 private:
  // Less work than this doesn't repay starting a thread.
  static constexpr size_t THREAD_NANOSECONDS = 300'000;

  struct Stage {
    size_t program, start, stop;
  };
  FieldIndex index_;
  Words order_;
  std::vector<Program> programs_;
  std::vector<Stage> stages_;

  void give(const Values& values, const Words& wires, const Scalars& numbers,
            size_t threads) const {
    require(wires.size() == numbers.shape(0), "each given wire needs one value");
    constexpr size_t CHUNK = 1 << 13;
    parallel_for((wires.size() + CHUNK - 1) / CHUNK, threads, [&](size_t chunk) {
      for (size_t i = chunk * CHUNK; i < std::min(wires.size(), (chunk + 1) * CHUNK); i++) {
        require(wires(i) < index_.wires() && index_.is_field(wires(i)), "a given wire is a bit");
        const Fr number = scalar(numbers, i);
        require(number.is_canonical(), "a given value is outside the field");
        number.store(values.element(wires(i)));
      }
    });
  }

  template <class Lanes>
  void run_stages(const Values& values, size_t threads) const {
    std::vector<std::vector<typename Lanes::Constant>> constants(programs_.size());
    for (size_t p = 0; p < programs_.size(); p++)
      for (size_t i = 0; i < programs_[p].constants.shape(0); i++)
        constants[p].emplace_back(scalar(programs_[p].constants, i));

    for (const Stage& stage : stages_) {
      const Program& program = programs_[stage.program];
      const size_t batches = (stage.stop - stage.start + program.lanes - 1) / program.lanes;
      const size_t worthwhile = 1 + batches * program.batch_nanoseconds / THREAD_NANOSECONDS;
      const size_t workers = std::max<size_t>(1, std::min({threads, batches, worthwhile}));
      // Long runs of batches keep the threads' page faults apart.
      const size_t step = program.lanes * (1 + batches / (8 * workers));
      std::atomic<size_t> next{stage.start};
      parallel_for(workers, workers, [&](size_t) {
        Interpreter<Lanes> interpreter(program, constants[stage.program].data(), values);
        for (size_t start; (start = next.fetch_add(step)) < stage.stop;) {
          const size_t stop = std::min(start + step, stage.stop);
          for (size_t at = start; at < stop; at += program.lanes)
            interpreter.run(order_.data() + at, std::min(program.lanes, stop - at));
        }
      });
    }
  }
};

}  // namespace cuzk::circuit
