// Runs a witness program (program.py) on a batch of instances. A bit register is one word, with a
// bit for each instance; a field register is a row of packs.
#pragma once
#include <algorithm>
#include <memory>

#include "arrays.hpp"
#include "lanes.hpp"

namespace cuzk::circuit {

constexpr uint32_t NO_REGISTER = 0xFFFFFFFF;
constexpr size_t SPARE_BITS = 4;
enum Op : uint32_t { XOR, AND, SUM, UNPACK, PACK_BITS, EITHER, ARITHMETIC };

// A program and its instances, with every index checked.
struct Program {
  Words code, registers;
  Scalars constants;
  Instances instances;
  size_t field_registers = 0;
  size_t lanes;
  size_t batch_nanoseconds;  // roughly: it only decides how many threads are worth starting

  Program(Words code, Scalars constants, Words registers, Words first_wire, WordTable ports,
          const FieldIndex& index)
      : code(code),
        registers(registers),
        constants(constants),
        instances(first_wire, ports, registers.size(), index.wires()) {
    size_t own_elements = 0;
    for (size_t local = 0; local < registers.size(); local++) {
      if (is_bit(local)) continue;
      use_register(registers.data()[local]);
      own_elements += local >= instances.ports;
    }
    for (size_t i = 0; i < instances.count; i++) {
      const size_t first = instances.first(i);
      require(index.rank(first + instances.wires) - index.rank(first) == own_elements,
              "an instance's wires disagree with the field mask");
      for (size_t port = 0; port < instances.ports; port++)
        require(index.is_field(instances.port(i, port)) != is_bit(port),
                "a port disagrees with the field mask");
    }
    check_code();
    // Wide batches suit bits; narrow ones keep many field registers in the cache.
    lanes = field_registers > 16 ? PACK : 64;
    batch_nanoseconds = code.size() + 40 * (lanes / PACK) * (field_registers + instances.ports);
  }

  bool is_bit(size_t local) const { return registers.data()[local] == NO_REGISTER; }

 private:
  void use_register(size_t number) {
    require(number < code.size() + registers.size(), "a field register is out of range");
    field_registers = std::max(field_registers, number + 1);
  }

  void check_code() {
    const size_t bit_registers = SPARE_BITS + registers.size();
    size_t at = 0;
    auto next = [&]() -> size_t {
      require(at < code.size(), "the program ends inside an instruction");
      return code.data()[at++];
    };
    auto below = [&](size_t limit) {
      const size_t word = next();
      require(word < limit, "an instruction's operand is out of range");
      return word;
    };
    auto literals = [&](size_t count) {
      while (count--) below(2 * bit_registers);
    };
    while (at < code.size()) {
      const size_t op = below(ARITHMETIC + 1), target = next();
      size_t bits = 0;
      switch (op) {
        case XOR:
        case AND: bits = 1, literals(2); break;
        case SUM: bits = below(65), literals(32 * next()); break;
        case UNPACK: bits = below(257), use_register(next()); break;
        case PACK_BITS: literals(below(255)); break;
        case EITHER: literals(1), use_register(next()), use_register(next()); break;
        case ARITHMETIC: {
          const size_t x = next(), y = next();
          if (x != NO_REGISTER) use_register(x), use_register(y);
          below(constants.shape(0));
          for (size_t n = below(MAX_TERMS + 1); n; n--)
            use_register(next()), below(constants.shape(0));
        }
      }
      if (op >= PACK_BITS) use_register(target);
      else require(target + bits <= bit_registers, "an instruction's target is out of range");
    }
  }
};

// An assignment being filled in. Instances on different threads may share a word of bits.
struct Values {
  const FieldIndex& index;
  uint32_t* bits;
  uint64_t* elements;

  uint64_t* element(size_t wire) const { return elements + 4 * index.rank(wire); }
  bool bit(size_t wire) const {
    return __atomic_load_n(bits + wire / 32, __ATOMIC_RELAXED) >> wire % 32 & 1;
  }
  void set_shared(size_t word, uint32_t ones) const {
    if (ones) __atomic_fetch_or(bits + word, ones, __ATOMIC_RELAXED);
  }
};

// Swaps bit j of word i with bit i of word j.
inline void transpose(uint64_t* words) {
  uint64_t mask = 0xFFFFFFFF;
  UNROLL for (size_t half = 32; half; half /= 2) {
    for (size_t block = 0; block < 64; block += 2 * half) {
      for (size_t i = block; i < block + half; i++) {
        const uint64_t differ = (words[i] >> half ^ words[i + half]) & mask;
        words[i] ^= differ << half;
        words[i + half] ^= differ;
      }
    }
    mask ^= mask << half / 2;
  }
}

template <class Lanes>
class Interpreter {
  using Pack = typename Lanes::Pack;
  using Constant = typename Lanes::Constant;

 public:
  Interpreter(const Program& program, const Constant* constants, const Values& values)
      : program_(program),
        constants_(constants),
        values_(values),
        bits_(SPARE_BITS + program.registers.size() + 64),
        fields_(program.field_registers * (program.lanes / PACK)) {}

  void run(const uint32_t* batch, size_t lanes) {
    batch_ = batch;
    lanes_ = lanes;
    load_ports();
    execute();
    store_elements();
    store_bits();
  }

 private:
  const Program& program_;
  const Constant* constants_;
  const Values& values_;
  std::vector<uint64_t> bits_;
  std::vector<Pack> fields_;
  const uint32_t* batch_;
  size_t lanes_;

  // Calls body(first lane, live lanes, the field registers of those lanes).
  template <class Body>
  void each_pack(Body body) {
    for (size_t first = 0; first < lanes_; first += PACK)
      body(first, std::min(PACK, lanes_ - first),
           fields_.data() + first / PACK * program_.field_registers);
  }

