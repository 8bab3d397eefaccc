"""Which release this is."""

import tomllib
from functools import cache
from importlib import metadata
from pathlib import Path


@cache
def version() -> str:
    try:
        return metadata.version("cuzk")
    except metadata.PackageNotFoundError:  # A source tree that was built but never installed.
        project = Path(__file__).parent.with_name("pyproject.toml")
        if not project.exists():
            return "unknown"
        return str(tomllib.loads(project.read_text(encoding="utf-8"))["project"]["version"])
