"""The types of settings. Pydantic reads each from text or from a TOML value."""

import math
import re
from datetime import datetime
from decimal import Decimal
from ipaddress import IPv4Network, IPv6Network, ip_network
from pathlib import Path
from typing import Annotated, Any, TypeVar

from pydantic import AfterValidator, BeforeValidator, Field, PlainValidator

from cuzk.filecoin.registry import Kind, spec_named

T = TypeVar("T")

_SIZE_UNITS = {"": 1, "b": 1} | {
    prefix + suffix: base**power
    for power, prefix in enumerate("kmgt", start=1)
    for suffix, base in (("", 1024), ("i", 1024), ("ib", 1024), ("b", 1000))
}
_DURATION_UNITS = {"": 1, "s": 1, "m": 60, "h": 3600, "d": 86400} | {
    unit: Decimal(10) ** -power for unit, power in (("ms", 3), ("us", 6), ("µs", 6), ("ns", 9))
}
_LOG_LEVELS = {"trace": "debug", "warn": "warning", "off": "critical"} | {
    level: level for level in ("debug", "info", "warning", "error", "critical")
}


def _word(value: Any) -> str:
    return str(value).strip().lower()


def _text(value: Any) -> str:
    """Pydantic's `str` would refuse a name whose bytes are not UTF-8."""
    if not isinstance(value, str) or "\0" in value:
        raise ValueError("expected text")
    return value


def _items(value: Any) -> list[Any]:
    """A TOML array, or text with commas."""
    if isinstance(value, list | tuple):
        return list(value)
    return [item.strip() for item in str(value).split(",") if item.strip()]


def none_if(*spellings: str) -> BeforeValidator:
    return BeforeValidator(lambda value: None if _word(value) in spellings else value)


def _matching(pattern: str, expected: str) -> AfterValidator:
    def check(text: str) -> str:
        if not re.fullmatch(pattern, text, re.ASCII):
            raise ValueError(f"expected {expected}")
        return text

    return AfterValidator(check)


def _path(value: Any) -> Path:
    if not isinstance(value, Path) and not _text(value):
        raise ValueError("expected a path")
    try:
        return Path(value).expanduser().absolute()
    except RuntimeError:
        raise ValueError("there is no such user's home folder") from None


def _quantity(value: Any, units: dict[str, Any], expected: str) -> Decimal:
    match = re.fullmatch(r"([0-9]{1,20}(?:\.[0-9]{1,20})?)\s*([a-zµ]*)", _word(value))
    if not match or match[2] not in units:
        raise ValueError(f"expected {expected}")
    return Decimal(match[1]) * Decimal(units[match[2]])


def size(value: Any) -> int:
    """In bytes. GB is 10^9, while GiB and, unlike in pydantic's ByteSize, a bare G are 2^30."""
    return int(_quantity(value, _SIZE_UNITS, "a size such as 512MiB or 48GiB"))


