"""What a release offered stays. Each folder under stored/ is a release's, and is never edited."""

from pathlib import Path

import pytest

import cuzk
from tests.release.surface import surface

PINNED = sorted(Path(__file__).parent.glob("stored/*/surface.txt"))


@pytest.mark.parametrize("path", PINNED, ids=lambda path: path.parent.name)
def test_nothing_public_is_taken_away_or_made_compulsory(path):
    then, now = set(path.read_text().splitlines()), set(surface())
    demands = {line for line in then | now if " requires " in line}
    assert not then - demands - now
    assert not {line for line in demands - then if line.partition(" requires ")[0] in then}


def test_the_api_grows_only_on_purpose():
    lines = PINNED[-1].read_text().splitlines()
    assert [line for line in surface() if line.startswith("cuzk.")] == [
        line for line in lines if line.startswith("cuzk.")
    ]
    assert dir(cuzk) == sorted(cuzk.__all__)
