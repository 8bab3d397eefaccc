"""Timings and comparisons in words, for terminals, logs and pages alike."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from cuzk.storage.history.comparison import Comparison, PhaseChange
    from cuzk.storage.history.statistics import Estimate

PHASE_HEADINGS = ("phase", "A", "B", "change", "95% interval", "critical path", "")
WITH_QUEUE = "These times run from receipt to proof, and so include the queue and key loads."


def printable(value: Any) -> str:
    """Spell out control characters, which could forge a log line or command a terminal."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in str(value))


def miner_name(miner_id: int | None) -> str:
    return "unnamed" if miner_id is None else f"f0{miner_id}"


def duration(seconds: float, sign: str = "") -> str:
    if abs(seconds) < 1:
        return f"{seconds * 1000:{sign}.{1 if abs(seconds) < 0.1 else 0}f} ms"
    return f"{seconds:{sign}.2f} s"


def interval(estimate: "Estimate") -> str:
    if estimate.low is None or estimate.high is None:
        return "unknown"
    return f"{duration(estimate.low, '+')} to {duration(estimate.high, '+')}"


def percent(estimate: "Estimate") -> str:
    if estimate.low is None:
        return f"{estimate.value:+.1%}"
    if estimate.high is None:
        return f"{estimate.value:+.1%} ({estimate.low:+.1%} or more)"
    return f"{estimate.value:+.1%} ({estimate.low:+.1%} to {estimate.high:+.1%})"


def verdict(comparison: "Comparison", b: str = "B", a: str = "A") -> str:
    from cuzk.storage.history.comparison import Verdict
    from cuzk.storage.history.statistics import FEWEST_RUNS

    limit = f"the threshold of {100 * comparison.threshold:g}%"
    judgement = {
        Verdict.SLOWER: f"{b} is slower than {a}, beyond the noise and {limit}",
        Verdict.FASTER: f"{b} is faster than {a}, beyond the noise and {limit}",
        Verdict.SAME: f"No change beyond {limit} was found",
        Verdict.UNCLEAR: "The change is within the noise: too few runs to tell",
        Verdict.TOO_FEW: f"Too few runs to tell: each side needs at least {FEWEST_RUNS}",
    }[comparison.verdict]
    high = comparison.relative.high
    if comparison.verdict == Verdict.SAME and (high is None or high > comparison.threshold):
        judgement += ", but there are too few runs to rule one out"
    return f"{judgement}. {figures(comparison)}."


def figures(comparison: "Comparison") -> str:
    a, b = duration(comparison.a), duration(comparison.b)
    return f"{a} became {b}, {percent(comparison.relative)}"


def phase_growth(phase: "PhaseChange") -> str:
    if phase.a:
        return f"{phase.change.value / phase.a:+.1%}"
    return "new" if phase.b else ""


def phase_figures(phase: "PhaseChange") -> str:
    return f"{phase.name}'s {duration(phase.a)} became {duration(phase.b)}, {phase_growth(phase)}"


def explanation(comparison: "Comparison") -> list[str]:
    """Say which phases changed, and whether that affected the whole proof.

    A slowdown also gets what changed on the card.
    """
    lines = []
    if causes := comparison.causes:
        named = ", ".join(f"{p.name} ({duration(p.critical, '+')})" for p in causes)
        lines.append(f"On the critical path: {named}.")
    if hidden := [p for p in comparison.phases if p.changed and p.overlapped]:
        named = ", ".join(f"{p.name} ({duration(p.change.value, '+')})" for p in hidden)
        lines.append(f"Overlapped by other work: {named}.")
    if comparison.change.beyond_noise and not causes and comparison.phases:
        most = max(comparison.phases, key=lambda p: p.critical * comparison.change.value)
        lines.append(
            f"No one phase changed beyond its noise; {most.name} moved most "
            f"({duration(most.critical, '+')})."
        )
    has_slowed = comparison.change.value > comparison.threshold * comparison.a or any(
        phase.changed and phase.change.value > 0 for phase in comparison.phases
    )
    if comparison.card and has_slowed:
        lines += map(printable, comparison.card.lines)
    return lines


def phase_rows(comparison: "Comparison") -> list[tuple[str, ...]]:
    return [
        (
            phase.name,
            duration(phase.a),
            duration(phase.b),
            phase_growth(phase),
            interval(phase.change),
            duration(phase.critical, "+"),
            _remark(phase),
        )
        for phase in comparison.phases
    ]


def provenance_lines(differences: dict[str, tuple[list[Any], list[Any]]]) -> list[str]:
    def values(side: list[Any]) -> str:
        shown = ["unset" if value is None else str(value) for value in side[:4]]
        return " or ".join([*shown, "..."] if len(side) > 4 else shown)

    return [printable(f"{key}: {values(a)} -> {values(b)}") for key, (a, b) in differences.items()]


def _remark(phase: "PhaseChange") -> str:
    if not phase.changed:
        return ""
    direction = "slower" if phase.change.value > 0 else "faster"
    return f"{direction}, overlapped" if phase.overlapped else direction
