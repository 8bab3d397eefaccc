"""How kernels are shaped to fill a card's multiprocessors."""

from dataclasses import dataclass

OLDEST_ARCHITECTURE = 75
_FIRST_WITH_BYTE_MATRICES = 80
_REGISTERS, _REGISTER_UNIT, _SHARED_UNIT = 2**16, 8, 128

# As in the kernels' sources.
_TILE_BYTES = {"ntt": 64 << 10, "tensor_ntt": 49_312, "sorting": 64 << 10}
_COUNTER_BYTES = 32 << 10


@dataclass(frozen=True)
class Multiprocessor:
    """The attributes of a card that decide how its kernels are compiled and launched."""

    architecture: int
    shared_bytes: int
    threads: int

    @property
    def tensor_cores(self) -> bool:
        """Whether it has the ones that our kernels use. Turing's take smaller matrices."""
        return self.architecture >= _FIRST_WITH_BYTE_MATRICES

    @property
    def reserved_bytes(self) -> int:
        """The shared memory that the driver adds to each block's."""
        return 1024 if self.architecture >= 80 else 0

    @property
    def largest_tile_bytes(self) -> int:
        return self.shared_bytes - self.reserved_bytes

    def tile_bytes(self, kernel: str) -> int:
        """The shared memory of a kernel whose items are blocks. For any other it is zero."""
        if kernel == "sorting.list_pass":
            return self.largest_tile_bytes
        if kernel == "sorting.count_pass":
            return _COUNTER_BYTES
        return _TILE_BYTES[kernel.partition(".")[0]] if kernel.endswith("_pass") else 0

    def resident_blocks(self, threads: int, registers: int, shared_bytes: int) -> int:
        """How many blocks fit at once, each with these threads, registers a thread and bytes."""
        registers = -(-registers // _REGISTER_UNIT) * _REGISTER_UNIT
        shared_bytes = -(-(shared_bytes + self.reserved_bytes) // _SHARED_UNIT) * _SHARED_UNIT
        by_memory = self.shared_bytes // max(shared_bytes, 1)
        return min(self.threads // threads, _REGISTERS // (threads * registers), by_memory)


PUBLISHED = {
    each.architecture: each
    for each in (
        Multiprocessor(75, 64 << 10, 1024),
        Multiprocessor(80, 164 << 10, 2048),
        Multiprocessor(86, 100 << 10, 1536),
        Multiprocessor(89, 100 << 10, 1536),
        Multiprocessor(90, 228 << 10, 2048),
        Multiprocessor(100, 228 << 10, 2048),
        Multiprocessor(120, 100 << 10, 1536),
    )
}
"""By NVIDIA's tables, for compiling without a card. A real card is asked for its own."""
