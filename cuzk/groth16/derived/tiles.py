"""What a derivation's steps share: taking a tile of points from a file, and putting it in one."""

from collections.abc import Callable
from dataclasses import dataclass

from cuzk.backends import point_vectors as vectors
from cuzk.backends.device import Buffer, Bytes, Download
from cuzk.backends.ntt import SCALAR_BYTES
from cuzk.backends.point_vectors import SUM_BYTES
from cuzk.backends.workspace import Workspace
from cuzk.curve import G1_BYTES
from cuzk.groth16.derived.lists import Decoder, PointList, Runs
from cuzk.groth16.derived.work import Place, Work


@dataclass
class Tiles:
    space: Workspace
    decoder: Decoder
    work: Work
    points: int
    """The most of G1 in one tile."""
    spare_bytes: int
    """Of working memory, for a tile and what is done with it."""
    report: Callable[[float], None]
    """Is told how many of the step's units are done."""
    step: int = 0

    def stretches(self, source: PointList, first: int, end: int) -> list[range]:
        """A tile holds half as many points of G2."""
        step = max(1, self.points * G1_BYTES // source.section.point_bytes)
        return [range(at, min(at + step, end)) for at in range(first, end, step)]

    def load(self, source: PointList, piece: Bytes, height: int = 1) -> Buffer:
        """In the caller's scope. The piece has `height` points for each column in turn."""
        points = self.space.take(SUM_BYTES * len(piece))
        with self.space.scope():
            vectors.spread(self.space, self.decoder.put(source, piece), points, height)
        return points

    def scale(self, points: Buffer, lister: str, *arguments: Buffer | int) -> None:
        """By the scalars that this kernel of derive.cu lists."""
        space, count = self.space, points.size // SUM_BYTES
        with space.scope():
            scalars = space.take(SCALAR_BYTES * count)
            space.device.launch(f"derive.{lister}", count, scalars, *arguments)
            vectors.scale(space, points, scalars)

    def store(
        self, source: PointList, target: PointList, runs: Runs, encoded: Buffer | Bytes, done: int
    ) -> None:
        """The step has then done this many units. `source` is the list that it reads them from."""
        download: Download = (
            self.space.device.download(encoded) if isinstance(encoded, Buffer) else lambda: encoded
        )

        def points() -> Bytes:
            self.decoder.require_sound()
            return download()

        self.work.write(target, runs, points, Place(self.step, done), in_place=source is target)
        self.report(done)
