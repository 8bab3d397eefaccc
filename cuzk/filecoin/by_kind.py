"""Checking a request and making a sample, each by the rules of its kind of proof."""

import hashlib
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from cuzk.errors import InputError
from cuzk.filecoin.porep.check import check_porep
from cuzk.filecoin.porep.sample import sample_porep
from cuzk.filecoin.post.check import check_post
from cuzk.filecoin.post.sample import sample_post
from cuzk.filecoin.registry import (
    CircuitSpec,
    Kind,
    ProofType,
    non_interactive_type,
    possible_types,
    proof_types,
)
from cuzk.filecoin.request import Request
from cuzk.filecoin.snap.check import check_snap
from cuzk.filecoin.snap.sample import sample_snap
from cuzk.filecoin.statement import Statement
from cuzk.filecoin.wrong_kind import find_mixup
from cuzk.host import usable_threads

_SAMPLE_MINER = 1000


_Sampler = Callable[[ProofType, int, np.random.Generator, int | None], Request]


class _Family(NamedTuple):
    check: Callable[[Request, CircuitSpec | None, int], Statement]
    sample: _Sampler
    empty_sample: _Sampler | None = None


_FAMILIES = {
    Kind.POREP: _Family(check_porep, sample_porep, partial(sample_porep, empty=True)),
    Kind.SNAP: _Family(check_snap, sample_snap, partial(sample_snap, empty=True)),
    Kind.WPOST: _Family(check_post, sample_post),
    Kind.WINNING: _Family(check_post, sample_post),
}


def load_statement(
    request: Request, threads: int | None = None, spec: CircuitSpec | None = None
) -> Statement:
    """Parse a request and check all of it, or raise an `InputError` that says what is wrong.

    `spec` names an unregistered circuit. The proof type then only chooses the API's rules.
    """
    if not request.payloads:
        raise InputError(f"the {request.kind} request has no vanilla proof")
    if spec is not None and spec.kind is not request.kind:
        raise InputError(f"a {request.kind} request cannot be for the circuit {spec.name}")
    try:
        return _FAMILIES[request.kind].check(request, spec, threads or usable_threads())
    except InputError:
        if spec is None and (mixup := find_mixup(request)):
            raise InputError(mixup) from None
        raise


def make_sample(
    spec: CircuitSpec,
    seed: int = 0,
    threads: int | None = None,
    non_interactive: bool = False,
    empty: bool = False,
) -> Request:
    """A valid request of miner 1000, of the usual proof type. One seed always gives the same.

    `empty` makes all the sector's data zero.
    """
    sampler = sampler_of(spec, empty)
    registered = [known.number for known in proof_types(spec.kind) if known.spec == spec]
    proof_type = possible_types(spec.kind, registered[0] if registered else None, spec)[0]
    if non_interactive:
        proof_type = non_interactive_type(spec)
    entropy = hashlib.sha256(f"{spec.name} {seed}".encode()).digest()
    rng = np.random.default_rng(int.from_bytes(entropy))
    return sampler(proof_type, _SAMPLE_MINER, rng, threads)


def sampler_of(spec: CircuitSpec, empty: bool) -> _Sampler:
    """Refuses `empty` for a kind of proof that has no such sample."""
    family = _FAMILIES[spec.kind]
    if not empty:
        return family.sample
    if family.empty_sample is None:
        raise InputError(
            f"{spec.name} has no empty sample: a PoSt opens only sealed replicas, which look alike "
            "whatever their data. Only PoRep and Snap have one"
        )
    return family.empty_sample
