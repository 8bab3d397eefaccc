"""Checks every path, apex leaf and encoding of a Snap request against its commitments."""

import numpy as np

from cuzk.errors import InputError
from cuzk.filecoin.challenge_checks import Proofs, require
from cuzk.filecoin.elements import Elements, checked_element, encode, equal, to_hex
from cuzk.filecoin.formats.layout import Records
from cuzk.filecoin.hashes import sha256
from cuzk.filecoin.merkle import Tree
from cuzk.filecoin.openings import Paths, SnapOpenings
from cuzk.filecoin.registry import CircuitSpec, ProofType, possible_types
from cuzk.filecoin.request import Request
from cuzk.filecoin.snap.vanilla import (
    derive_challenges,
    derive_rhos,
    partition_layout,
    public_inputs,
)
from cuzk.filecoin.statement import Statement

_COMMITMENTS = ("comm_r_old", "comm_d_new", "comm_r_new")


def check_snap(request: Request, spec: CircuitSpec | None, threads: int | None) -> Statement:
    types = possible_types(request.kind, request.registered_proof, spec)
    if missing := [name for name in _COMMITMENTS if getattr(request, name) is None]:
        flags = ", ".join("--" + name.replace("_", "-") for name in missing)
        raise InputError(f"a Snap request needs {' and '.join(missing)} ({flags})")
    public = {name: checked_element(getattr(request, name), name) for name in _COMMITMENTS}
    comm_r_old, comm_d_new, comm_r_new = public.values()
    proof_type, records = _parse(request, types)
    spec, everyone = proof_type.spec, slice(None)
    old = Proofs.read(records, "proof_r_old", Tree.of_replica(spec), everyone)
    data = Proofs.read(records, "proof_d_new", Tree.of_data(spec), everyone)
    new = Proofs.read(records, "proof_r_new", Tree.of_replica(spec), everyone)

    comm_c = np.array(records["comm_c"])
    foreign = "comm_d_new is not the root of the data's proofs: it is wrong, or another sector's"
    data.require_root(comm_d_new, "comm_d_new", foreign)
    root_r_old = old.require_commitment(comm_c[:, None], comm_r_old, "comm_r_old")
    root_r_new = new.require_commitment(comm_c[:, None], comm_r_new, "comm_r_new")
    challenges = derive_challenges(spec, comm_r_new)
    for proofs in (old, data, new):
        proofs.require_leaves(challenges, "the one that comm_r_new challenges")
        proofs.require_paths(threads)
    apex_leaves = np.array(records["apex_leafs"], order="C")
    _check_apex(spec, apex_leaves, data.paths, comm_d_new)
    rhos = derive_rhos(spec, comm_d_new, comm_r_old, threads)
    factors = rhos[challenges >> spec.index_bits - spec.h]
    require(
        equal(encode(old.paths.leaves, data.paths.leaves, factors), new.paths.leaves),
        f"proof_r_new.leaf is not the old leaf plus the data times rho, with h = {spec.h}",
    )

    inputs = public_inputs(spec, comm_r_old, comm_d_new, comm_r_new)
    commitments = (comm_r_old, comm_d_new, comm_r_new, comm_c[0], root_r_old, root_r_new)
    openings = [
        SnapOpenings(
            inputs[k][0], *commitments, apex_leaves[k], old.paths[k], data.paths[k], new.paths[k]
        )
        for k in range(spec.partitions)
    ]
    claims = {name: to_hex(value) for name, value in public.items()}
    return Statement(proof_type, request.miner_id, request.sector_number, claims, inputs, openings)


def _parse(request: Request, types: tuple[ProofType, ...]) -> tuple[ProofType, Records]:
    """The partitions in their order, whatever the request's: a shell lists 10 before 2."""
    blobs = request.payloads
    proof_type = max(types, key=lambda known: partition_layout(known.spec).agreement(blobs[0]))
    spec, layout = proof_type.spec, partition_layout(proof_type.spec)
    for position, blob in enumerate(blobs):
        if len(blob) != layout.size:
            source = request.source(position)
            raise InputError(f"{source} is not a partition of {spec.name}: {layout.misfit(blob)}")
    if len(blobs) != spec.partitions:
        count = f"{spec.partitions} partition{'s' * (spec.partitions > 1)}"
        raise InputError(f"{spec.name} has {count}, but the request has {len(blobs)}")
    records = Records.join(layout, list(blobs))
    for position, fault in records.faults().items():
        raise InputError(f"{request.source(position)}: {fault}")

    opened = Tree.of_data(spec).read(records, "proof_d_new.").indices
    numbers = np.median(opened >> spec.index_bits - spec.partition_bits, axis=1)
    for number in np.setdiff1d(np.arange(spec.partitions), numbers):
        raise InputError(f"partition {number} is missing, and another is given twice")
    return proof_type, Records(layout, records.rows[np.argsort(numbers)])


def _check_apex(spec: CircuitSpec, leaves: Elements, data: Paths, comm_d_new: Elements) -> None:
    """A partition's apex leaves must hash to its own node near the top of the data tree."""
    while leaves.shape[1] > 1:
        leaves = sha256(leaves.reshape(spec.partitions, -1, 2, 4))
    above = data.siblings[:, 0, spec.index_bits - spec.partition_bits :]
    top = Tree((("path", 2, spec.partition_bits),), uses_poseidon=False)
    roots = top.roots(Paths(np.arange(spec.partitions), leaves[:, 0], above), threads=1)
    for partition in np.flatnonzero(~equal(roots, comm_d_new)):
        raise InputError(f"partition {partition}, apex_leafs do not lead to comm_d_new")
