"""Checks every path, column, label, parent and challenge of a C1 against its public data."""

from collections import Counter

import numpy as np

from cuzk.errors import InputError
from cuzk.filecoin.challenge_checks import Proofs, require
from cuzk.filecoin.elements import (
    Elements,
    Indices,
    encode,
    equal,
    from_bytes,
    to_hex,
)
from cuzk.filecoin.formats.layout import Records
from cuzk.filecoin.hashes import poseidon
from cuzk.filecoin.merkle import Tree
from cuzk.filecoin.openings import Paths, PorepOpenings
from cuzk.filecoin.porep.c1 import C1, NAME_THE_KIND, parse_c1
from cuzk.filecoin.porep.challenges import derive_challenges, derive_replica_id, public_inputs
from cuzk.filecoin.porep.graph import label_parents, make_labels, parents_of
from cuzk.filecoin.registry import DRG_PARENTS, CircuitSpec, ProofType
from cuzk.filecoin.request import Request
from cuzk.filecoin.statement import Statement

_PUBLIC = ("replica_id", "comm_d", "comm_r", "seed", "ticket")
_COLUMNS = ("c_x", "drg_parents[{}]", "exp_parents[{}]")


def check_porep(request: Request, spec: CircuitSpec | None, threads: int | None) -> Statement:
    if len(request.payloads) > 1:
        raise InputError(f"PoRep takes one C1, not {len(request.payloads)} inputs: {NAME_THE_KIND}")
    c1 = parse_c1(request.payloads[0], request.source(0), request.registered_proof, spec)
    records, spec = c1.records, c1.types[0].spec
    public = {name: np.array(records[name][0]) for name in _PUBLIC}
    replica_id, comm_d, comm_r = public["replica_id"], public["comm_d"], public["comm_r"]

    tree = Tree.of_replica(spec)
    data = Proofs.read(records, "comm_d_proofs", Tree.of_data(spec), 0)
    replica = Proofs.read(records, "comm_r_last_proof", tree, 0)
    own, drg, expander = columns = [
        Proofs.read(records, f"replica_column_proofs.{name}.inclusion_proof", tree, 0)
        for name in _COLUMNS
    ]
    proof_type = _matching_type(c1.types, data.paths.indices[0, 0], drg, expander)
    for name in ("comm_d", "comm_r", *["seed"] * proof_type.needs_seed):
        if not public[name].any():
            raise InputError(f"{name} is all zeros, which the network refuses")

    data.require_root(comm_d, "comm_d", "comm_d is not the root of any of the data's proofs")
    comm_c = _commonest(expander.roots)
    for proofs in columns:
        proofs.require_root(comm_c, "comm_c, the root of the other columns")
    comm_r_last = replica.require_commitment(comm_c, comm_r, "comm_r")
    miner_id, sector_number = _check_owner(request, c1, proof_type, public)

    drawn_from = (value.tobytes() for value in (replica_id, public["seed"], comm_r))
    challenges = derive_challenges(proof_type, *drawn_from)
    if not np.isin(data.paths.indices, challenges).any():
        raise InputError(
            f"no proof opens a challenged node: the seed or replica_id is wrong, "
            f"or the sector is not of type {proof_type.name}"
        )
    parents = parents_of(proof_type, challenges)
    for proofs in (data, replica):
        proofs.require_leaves(challenges, "the one that the seed and replica_id challenge")
        proofs.require_paths(threads)
    labels = _check_columns(records, own, challenges, "the challenged one", threads)
    in_graph = f"that parent in the graph of {proof_type.name}"
    parent_labels = np.concatenate(
        [
            _check_columns(records, drg, parents[..., :DRG_PARENTS], in_graph, threads),
            _check_columns(records, expander, parents[..., DRG_PARENTS:], in_graph, threads),
        ],
        axis=2,
    )
    _check_labels(records, replica_id, challenges, parent_labels, labels)
    require(
        equal(encode(labels[:, :, -1], data.paths.leaves), replica.paths.leaves),
        "comm_r_last_proof.leaf is not the data's leaf plus the last label",
    )

    parent_paths = Paths(
        parents,
        np.concatenate([drg.paths.leaves, expander.paths.leaves], axis=2),
        np.concatenate([drg.paths.siblings, expander.paths.siblings], axis=2),
    )
    commitments = (replica_id, comm_d, comm_r, comm_c, comm_r_last)
    openings = [
        PorepOpenings(
            *commitments,
            data=data.paths[k],
            parent_labels=parent_labels[k],
            parents=parent_paths[k],
            labels=labels[k],
            column=own.paths[k],
            replica=replica.paths[k],
        )
        for k in range(proof_type.partitions)
    ]
    inputs = public_inputs(replica_id, comm_d, comm_r, challenges, parents)
    claims = {name: to_hex(value) for name, value in public.items()}
    return Statement(proof_type, miner_id, sector_number, claims, inputs, openings)


