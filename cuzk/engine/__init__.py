"""The resident prover: keys, memory and the queue in front of the devices."""

from typing import TYPE_CHECKING, Any

from cuzk.engine.priority import Priority
from cuzk.settings import EngineSettings

if TYPE_CHECKING:
    from cuzk.engine.engine import Engine
    from cuzk.engine.job import Job

__all__ = ["Engine", "EngineSettings", "Job", "Priority"]


def __getattr__(name: str) -> Any:
    """Settings are read by every command, and most need no prover."""
    if name in __all__:
        from cuzk.engine import engine

        return getattr(engine, name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
