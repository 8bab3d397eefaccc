"""What a circuit needs of a checked request, for one partition.

A field element is a last axis of four uint64 limbs, least significant first, below R and not in
Montgomery form. The shapes below leave that axis out.
"""

from dataclasses import dataclass

from cuzk.filecoin.elements import Elements, Indices


@dataclass(frozen=True, eq=False)
class Paths:
    """Merkle paths in trees of one shape. The three arrays share their leading axes."""

    indices: Indices
    """The leaves' positions. The lowest digit is the position among the leaf's siblings."""
    leaves: Elements
    siblings: Elements
    """One more axis, of Σ (arity − 1): from the leaves up, and left to right in a level."""

    def __getitem__(self, at: int | slice | Indices | tuple[int | slice, ...]) -> "Paths":
        return Paths(self.indices[at], self.leaves[at], self.siblings[at])


@dataclass(frozen=True, eq=False)
class PorepOpenings:
    """C challenges of a sector with L layers. Each has 14 parents: 6 DRG, then 8 expander."""

    replica_id: Elements
    comm_d: Elements
    comm_r: Elements
    comm_c: Elements
    comm_r_last: Elements
    data: Paths
    """(C,) in the binary SHA-256 tree under comm_d. Its indices are the challenges."""
    parent_labels: Elements
    """(C, 14, L): the parents' columns."""
    parents: Paths
    """(C, 14) under comm_c."""
    labels: Elements
    """(C, L): the challenged nodes' columns."""
    column: Paths
    """(C,) under comm_c."""
    replica: Paths
    """(C,) under comm_r_last."""


@dataclass(frozen=True, eq=False)
class PostOpenings:
    """S sector slots of C challenges each, padding included."""

    comm_r: Elements
    """(S,), like the next two."""
    comm_c: Elements
    comm_r_last: Elements
    replica: Paths
    """(S, C) under comm_r_last."""


@dataclass(frozen=True, eq=False)
class SnapOpenings:
    """C challenges in one partition of the sector."""

    k_and_h_select: Elements
    comm_r_old: Elements
    comm_d_new: Elements
    comm_r_new: Elements
    comm_c: Elements
    root_r_old: Elements
    root_r_new: Elements
    apex_leaves: Elements
    """(spec.apex_leaves,)"""
    old_replica: Paths
    """(C,) under root_r_old. Its indices are the challenges."""
    data: Paths
    """(C,) in the binary SHA-256 tree, all the way up to comm_d_new."""
    new_replica: Paths
    """(C,) under root_r_new."""


Openings = PorepOpenings | PostOpenings | SnapOpenings
