"""The scheduled flow that looks for regressions."""

import time

from prefect import flow, get_run_logger
from prefect.events import emit_event

from flows.host import current_host

EVENT = "cuzk.timing.regression"


@flow(name="check-regressions", persist_result=False)
def check_regressions() -> None:
    """Compare recent proofs with their history. A slowdown raises an event and a warning."""
    from flows.timing.regressions import recent_regressions  # Proving needs no SciPy.

    host, logger = current_host.get(), get_run_logger()
    window, percent = host.settings.regression_window, host.settings.regression_threshold
    found = recent_regressions(host.jobs.database, time.time(), window, percent / 100)
    for regression in found:
        logger.warning("%s", regression.message)
        track = regression.track
        emit_event(
            EVENT,
            {
                "prefect.resource.id": f"cuzk.circuit.{track.circuit}",
                "prefect.resource.name": track.title,
            },
            payload={"message": regression.message} | regression.to_json(),
        )
    if not found:
        logger.info("No regression")
