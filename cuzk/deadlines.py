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
_DATE_FORMATS = {6: "%y%m%d", 8: "%Y%m%d", 10: "%Y%m%d%H", 12: "%Y%m%d%H%M", 14: "%Y%m%d%H%M%S"}

Deadline = str | float | datetime | timedelta


def parse_deadline(given: Deadline | None, now: float | None = None) -> float | None:
    """In seconds since the epoch. A duration counts from `now`, and a time with no zone is local.

    One that has passed is accepted: a late proof is still wanted.
    """
    if given is None:
        return None
    now = time.time() if now is None else now
    if meant := _probably_meant(given, now):
        raise InputError(
            f"{given!r:.80} is no deadline, since a bare number counts seconds: "
            f"write {meant}, or {float(str(given)):.15g}s"
        )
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


def _probably_meant(given: Deadline, now: float) -> str | None:
    """If this is a bare number that looks like a time of day or a date, return that spelling."""
    text = str(given).strip()
    is_typed = isinstance(given, str)
    if is_typed and (found := re.fullmatch(r"(0?[1-9]|00|1[0-9]|2[0-3])\.([0-5][0-9])", text)):
        return f"{found[1]:0>2}:{found[2]}"
    if not re.fullmatch(r"[0-9]{2,14}", text):
        return None
    if text.startswith("0"):
        digits = text.zfill(len(text) + len(text) % 2).ljust(4, "0")[:6]
        return ":".join(re.findall("..", digits))
    if len(text) in _DATE_FORMATS and (is_typed or len(text) != 10):  # Ten digits are a Unix time.
        with suppress(ValueError):
            date = datetime.strptime(text, _DATE_FORMATS[len(text)])
            # Six digits are often seconds, so only a date close at hand is suspect.
            if abs(date.year - datetime.fromtimestamp(now).year) <= (1 if len(text) == 6 else 20):
                return f"{date:%Y-%m-%dT%H:%M}".removesuffix("T00:00")
    return None


def _moment(given: Deadline, now: float) -> float:
    if isinstance(given, timedelta):
        return now + given.total_seconds()
    text = str(given).strip()
    if re.fullmatch(r"[0-9.]+", text) and float(text) >= _FIRST_UNIX_TIME:
        return float(text)
    if re.match(r"[0-9]{4}-", text):
        return datetime.fromisoformat(text).timestamp()
    if re.match(r"[0-9]{1,2}:", text):
        wanted = clock.fromisoformat(f"0{text}" if text[1] == ":" else text)
        today = datetime.combine(datetime.fromtimestamp(now, wanted.tzinfo), wanted)
        return (today if today.timestamp() > now else today + timedelta(days=1)).timestamp()
    return now + duration(text)
