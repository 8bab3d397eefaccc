"""The fuzz targets under seeded Hypothesis, and on what fuzzing has found."""

from contextlib import suppress

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from cuzk.errors import InputError
from tests.fuzz.targets import TARGETS

PIECES = st.binary(max_size=9) | st.sampled_from(
    [*(bytes([c]) for c in b'[]{}",:-.\\=0 \n'), b"null", b"1e999", b"\xff" * 8, b"9" * 30]
)
NEAR_AN_END = st.integers(-300, 300)
EDITS = st.tuples(NEAR_AN_END | st.integers(0, 1 << 18), st.integers(0, 9), PIECES)


@pytest.mark.parametrize("name", TARGETS)
def test_the_first_seed_gets_through_the_parser(name):
    target, seeds = TARGETS[name]
    target(seeds()[0])


@pytest.mark.parametrize("name", TARGETS)
@settings(max_examples=150, derandomize=True, database=None, deadline=None)
@given(choice=st.integers(0, 99), edits=st.lists(EDITS, min_size=1, max_size=3), cut=st.booleans())
def test_an_edited_seed_is_accepted_unchanged_in_meaning_or_refused(name, choice, edits, cut):
    target, seeds = TARGETS[name]
    inputs = seeds()
    data = bytearray(inputs[choice % len(inputs)])
    for position, length, piece in edits:
        at = position % (len(data) + 1)
        data[at : None if cut and not length else at + length] = piece
    with suppress(InputError):
        target(bytes(data))
