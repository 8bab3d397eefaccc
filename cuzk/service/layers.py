"""A part of the service that may fail to start without stopping the rest."""

import logging
import threading
from collections.abc import Callable

from cuzk.errors import CuzkError, InputError
from cuzk.incidents import Trouble, report
from cuzk.storage.ledger.records import explain

FIRST_PAUSE_SECONDS = 2.0
_INCIDENT_SECONDS = 3600.0

log = logging.getLogger("cuzk.service")


class Layer:
    """Calls `bring_up` until it succeeds, with pauses that double up to `longest_pause` seconds."""

    def __init__(
        self, name: str, trouble: Trouble, bring_up: Callable[[], None], longest_pause: float
    ) -> None:
        self.fault: str | None = None
        """Why the last try failed, or None if it did not."""
        self._name, self._trouble, self._bring_up = name, trouble, bring_up
        self._longest_pause = longest_pause
        self._closed = threading.Event()

    def start(self) -> None:
        """Make the first try in this thread. Only a wrong setting raises, since it stays wrong."""
        try:
            self._bring_up()
        except InputError:
            raise
        except Exception as error:
            self._note(error)
            threading.Thread(target=self._keep_trying, name=self._name, daemon=True).start()

    def close(self) -> None:
        self._closed.set()

    def _keep_trying(self) -> None:
        pause = FIRST_PAUSE_SECONDS
        while not self._closed.wait(pause):
            try:
                self._bring_up()
            except Exception as error:
                self._note(error)
                pause = min(2 * pause, self._longest_pause)
            else:
                log.info("%s works again", self._name)
                self.fault = None
                return

    def _note(self, error: Exception) -> None:
        fault = explain(error)
        if fault != self.fault and not self._closed.is_set():
            message = "Serving without %s, which will be tried again: %s"
            log.error(message, self._name, fault, exc_info=not isinstance(error, CuzkError))
            report(self._trouble, self._name, fault, lasts=_INCIDENT_SECONDS)
        self.fault = fault
