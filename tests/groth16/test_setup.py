import os

from cuzk.engine import Engine, EngineSettings
from cuzk.filecoin.circuits import build_circuit
from cuzk.groth16.keyfile import list_lengths, open_key
from tests.engine.rig import TINY


def test_a_new_key_clears_away_the_drafts_of_killed_writers_only(tmp_path):
    no_process = 2**22 + 1  # Linux's ids stop below this.
    abandoned, in_use = (
        tmp_path / f".{TINY.cache_name}.params.{pid}" for pid in (no_process, os.getppid())
    )
    abandoned.touch()
    in_use.touch()
    with Engine(EngineSettings(params=tmp_path, backend="cpu")) as engine:
        path = engine.generate_key(TINY)
    assert set(tmp_path.iterdir()) == {path, path.with_suffix(".vk"), in_use}
    open_key(path).require_counts(TINY.name, **list_lengths(build_circuit(TINY)))
