"""The log on standard error. Each record is one line, and a service gives all one format."""

import json
import logging
import os
import sys
import threading
from datetime import UTC, datetime

from cuzk.storage.history.wording import printable

_PREFECT_LEVEL = "PREFECT_LOGGING_HANDLERS_CONSOLE_LEVEL"


class Stderr(logging.Handler):
    """Looks up sys.stderr for each record, because a progress bar replaces it.

    The name is public because Prefect then leaves the root logger and this handler alone.
    """

    def emit(self, record: logging.LogRecord) -> None:
        try:
            print(self.format(record), file=sys.stderr, flush=True)
        except Exception:
            self.handleError(record)


class _Text(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        """A traceback's lines are indented, so that none of them can pass for a record."""
        record.message, record.asctime = _message(record), self.formatTime(record)
        traceback = _traceback(record).splitlines()
        return "\n  ".join(map(printable, [self.formatMessage(record), *traceback]))


class _Json(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        entry = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            "logger": record.name,
            "message": _message(record),
        }
        traceback = _traceback(record)
        return json.dumps(entry | ({"traceback": traceback} if traceback else {}))


_OURS, _OTHERS = Stderr(), Stderr()


def log_as_command() -> None:
    _log_ours(_Text("cuzk: %(message)s"), "info")


def log_as_service(level: str, as_json: bool = False) -> None:
    """Send every library's log through cuzk's format. Call this before Prefect is imported."""
    formatter = _Json() if as_json else _Text("%(asctime)s %(levelname)-7s %(message)s")
    _log_ours(formatter, level)
    _OTHERS.setFormatter(formatter)
    _OTHERS.setLevel(logging.getLevelNamesMapping().get(os.getenv(_PREFECT_LEVEL, ""), "WARNING"))
    logging.getLogger().addHandler(_OTHERS)
    logging.captureWarnings(True)
    threading.excepthook = _log_thread_failure
    # Prefect's internals have a handler and a format of their own.
    os.environ.setdefault("PREFECT_LOGGING_LOGGERS_PREFECT_INTERNAL_PROPAGATE", "true")
    os.environ.setdefault("PREFECT_LOGGING_HANDLERS_DEBUG_LEVEL", "CRITICAL")


def as_logged(error: str) -> str:
    return _OURS.format(logging.LogRecord("cuzk", logging.ERROR, "", 0, error, None, None))


def _log_ours(formatter: logging.Formatter, level: str) -> None:
    _OURS.setFormatter(formatter)
    logger = logging.getLogger("cuzk")
    logger.addHandler(_OURS)
    logger.setLevel(level.upper())
    logger.propagate = False


def _log_thread_failure(failure: threading.ExceptHookArgs) -> None:
    name = failure.thread.name if failure.thread else "unknown"
    logging.getLogger("cuzk").error("the thread %s failed", name, exc_info=failure.exc_value)


def _message(record: logging.LogRecord) -> str:
    run = getattr(record, "flow_run_name", None)
    return f"{run}: {record.getMessage()}" if run else record.getMessage()


def _traceback(record: logging.LogRecord) -> str:
    return logging.Formatter().formatException(record.exc_info) if record.exc_info else ""
