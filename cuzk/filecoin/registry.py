"""Filecoin's circuits and the numbered proof types that use them."""

import hashlib
import re
from dataclasses import dataclass, replace
from enum import Enum, StrEnum
from functools import cache

from cuzk.errors import InputError

KIB, MIB, GIB = 1 << 10, 1 << 20, 1 << 30
SECTOR_SIZES = (2 * KIB, 8 * MIB, 512 * MIB, 32 * GIB, 64 * GIB)
"""The registered sizes, in the order of their proof type numbers."""

NODE_BYTES = 32
DRG_PARENTS = 6
EXPANDER_PARENTS = 8
LABEL_PARENTS = 37
"""A label hashes its node's parents, repeated up to this many."""

_TREE_SHAPES = {
    2 * KIB: (8, 0, 0),
    16 * KIB: (8, 8, 0),
    32 * KIB: (8, 8, 2),
    8 * MIB: (8, 0, 0),
    512 * MIB: (8, 0, 0),
    32 * GIB: (8, 8, 0),
    64 * GIB: (8, 8, 2),
}
_UNITS = {"g": GIB, "m": MIB, "k": KIB}


class Kind(StrEnum):
    POREP = "porep"
    SNAP = "snap"
    WPOST = "wpost"
    WINNING = "winning"


