"""Checks over all of a sector's challenges at once, which name the first one to fail."""

from dataclasses import dataclass

import numpy as np

from cuzk.errors import InputError
from cuzk.filecoin.elements import Elements, Indices, Mask, equal
from cuzk.filecoin.formats.layout import Records
from cuzk.filecoin.hashes import poseidon_pair
from cuzk.filecoin.merkle import Tree
from cuzk.filecoin.openings import Paths


def require(good: Mask, fault: str, everywhere: str | None = None) -> None:
    """`good` has axes for the partition and the challenge; any further ones fill `fault` in.

    Where every challenge fails, the cause is more likely the one that `everywhere` states.
    """
    if good.all():
        return
    if everywhere and not good.any():
        raise InputError(everywhere)
    partition, challenge, *rest = np.unravel_index(good.argmin(), good.shape)
    others = int((~good.reshape(*good.shape[:2], -1).all(axis=-1)).sum()) - 1
    also = f" (likewise in {others} more challenge{'s' * (others > 1)})" if others else ""
    raise InputError(f"partition {partition}, challenge {challenge}, {fault.format(*rest)}{also}")


@dataclass(frozen=True, eq=False)
class Proofs:
    """The Merkle proofs in one field of every challenge."""

    field: str
    tree: Tree
    paths: Paths
    roots: Elements

    @classmethod
    def read(cls, records: Records, field: str, tree: Tree, row: int | slice) -> "Proofs":
        """`field` has `[{}]` after the name of a list."""
        prefix = field.replace("[{}]", "") + "."
        return cls(field, tree, tree.read(records, prefix)[row], records[prefix + "root"][row])

    def require_root(self, root: Elements, name: str, everywhere: str | None = None) -> None:
        require(equal(self.roots, root), f"{self.field}.root is not {name}", everywhere)

    def require_commitment(self, comm_c: Elements, comm_r: Elements, name: str) -> Elements:
        """The replica's root, which a commitment binds together with comm_c."""
        require(
            equal(poseidon_pair(comm_c, self.roots, threads=1), comm_r),
            f"{self.field}.root and comm_c do not hash to {name}",
            f"{name} is not the commitment that the proofs open: it is wrong, or another sector's",
        )
        return np.array(self.roots[0, 0])

    def require_leaves(self, indices: Indices, name: str) -> None:
        require(self.paths.indices == indices, f"{self.field} opens another node than {name}")

    def require_paths(self, threads: int | None) -> None:
        reached = equal(self.tree.roots(self.paths, threads), self.roots)
        require(reached, f"{self.field} has a path that does not lead from its leaf to its root")
