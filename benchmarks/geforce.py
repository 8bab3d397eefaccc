"""`python -m benchmarks.geforce ARGUMENTS` is `cuzk`, on a Hopper card that imitates a GeForce.

The imitation has an RTX 4090's shared memory, bus and choice of additions. Its multipliers, tensor
cores, caches and memory stay those of the real card.
"""

from dataclasses import replace
from pathlib import Path
from typing import Any

from cupy_backends.cuda.api import driver

from cuzk.__main__ import main
from cuzk.backends.cpu import CpuDevice
from cuzk.backends.cuda import card as cuda
from cuzk.backends.cuda.launch_shapes import PUBLISHED
from cuzk.backends.device import Buffer

_ADA = PUBLISHED[89]
_BYTES_A_PRODUCT = 1008e9 / (128 * 2.52e9 / cuda.CYCLES_A_PRODUCT)
"""From a 4090's published bandwidth, multiprocessors and boost clock."""


class ImitatedGeForce(cuda.CudaDevice):
    def __init__(
        self, ordinal: int, name: str, host: CpuDevice, cache_dir: Path | None = None
    ) -> None:
        super().__init__(ordinal, name, host, cache_dir)
        self._real = self.multiprocessor
        self.multiprocessor = replace(_ADA, architecture=self._real.architecture)
        self.bytes_a_product = _BYTES_A_PRODUCT

    def describe(self) -> dict[str, str]:
        """Another name keeps its tuning and its history apart from the real card's."""
        facts = super().describe()
        return facts | {"device": f"{facts['device']} imitating a GeForce"}

    def _shape(self, name: str, handle: int) -> cuda.Kernel:
        """Pads the shared memory until no more blocks fit than on sm_89."""
        kernel = super()._shape(name, handle)
        registers = driver.funcGetAttribute(driver.CU_FUNC_ATTRIBUTE_NUM_REGS, handle)
        declared = driver.funcGetAttribute(driver.CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES, handle)
        size = declared + kernel.shared_bytes
        blocks = _ADA.resident_blocks(kernel.threads, registers, size)
        while self._real.resident_blocks(kernel.threads, registers, size) > blocks:
            size += 128
        return replace(kernel, shared_bytes=size - declared)

    def _copy(self, to: Buffer, source: Buffer, stream: Any) -> None:
        """Whatever comes from pinned memory crosses the bus twice, as PCIe 4 has half the speed."""
        for _ in range(2 if isinstance(source.owner, cuda.Pinned) else 1):
            super()._copy(to, source, stream)


if __name__ == "__main__":
    setattr(cuda, "CudaDevice", ImitatedGeForce)  # noqa: B010
    main()
