"""C1, the output of a seal's first commit phase: bincode, JSON, or lotus-bench's envelope."""

import gc
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from typing import Any

import msgspec

from cuzk.errors import InputError
from cuzk.filecoin.formats.layout import (
    ELEMENT,
    OPAQUE,
    Bytes,
    Layout,
    List,
    Number,
    Records,
    Struct,
    Type,
)
from cuzk.filecoin.formats.layout_json import records_from_json, records_to_json
from cuzk.filecoin.formats.spelling import as_text, parse_miner, parse_number
from cuzk.filecoin.formats.wrapping import Json, String, bincode_family, unwrap
from cuzk.filecoin.merkle import Tree
from cuzk.filecoin.registry import (
    DRG_PARENTS,
    EXPANDER_PARENTS,
    LABEL_PARENTS,
    CircuitSpec,
    Kind,
    ProofType,
    parse_size,
    possible_types,
    size_label,
)

NAME_THE_KIND = "for PoSt or Snap, give the --type, or the proof_kind over gRPC"


@dataclass(frozen=True, eq=False)
class C1:
    records: Records
    types: tuple[ProofType, ...]
    """Those that it may be of, which all have one circuit. Only JSON names its type."""
    miner_id: int | None = None
    sector_number: int | None = None


@cache
def c1_layout(spec: CircuitSpec, partitions: int) -> Layout:
    replica_proof = Tree.of_replica(spec).proof_type
    column = Struct({"index": Number(4), "rows": List(ELEMENT, spec.layers)}, markers=("_h",))
    column_proof = Struct({"column": column, "inclusion_proof": replica_proof})
    columns: dict[str, Type] = {
        "c_x": column_proof,
        "drg_parents": List(column_proof, DRG_PARENTS),
        "exp_parents": List(column_proof, EXPANDER_PARENTS),
    }
    label: dict[str, Type] = {
        "parents": List(ELEMENT, LABEL_PARENTS),
        "layer_index": Number(4),
        "node": Number(8),
    }
    challenge: dict[str, Type] = {
        "comm_d_proofs": Tree.of_data(spec).proof_type,
        "comm_r_last_proof": replica_proof,
        "replica_column_proofs": Struct(columns),
        "labeling_proofs": List(Struct(label), spec.layers),
        "encoding_proof": Struct(label),
    }
    proofs = List(List(Struct(challenge), spec.challenges, "challenge"), partitions, "partition")
    public = {"comm_r": ELEMENT, "comm_d": ELEMENT, "replica_id": ELEMENT}
    return Layout(Struct({"vanilla_proofs": proofs, **public, "seed": OPAQUE, "ticket": OPAQUE}))


def _layout(proof_type: ProofType) -> Layout:
    return c1_layout(proof_type.spec, proof_type.partitions)


@contextmanager
def _without_collector() -> Iterator[None]:
    """A C1's JSON is 100,000 containers in no cycle. Left on, the collector would trace the whole
    heap for them, and hold the GIL meanwhile."""
    if not gc.isenabled():
        yield
        return
    gc.disable()
    try:
        yield
    finally:
        gc.enable()


@_without_collector()
def parse_c1(
    payload: bytes, source: str, registered_proof: int | None, spec: CircuitSpec | None
) -> C1:
    content, envelope = unwrap(payload, source), {}
    if isinstance(content, Json) and isinstance(content.value, dict):
        # Go, which writes and reads the envelope, ignores the case of keys.
        keys = {key.lower(): value for key, value in content.value.items()}
        if "phase1out" in keys:
            envelope, inner = keys, keys.pop("phase1out")
            if not isinstance(inner, String | dict):
                raise InputError(f"{source}: Phase1Out is not a base64 string")
            inner_source = f"{source}: Phase1Out"
            content = (
                unwrap(inner, inner_source)
                if isinstance(inner, String)
                else Json(inner, content.nodes)
            )

    # Clients send type 0 when they mean none.
    types = possible_types(Kind.POREP, registered_proof or None, spec)
    if isinstance(content, Json):
        records, chosen, types = _from_json(content, source, types, spec)
    else:
        records, chosen = _from_bincode(content, source, types)
    for fault in records.faults().values():
        raise InputError(f"{source}: {fault}")

    size, miner, sector = (envelope.get(key) for key in ("sectorsize", "minerid", "sectornum"))
    if size and parse_size(as_text(size)) != chosen.spec.sector_size:
        label = size_label(chosen.spec.sector_size)
        raise InputError(f"{source}: SectorSize is {size!r:.40}, but the C1 is of a {label} sector")
    return C1(
        records,
        tuple(known for known in types if _layout(known) is records.layout),
        None if miner is None else parse_miner(as_text(miner)),
        None if sector is None else parse_number(as_text(sector), f"{source}: SectorNum"),
    )


