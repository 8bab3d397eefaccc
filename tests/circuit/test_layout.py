import os

import numpy as np
import pytest

from cuzk.circuit.cache import cached_blueprint, source_digest
from cuzk.circuit.fingerprint import circuit_fingerprint, witness_fingerprint
from cuzk.circuit.gadgets.boolean import witness_bits
from cuzk.circuit.gadgets.number import add, equal, pack, public
from cuzk.circuit.layout import Layout, template
from cuzk.circuit.synthesis import Synthesizer
from cuzk.circuit.wires import ONE, ZERO
from cuzk.field import to_scalars


def nested(loop):
    cs = Layout()
    outer = public(cs)

    def inner(middle):
        equal(cs, add(cs, middle, pack(cs, witness_bits(cs, "bits", 5))), cs.input())

    def block():
        middle = add(cs, outer, *cs.given("x", 1))
        loop(cs, 2, lambda: inner(middle))
        add(cs, middle, cs.input())

    loop(cs, 3, block)
    add(cs, public(cs), *cs.given("x", 1))
    return cs.finish()


def repeated(cs, count, block):
    with cs.repeat(count):
        block()


def unrolled(cs, count, block):
    for _ in range(count):
        block()


def summary(blueprint):
    circuit = blueprint.circuit
    witness = {"x": to_scalars(range(100, 104)), "bits": np.arange(30) % 3 == 0}
    assignment = Synthesizer(blueprint).run(range(1, circuit.inputs), witness)
    return (
        (circuit.inputs, circuit.aux, circuit.constraints),
        [mask.tolist() for mask in (circuit.field_mask, circuit.a_mask, circuit.b_mask)],
        circuit_fingerprint(circuit),
        witness_fingerprint(circuit, assignment),
    )


def test_repeating_a_block_equals_running_it_again():
    assert summary(nested(repeated)) == summary(nested(unrolled))


def test_a_gadget_is_traced_once_for_each_pattern_of_arguments():
    cs = Layout()
    a, b, c = cs.given_bits("bits", 3)
    for bits in [a, b], [c, a], [a, a], [a, ~b], [a, ONE], [b, ONE], [a, ZERO]:
        pack(cs, bits)
    placements = cs.finish().circuit.placements
    assert [p.ports.shape for p in placements] == [(2, 3), (1, 2), (1, 3), (2, 2), (1, 2)]


def test_mistakes_in_a_gadget_are_refused():
    @template
    def scratch_in_a_row(cs, x):
        equal(cs, cs.scratch(x + 1), x)

    cs = Layout()
    x, y = cs.given("x", 2)
    with pytest.raises(ValueError, match="scratch"):
        scratch_in_a_row(cs, x)
    with pytest.raises(ValueError, match="single wire"):
        equal(cs, x + y, y)


class Cache:
    def __init__(self, folder):
        self.folder, self.builds = folder, 0

    def get(self, recipe="recipe"):
        def build():
            self.builds += 1
            return nested(repeated)

        assert summary(cached_blueprint(self.folder, "toy", recipe, build)) == self.expected

    expected = summary(nested(repeated))


@pytest.fixture
def cache(tmp_path):
    return Cache(tmp_path / "cache")


def test_cache_builds_once_for_each_recipe(cache):
    for recipe in "one", "one", "two", "one", "two":
        cache.get(recipe)
    assert cache.builds == len(list(cache.folder.iterdir())) == 2


@pytest.mark.parametrize(
    "damage",
    [
        lambda data: b"",
        lambda data: data[: len(data) // 2],
        lambda data: data[:-100] + bytes([data[-100] ^ 1]) + data[-99:],
        lambda data: data.replace(b'"aux": ', b'"aux":1'),
    ],
)
def test_damaged_cache_is_rebuilt(cache, damage, caplog):
    cache.get()
    [path] = cache.folder.iterdir()
    path.write_bytes(damage(path.read_bytes()))
    cache.get()
    cache.get()
    assert cache.builds == 2
    assert "checksum" in caplog.text


def test_cache_file_of_another_recipe_is_not_used(cache):
    cache.get("one")
    [first] = cache.folder.iterdir()
    cache.get("two")
    [second] = set(cache.folder.iterdir()) - {first}
    first.replace(second)
    cache.get("two")
    assert cache.builds == 3


def test_unwritable_cache_is_only_a_warning(cache, caplog):
    cache.folder.write_text("a file in the folder's place")
    cache.get()
    assert "can't be cached" in caplog.text


def test_cache_drops_its_own_old_files_and_no_others(cache):
    cache.folder.mkdir()
    kept = {"toy-00.circuit-v2", "other-00.circuit-v1"}
    for name in *kept, "toy-00.circuit-v1", "toy-00.killed.circuit-v1":
        (cache.folder / name).touch()
        os.utime(cache.folder / name, (0, 0))
    cache.get()
    assert {path.name for path in cache.folder.glob("*-00.*")} == kept


def test_source_digest_follows_the_content(tmp_path):
    digests = []
    for text in "a", "b", "a":
        (tmp_path / "gadget.py").write_text(text)
        digests.append(source_digest(tmp_path, "*.py"))
    assert digests[0] == digests[2] != digests[1]


def test_source_digest_is_not_blinded_by_a_move(tmp_path):
    (tmp_path / "moved.py").touch()
    with pytest.raises(FileNotFoundError, match=r"needs gadget\.py"):
        source_digest(tmp_path, "*.py", "gadget.py")
