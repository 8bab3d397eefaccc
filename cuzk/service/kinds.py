"""What upstream calls each kind of proof: on the wire, in a status and in metrics."""

from typing import NamedTuple

from cuzk.filecoin.registry import Kind


class KindNames(NamedTuple):
    number: int
    status: str
    metric: str


KINDS = {
    Kind.POREP: KindNames(1, "porep-c2", "porep_c2"),
    Kind.SNAP: KindNames(2, "snap-update", "snap_update"),
    Kind.WPOST: KindNames(3, "window-post", "window_post"),
    Kind.WINNING: KindNames(4, "winning-post", "winning_post"),
}
