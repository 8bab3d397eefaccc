def launch(
    name: str, items: int, arguments: list[int], grain: int, threads: int, portable: bool = False
) -> None:
    """`portable` leaves AVX-512 unused."""

def vector_kernels() -> list[str]:
    """The kernels that use AVX-512 on this processor."""

def copy(to: int, source: int, size: int, threads: int, /) -> None: ...
