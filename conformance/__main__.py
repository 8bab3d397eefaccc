"""Has the reference verify our proofs: fresh ones of samples, or any given as files."""

import argparse
import json
import sys
import tempfile
from collections.abc import Iterator
from dataclasses import fields
from itertools import chain
from pathlib import Path

from conformance.reference import PublicData, accepts, changes
from conformance.simulator import aggregate_claim, random_claim, simulate, simulate_sectors
from cuzk.engine import Engine
from cuzk.errors import CuzkError
from cuzk.filecoin.by_kind import load_statement, make_sample
from cuzk.filecoin.chain.aggregate_claim import NON_INTERACTIVE, AggregateClaim
from cuzk.filecoin.registry import Kind, ProofType, all_specs, proof_type, proof_types, spec_named
from cuzk.filecoin.request import Request, read_request
from cuzk.settings import EngineSettings
from cuzk.trace import Trace

_ROOT = Path(__file__).parents[1]
_GOLDEN = _ROOT / "tests/golden"
_FLAGS = [option.name for option in fields(Request) if option.name not in ("payloads", "sources")]
_PROVED = [*(f"{kind}-2k" for kind in reversed(Kind)), f"porep-2k{NON_INTERACTIVE}"]
_AGGREGATES = (5, 5), (8, 4), (13, 5), (9, 4), (15, 3), (16, 1), (17, 1), (18, 1), (19, 2)
"""Seal types, and how many sectors of each."""
_SRS_POINTS = 512
"""Enough for those. The reference decompresses all of an SRS for each verdict."""

Case = tuple[str, Path, bytes, PublicData]
"""A name, a verifying key, a proof and its public data."""


def golden_cases() -> Iterator[Case]:
    """The reference's own proofs, which show that we describe a statement to it correctly."""
    for proof in sorted(_GOLDEN.glob("cases/*/proof.bin")):
        expected = json.loads(proof.with_name("expected.json").read_text())
        inputs = [*proof.parent.glob("c1.json"), *proof.parent.glob("vanilla-*.bin")]
        flags = {name: str(expected[name]) for name in _FLAGS if name in expected}
        statement = load_statement(read_request(inputs, **flags))
        key = _GOLDEN / "params" / f"{statement.spec.cache_name}.vk"
        yield f"golden {proof.parent.name}", key, proof.read_bytes(), statement.public_data()


def our_cases(names: list[str], home: Path, seed: int) -> Iterator[Case]:
    """Our proofs of our samples, under our test keys. The keys are kept for the next run."""
    with Engine(EngineSettings(home=home, params=home / "params", test_params=True)) as engine:
        for name in names:
            spec = spec_named(name.removesuffix(NON_INTERACTIVE))
            non_interactive = name.endswith(NON_INTERACTIVE)
            key = engine.keys.generation_target(spec).with_suffix(".vk")
            if not (key.exists() and key.with_suffix(".params").exists()):
                print(f"{spec.name}: making a test key", flush=True)
                engine.generate_key(spec)
            if non_interactive and not engine.keys.srs_target().exists():
                engine.generate_srs(_SRS_POINTS)
            statement = load_statement(make_sample(spec, seed, None, non_interactive))
            yield name, key, engine.job(statement).prove(Trace()), statement.public_data()


def our_aggregates(home: Path, seed: int) -> Iterator[Case]:
    """Of simulated proofs, so that every family of seal types is tried at its real size."""
    keys = home / "aggregation"
    with Engine(EngineSettings(home=home, params=keys, test_params=True)) as engine:
        if not engine.keys.srs_target().exists():
            engine.generate_srs(_SRS_POINTS)
        for number, count in _AGGREGATES:
            known = proof_type(Kind.POREP, number)
            vk, sectors = simulate_sectors(known, count, seed)
            key = keys / f"{known.spec.cache_name}.vk"
            key.write_bytes(vk.to_bytes())
            job = engine.aggregation(AggregateClaim.of(sectors))
            proof = job.prove([each.proof for each in sectors], Trace())
            yield f"{count} of {known.name}", key, proof, aggregate_claim(sectors)


def derives_our_inputs(proof_type: ProofType, seed: int) -> bool:
    inputs, public = random_claim(proof_type, seed)
    key, proof = simulate(inputs)
    with tempfile.NamedTemporaryFile() as file:
        Path(file.name).write_bytes(key.to_bytes())
        same = accepts(Path(file.name), proof, public)
    verdict = "the reference derives our" if same else "FAILED, the reference derives other"
    print(f"{proof_type.spec.name} type {proof_type.number}: {verdict} public inputs", flush=True)
    return same


def conforms(case: Case) -> bool:
    name, key, proof, public = case
    if not accepts(key, proof, public):
        print(f"{name}: FAILED, the reference rejects the proof", flush=True)
        return False
    verdicts = {what: accepts(key, proof, changed) for what, changed in changes(public)}
    if wrongly := [what for what, accepted in verdicts.items() if accepted]:
        print(f"{name}: FAILED, still accepted with another {', '.join(wrongly)}", flush=True)
        return False
    print(f"{name}: accepted, and rejected with another {', '.join(verdicts)}", flush=True)
    return True


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("python -m conformance")
    commands = parser.add_subparsers(dest="command", required=True)
    prove = commands.add_parser("prove", help="check the golden proofs, then fresh ones of ours")
    prove.add_argument("names", nargs="*", default=_PROVED)
    aggregate = commands.add_parser("aggregate", help="check our aggregates of simulated proofs")
    for command in (prove, aggregate):
        command.add_argument("--home", type=Path, default=_ROOT / "build/conformance")
    inputs = commands.add_parser("inputs", help="compare the public inputs of each proof type")
    inputs.add_argument("names", nargs="*", default=[spec.name for spec in all_specs()])
    for command in (prove, aggregate, inputs):
        command.add_argument("--seed", type=int, default=0)
    verify = commands.add_parser("verify", help="check a proof made elsewhere")
    for name in ("key", "proof", "public"):
        verify.add_argument(name, type=Path)
    public = commands.add_parser("public-data", help="print the public data of a request")
    public.add_argument("inputs", nargs="+")
    for name in _FLAGS:
        flag = {"kind": "type", "sector_number": "sector-num"}.get(name, name.replace("_", "-"))
        public.add_argument(f"--{flag}", dest=name)
    return parser


def main() -> int:
    given = _parser().parse_args()
    if given.command == "public-data":
        request = read_request(given.inputs, **{name: getattr(given, name) for name in _FLAGS})
        print(json.dumps(load_statement(request).public_data()))
        return 0
    if given.command == "verify":
        public = json.loads(given.public.read_bytes())
        return int(not conforms((str(given.proof), given.key, given.proof.read_bytes(), public)))
    if given.command == "inputs":
        results = [
            derives_our_inputs(known, given.seed)
            for spec in map(spec_named, given.names)
            for known in proof_types(spec.kind)
            if known.spec == spec and not known.is_aggregated
        ]
    elif given.command == "aggregate":
        results = [conforms(case) for case in our_aggregates(given.home, given.seed)]
    else:
        cases = chain(golden_cases(), our_cases(given.names, given.home, given.seed))
        results = [conforms(case) for case in cases]
    return int(not all(results))


if __name__ == "__main__":
    try:
        sys.exit(main())
    except (CuzkError, OSError, json.JSONDecodeError) as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(2)
