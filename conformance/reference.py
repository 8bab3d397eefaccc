"""Builds and runs the reference verifier."""

import json
import subprocess
import tempfile
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import Any

from cuzk.errors import CuzkError
from cuzk.filecoin.registry import Kind, proof_type

PublicData = dict[str, Any]

STAND_IN = "stand-in"
"""The kind of an interactive sector that is partitioned and aggregated as a non-interactive one."""

_SEAL = "comm_r", "comm_d", "ticket", "seed", "miner_id", "sector_number"
# What a proof of each kind is bound to, besides its list of sectors.
_BOUND = {
    "porep": _SEAL,
    STAND_IN: _SEAL,
    "aggregate": ("miner_id",),
    "snap": ("comm_r_old", "comm_r_new", "comm_d_new"),
    "wpost": ("randomness",),
    "winning": ("randomness",),
}


@cache
def build(*options: str) -> str:
    """The path of the verifier, or of the program that cargo's options name."""
    manifest = Path(__file__).with_name("Cargo.toml")
    command = ["cargo", "build", "--message-format=json-render-diagnostics", *options]
    try:
        built = subprocess.run([*command, f"--manifest-path={manifest}"], stdout=subprocess.PIPE)
    except FileNotFoundError:
        raise CuzkError("the conformance check needs Rust's cargo on the PATH") from None
    if built.returncode:
        raise CuzkError("cargo could not build the reference")
    programs = [json.loads(line).get("executable") for line in built.stdout.splitlines()]
    return str(next(filter(None, programs)))


def accepts(key: Path, proof: bytes, public: PublicData) -> bool:
    with tempfile.TemporaryDirectory() as folder:
        proof_file, public_file = Path(folder, "proof"), Path(folder, "public.json")
        proof_file.write_bytes(proof)
        public_file.write_text(json.dumps(public))
        command = [build(), key, proof_file, public_file]
        result = subprocess.run(list(map(str, command)), capture_output=True, text=True)
    if result.returncode not in (0, 1):
        raise CuzkError(f"the reference gave no verdict: {result.stderr.strip()}")
    return result.returncode == 0


def changes(public: PublicData) -> Iterator[tuple[str, PublicData]]:
    """The public data with one bit changed, in each value in turn."""

    def changed(values: PublicData, name: str) -> PublicData:
        value = values[name]
        flipped = value ^ 1 if isinstance(value, int) else f"{int(value[0], 16) ^ 1:x}{value[1:]}"
        return values | {name: flipped}

    for name in _BOUND[public["kind"]]:
        if name != "seed" or proof_type(Kind.POREP, public["registered_proof"]).needs_seed:
            yield name, changed(public, name)
    if sectors := public.get("sectors"):
        for name in ("comm_r", "sector_number"):
            yield name, public | {"sectors": [*sectors[:-1], changed(sectors[-1], name)]}
