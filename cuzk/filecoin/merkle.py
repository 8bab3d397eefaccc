"""Merkle trees: how their proofs are serialised, and what root a path leads to."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import accumulate
from operator import mul

import numpy as np

from cuzk.filecoin.elements import Elements, Indices
from cuzk.filecoin.formats.layout import ELEMENT, List, Number, Records, Struct, Type, Wrapper
from cuzk.filecoin.hashes import poseidon, sha256
from cuzk.filecoin.openings import Paths
from cuzk.filecoin.registry import CircuitSpec

_VARIANTS = ("Single", "Sub", "Top")


@dataclass(frozen=True)
class Tree:
    """A tree's shape and hash. A serialised path is cut into one, two or three parts."""

    parts: tuple[tuple[str, int, int], ...]
    """From the leaves up: each part's name, arity and number of levels."""
    uses_poseidon: bool

    @classmethod
    def of_data(cls, spec: CircuitSpec) -> "Tree":
        return cls((("path", 2, spec.index_bits),), uses_poseidon=False)

    @classmethod
    def of_replica(cls, spec: CircuitSpec) -> "Tree":
        """The shape of the trees under comm_c and comm_r_last."""
        base, *upper = (arity for arity in spec.tree_shape if arity)
        first = ("base_proof" if upper else "path", base, len(spec.arities) - len(upper))
        rest = zip(("sub_proof", "top_proof"), upper, (1, 1), strict=False)
        return cls((first, *rest), uses_poseidon=True)

    @property
    def arities(self) -> list[int]:
        return [arity for _, arity, levels in self.parts for _ in range(levels)]

    @property
    def spans(self) -> list[int]:
        """The number of leaves under a node of each level, from 1 up to the root's."""
        return list(accumulate(self.arities, mul, initial=1))

    @property
    def proof_type(self) -> Type:
        ends: dict[str, Type] = {"root": ELEMENT, "leaf": ELEMENT}
        parts: dict[str, Type] = {}
        for name, arity, levels in self.parts:
            level = Struct({"hashes": List(ELEMENT, arity - 1), "index": Number(8, below=arity)})
            parts[name] = Wrapper("path", List(level, levels))
        tag = len(parts) - 1
        proof = Struct(parts | ends if tag else ends | parts)
        return Wrapper("data", Wrapper(_VARIANTS[tag], proof, tag))

    def read(self, records: Records, prefix: str) -> Paths:
        """The paths whose fields' names start with `prefix`, as contiguous arrays."""
        leaves = np.array(records[prefix + "leaf"], order="C")
        digits = np.concatenate([records[f"{prefix}{name}.index"] for name, *_ in self.parts], -1)
        paths = Paths(
            indices=digits.astype(np.int64) @ self.spans[:-1],
            leaves=leaves,
            siblings=np.empty((*leaves.shape[:-1], sum(self.arities) - len(self.arities), 4), "u8"),
        )
        for name, _, siblings in self._split(paths):
            siblings[...] = records[f"{prefix}{name}.hashes"]
        return paths

    def write(self, records: Records, prefix: str, paths: Paths, roots: Elements) -> None:
        records[prefix + "root"], records[prefix + "leaf"] = roots, paths.leaves
        digits = paths.indices[..., None] // self.spans[:-1] % self.arities
        for name, levels, siblings in self._split(paths):
            records[f"{prefix}{name}.hashes"] = siblings
            records[f"{prefix}{name}.index"] = digits[..., levels]

    def _split(self, paths: Paths) -> Iterator[tuple[str, slice, Elements]]:
        """Each part's levels, and a view of its siblings with an axis for the level."""
        level = at = 0
        for name, arity, levels in self.parts:
            siblings = paths.siblings[..., at : (at := at + levels * (arity - 1)), :]
            shape = (*paths.indices.shape, levels, arity - 1, 4)
            yield name, slice(level, level := level + levels), siblings.reshape(shape, copy=False)

    def hash(self, children: Elements, threads: int | None) -> Elements:
        return poseidon(children, threads) if self.uses_poseidon else sha256(children)

    def roots(self, paths: Paths, threads: int | None) -> Elements:
        nodes, indices = paths.leaves.reshape(-1, 4), paths.indices.reshape(-1)
        siblings, at = paths.siblings.reshape(len(nodes), -1, 4), 0
        for arity in self.arities:
            indices, positions = np.divmod(indices, arity)
            children = np.empty((len(nodes), arity, 4), np.uint64)
            everyone = np.arange(len(nodes))
            children[everyone, positions] = nodes
            level = siblings[:, at : (at := at + arity - 1)]
            children[everyone[:, None], sibling_positions(positions, arity)] = level
            nodes = self._hash_each_once(children, threads)
        return nodes.reshape(paths.leaves.shape)

    def _hash_each_once(self, children: Elements, threads: int | None) -> Elements:
        """Paths in one tree meet near the root, and from there on repeat each other's work."""
        keys = children[:, 0, 0] ^ children[:, -1, 1]
        _, firsts, groups = np.unique(keys, return_index=True, return_inverse=True)
        originals = firsts[groups]
        repeats = np.flatnonzero(originals != np.arange(len(children)))
        repeats = repeats[(children[repeats] == children[originals[repeats]]).all(axis=(1, 2))]
        if not len(repeats):
            return self.hash(children, threads)
        fresh = np.ones(len(children), bool)
        fresh[repeats] = False
        parents = np.empty((len(children), 4), np.uint64)
        parents[fresh] = self.hash(children[fresh], threads)
        parents[repeats] = parents[originals[repeats]]
        return parents


def sibling_positions(positions: Indices, arity: int) -> Indices:
    """For each position among `arity` children, all the others, along a new last axis."""
    others = np.arange(arity - 1)
    return others + (others >= positions[..., None])
