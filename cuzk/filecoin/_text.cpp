// The two passes over a request's text that are too long to make under the GIL.
#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string_view.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <cstdint>
#include <cstdio>
#include <cstring>
#include <stdexcept>
#include <string>

namespace nb = nanobind;

namespace {

using Text = nb::ndarray<const uint8_t, nb::ndim<1>, nb::c_contig, nb::device::cpu>;
using Buffer = nb::ndarray<uint8_t, nb::ndim<1>, nb::c_contig, nb::device::cpu>;

constexpr size_t NODE_BYTES = 32, SHORTEST_NODE = 2 * NODE_BYTES + 1;
constexpr ptrdiff_t LONG_STRING = 4096;

bool is_space(uint8_t c) { return c == ' ' || c == '\n' || c == '\r' || c == '\t'; }
bool is_digit(uint8_t c) { return c >= '0' && c <= '9'; }
bool is_in_number(uint8_t c) { return c && std::strchr("0123456789.eE+-", c); }

const uint8_t* skip_space(const uint8_t* at, const uint8_t* end) {
  while (at < end && is_space(*at)) at++;
  return at;
}

// Reads the rest of an array of 32 bytes. Returns its end, or null if it is anything else.
const uint8_t* read_node(const uint8_t* at, const uint8_t* end, uint8_t* node) {
  for (size_t i = 0; i < NODE_BYTES; i++) {
    at = skip_space(at, end);
    if (end - at < 2 || !is_digit(at[0])) return nullptr;
    // The number of digits is a coin toss, so it is found without branching.
    unsigned first = at[0] - '0', second = at[1] - '0', third = end - at > 2 ? at[2] - '0' : 10;
    unsigned two = (second < 10) & (first != 0), three = two & (third < 10);
    unsigned value = first + two * (9 * first + second);
    value += three * (9 * value + third);
    at = skip_space(at + 1 + two + three, end);
    if (value > 255 || at == end || *at++ != (i + 1 < NODE_BYTES ? ',' : ']')) return nullptr;
    node[i] = uint8_t(value);
  }
  return at;
}

// The end of the string whose opening quote is just before `start`.
const uint8_t* skip_string(const uint8_t* start, const uint8_t* end) {
  for (const uint8_t* at = start; at < end; at++) {
    at = static_cast<const uint8_t*>(std::memchr(at, '"', end - at));
    if (!at) break;
    const uint8_t* escapes = at;
    while (escapes > start && escapes[-1] == '\\') escapes--;
    if ((at - escapes) % 2 == 0) return at + 1;
  }
  return end;
}

// Whether a string that ends at `after` is a long value, whose bytes are its own text.
bool is_long_value(const uint8_t* start, const uint8_t* after, const uint8_t* end) {
  if (after - start <= LONG_STRING || after[-1] != '"') return false;
  if (const uint8_t* next = skip_space(after, end); next < end && *next == ':') return false;
  uint8_t special = 0;  // With no early exit, the compiler makes vector code of this.
  for (const uint8_t* at = start; at < after; at++) special |= (int8_t(*at) < ' ') | (*at == '\\');
  return !special;
}

std::pair<size_t, size_t> fold_nodes(Text text, Buffer skeleton, Buffer nodes, size_t max_depth,
                                     size_t max_values) {
  if (skeleton.size() < text.size() ||
      nodes.size() < (text.size() / SHORTEST_NODE + 1) * NODE_BYTES)
    throw std::length_error("the output buffers are too short");
  const uint8_t *at = text.data(), *end = at + text.size(), *copied = at;
  char *start = reinterpret_cast<char*>(skeleton.data()), *out = start;
  auto copy_and_skip = [&](const uint8_t* until, const uint8_t* resume) {
    out = std::copy(copied, until, out);
    at = copied = resume;
  };
  size_t count = 0, depth = 0, values = 0;
  bool folded = false, has_negatives = false;
  while (at < end) {
    const uint8_t c = *at++;
    if (auto after = c == '[' ? read_node(at, end, nodes.data() + count * NODE_BYTES) : nullptr) {
      copy_and_skip(at - 1, after);
      *out++ = ' ';
      out = std::to_chars(out, out + SHORTEST_NODE - 2, -int64_t(++count)).ptr;
      *out++ = ' ';
      folded = true;
    } else if (c == '"') {
      const uint8_t *first = at, *after = at = skip_string(at, end);
      if (!is_long_value(first, after, end)) continue;
      copy_and_skip(first - 1, after);
      out += std::snprintf(out, LONG_STRING, " -%td.%td ", first - text.data(), after - 1 - first);
      folded = true;
    } else if (folded && is_space(c)) {
      copy_and_skip(at, skip_space(at, end));
    } else if (c == 'e' || c == 'E') {
      at += at < end && *at == '-';  // an exponent's sign
    } else if (c == '-' && at < end && is_digit(*at)) {
      // No input has a use for a negative number, and it must not pass for a node or a string.
      copy_and_skip(at - 1, std::find_if_not(at, end, is_in_number));
      *out++ = '{', *out++ = '}';
      has_negatives = true;
    } else if (c == ']' || c == '}') {
      depth -= depth > 0;
    } else if (c == '[' || c == '{' || c == ',') {
      if (c != ',' && ++depth > max_depth)
        throw std::invalid_argument("is nested more than " + std::to_string(max_depth) + " deep");
      if (++values > max_values)
        throw std::invalid_argument("has more than " + std::to_string(max_values) +
                                    " values, the limit for its length");
    }
  }
  // Strings alone are folded only for speed, and a message should quote the faulty number.
  if (!folded || (has_negatives && !count)) return {0, 0};
  copy_and_skip(end, end);
  return {out - start, count};
}

constexpr uint8_t NOT_A_DIGIT = 0xFF;
constexpr auto BASE64_DIGITS = [] {
  std::array<uint8_t, 256> digits{};
  for (auto& digit : digits) digit = NOT_A_DIGIT;
  const char* alphabet = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";
  for (uint8_t i = 0; i < 64; i++) digits[alphabet[i]] = i;
  digits['-'] = 62, digits['_'] = 63;
  return digits;
}();

size_t decode_base64(const uint8_t* text, size_t length, Buffer& output) {
  if (output.size() < length / 4 * 3 + 2) throw std::length_error("the output buffer is too short");
  const uint8_t *at = text, *end = text + length;
  uint8_t* out = output.data();
  uint32_t pending = 0, bits = 0;
  for (; at < end; at++) {
    while (bits == 0 && end - at > 4) {
      uint32_t a = BASE64_DIGITS[at[0]], b = BASE64_DIGITS[at[1]], c = BASE64_DIGITS[at[2]],
               d = BASE64_DIGITS[at[3]], group = a << 18 | b << 12 | c << 6 | d;
      if ((a | b | c | d) == NOT_A_DIGIT) break;
      out[0] = uint8_t(group >> 16), out[1] = uint8_t(group >> 8), out[2] = uint8_t(group);
      at += 4, out += 3;
    }
    if (is_space(*at)) continue;
    if (BASE64_DIGITS[*at] == NOT_A_DIGIT) break;
    pending = pending << 6 | BASE64_DIGITS[*at];
    if ((bits += 6) >= 8) *out++ = uint8_t(pending >> (bits -= 8));
  }
  while (at < end && (*at == '=' || is_space(*at))) at++;
  if (at < end) throw std::invalid_argument("has a stray character at " + std::to_string(at - text));
  if (bits == 6) throw std::invalid_argument("is cut short");
  return out - output.data();
}

}  // namespace

NB_MODULE(_text, m) {
  using namespace nb::literals;
  const nb::call_guard<nb::gil_scoped_release> without_gil;
  m.def("fold_nodes", fold_nodes, "text"_a, "skeleton"_a.noconvert(), "nodes"_a.noconvert(),
        "max_depth"_a, "max_values"_a, without_gil);
  m.def(
      "decode_base64",
      [](std::string_view text, Buffer output) {
        return decode_base64(reinterpret_cast<const uint8_t*>(text.data()), text.size(), output);
      },
      "text"_a, "output"_a.noconvert(), without_gil);
  m.def(
      "decode_base64",
      [](Text text, Buffer output) { return decode_base64(text.data(), text.size(), output); },
      "text"_a, "output"_a.noconvert(), without_gil);
}