def _matching_type(
    types: tuple[ProofType, ...], node: Indices, drg: Proofs, expander: Proofs
) -> ProofType:
    """Each type has its own graph, so one node's parents show which it is."""
    opened = np.concatenate([drg.paths.indices[0, 0], expander.paths.indices[0, 0]])
    return max(types, key=lambda known: np.count_nonzero(parents_of(known, node) == opened))


def _commonest(elements: Elements) -> Elements:
    counts = Counter(element.tobytes() for element in elements.reshape(-1, 4))
    return from_bytes(counts.most_common(1)[0][0])


def _check_owner(
    request: Request, c1: C1, proof_type: ProofType, public: dict[str, Elements]
) -> tuple[int | None, int | None]:
    """The miner and the sector number. With both, they must be those of the replica id."""
    miner = c1.miner_id if request.miner_id is None else request.miner_id
    sector = c1.sector_number if request.sector_number is None else request.sector_number
    conflict = ""
    if c1.sector_number not in (None, sector):
        conflict = f"the request is for sector {sector}, but SectorNum is {c1.sector_number}"
    if miner is None:
        if conflict:
            raise InputError(conflict)
    elif sector is None:
        raise InputError(
            "a miner id can only be checked together with the sector number, "
            "which this C1 does not state: give --sector-num too, or sector_number over gRPC"
        )
    else:
        derived = derive_replica_id(proof_type, miner, sector, public["ticket"], public["comm_d"])
        if not equal(derived, public["replica_id"]):
            raise InputError(
                f"replica_id is not that of miner f0{miner}, sector {sector}: "
                f"{conflict or 'the miner id, the sector number, the ticket or the type is wrong'}"
            )
    return miner, sector


def _check_columns(
    records: Records, proofs: Proofs, nodes: Indices, name: str, threads: int | None
) -> Elements:
    """The labels in the columns of `nodes`."""
    column = proofs.field.replace("inclusion_proof", "column")
    index, rows = (records[f"{column.replace('[{}]', '')}.{key}"][0] for key in ("index", "rows"))
    proofs.require_leaves(nodes, name)
    require(index == nodes, f"{column}.index is another node than {name}")
    proofs.require_paths(threads)
    hashed = equal(poseidon(rows, threads), proofs.paths.leaves)
    require(hashed, f"{column}.rows do not hash to the leaf of their inclusion_proof")
    return np.array(rows, order="C")


def _check_labels(
    records: Records, replica_id: Elements, nodes: Indices, columns: Elements, labels: Elements
) -> None:
    layers = labels.shape[2]
    for layer in range(layers):
        parents = label_parents(columns, layer)
        require(
            equal(make_labels(replica_id, layer, nodes, parents), labels[:, :, layer]),
            f"replica_column_proofs.c_x.column.rows[{layer}] is not the label that "
            "replica_id and the parents give",
        )
        # The circuit reads none of these copies, but a wrong one shows that the C1 is damaged.
        at: tuple[int | slice, ...] = np.s_[0, :, :, layer]
        copies = {f"labeling_proofs[{layer}]": ("labeling_proofs", at)}
        if layer == layers - 1:
            copies["encoding_proof"] = ("encoding_proof", at[:-1])
        for shown, (name, at) in copies.items():
            require(records[f"{name}.node"][at] == nodes, f"{shown}.node is not the challenge")
            stated = records[f"{name}.layer_index"][at]
            require(stated == layer + 1, f"{shown}.layer_index is not {layer + 1}")
            same = equal(records[f"{name}.parents"][at], parents)
            require(same, f"{shown}.parents[{{}}] is not the label in that parent's column")
