"""Parsers for settings. Each takes text or a TOML value, and raises ValueError with advice."""

import math
import re
from collections.abc import Callable
from datetime import datetime
from decimal import Decimal
from ipaddress import IPv4Network, IPv6Network, ip_network
from pathlib import Path
from typing import Any, TypeVar

from cuzk.errors import InputError
from cuzk.filecoin.registry import Kind, spec_named

T = TypeVar("T")
Parser = Callable[[Any], T]
Network = IPv4Network | IPv6Network

_SIZE_UNITS = {"": 1, "b": 1} | {
    prefix + suffix: base**power
    for power, prefix in enumerate("kmgt", start=1)
    for suffix, base in (("", 1024), ("i", 1024), ("ib", 1024), ("b", 1000))
}
_DURATION_UNITS = {"": 1, "ms": Decimal("0.001"), "s": 1, "m": 60, "h": 3600, "d": 86400}
_LOG_LEVELS = {
    "trace": "debug",
    "debug": "debug",
    "info": "info",
    "warn": "warning",
    "warning": "warning",
    "error": "error",
    "off": "critical",
    "critical": "critical",
}


def text(value: Any) -> str:
    if not isinstance(value, str) or "\0" in value:
        raise ValueError("expected text")
    return value


def path(value: Any) -> Path:
    if not isinstance(value, Path) and not text(value):
        raise ValueError("expected a path")
    try:
        return Path(value).expanduser().absolute()
    except RuntimeError:
        raise ValueError("there is no such user's home folder") from None


def boolean(value: Any) -> bool:
    word = str(value).strip().lower()
    if word not in ("1", "true", "yes", "on", "0", "false", "no", "off"):
        raise ValueError("expected true or false")
    return word in ("1", "true", "yes", "on")


def integer(low: int = 0, high: int = 2**31) -> Parser[int]:
    def parse(value: Any) -> int:
        if not re.fullmatch(r"[0-9]{1,20}", str(value).strip()) or not low <= int(value) <= high:
            raise ValueError(f"expected a whole number from {low} to {high}")
        return int(value)

    return parse


def number(value: Any) -> float:
    return float(_quantity(value, {"": 1}, "a number, not below zero"))


def size(value: Any) -> int:
    """In bytes. GB is 10^9, while GiB and a bare G are 2^30."""
    return int(_quantity(value, _SIZE_UNITS, "a size such as 512MiB or 48GiB"))


def duration(value: Any) -> float:
    """In seconds."""
    return float(_quantity(value, _DURATION_UNITS, "a duration such as 90s, 5m, 12h or 7d"))


def period(value: Any) -> float:
    if (seconds := duration(value)) < 1:
        raise ValueError("expected a second or more")
    return seconds


def schedule(value: Any) -> str:
    """A cron line, which has spaces between its five fields, or else an interval."""
    line = str(value).strip()
    if len(line.split()) < 3:
        period(line)
        return line
    from cronsim import CronSim, CronSimError

    try:
        CronSim(line, datetime.now())
    except CronSimError as error:
        raise ValueError(f"expected a cron line such as '*/5 * * * *' ({error})") from None
    return line


def name(value: Any) -> str:
    if not re.fullmatch(r"[A-Za-z0-9][\w.-]{0,63}", text(value), re.ASCII):
        raise ValueError("expected letters, digits, dots and dashes")
    return str(value)


def _quantity(value: Any, units: dict[str, Any], expected: str) -> Decimal:
    match = re.fullmatch(r"([0-9]{1,20}(?:\.[0-9]{1,20})?)\s*([a-z]*)", str(value).strip().lower())
    if not match or match[2] not in units:
        raise ValueError(f"expected {expected}")
    return Decimal(match[1]) * Decimal(units[match[2]])


def show_size(count: int) -> str:
    power = min(int(math.log2(count or 1)) // 10, 4)
    return f"{round(count / 1024**power, 2):g}{('B', 'KiB', 'MiB', 'GiB', 'TiB')[power]}"


def choice(*options: str) -> Parser[str]:
    def parse(value: Any) -> str:
        word = str(value).strip().lower()
        if word not in options:
            raise ValueError(f"expected one of {', '.join(options)}")
        return word

    return parse


def optional(parse: Parser[T], *spellings: str) -> Parser[T | None]:
    """None for an empty value, for `auto`, and for any of the further spellings."""
    return lambda value: (
        None if str(value).strip().lower() in ("", "auto", *spellings) else parse(value)
    )


def listed(parse: Parser[T]) -> Parser[tuple[T, ...]]:
    """A TOML array, or text with commas."""

    def parse_all(value: Any) -> tuple[T, ...]:
        if isinstance(value, list | tuple):
            return tuple(map(parse, value))
        return tuple(parse(item.strip()) for item in str(value).split(",") if item.strip())

    return parse_all


def reservations(value: Any) -> dict[int, tuple[str, ...]]:
    """The table {0 = ["winning", "wpost"]}, or the text 0=winning+wpost,1=porep."""
    if not isinstance(value, dict):
        pairs = (item.partition("=") for item in listed(text)(value))
        value = {position: kinds.split("+") for position, _, kinds in pairs}
    reserved = {integer()(at): listed(choice(*Kind))(kinds) for at, kinds in value.items()}
    if not all(reserved.values()):
        raise ValueError("a reserved device needs at least one kind")
    return reserved


def circuit(value: Any) -> str:
    try:
        return spec_named(text(value)).name
    except InputError as error:
        raise ValueError(str(error)) from None


def network(value: Any) -> Network:
    return ip_network(text(str(value)), strict=False)


def host_and_port(value: Any) -> str:
    address = text(value).strip().removeprefix("http://").removesuffix("/")
    match = re.fullmatch(r"(\[[0-9a-fA-F:.]+\]|[\w.-]+):([0-9]{1,5})", address)
    if not match or int(match[2]) > 65535:
        raise ValueError("expected HOST:PORT")
    return address


def grpc_address(value: Any) -> str:
    """HOST:PORT, or unix://PATH with an absolute path."""
    address = text(value).strip()
    if address.startswith("unix:"):
        return f"unix://{path(address.removeprefix('unix:').removeprefix('//'))}"
    try:
        return host_and_port(address)
    except ValueError:
        raise ValueError("expected HOST:PORT or unix:///PATH") from None


def file_mode(value: Any) -> str:
    if not re.fullmatch(r"0?[0-7]{3}", str(value)):
        raise ValueError('expected three octal digits, such as "660"')
    return str(value)


def log_level(value: Any) -> str:
    """Upstream takes filters such as `info,h2=warn`, of which the general level counts here."""
    parts = text(value).lower().replace(" ", "").split(",")
    level = next((part for part in parts if "=" not in part), parts[0].rpartition("=")[2])
    return _LOG_LEVELS[choice(*_LOG_LEVELS)(level)]
