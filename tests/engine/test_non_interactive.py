"""Aggregation as a job's last stage, on every path. A tiny circuit poses as a sector's."""

import shutil
from dataclasses import replace

import pytest

import cuzk
from cuzk.engine import aggregation
from cuzk.errors import DeviceError, InvalidProofError, KeyFileError
from cuzk.filecoin.by_kind import load_statement
from cuzk.filecoin.chain.aggregate_claim import AggregateClaim
from cuzk.filecoin.registry import Challenges
from cuzk.snarkpack.srs import SRS_NAME
from cuzk.storage.history.jobs import job_tasks
from cuzk.trace import Trace
from cuzk.verdict import find_fault
from tests.engine import rig
from tests.golden_aggregates import KEYS


def posing(request, threads, spec=rig.TINY):
    statement = load_statement(request, threads, spec)
    known = replace(statement.proof_type, challenges=Challenges.NON_INTERACTIVE)
    return replace(statement, proof_type=known, _claims={"comm_r": "01" * 32})


@pytest.fixture
def engine(tiny_engine, tiny_keys, tmp_path, monkeypatch):
    for module in "tests.engine.rig", "tests.engine.paths", "cuzk.jobs.intake":
        monkeypatch.setattr(f"{module}.load_statement", posing)
    keys = shutil.copytree(tiny_keys, tmp_path / "keys")
    shutil.copy(KEYS / SRS_NAME, keys)
    return tiny_engine(params=keys)


@pytest.fixture
def faults(monkeypatch):
    """What happens to the next aggregates: an error is raised, and anything else spoils one."""
    waiting, real = [], aggregation.prove

    def faulty(*arguments):
        made = real(*arguments)
        if not waiting:
            return made
        if isinstance(fault := waiting.pop(), Exception):
            raise fault
        return replace(made, rounds=made.rounds[::-1])

    monkeypatch.setattr(aggregation, "prove", faulty)
    return waiting


def test_a_wrong_aggregate_is_made_again_and_the_partition_proofs_are_kept(engine, prove, faults):
    faults.append("spoil")
    proving = prove(engine, partitions=3)
    proof, statement = proving._proof.result(rig.PATIENCE), proving.job.statement
    assert find_fault(engine.keys, statement, proof) is None
    assert (len(proving.phases("aggregate")), len(proving.phases("synthesis"))) == (2, 3)
    kept = getattr(proving, "state", proving.job).partition_proofs
    assert rig.verifies(proving.job, kept)
    assert engine.aggregation(AggregateClaim.alone(statement)).aggregate(kept, Trace()) == proof


@pytest.mark.slow
def test_no_aggregate_leaves_unverified(engine, faults):
    faults += ["spoil"] * 3
    assert isinstance(rig.Proving(engine, partitions=3).error(), InvalidProofError)


@pytest.mark.slow
@pytest.mark.parametrize("prove", ["ledger"], indirect=True)
def test_a_job_resumes_at_its_aggregate(engine, prove, faults):
    faults += [DeviceError("the card fell over")] * 2
    proving = prove(engine, partitions=3)
    assert isinstance(proving.error(), DeviceError)
    worker = proving._worker
    worker.jobs.ledger.retry(proving.job_id)
    worker.prove(proving.job_id)
    assert find_fault(engine.keys, proving.job.statement, proving.state.proof) is None
    stages = [task["stage"] for task in job_tasks(worker.jobs.database, proving.job_id)]
    assert (stages.count("ntt_msm"), stages.count("aggregate")) == (3, 3)


def test_a_missing_srs_is_named_before_any_work(engine):
    (engine.settings.params / SRS_NAME).unlink()
    with pytest.raises(KeyFileError, match="params fetch srs"):
        engine.job(rig.sample())


@pytest.mark.long
def test_a_real_sector(backend, tmp_path):
    keys = {"params": tmp_path, "test_params": True}
    request = cuzk.sample("porep-2k", non_interactive=True)
    with cuzk.Prover(backend=backend, **keys) as prover:
        for name in "porep-2k", "srs":
            prover.generate_test_key(name)
        proof = prover.prove(request)
        assert prover.aggregate([proof.sector]).data == proof.data
    assert (len(proof.data), len(proof.partition_proofs)) == (14_164, 13 * 192)
    assert cuzk.verify(proof.sector, proof, **keys)
