"""By when a proof is wanted."""

import re
import time
from contextlib import suppress
from datetime import datetime, timedelta
from datetime import time as clock

from cuzk.errors import InputError
from cuzk.settings.values import duration

_FIRST_UNIX_TIME = 1e9
"""A bare number from here on is a moment, and no duration."""
_LAST_MOMENT = datetime(3000, 1, 1).timestamp()

Deadline = str | float | datetime | timedelta


def parse_deadline(given: Deadline | None, now: float | None = None) -> float | None:
    """In seconds since the epoch. A duration counts from `now`, and a time with no zone is local.

    One that has passed is accepted: a late proof is still wanted.
    """
    if given is None:
        return None
    now = time.time() if now is None else now
    with suppress(ValueError, OverflowError):
        if 0 < (moment := _moment(given, now)) < _LAST_MOMENT:
            return moment
    raise InputError(
        f"{given!r:.80} is no deadline: give a duration such as 90m or 1h30m, "
        "or a time such as 06:00 or 2026-03-01T06:00Z"
    )


def show_moment(moment: float) -> str:
    return f"{datetime.fromtimestamp(moment).astimezone():%Y-%m-%d %H:%M:%S %Z}"


def show_span(seconds: float) -> str:
    """Roughly."""
    minutes, rest = divmod(round(seconds), 60)
    if minutes < 60:
        return f"{minutes} min {rest} s" if minutes else f"{rest} s"
    hours, minutes = divmod(minutes, 60)
    return f"{hours} h {minutes} min" if hours < 48 else f"{hours // 24} d {hours % 24} h"


def _moment(given: Deadline, now: float) -> float:
    if isinstance(given, timedelta):
        return now + given.total_seconds()
    text = str(given).strip()
    if re.fullmatch(r"[0-9.]+", text) and float(text) >= _FIRST_UNIX_TIME:
        return float(text)
    if re.match(r"[0-9]{4}-", text):
        return datetime.fromisoformat(text).timestamp()
    if re.match(r"[0-9]{1,2}:", text):
        wanted = clock.fromisoformat(text if text[2] == ":" else f"0{text}")
        today = datetime.combine(datetime.fromtimestamp(now, wanted.tzinfo), wanted)
        return (today if today.timestamp() > now else today + timedelta(days=1)).timestamp()
    parts = re.split(r"(?<=[a-zA-Z])\s*(?=[0-9])", text)
    if len(parts) > 1 and not text[-1].isalpha():
        raise ValueError("1h30 means minutes to most people, but a bare number is seconds")
    return now + sum(map(duration, parts))
