"""The scheduled flow that looks for regressions."""

import time

from prefect import flow, get_run_logger
from prefect.events import emit_event

from cuzk.incidents import DAY, Incident, Trouble
from cuzk.jobs.worker import this_worker
from cuzk.storage.ledger import incidents

EVENT = "cuzk.timing.regression"


@flow(name="check-regressions", persist_result=False)
def check_regressions() -> None:
    """Compare recent proofs with their history. A slowdown raises an event and a warning."""
    # This is imported late so that proving does not have to load SciPy.
    from cuzk.storage.history.regressions import recent_regressions

    worker, logger = this_worker(), get_run_logger()
    window, percent = worker.settings.regression_window, worker.settings.regression_threshold
    found = recent_regressions(worker.jobs.database, time.time(), window, percent / 100)
    for regression in found:
        logger.warning("%s", regression.message)
        track = regression.track
        incident = Incident(Trouble.SLOWDOWN, track.title, regression.message, lasts=DAY / 4)
        incidents.record(worker.jobs.database, incident)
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
