"""Shows that the reference derives our public inputs, at any size, without proving anything.

Whoever knows a key's trapdoor can make up a proof for any public inputs. The proof then verifies
for those inputs alone, so a verifier that accepts it has derived the same ones.
"""

import json
import random
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
from py_arkworks_bls12381 import G1Point, G2Point, Scalar

from conformance.reference import PublicData
from cuzk.curve import encode_proof, g1_to_file, g2_to_file
from cuzk.field import R, from_scalars
from cuzk.filecoin.by_kind import load_statement
from cuzk.filecoin.chain.aggregate_claim import AGGREGATE, AggregateClaim
from cuzk.filecoin.chain.data import ChainData
from cuzk.filecoin.chain.sectors_json import sectors_json
from cuzk.filecoin.elements import random_elements, to_hex
from cuzk.filecoin.porep.challenges import derive_challenges, derive_replica_id, public_inputs
from cuzk.filecoin.porep.graph import parents_of
from cuzk.filecoin.post.sample import sample_post
from cuzk.filecoin.registry import Kind, ProofType
from cuzk.filecoin.snap.sample import sample_snap
from cuzk.groth16.keyfile import VerifyingKey

_MINER, _SECTOR = 2_117_968, 70_001


def simulate(partitions: Sequence[Sequence[int]]) -> tuple[VerifyingKey, bytes]:
    """A key, and a proof that it accepts for these partitions' public inputs."""
    rng = random.Random(0)
    alpha, beta, gamma, delta, *ic = (rng.randrange(1, R) for _ in range(5 + len(partitions[0])))
    proof = b""
    for inputs in partitions:
        a, b = rng.randrange(1, R), rng.randrange(1, R)
        public = sum(x * weight for x, weight in zip([1, *inputs], ic, strict=True))
        c = (a * b - alpha * beta - public * gamma) * pow(delta, -1, R) % R
        proof += encode_proof(G1Point() * Scalar(a), G2Point() * Scalar(b), G1Point() * Scalar(c))

    def g1(scalar: int) -> bytes:
        return g1_to_file(G1Point() * Scalar(scalar))

    def g2(scalar: int) -> bytes:
        return g2_to_file(G2Point() * Scalar(scalar))

    points = g1(alpha), g1(beta), g2(beta), g2(gamma), g1(delta), g2(delta)
    return VerifyingKey(*points, b"".join(map(g1, ic))), proof


def random_claim(proof_type: ProofType, seed: int) -> tuple[list[list[int]], PublicData]:
    """Our public inputs for each partition of a random statement, and its public data."""
    rng, kind = np.random.default_rng(seed), proof_type.spec.kind
    if kind is Kind.POREP:
        return _random_seal(proof_type, rng)
    sample = sample_snap if kind is Kind.SNAP else sample_post
    statement = load_statement(sample(proof_type, _MINER, rng, None))
    inputs = [statement.public_inputs(k) for k in range(statement.partitions)]
    return inputs, statement.public_data()


def _random_seal(
    proof_type: ProofType, rng: np.random.Generator
) -> tuple[list[list[int]], PublicData]:
    """With no C1 behind it, since a synthetic one would need a sealed sector."""
    comm_r, comm_d, ticket, seed = values = random_elements(rng, 4)
    replica_id = derive_replica_id(proof_type, _MINER, _SECTOR, ticket, comm_d)
    drawn_from = (value.tobytes() for value in (replica_id, seed, comm_r))
    challenges = derive_challenges(proof_type, *drawn_from)
    parents = parents_of(proof_type, challenges)
    inputs = public_inputs(replica_id, comm_d, comm_r, challenges, parents)
    return list(map(from_scalars, inputs)), {
        "kind": Kind.POREP,
        "sector_size": proof_type.spec.sector_size,
        "registered_proof": proof_type.number,
        "miner_id": _MINER,
        "sector_number": _SECTOR,
        **dict(zip(("comm_r", "comm_d", "ticket", "seed"), map(to_hex, values), strict=True)),
    }


def simulate_sectors(
    proof_type: ProofType, count: int, seed: int
) -> tuple[VerifyingKey, list[ChainData]]:
    """A key, and random sectors of one miner with partition proofs that it accepts."""
    values = random_elements(np.random.default_rng(seed), count, 4)
    sectors = [
        ChainData(
            kind=Kind.POREP,
            registered_proof=proof_type.number,
            miner_id=_MINER,
            sector_number=number,
            comm_r=comm_r.tobytes(),
            comm_d=comm_d.tobytes(),
            ticket=ticket.tobytes(),
            seed=drawn.tobytes(),
        )
        for number, (comm_r, comm_d, ticket, drawn) in enumerate(values, _SECTOR)
    ]
    key, proofs = simulate([from_scalars(row) for row in AggregateClaim.of(sectors).inputs])
    size = len(proofs) // count
    return key, [
        replace(each, proof=proofs[i * size : (i + 1) * size]) for i, each in enumerate(sectors)
    ]


def aggregate_claim(sectors: Sequence[ChainData]) -> PublicData:
    """One non-interactive sector is put as a seal, as the chain would put it."""
    entries, size = json.loads(sectors_json(sectors)), sectors[0].spec.sector_size
    first: PublicData = entries[0] | {"sector_size": size}
    if len(sectors) == 1 and sectors[0].proof_type.is_aggregated:
        return first
    shared = {name: first[name] for name in ("registered_proof", "miner_id", "sector_size")}
    return shared | {"kind": AGGREGATE, "sectors": entries}


def write_case(folder: Path, sectors: Sequence[ChainData]) -> Path:
    """The list that `cuzk aggregate` takes, with its proofs and the reference's public.json."""
    folder.mkdir(parents=True, exist_ok=True)
    entries = json.loads(sectors_json(sectors))
    for entry, sector in zip(entries, sectors, strict=True):
        entry["proof"] = f"sector-{sector.sector_number}.proof"
        (folder / entry["proof"]).write_bytes(sector.proof or b"")
    (folder / "public.json").write_text(json.dumps(aggregate_claim(sectors)))
    (folder / "sectors.json").write_text(json.dumps(entries))
    return folder / "sectors.json"
