"""Watches the cards that this process has opened. Like the cards, the monitors belong to the whole
process, so whatever records a run can ask what it used."""

import logging
import threading
from collections.abc import Sequence
from itertools import count
from typing import Any

from cuzk.card_health.sensors import Condition, NoSensorsError, Reading, Sensors
from cuzk.card_health.usage import Stretch, Usage, usage_of
from cuzk.trace import Phase

READING_SECONDS = 0.2
_READINGS_A_CONDITION = 5
_KEPT_READINGS = 20_000
"""These last for over an hour."""
_LAST_READING_SECONDS = 2.0

log = logging.getLogger("cuzk.cards")


class Monitor:
    """Reads one card on a thread of its own, so that a slow driver never holds up a proof."""

    def __init__(self, ordinal: int, bus_id: str) -> None:
        self.history: list[Stretch] = []
        self._latest: tuple[Reading, Condition] | None = None
        self._closed = threading.Event()
        self._thread = threading.Thread(
            None, self._watch, "sensors", (ordinal, bus_id), daemon=True
        )
        _monitors[ordinal] = self
        self._thread.start()

    def close(self) -> None:
        """Its history stays, for the runs that are recorded later."""
        self._closed.set()
        self._thread.join(_LAST_READING_SECONDS)

    def health(self) -> dict[str, Any]:
        if self._latest is None or self._closed.is_set():
            return {}
        reading, condition = self._latest
        neighbours = [process._asdict() for process in condition.neighbours]
        return reading._asdict() | condition._asdict() | {"neighbours": neighbours}

    def _watch(self, ordinal: int, bus_id: str) -> None:
        try:
            sensors = Sensors(bus_id)
        except NoSensorsError as error:
            log.info("Card %d's health and energy are not recorded: %s", ordinal, error)
            return
        for number in count():
            if number % _READINGS_A_CONDITION == 0:
                condition = sensors.condition()
            self._add(sensors.read(), condition)
            if self._closed.wait(READING_SECONDS):
                return

    def _add(self, now: Reading, condition: Condition) -> None:
        before, watts = self._latest[0] if self._latest else now, now.watts
        # The counter is exact, while the power that NVML reports lags by up to a second.
        if now.joules and before.joules and now.joules >= before.joules and now.at > before.at:
            watts = (now.joules - before.joules) / (now.at - before.at)
        stretch = Stretch(
            end=now.at,
            watts=watts,
            clock_mhz=None if now.idle else now.clock_mhz,
            throttled=None if now.throttling is None else bool(now.throttling),
            neighbours=tuple(process.name for process in condition.neighbours),
        )
        # Readers keep the list that they found, so it is replaced and never cut.
        if now.at < before.at:  # The clock has stepped back.
            self.history = []
        elif len(self.history) >= 2 * _KEPT_READINGS:
            self.history = self.history[_KEPT_READINGS:]
        self.history.append(stretch)
        self._latest = now, condition


_monitors: dict[int, Monitor] = {}


def health_of(ordinal: int) -> dict[str, Any]:
    """Return the fields of the card's latest `Reading` and `Condition`, or none without NVML."""
    return _monitors[ordinal].health() if ordinal in _monitors else {}


def card_usage(phases: Sequence[Phase]) -> Usage | None:
    """Return None if the run was on no card that has sensors."""

    def on_card(ordinal: int) -> list[Phase]:
        return [p for p in phases if (p.device or "").rstrip("'") == f"cuda:{ordinal}"]

    return usage_of((each.history, on_card(ordinal)) for ordinal, each in _monitors.copy().items())
