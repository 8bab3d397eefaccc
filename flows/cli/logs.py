"""Our log goes to standard error by a handler of its own, since Prefect replaces the root's."""

import logging
import sys


class _Stderr(logging.Handler):
    """Looks the stream up each time, since a progress bar swaps it."""

    def emit(self, record: logging.LogRecord) -> None:
        try:
            print(self.format(record), file=sys.stderr, flush=True)
        except (OSError, ValueError):
            self.handleError(record)


_HANDLER = _Stderr()


def log_as_command() -> None:
    _configure("cuzk: %(message)s", "info")


def log_as_service(level: str) -> None:
    _configure("%(asctime)s %(levelname)-7s %(message)s", level)


def _configure(layout: str, level: str) -> None:
    _HANDLER.setFormatter(logging.Formatter(layout))
    logger = logging.getLogger("cuzk")
    logger.addHandler(_HANDLER)
    logger.setLevel(level.upper())
    logger.propagate = False