def _from_json(
    content: Json, source: str, types: tuple[ProofType, ...], spec: CircuitSpec | None
) -> tuple[Records, ProofType, tuple[ProofType, ...]]:
    top = content.value
    if isinstance(top, list):
        raise InputError(f"{source} is a JSON list, not a C1: {NAME_THE_KIND}")
    if "vanilla_proofs" not in top:
        raise InputError(f"{source} is not a C1: it has no key 'vanilla_proofs' or 'Phase1Out'")
    if (name := top.get("registered_proof")) is not None:
        types = possible_types(Kind.POREP, name if type(name) is int else str(name), spec)

    proofs, variant = top["vanilla_proofs"], None
    if isinstance(proofs, dict) and len(proofs) == 1:
        ((variant, proofs),) = proofs.items()
    shape = _shape(proofs)
    chosen = max(types, key=lambda t: (t.spec.index_bits in shape[1:], t.partitions in shape[:1]))
    if variant is not None and not variant.startswith(stem := _variant(chosen)):
        # Any other key may be part of a private file, so it is not quoted.
        is_proof_type = re.fullmatch(r"StackedDrg[0-9]{1,3}[KMG]iBV1\w{0,40}", variant)
        held = repr(variant) if is_proof_type else "an unknown key"
        raise InputError(f"{source}: vanilla_proofs holds {held}, but {chosen.name} needs {stem!r}")
    value = top | {"vanilla_proofs": proofs}
    return records_from_json(_layout(chosen), value, content.nodes, source), chosen, types


def _shape(proofs: Any) -> tuple[int, ...]:
    """The number of partitions and the height of the data tree, if they can be found."""
    try:
        return len(proofs), len(proofs[0][0]["comm_d_proofs"]["data"]["Single"]["path"]["path"])
    except (LookupError, TypeError):
        return ()


def _from_bincode(
    data: Bytes, source: str, types: tuple[ProofType, ...]
) -> tuple[Records, ProofType]:
    if (family := bincode_family(data)) in ("PoSt", "Snap"):
        raise InputError(f"{source} looks like a {family} vanilla proof, not a C1: {NAME_THE_KIND}")
    chosen = max(types, key=lambda t: (_layout(t).size == len(data), _layout(t).agreement(data)))
    layout = _layout(chosen)
    if layout.size != len(data) and family is None:
        raise InputError(f"{source} is not a C1, in JSON or in bincode")
    if layout.size != len(data):
        raise InputError(f"{source} is not JSON, nor a whole C1 in bincode: {layout.misfit(data)}")
    return Records(layout, data.reshape(1, -1)), chosen


def _variant(proof_type: ProofType) -> str:
    return f"StackedDrg{size_label(proof_type.spec.sector_size)}V1"


@_without_collector()
def c1_json(records: Records, proof_type: ProofType) -> bytes:
    top = {"registered_proof": proof_type.name} | records_to_json(records)
    top["vanilla_proofs"] = {_variant(proof_type): top["vanilla_proofs"]}
    return msgspec.json.encode(top)


def c1_envelope(c1: C1) -> bytes:
    """What lotus-bench writes. It ignores the miner's id, which is our addition."""
    envelope = {
        "SectorNum": c1.sector_number,
        "Phase1Out": c1_json(c1.records, c1.types[0]),
        "SectorSize": c1.types[0].spec.sector_size,
        "MinerId": c1.miner_id,
    }
    return msgspec.json.encode(envelope)
