"""The benchmark has to fit its keys, one after another, on a small disk."""

from benchmarks.rig import Rig
from tests.engine.rig import request
from tests.release.stages import run_stages


def test_checkpoints_and_large_keys_give_way_only_where_the_disk_is_short(tiny_prover, tmp_path):
    prover, home = tiny_prover(), tmp_path / "home"
    job = run_stages(prover, prover.submit(request(partitions=2)))
    [small] = home.glob("test-params/*.params")
    with (large := small.with_stem("large")).open("wb") as sparse:
        sparse.truncate(2**31)
    rig = Rig(home, tmp_path, "2k", 1)

    def checkpoints():
        return [path for path in (home / "store").rglob("*") if job.job_id in str(path)]

    rig.make_room(-(2**60))
    assert checkpoints() and large.exists()
    rig.make_room(2**60)
    assert not checkpoints() and not large.exists() and small.exists()