def show_size(count: int) -> str:
    power = min(int(math.log2(count or 1)) // 10, 4)
    return f"{round(count / 1024**power, 2):g}{('B', 'KiB', 'MiB', 'GiB', 'TiB')[power]}"


def duration(value: Any) -> float:
    """Return the seconds in a duration. It may have several parts, as Go's 24h0m0s has."""
    parts = re.split(r"(?<=[a-z])\s*(?=[0-9])", _word(value))
    expected = "a duration such as 90s, 5m, 1h30m or 7d"
    # 1h30 means minutes to most people, but a bare number is seconds.
    if len(parts) > 1 and not parts[-1][-1].isalpha():
        raise ValueError(f"expected {expected}, with a unit after each number")
    return float(sum(_quantity(part, _DURATION_UNITS, expected) for part in parts))


def _period(value: Any) -> float:
    if (seconds := duration(value)) < 1:
        raise ValueError("expected a second or more")
    return seconds


def _schedule(value: Any) -> str:
    """A cron line, which has spaces between its five fields, or else an interval."""
    line = str(value).strip()
    if len(line.split()) < 3:
        _period(line)
        return line
    from cronsim import CronSim, CronSimError

    try:
        CronSim(line, datetime.now())
    except CronSimError as error:
        raise ValueError(f"expected a cron line such as '*/5 * * * *' ({error})") from None
    return line


def _table(value: Any) -> Any:
    """The table {0 = ["winning", "wpost"]}, or the text 0=winning+wpost,1=porep."""
    if isinstance(value, dict):
        return value
    pairs = (_text(item).partition("=") for item in _items(value))
    return {position: kinds.split("+") for position, _, kinds in pairs}


def _host_and_port(value: Any, expected: str = "HOST:PORT") -> str:
    address = _text(value).strip().removeprefix("http://").removesuffix("/")
    match = re.fullmatch(r"(\[[0-9a-fA-F:.]+\]|[\w.-]+):([0-9]{1,5})", address)
    if not match or int(match[2]) > 65535:
        raise ValueError(f"expected {expected}")
    return address


def grpc_address(value: Any) -> str:
    """HOST:PORT, or unix://PATH with an absolute path."""
    address = _text(value).strip()
    if address.startswith("unix:"):
        return f"unix://{_path(address.removeprefix('unix:').removeprefix('//'))}"
    return _host_and_port(address, "HOST:PORT or unix:///PATH")


def _addresses(value: Any) -> tuple[str, ...]:
    """A TOML array, or text. A comma that no scheme follows is part of an address."""
    listed = value if isinstance(value, list | tuple) else [value]
    parts = (re.split(r"[\s,]+(?=\w+://)", _text(each).strip(" \t\r\n,")) for each in listed)
    found = tuple(address for each in parts for address in each if address)
    if not all(re.match(r"\w+://", address) for address in found):
        raise ValueError("expected Apprise addresses, such as ntfys://HOST/TOPIC")
    return found


def _log_level(value: Any) -> str:
    """Upstream takes filters such as `info,h2=warn`, of which the general level counts here."""
    parts = _text(value).lower().replace(" ", "").split(",")
    level = next((part for part in parts if "=" not in part), parts[0].rpartition("=")[2]).strip()
    if level not in _LOG_LEVELS:
        raise ValueError(f"expected one of {', '.join(_LOG_LEVELS)}")
    return _LOG_LEVELS[level]


Word = Annotated[T, BeforeValidator(_word)]
"""In any case, and with any spaces around it."""
Auto = Annotated[T | None, none_if("", "auto")]
Listed = Annotated[tuple[T, ...], BeforeValidator(_items)]

Switch = Word[bool]
Whole = Word[Annotated[int, Field(ge=0, le=2**31)]]
Count = Annotated[Whole, Field(ge=1, le=4096)]
Number = Word[Annotated[float, Field(ge=0, allow_inf_nan=False)]]
Size = Annotated[int, PlainValidator(size)]
Budget = Auto[Size]
Duration = Annotated[float, PlainValidator(duration)]
Period = Annotated[float, PlainValidator(_period)]
Schedule = Annotated[str, PlainValidator(_schedule)]
Text = Annotated[str, PlainValidator(_text)]
Name = Annotated[Text, _matching(r"[A-Za-z0-9][\w.-]{0,63}", "letters, digits, dots and dashes")]
Location = Annotated[Path, PlainValidator(_path)]
FileMode = Annotated[Word[str], _matching("0?[0-7]{3}", 'three octal digits, such as "660"')]
HostAndPort = Annotated[str, PlainValidator(lambda value: _host_and_port(value))]
GrpcAddress = Annotated[str, PlainValidator(grpc_address)]
Network = Annotated[
    IPv4Network | IPv6Network, PlainValidator(lambda value: ip_network(str(value), strict=False))
]
Addresses = Annotated[tuple[str, ...], PlainValidator(_addresses)]
LogLevel = Annotated[str, PlainValidator(_log_level)]
CircuitName = Annotated[Text, AfterValidator(lambda name: spec_named(name).name)]
_KindName = Annotated[Word[Kind], AfterValidator(lambda kind: kind.value)]
Reservations = Annotated[
    dict[Whole, Annotated[Listed[_KindName], Field(min_length=1)]], BeforeValidator(_table)
]
