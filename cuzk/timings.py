"""A run's headline times, from its phases."""

from collections.abc import Iterable, Sequence

from cuzk.trace import Phase

HEADLINES = ("total", "queue", "srs", "synth", "gpu")
_KEY_PHASES = ("key_load", "pin_abc")
_HOST_PHASES = (
    "load",
    "synthesis",
    "assembly",
    "verify",
    "verify_aggregate",
    *_KEY_PHASES,
)


def covered(phases: Iterable[Phase]) -> float:
    """Seconds during which at least one of the phases was going on."""
    total, reached = 0.0, float("-inf")
    for phase in sorted(phases, key=lambda phase: phase.started):
        end = phase.started + phase.seconds
        total += max(0.0, end - max(reached, phase.started))
        reached = max(reached, end)
    return total


def timings_ms(phases: Sequence[Phase], total_seconds: float) -> dict[str, float]:
    waits = [phase for phase in phases if phase.name == "queue"]
    work = [phase for phase in phases if phase.name not in ("queue", "checkpoint")]
    seconds = (
        total_seconds if total_seconds >= 0 else covered(phases),  # The clock has stepped back.
        # A partition that waits behind its own sector is not queueing.
        covered([*work, *waits]) - covered(work),
        covered(phase for phase in work if phase.name in _KEY_PHASES),
        covered(phase for phase in work if phase.name == "synthesis"),
        sum(phase.seconds for phase in work if phase.name not in _HOST_PHASES),
    )
    return {name: round(max(0, s) * 1000, 1) for name, s in zip(HEADLINES, seconds, strict=True)}
