"""Merkle trees of any size that cost only what is opened of them."""

import numpy as np

from cuzk.filecoin.elements import Elements, Indices, random_elements
from cuzk.filecoin.merkle import Tree, sibling_positions
from cuzk.filecoin.openings import Paths


def sparse_trees(
    tree: Tree, indices: Indices, leaves: Elements, rng: np.random.Generator, threads: int | None
) -> tuple[Paths, Elements]:
    """Open leaves in trees whose other nodes are random, and give each path's root.

    The trees lie side by side, so an index past the first tree is in a later one. Of two leaves
    given for one index, one is taken for both.
    """
    levels: list[Elements] = []
    nodes, positions = leaves, indices
    for arity in tree.arities:
        families, family = np.unique(positions // arity, return_inverse=True)
        children = random_elements(rng, len(families), arity)
        children[family, positions % arity] = nodes
        if not levels:
            leaves = children[family, positions % arity]
        levels.append(children[family[..., None], sibling_positions(positions % arity, arity)])
        nodes, positions = tree.hash(children, threads)[family], positions // arity
    return Paths(indices % tree.spans[-1], leaves, np.concatenate(levels, axis=-2)), nodes


class RepeatingTree:
    """A tree whose root is known before it is opened: in each equal region, a pattern repeats."""

    def __init__(self, tree: Tree, patterns: Elements, threads: int | None) -> None:
        """`patterns` has a row for each region. Both its lengths are powers of two."""
        self._tree = tree
        self._levels = [patterns]
        for arity, span in zip(tree.arities, tree.spans, strict=False):
            width = tree.spans[-1] // span
            if width // len(patterns) < arity:  # a family now reaches over several regions
                patterns = self.nodes(len(self._levels) - 1, np.arange(width))[None]
            patterns = np.tile(patterns, (1, max(1, arity // patterns.shape[1]), 1))
            patterns = tree.hash(patterns.reshape(len(patterns), -1, arity, 4), threads)
            self._levels.append(patterns)
        self.root: Elements = patterns[0, 0]

    def nodes(self, level: int, indices: Indices) -> Elements:
        patterns = self._levels[level]
        region_width = self._tree.spans[-1] // self._tree.spans[level] // len(patterns)
        return np.asarray(patterns[indices // region_width, indices % patterns.shape[1]])

    def open(self, indices: Indices) -> Paths:
        levels, positions = [], indices
        for level, arity in enumerate(self._tree.arities):
            positions, digits = np.divmod(positions, arity)
            others = arity * positions[..., None] + sibling_positions(digits, arity)
            levels.append(self.nodes(level, others))
        return Paths(indices, self.nodes(0, indices), np.concatenate(levels, axis=-2))