  uint64_t literal(uint32_t code) const { return bits_[code / 2] ^ -uint64_t(code & 1); }

  void load_ports() {
    const Instances& instances = program_.instances;
    for (size_t port = 0; port < instances.ports; port++) {
      if (program_.is_bit(port)) {
        uint64_t word = 0;
        for (size_t lane = 0; lane < lanes_; lane++)
          word |= uint64_t(values_.bit(instances.port(batch_[lane], port))) << lane;
        bits_[SPARE_BITS + port] = word;
        continue;
      }
      each_pack([&](size_t first, size_t live, Pack* fields) {
        const uint64_t* from[PACK];
        for (size_t i = 0; i < PACK; i++)
          from[i] = values_.element(instances.port(batch_[first + (i < live ? i : 0)], port));
        Lanes::load(fields[program_.registers.data()[port]], from);
      });
    }
  }

  void execute() {
    const uint32_t *at = program_.code.data(), *end = at + program_.code.size();
    while (at < end) {
      const uint32_t op = at[0], target = at[1];
      at += 2;
      switch (op) {
        case XOR: bits_[target] = literal(at[0]) ^ literal(at[1]), at += 2; break;
        case AND: bits_[target] = literal(at[0]) & literal(at[1]), at += 2; break;
        case SUM: sum(target, at[0], at[1], at + 2), at += 2 + 32 * size_t(at[1]); break;
        case UNPACK: unpack(target, at[0], at[1]), at += 2; break;
        case PACK_BITS: pack(target, at[0], at + 1), at += 1 + at[0]; break;
        case EITHER:
          each_pack([&](size_t first, size_t, Pack* fields) {
            Lanes::either(fields[target], literal(at[0]) >> first, fields[at[1]], fields[at[2]]);
          });
          at += 3;
          break;
        case ARITHMETIC:
          each_pack([&](size_t, size_t live, Pack* fields) {
            const bool product = at[0] != NO_REGISTER;
            const Pack *x = product ? fields + at[0] : nullptr, *y = x ? fields + at[1] : nullptr;
            Lanes::compute(fields[target],
                           {x, y, constants_[at[2]], at[3], at + 4, fields, constants_}, live);
          });
          at += 4 + 2 * at[3];
      }
    }
  }

  // A ripple-carry adder for each operand.
  void sum(size_t target, size_t width, size_t operands, const uint32_t* literals) {
    uint64_t* total = bits_.data() + target;
    std::fill_n(total, width, 0);
    for (; operands--; literals += 32) {
      uint64_t carry = 0;
      for (size_t i = 0; i < width; i++) {
        const uint64_t x = total[i], y = i < 32 ? literal(literals[i]) : 0;
        total[i] = x ^ y ^ carry;
        carry = (x & y) | (carry & (x ^ y));
      }
    }
  }

  void unpack(size_t target, size_t count, size_t source) {
    uint64_t numbers[64][4] = {}, bits[256];
    each_pack([&](size_t first, size_t live, Pack* fields) {
      uint64_t* to[PACK];
      for (size_t i = 0; i < PACK; i++) to[i] = numbers[first + i];
      Lanes::store(fields[source], to, 0, live);
    });
    for (size_t i = 0; i < 256; i++) bits[i] = numbers[i % 64][i / 64];
    for (size_t i = 0; i < 256; i += 64) transpose(bits + i);
    std::copy_n(bits, count, bits_.data() + target);
  }

  void pack(size_t target, size_t count, const uint32_t* literals) {
    uint64_t numbers[64][4], bits[256] = {};
    for (size_t i = 0; i < count; i++) bits[i] = literal(literals[i]);
    for (size_t i = 0; i < 256; i += 64) transpose(bits + i);
    for (size_t i = 0; i < 256; i++) numbers[i % 64][i / 64] = bits[i];
    each_pack([&](size_t first, size_t, Pack* fields) {
      const uint64_t* from[PACK];
      for (size_t i = 0; i < PACK; i++) from[i] = numbers[first + i];
      Lanes::load(fields[target], from);
    });
  }

  void store_elements() {
    const Instances& instances = program_.instances;
    each_pack([&](size_t first, size_t live, Pack* fields) {
      uint64_t* to[PACK];
      for (size_t i = 0; i < live; i++) to[i] = values_.element(instances.first(batch_[first + i]));
      size_t offset = 0;
      for (size_t local = instances.ports; local < program_.registers.size(); local++) {
        if (program_.is_bit(local)) continue;
        Lanes::store(fields[program_.registers.data()[local]], to, offset, live);
        offset += 4;
      }
    });
  }

  // Field wires' bit registers, and the 64 past the last wire, are zero throughout.
  void store_bits() {
    const Instances& instances = program_.instances;
    for (size_t done = 0; done < instances.wires; done += 64) {
      uint64_t block[64];
      std::copy_n(bits_.data() + SPARE_BITS + instances.ports + done, 64, block);
      if (std::all_of(block, block + 64, [](uint64_t word) { return word == 0; })) continue;
      transpose(block);
      const bool at_an_end = done == 0 || done + 96 > instances.wires;
      for (size_t lane = 0; lane < lanes_; lane++) {
        const size_t wire = instances.first(batch_[lane]) + done;
        const auto shifted = static_cast<unsigned __int128>(block[lane]) << wire % 32;
        UNROLL for (size_t i = 0; i < 3; i++) {
          const uint32_t ones = shifted >> 32 * i;
          if (at_an_end) values_.set_shared(wire / 32 + i, ones);
          else values_.bits[wire / 32 + i] |= ones;
        }
      }
    }
  }
};

}  // namespace cuzk::circuit
