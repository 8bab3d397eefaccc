"""Turns the options of `options.FILTERS` into a selection of runs."""

import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from datetime import datetime
from typing import TYPE_CHECKING, TypeVar

from cuzk.cli.app import Invocation
from cuzk.errors import InputError

if TYPE_CHECKING:
    from cuzk.storage.history.selection import Selection

T = TypeVar("T")


def chosen_runs(cli: Invocation) -> "Selection":
    from cuzk.filecoin.formats.spelling import parse_miner, parse_number
    from cuzk.storage.history.selection import Selection

    given = cli.filters

    def parsed(name: str, parse: Callable[[str], T]) -> T | None:
        return parse(given[name]) if name in given else None

    return Selection(
        since=parsed("since", _moment),
        until=parsed("until", _moment),
        kind=parsed("kind", _kind),
        circuit=parsed("circuit", _circuit),
        miner_id=parsed("miner", lambda text: _storable(parse_miner(text))),
        sector_number=parsed("sector", lambda text: _storable(parse_number(text, "the sector"))),
        label=given.get("label"),
        status=parsed("status", _status),
        host=given.get("host"),
    )


def within(chosen: "Selection", window: str) -> "Selection":
    """Narrow a selection to the window SINCE..UNTIL, of which either end may be left out."""
    since, until = (_moment(end) if end.strip() else None for end in window.split("..", 1))
    if since is not None and until is not None and since >= until:
        raise InputError(f"the window {window!r} ends before it begins; put the earlier time first")
    return replace(
        chosen,
        since=max((each for each in (since, chosen.since) if each is not None), default=None),
        until=min((each for each in (until, chosen.until) if each is not None), default=None),
    )


def _kind(text: str) -> str:
    from cuzk.filecoin.chain.aggregate_claim import AGGREGATE
    from cuzk.filecoin.formats.spelling import parse_kind

    return AGGREGATE if text.lower() == AGGREGATE else parse_kind(text).value


def _circuit(text: str) -> str:
    """Check a circuit's name. The history also has names like porep-32g-ni and aggregate-32g."""
    from cuzk.filecoin.chain.aggregate_claim import AGGREGATE, NON_INTERACTIVE
    from cuzk.filecoin.registry import Kind, spec_named

    if (name := text.lower()).startswith(AGGREGATE):
        return spec_named(name.replace(AGGREGATE, Kind.POREP)).name.replace(Kind.POREP, AGGREGATE)
    if name.endswith(NON_INTERACTIVE):
        return spec_named(name.removesuffix(NON_INTERACTIVE)).name + NON_INTERACTIVE
    return spec_named(text).name


def _moment(text: str) -> float:
    from cuzk.settings.values import duration

    with suppress(ValueError, OverflowError):
        return datetime.fromisoformat(text).timestamp()
    with suppress(ValueError):
        if text.strip()[-1:].isalpha():
            return time.time() - duration(text)
    raise InputError(f"{text!r} is no time: give 2026-03-01, 2026-03-01T14:00Z, or an age as 12h")


def _status(text: str) -> str:
    from cuzk.storage.ledger.models import Status

    if text.lower() not in list(Status):
        raise InputError(f"{text!r} is no status: give one of {', '.join(Status)}")
    return text.lower()


def _storable(number: int) -> int:
    if number >> 63:
        raise InputError(f"the history holds no number as large as {number}")
    return number
