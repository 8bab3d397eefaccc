def first_damaged(points: bytes, point_bytes: int, threads: int, /) -> int:
    """The index of the first point that is not a finite point of its curve, or -1."""
