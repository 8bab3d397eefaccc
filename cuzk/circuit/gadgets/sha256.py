"""SHA-256 (FIPS 180-4). A word is 32 bits, least significant first; a message is a bit string."""

from collections.abc import Sequence
from math import isqrt

from cuzk.circuit.gadgets.boolean import choose, majority, require_bits, xor
from cuzk.circuit.gadgets.number import CAPACITY, equal, pack, unpack
from cuzk.circuit.layout import Layout, template
from cuzk.circuit.tracer import Tracer
from cuzk.circuit.wires import ONE, ZERO, Bit, Num, constant, constant_bits, dot

Word = list[Bit]


def _cube_root(n: int) -> int:
    root = 1 << n.bit_length() // 3 + 1
    while root**3 > n:
        root = (2 * root + n // root**2) // 3
    return root


# The first 32 bits of the fractional parts of the roots of the first primes.
_PRIMES = [n for n in range(2, 312) if all(n % d for d in range(2, isqrt(n) + 1))]
_INITIAL_STATE = [constant_bits(isqrt(p << 64), 32) for p in _PRIMES[:8]]
_ROUND_CONSTANTS = [constant_bits(_cube_root(p << 96), 32) for p in _PRIMES]


class _Adder:
    """Adds words modulo 2^32. As many sums as fit side by side in a field element share a row."""

    def __init__(self, cs: Tracer) -> None:
        self._cs = cs
        self._operands = self._results = constant(0)
        self._used = 0

    def add(self, *words: Word) -> Word:
        if len(words) == 1:
            return words[0]
        bits = [bit for word in words for bit in word]
        if all(bit.constant for bit in bits):
            return constant_bits(sum(1 << i % 32 for i, bit in enumerate(bits) if bit is ONE), 32)
        width = (len(words) * 0xFFFFFFFF).bit_length()
        total = self._cs.bits_of_sum(words, width)
        require_bits(self._cs, total)
        if self._used + width >= CAPACITY:
            self.flush()
        weights = [1 << self._used + i for i in range(width)]
        self._operands += dot(weights[:32] * len(words), bits)
        self._results += dot(weights, total)
        self._used += width
        return total[:32]

    def flush(self) -> None:
        if self._used:
            equal(self._cs, self._operands, self._results)
        self._operands = self._results = constant(0)
        self._used = 0


def _rotate(x: Word, by: int) -> Word:
    return x[by:] + x[:by]


def _shift(x: Word, by: int) -> Word:
    return x[by:] + [ZERO] * by


def _xor(cs: Tracer, x: Word, *others: Word) -> Word:
    for y in others:
        x = [xor(cs, a, b) for a, b in zip(x, y, strict=True)]
    return x


@template
def sha256_block(cs: Tracer, state: Sequence[Word], block: Sequence[Bit]) -> list[Word]:
    """The compression function."""
    adder = _Adder(cs)
    w = [list(reversed(block[at : at + 32])) for at in range(0, 512, 32)]
    for t in range(16, 64):
        x, y = w[t - 15], w[t - 2]
        s0 = _xor(cs, _rotate(x, 7), _rotate(x, 18), _shift(x, 3))
        s1 = _xor(cs, _rotate(y, 17), _rotate(y, 19), _shift(y, 10))
        w.append(adder.add(w[t - 16], s0, w[t - 7], s1))

    # The sums that make a and e wait until they are needed, so the last two take in the state.
    a, b, c, d, e, f, g, h = state
    a_parts, e_parts = [a], [e]
    for t in range(64):
        e = adder.add(*e_parts)
        s1 = _xor(cs, _rotate(e, 6), _rotate(e, 11), _rotate(e, 25))
        ch = [choose(cs, *bits) for bits in zip(e, f, g, strict=True)]
        a = adder.add(*a_parts)
        s0 = _xor(cs, _rotate(a, 2), _rotate(a, 13), _rotate(a, 22))
        maj = [majority(cs, *bits) for bits in zip(a, b, c, strict=True)]
        t1 = [h, s1, ch, _ROUND_CONSTANTS[t], w[t]]
        a_parts, b, c, d, e_parts, f, g, h = [*t1, s0, maj], a, b, c, [*t1, d], e, f, g

    increments = a_parts, [b], [c], [d], e_parts, [f], [g], [h]
    result = [adder.add(old, *parts) for old, parts in zip(state, increments, strict=True)]
    adder.flush()
    return result


def sha256(cs: Layout, message: Sequence[Bit]) -> list[Bit]:
    zeros = -(len(message) + 1 + 64) % 512
    padded = [*message, ONE, *[ZERO] * zeros, *reversed(constant_bits(len(message), 64))]
    state = _INITIAL_STATE
    for at in range(0, len(padded), 512):
        state = sha256_block(cs, state, padded[at : at + 512])
    return [bit for word in state for bit in reversed(word)]


def _reverse_each_byte(bits: Sequence[Bit]) -> list[Bit]:
    return [bits[i ^ 7] for i in range(len(bits))]


def to_message(cs: Layout, value: Num) -> list[Bit]:
    """The bit string of a field element's 32 little-endian bytes."""
    return _reverse_each_byte([*unpack(cs, value), ZERO])


def sha256_to_field(cs: Layout, message: Sequence[Bit]) -> Num:
    """The digest as a little-endian number, without its top two bits."""
    return pack(cs, _reverse_each_byte(sha256(cs, message))[:CAPACITY])


def sha256_node(cs: Layout, children: Sequence[Num]) -> Num:
    return sha256_to_field(cs, [bit for child in children for bit in to_message(cs, child)])
