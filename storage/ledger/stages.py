"""Which of the ledger's stages a phase belongs to."""

from cuzk.pipeline import Stage
from cuzk.trace import Phase

_STAGES = {
    "load": Stage.LOAD,
    "synthesis": Stage.SYNTHESIS,
    "assembly": Stage.ASSEMBLE,
    "verify": Stage.ASSEMBLE,
    "aggregate": Stage.AGGREGATE,
    "verify_aggregate": Stage.AGGREGATE,
}


def stage_of(phase: Phase) -> Stage:
    """Return the stage whose task a direct run's phase would have been part of."""
    if phase.name in _STAGES:
        return _STAGES[phase.name]
    if phase.partition is None:
        return Stage.LOAD
    return Stage.B_G2 if phase.name == "b_g2_msm" else Stage.NTT_MSM
