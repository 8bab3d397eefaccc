"""A job's pipeline on a real ledger and store, without the cost of Prefect."""


def run_stages(prover, job):
    assert prover._worker().prove(job.job_id)
    return prover.jobs.ledger.state(job.job_id)
