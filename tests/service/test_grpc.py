"""gRPC in a real `cuzk serve`. tests/rpc has the rest."""

import shutil
import signal
from pathlib import Path
from tempfile import TemporaryDirectory

import pytest

from cuzk.engine import Engine, EngineSettings
from cuzk.filecoin.by_kind import load_statement, make_sample
from cuzk.filecoin.registry import Kind, make_spec
from cuzk.filecoin.request import read_request
from cuzk.groth16.keyfile import read_verifying_key
from cuzk.groth16.verify import verify_proof
from cuzk.service.grpc.client import Client, submission
from tests.servers import until
from tests.service.homes import once_each


@pytest.mark.slow
def test_defect_11_started_as_upstream_is_it_drains_on_sigterm(
    make_home, prefect_url, wpost_params
):
    home = make_home(prefect_url)
    upstream = home.folder / "cuzk.toml"
    upstream.write_text(
        f'[srs]\nparam_cache = "{wpost_params}"\npreload = ["porep-32g"]\n'
        "[gpus]\ngpu_threads = 32\n"
    )
    home.environment |= {
        "CUZK_TEST_PARAMS": "1",
        "CUZK_BACKEND": "cpu",
        "CUZK_WORK_POOL": home.pool,
    }
    path = home.sample()
    submit = submission(read_request([path]))
    with TemporaryDirectory() as folder, Client(f"unix://{folder}/cuzk.sock") as client:
        service = home.serve(upstream, "--listen", f"unix://{folder}/cuzk.sock", command="--config")
        assert "gpus.gpu_threads" in home.log()
        assert "Serving without the key of porep-32g" in home.log()
        hold = home.plant("synthesize-0", "hold")
        job = client.stub("SubmitProof")(submit).job_id
        service.send_signal(signal.SIGTERM)
        until(lambda: "draining" in home.log())
        assert client.stub("SubmitProof")(submit).job_id == job  # PoSt is taken to the end.
        hold.unlink()
        assert service.wait(240) == 0
        assert not list(Path(folder).iterdir())
    assert home.await_proof(job, path)["direct"]


@pytest.mark.slow
def test_post_is_served_while_keys_preload_and_an_absent_one_is_refused(make_home, prefect_url):
    home = make_home(prefect_url)
    hold, submit = home.plant("preload"), submission(read_request([home.sample()]))
    with TemporaryDirectory() as folder, Client(address := f"unix://{folder}/s") as client:
        service = home.start("serve", "--listen", address, "--preload", "wpost-2k")
        until(lambda: "loading the key of wpost-2k" in home.log())
        assert len(client.Prove(submit=submit).result.proof) == 192
        home.run("status", "--check", code=1)
        hold.unlink()
        assert "ready" in service.stdout.readline() + service.stdout.readline()
        service.terminate()
        assert service.wait() == 0
    assert home.start("serve", "--preload", "snap-2k").wait() == 2
    assert "no key for snap-2k" in home.log()


@pytest.mark.slow
def test_a_sector_goes_from_grpc_through_prefect_to_a_verified_proof(make_home, prefect_url):
    home, spec = make_home(prefect_url), make_spec(Kind.SNAP, 2 << 10, challenges=1)
    home.plant("short-snap")
    keys, request = home.folder / "keys", make_sample(spec)
    with Engine(EngineSettings(home=home.folder, params=keys, backend="cpu")) as engine:
        vk = read_verifying_key(engine.generate_key(spec))
    with Client(home.serve("--params", keys).ready["grpc"]) as client:
        result = client.Prove(submit=submission(request)).result
    assert verify_proof(vk, result.proof, load_statement(request, spec=spec).public_inputs(0))
    assert home.attempts(result.job_id) == once_each(1)
    assert "snap" in home.await_flow_run(result.job_id, "Completed")["tags"]
    shutil.rmtree(keys)


@pytest.mark.long
def test_a_snap_request_becomes_a_flow_run(make_home, prefect_url, tmp_path, monkeypatch):
    home, path = make_home(prefect_url), tmp_path / "snap.json"
    monkeypatch.setenv("CUZK_PARAMS", keys := str(tmp_path / "keys"))
    home.environment["CUZK_PARAMS"] = keys
    home.run("params", "generate", "snap-2k")
    home.run("sample", "snap-2k", "-o", path)
    with Client(home.serve().ready["grpc"]) as client:
        result = client.Prove(submit=submission(read_request([path]))).result
    assert home.await_proof(result.job_id, path)["proof"] == result.proof.hex()
    home.await_flow_run(result.job_id, "Completed")
    shutil.rmtree(keys)
