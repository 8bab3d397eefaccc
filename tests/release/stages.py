"""A job's stages in a row, on a real ledger and store, without the cost of Prefect."""

from cuzk.storage.ledger.models import Stage


def run_stages(prover, job):
    with prover._worker().session(job.job_id, "no-flow-run") as session:
        session.load()
        for k in range(job.partitions):
            if (Stage.SYNTHESIS, k) in session.results:
                session.restore(k)
            elif session.missing_sums(k):
                session.synthesize(k)
                session._finish_checkpoints()
            for stage in session.missing_sums(k):
                session.sum(stage, k)
        session.assemble()
    return prover.jobs.ledger.state(job.job_id)