@dataclass(frozen=True)
class CircuitSpec:
    """All that fixes a circuit. `make_spec` fills it in with Filecoin's parameters."""

    kind: Kind
    sector_size: int
    tree_shape: tuple[int, int, int]
    """The arities of the Poseidon trees' base, sub and top parts; 0 where there is no such part."""
    challenges: int
    """In a partition for PoRep and Snap; in a sector slot for PoSt."""
    sectors: int = 1
    """Sector slots in a partition."""
    layers: int = 0
    """PoRep's layers of labels."""
    partitions: int = 1
    """In an interactive PoRep or a Snap proof. WindowPoSt takes as many as its sectors fill."""

    @property
    def name(self) -> str:
        return f"{self.kind}-{_size_name(self.sector_size)}"

    @property
    def nodes(self) -> int:
        return self.sector_size // NODE_BYTES

    @property
    def index_bits(self) -> int:
        """The bits of a node's index, and so the height of the binary data tree."""
        return self.nodes.bit_length() - 1

    @property
    def arities(self) -> tuple[int, ...]:
        """The arity at each level of a Poseidon tree, from the leaves up."""
        base, *upper = (arity for arity in self.tree_shape if arity)
        base_bits = self.index_bits - sum(arity.bit_length() - 1 for arity in upper)
        return (base,) * (base_bits // (base.bit_length() - 1)) + tuple(upper)

    @property
    def partition_bits(self) -> int:
        """The high bits of a Snap challenge that hold its partition's number."""
        return self.partitions.bit_length() - 1

    @property
    def apex_leaves(self) -> int:
        """The data-tree nodes of one level that a Snap partition opens in full."""
        return 8 if self.sector_size <= 8 * KIB else 128

    @property
    def hs(self) -> tuple[int, ...]:
        """The values of h among which Snap's circuit selects."""
        return (1,) * 6 if self.sector_size <= 32 * KIB else (7, 8, 9, 10, 11, 12)

    @property
    def h(self) -> int:
        """The high bits of a node's index that choose its rho, as the network has it."""
        return self.hs[3]

    @property
    def cache_name(self) -> str:
        """The key files' name without the suffix. It hashes the reference's description."""
        tree = "merkletree-poseidon_hasher-{}-{}-{}".format(*self.tree_shape)
        if self.kind is Kind.POREP:
            family = f"stacked-proof-of-replication-{tree}-sha256_hasher"
            description = (
                "layered_drgporep::PublicParams{ graph: stacked_graph::StackedGraph{"
                f"expansion_degree: {EXPANDER_PARENTS} base_graph: drgraph::BucketGraph{{"
                f"size: {self.nodes}; degree: {DRG_PARENTS}; hasher: poseidon_hasher}} }}, "
                f"challenges: LayerChallenges {{ layers: {self.layers}, "
                f"max_count: {self.challenges} }}, tree: {tree} }}"
            )
        elif self.kind is Kind.SNAP:
            family = f"empty-sector-update-{tree}"
            description = f"empty_sector_update::PublicParams{{ sector_nodes: {self.nodes} }}"
        else:
            family = f"proof-of-spacetime-fallback-{tree}"
            description = (
                f"FallbackPoSt::PublicParams{{sector_size: {self.sector_size}, "
                f"challenge_count: {self.challenges}, sector_count: {self.sectors}}}"
            )
        return f"v28-{family}-{hashlib.sha256(description.encode()).hexdigest()}"


def make_spec(kind: Kind, sector_size: int, **parameters: int) -> CircuitSpec:
    """Filecoin's circuit for a size, with `parameters` in place of the network's.

    The unregistered 16 and 32 KiB sizes have the tree shapes of 32 and 64 GiB.
    """
    if sector_size not in _TREE_SHAPES:
        raise InputError(f"no circuit has sectors of {sector_size} bytes")
    production = sector_size >= 32 * GIB
    spec = CircuitSpec(kind, sector_size, _TREE_SHAPES[sector_size], challenges=10)
    if kind is Kind.POREP and production:
        spec = replace(spec, challenges=18, layers=11, partitions=10)
    elif kind is Kind.POREP:
        spec = replace(spec, challenges=2, layers=2)
    elif kind is Kind.WPOST:
        spec = replace(spec, sectors={32 * GIB: 2349, 64 * GIB: 2300}.get(sector_size, 2))
    elif kind is Kind.WINNING:
        spec = replace(spec, challenges=1, sectors=66)
    elif sector_size >= 512 * MIB:
        spec = replace(spec, challenges=86, partitions=16)
    elif sector_size >= 16 * KIB:
        spec = replace(spec, partitions=2 if sector_size <= 32 * KIB else 4)
    return replace(spec, **parameters)  # type: ignore[arg-type]


@cache
def all_specs() -> tuple[CircuitSpec, ...]:
    return tuple(make_spec(kind, size) for kind in Kind for size in SECTOR_SIZES)


def spec_named(name: str) -> CircuitSpec:
    """The circuit called `porep-32g`, `PoRep-32GiB` or `porep-34359738368`."""
    kind, _, size = name.strip().lower().replace("_", "-").partition("-")
    for spec in all_specs():
        if (spec.kind, spec.sector_size) == (kind, parse_size(size)):
            return spec
    sizes = ",".join(_size_name(size) for size in SECTOR_SIZES)
    names = f"{{{','.join(Kind)}}}-{{{sizes}}}"
    raise InputError(f"unknown circuit {name!r:.80}: the names are {names}")


def parse_size(text: str) -> int | None:
    """The bytes in `32g`, `32 GiB` or `34359738368`. Sectors come only in binary units."""
    match = re.fullmatch("([0-9]{1,20}) ?(?:([kmg])(?:i?b)?)?", text.strip().lower())
    return int(match[1]) * _UNITS.get(match[2], 1) if match else None


def _size_name(size: int) -> str:
    return next(f"{size // unit}{letter}" for letter, unit in _UNITS.items() if size >= unit)


class Challenges(Enum):
    """How a PoRep's challenges are drawn."""

    INTERACTIVE = "interactive"
    SYNTHETIC = "synthetic"
    NON_INTERACTIVE = "non-interactive"


@dataclass(frozen=True)
class ProofType:
    """A registered proof: a circuit, and the rules by which its public inputs are derived."""

    spec: CircuitSpec
    number: int
    name: str
    api_version: str
    challenges: Challenges = Challenges.INTERACTIVE

    @property
    def porep_id(self) -> bytes:
        return self.number.to_bytes(32, "little")

    @property
    def needs_seed(self) -> bool:
        return self.challenges is not Challenges.NON_INTERACTIVE

    @property
    def is_aggregated(self) -> bool:
        """Whether its proof is a SnarkPack aggregate of its partitions' proofs."""
        return self.challenges is Challenges.NON_INTERACTIVE

    @property
    def partitions(self) -> int:
        if self.challenges is Challenges.NON_INTERACTIVE:
            return 126 if self.spec.sector_size >= 32 * GIB else 13
        return self.spec.partitions


# The first number, name and rules of each family of five sizes. The usual family comes first.
_FAMILIES = {
    Kind.POREP: (
        (5, "{}V1_1", "1.1.0", Challenges.INTERACTIVE),
        (10, "{}V1_1_Feat_SyntheticPoRep", "1.2.0", Challenges.SYNTHETIC),
        (0, "{}V1", "1.0.0", Challenges.INTERACTIVE),
        (15, "{}V1_2_Feat_NonInteractivePoRep", "1.2.0", Challenges.NON_INTERACTIVE),
    ),
    Kind.SNAP: ((0, "{}V1", "1.1.0", Challenges.INTERACTIVE),),
    Kind.WPOST: (
        (10, "Window{}V1_2", "1.2.0", Challenges.INTERACTIVE),
        (5, "Window{}V1", "1.0.0", Challenges.INTERACTIVE),
    ),
    Kind.WINNING: ((0, "Winning{}V1", "1.0.0", Challenges.INTERACTIVE),),
}


def size_label(sector_size: int) -> str:
    """A size as proof type names spell it: `32GiB`."""
    return _size_name(sector_size).upper() + "iB"


@cache
def proof_types(kind: Kind) -> tuple[ProofType, ...]:
    """Every registered type of a kind. Among those of one size, the usual one comes first."""
    return tuple(
        ProofType(make_spec(kind, size), first + i, "StackedDrg" + name.format(label), api, drawn)
        for first, name, api, drawn in _FAMILIES[kind]
        for i, (size, label) in enumerate((size, size_label(size)) for size in SECTOR_SIZES)
    )


def proof_type(kind: Kind, number_or_name: int | str) -> ProofType:
    """A registered type by its number, or by its name in Rust's or Go's spelling."""
    wanted = number_or_name
    if isinstance(wanted, str):
        wanted = re.sub(r"^(abi\.)?registered\w+?proof_", "", wanted.lower())
        wanted = re.sub(r"(window\w+v1_)1$", r"\g<1>2", wanted)
        wanted = wanted.replace("niporep", "noninteractiveporep")
    for known in proof_types(kind):
        if wanted in (known.number, known.name.lower()):
            return known
    numbers = [known.number for known in proof_types(kind)]
    raise InputError(
        f"{number_or_name!r:.80} is not a registered proof type for {kind}: "
        f"those are {min(numbers)} to {max(numbers)}, or names like {proof_types(kind)[3].name}"
    )


def non_interactive_type(spec: CircuitSpec) -> ProofType:
    for known in proof_types(spec.kind):
        if known.spec == spec and known.is_aggregated:
            return known
    raise InputError(f"only PoRep can be non-interactive, and {spec.name} is none of its circuits")


def possible_types(
    kind: Kind, registered_proof: int | str | None, spec: CircuitSpec | None = None
) -> tuple[ProofType, ...]:
    """The types that a request may be of. With `spec`, their rules apply to that circuit."""
    types = proof_types(kind) if registered_proof is None else (proof_type(kind, registered_proof),)
    return types if spec is None else tuple(replace(known, spec=spec) for known in types)
