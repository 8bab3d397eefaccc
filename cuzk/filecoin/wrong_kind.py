"""Whole vanilla proofs that were given under the wrong kind or registered proof."""

from collections import Counter

from cuzk.filecoin.post.vanilla import sector_layout
from cuzk.filecoin.registry import CircuitSpec, Kind, all_specs, proof_type
from cuzk.filecoin.request import Request
from cuzk.filecoin.snap.vanilla import partition_layout

_LAYOUTS = {Kind.SNAP: partition_layout, Kind.WPOST: sector_layout, Kind.WINNING: sector_layout}


def find_mixup(request: Request) -> str | None:
    """What to change, if most payloads are of one circuit and the request names another."""
    lengths = list(map(len, request.payloads))
    [(usual, count)] = Counter(lengths).most_common(1)
    first = lengths.index(usual)
    if 2 * count <= len(lengths) or not (found := _circuit_of(request.payloads[first])):
        return None
    fact = f"{request.source(first)} belongs to a {found.name} proof"
    if found.kind is not request.kind:
        advice = f"give --type {found.kind}, or its proof_kind over gRPC"
        return f"{fact}, not to a {request.kind} one: {advice}"
    if request.registered_proof is not None:
        named = proof_type(request.kind, request.registered_proof)
        if named.spec != found:
            return f"{fact}, but registered proof {named.number} is of {named.spec.name}"
    return None


def _circuit_of(payload: bytes) -> CircuitSpec | None:
    layouts = {spec: _LAYOUTS[spec.kind](spec) for spec in all_specs() if spec.kind in _LAYOUTS}
    for spec, layout in layouts.items():
        if layout.size == len(payload) and layout.agreement(payload) == len(layout.fields):
            return spec
    return None
