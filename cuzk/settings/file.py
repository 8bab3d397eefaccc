"""The TOML file: our own keys at the top level, and upstream cuzk's in its tables."""

import tomllib
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from cuzk.errors import InputError
from cuzk.files import decode_text
from cuzk.settings.schema import RULES

VERSION = 1
MAX_BYTES = 1 << 16
MAX_DOTS_IN_LINE = 1000

UPSTREAM_KEYS = {
    "daemon.listen": "listen",
    "daemon.status_listen": "metrics_listen",
    "srs.param_cache": "params",
    "srs.preload": "preload",
    "memory.total_budget": "total_budget",
    "memory.safety_margin": "safety_margin",
    "memory.pinned_budget": "pinned_budget",
    "memory.working_memory_budget": "working_memory_budget",
    "gpus.devices": "devices",
    "scheduler.max_batch_size": "max_batch_size",
    "scheduler.max_batch_wait_ms": "max_batch_wait_ms",
    "synthesis.threads": "threads",
    "logging.level": "log_level",
}
UPSTREAM_TABLES = {key.partition(".")[0] for key in UPSTREAM_KEYS} | {"pipeline"}
UPSTREAM_LISTEN = "unix:///run/curio/cuzk.sock"


@dataclass(frozen=True)
class Given:
    """A value as it was written, and where."""

    value: Any
    source: str


@dataclass
class ConfigFile:
    given: dict[str, Given] = field(default_factory=dict)
    ignored: list[str] = field(default_factory=list)


def read_config(path: Path) -> ConfigFile:
    document = _parse(path)
    is_upstream = "version" not in document and not UPSTREAM_TABLES.isdisjoint(document)
    _check_version(path, document.pop("version", VERSION))
    config = ConfigFile()
    for key, value in _flatten(path, document):
        name = setting_named(key)
        if name is None:
            config.ignored.append(key)
        elif name in config.given:
            raise InputError(f"{config.given[name].source} and {key} both set {name}; keep one")
        else:
            config.given[name] = Given(value, f"{path}: {key}")
    if is_upstream:
        # Curio is already pointed at the socket that upstream opens for such a file.
        config.given.setdefault("listen", Given(UPSTREAM_LISTEN, f"{path}: upstream's default"))
    return config


def setting_named(key: str) -> str | None:
    if key in UPSTREAM_KEYS:
        return UPSTREAM_KEYS[key]
    # A line added to the end of an upstream file lands in its last table, and still counts.
    table, _, name = key.rpartition(".")
    return name if name in RULES and (not table or table in UPSTREAM_TABLES) else None


def _flatten(path: Path, document: dict[str, Any]) -> Iterator[tuple[str, Any]]:
    for key, value in document.items():
        if isinstance(value, dict) and key not in RULES:
            yield from ((f"{key}.{inner}", item) for inner, item in value.items())
        elif key in UPSTREAM_TABLES:
            raise InputError(f"{path}: {key} must be a table, written [{key}]")
        else:
            yield key, value


def _check_version(path: Path, version: Any) -> None:
    if type(version) is not int or version < 1:
        raise InputError(f"{path}: version must be a whole number from 1")
    if version > VERSION:
        raise InputError(
            f"{path} is from a newer release of cuzk: it has version {version}, "
            f"and this release reads up to {VERSION}"
        )


def _parse(path: Path) -> dict[str, Any]:
    try:
        with path.open("rb") as file:
            data = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise InputError(f"cannot read the config file {path}: {error.strerror}") from None
    if len(data) > MAX_BYTES:
        raise InputError(f"{path} is not a config file: it is larger than 64 KiB")
    try:
        text = decode_text(data)
        # tomllib takes memory quadratic in the parts of a dotted key.
        if any(line.count(".") > MAX_DOTS_IN_LINE for line in text.split("\n")):
            raise InputError(f"{path} is not a config file: a line has too many dots")
        return tomllib.loads(text)
    except RecursionError:
        raise InputError(f"{path} is not a config file: it is nested too deeply") from None
    except ValueError as error:
        raise InputError(f"{path} is not valid TOML: {error}") from None
