"""Starts the commands, whatever else on the path is called flows, tasks, storage or migrations."""

import sys
from collections.abc import Sequence
from importlib import import_module
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path
from types import ModuleType


class _SiblingFinder:
    """Takes the packages that ship with this one from beside it."""

    @staticmethod
    def find_spec(
        name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name not in ("flows", "tasks", "storage", "migrations"):
            return None
        return PathFinder.find_spec(name, [str(Path(__file__).parent.parent)])


def launch(module: str) -> None:
    sys.meta_path.insert(0, _SiblingFinder())
    import_module(module).main()


def main() -> None:
    launch("flows.cli")


def bench() -> None:
    launch("flows.rpc.bench")


if __name__ == "__main__":
    main()
