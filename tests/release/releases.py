"""The releases' folders under stored/, oldest first."""

from pathlib import Path

RELEASES = sorted(
    Path(__file__).with_name("stored").glob("*.*.*"),
    key=lambda folder: tuple(map(int, folder.name.split("."))),
)


def lines_of(path):
    return set(path.read_text().splitlines())
