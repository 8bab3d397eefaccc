"""What a release offered stays. Each folder under stored/ is a release's, and is never edited."""

import re
from pathlib import Path

import pytest

from tests.release.releases import RELEASES
from tests.release.surface import surface

PINNED = [folder / "surface.txt" for folder in RELEASES]
UNRELEASED = Path(__file__).with_name("unreleased.txt")


@pytest.mark.parametrize("path", PINNED, ids=lambda path: path.parent.name)
def test_nothing_public_is_taken_away_or_made_compulsory(path):
    then, now = set(path.read_text().splitlines()), set(surface())
    demands = {line for line in then | now if " requires " in line}
    assert not then - demands - now
    assert not {line for line in demands - then if line.partition(" requires ")[0] in then}


def test_the_api_grows_only_on_purpose():
    def api(lines):
        return {line for line in lines if line.startswith("cuzk.")}

    new = api(surface()) - api(PINNED[-1].read_text().splitlines())
    for name in api(UNRELEASED.read_text().splitlines()):
        listed = {line for line in api(surface()) if re.match(rf"{re.escape(name)}([ .(]|$)", line)}
        assert listed, f"{name} is listed as unreleased, but does not exist"
        new -= listed
    assert not new


@pytest.mark.parametrize(
    ("pattern", "page"),
    [
        (r"cuzk (?:params )?([a-z]+)$", "commands"),
        (r"cuzk-bench ([a-z][a-z-]*)$", "grpc"),
        (r"setting (.*)", "configuration"),
        (r"grpc cuzk\.v1\.ProvingEngine\.(\w+)", "grpc"),
        (r"http GET (.*)", "monitoring"),
        (r"metric (\w+) [a-z]", "monitoring"),
        (r"sql \w+\.(.*)", "monitoring"),
        (r"flow ([a-z-]+)\(\)$", "compatibility"),
        (r"cuzk\.(\w+)", "compatibility"),
        (r"incident (.*)", "alerts"),
    ],
)
def test_whatever_is_public_is_in_the_manual(pattern, page):
    [path] = Path(__file__).parents[2].glob(f"docs/*/{page}.md")
    text = path.read_text()
    quoted = set(" ".join(re.findall(r"`([^`\n]+)`", text)).split())
    names = {found[1] for line in surface() if (found := re.match(pattern, line))}
    assert names and not names - quoted
