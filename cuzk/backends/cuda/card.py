"""An NVIDIA card as a device, through CuPy."""

import ctypes
import logging
import threading
import time
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import cupy
import numpy as np
from cupy_backends.cuda.api import driver, runtime
from numpy.typing import NDArray

from cuzk.backends.cpu import CpuDevice
from cuzk.backends.cuda.compiler import PROVING_MODULES, compile_module
from cuzk.backends.cuda.launch_shapes import OLDEST_ARCHITECTURE, Multiprocessor
from cuzk.backends.device import Argument, Buffer, Bytes, Download, Mark, as_words
from cuzk.errors import DeviceError, DeviceLostError, OutOfMemoryError, ResourceError

log = logging.getLogger(__name__)

_STAGING_BYTES, _STAGING_BUFFERS = 64 << 20, 4
_CLOCK, _MEMORY_CLOCK, _BUS_BITS, _MOST_THREADS, _MOST_SHARED = 13, 36, 37, 39, 81  # cudaDeviceAttr
CYCLES_A_PRODUCT = 9.5  # of a multiprocessor, in Fp
_MOST_ARGUMENTS = 32
_OUT_OF_MEMORY = 2
_CUDA_ERRORS = (runtime.CUDARuntimeError, driver.CUDADriverError)
_thread = threading.local()


@contextmanager
def _explained(doing: str) -> Iterator[None]:
    try:
        yield
    except _CUDA_ERRORS as error:
        if error.status == _OUT_OF_MEMORY:
            raise OutOfMemoryError(f"out of memory while {doing}") from error
        try:
            runtime.deviceSynchronize()  # A fatal error is repeated by every later call.
        except _CUDA_ERRORS:
            raise DeviceLostError(f"the CUDA context was lost while {doing}: {error}") from error
        raise DeviceError(f"CUDA failed while {doing}: {error}") from error


@cache
def _launch_kernel() -> Any:
    """cuLaunchKernel, keeping the GIL. CuPy's call gives it up, and behind a busy Python thread
    each of a partition's thousand launches would wait 5 ms to get it back."""
    function = ctypes.PyDLL("libcuda.so.1").cuLaunchKernel
    function.argtypes = [ctypes.c_void_p, *[ctypes.c_uint] * 7, *[ctypes.c_void_p] * 3]
    return function


@cache
def _copy_async() -> Any:
    """cuMemcpyAsync, likewise: a streamed key is copied in hundreds of pieces. Only for pinned
    memory, since a copy of any other waits."""
    function = ctypes.PyDLL("libcuda.so.1").cuMemcpyAsync
    function.argtypes = [ctypes.c_uint64, ctypes.c_uint64, ctypes.c_size_t, ctypes.c_void_p]
    return function


def _bind(ordinal: int) -> None:
    """Gives this thread a card's context if it has none. CUDA would open one on card 0 instead."""
    if not hasattr(_thread, "bound"):  # Asking the driver each time would give up the GIL.
        if not driver.ctxGetCurrent():
            runtime.setDevice(ordinal)
        _thread.bound = True


class _Allocation:
    def __init__(self, size: int, ordinal: int) -> None:
        self.address, self.ordinal = 0, ordinal
        self.address = runtime.malloc(max(size, 1))

    def __del__(self) -> None:
        with suppress(Exception):  # The context or the interpreter may be gone.
            _bind(self.ordinal)
            runtime.free(self.address)


class Pinned:
    def __init__(self, pages: Buffer, ordinal: int) -> None:
        self.pages, self.ordinal = pages, ordinal
        runtime.hostRegister(pages.address, pages.size, runtime.hostAllocPortable)

    def __del__(self) -> None:
        with suppress(Exception):
            _bind(self.ordinal)
            runtime.hostUnregister(self.pages.address)


@dataclass(frozen=True, slots=True)
class _Clock:
    """An event whose time on the host is known."""

    event: Any
    at: float
    ordinal: int


@dataclass(frozen=True, slots=True)
class _Event:
    event: Any
    clock: _Clock

    def wait(self) -> None:
        with _explained("running kernels"):
            _bind(self.clock.ordinal)
            if not self.event.done:
                self.event.synchronize()

    def time(self) -> float:
        self.wait()
        return self.clock.at + float(cupy.cuda.get_elapsed_time(self.clock.event, self.event)) / 1e3

    def __del__(self) -> None:
        with suppress(Exception):  # CuPy destroys the event next, on this thread.
            _bind(self.clock.ordinal)


@dataclass(frozen=True, slots=True)
class Kernel:
    handle: int
    threads: int
    tiled: bool
    """Whether each item is a block, and not a thread."""
    shared_bytes: int
    """What a launch adds to the shared memory that the kernel declares."""


class OldCardError(ResourceError):
    """The kernels cannot run on it."""


class CudaDevice:
    lanes = 32

    def __init__(
        self, ordinal: int, name: str, host: CpuDevice, cache_dir: Path | None = None
    ) -> None:
        self.ordinal, self.name = ordinal, name
        self._host, self._cache_dir = host, cache_dir
        with _explained(f"opening card {ordinal}"):
            self._properties = runtime.getDeviceProperties(ordinal)
        architecture = 10 * self._properties["major"] + self._properties["minor"]
        if architecture < OLDEST_ARCHITECTURE:
            raise OldCardError(
                f"card {ordinal}, {self.describe()['device']}, is sm_{architecture}; "
                f"cuzk needs sm_{OLDEST_ARCHITECTURE} (Turing) or newer"
            )
        with _explained(f"opening card {ordinal}"):
            clock, memory_clock, bus_bits, threads, shared_bytes = (
                runtime.deviceGetAttribute(attribute, ordinal)
                for attribute in (_CLOCK, _MEMORY_CLOCK, _BUS_BITS, _MOST_THREADS, _MOST_SHARED)
            )
        self.multiprocessor = Multiprocessor(architecture, shared_bytes, threads)
        products = self._properties["multiProcessorCount"] * clock / CYCLES_A_PRODUCT
        self.products_a_second = 1000 * float(products)  # The clocks are in kHz.
        self.bytes_a_product = float(2 * memory_clock * bus_bits / 8 / products)
        self._kernels: dict[str, Kernel] = {}
        self._warned_of_pinning = False
        self._values = (ctypes.c_uint64 * _MOST_ARGUMENTS)()
        self._pointers = (ctypes.c_void_p * _MOST_ARGUMENTS)(
            *(ctypes.addressof(self._values) + 8 * i for i in range(_MOST_ARGUMENTS))
        )

    @property
    def bus_id(self) -> str:
        return "{pciDomainID:08x}:{pciBusID:02x}:{pciDeviceID:02x}.0".format(**self._properties)

    @property
    def tile_bytes(self) -> int:
        return self.multiprocessor.largest_tile_bytes

    @property
    def tensor_cores(self) -> bool:
        return self.multiprocessor.tensor_cores

    def start(self) -> None:
        with ThreadPoolExecutor() as pool, _explained(f"starting {self.name}"):
            codes = pool.map(self._compiled, PROVING_MODULES)
            runtime.setDevice(self.ordinal)
            runtime.free(0)  # Binds the context to this thread.
            self._queue, self._copies, self._idle = (
                cupy.cuda.Stream(non_blocking=True) for _ in range(3)
            )
            self._clock = self._read_clock()
            self._staging = deque(
                (self.allocate_host(_STAGING_BYTES, pinned=True), self.mark())
                for _ in range(_STAGING_BUFFERS)
            )
            self._staged = 0
            loaded = map(driver.moduleLoadData, codes)
            self._modules = dict(zip(PROVING_MODULES, loaded, strict=True))
            self._kernels = {}

    def compile(self, modules: Sequence[str]) -> None:
        with ThreadPoolExecutor() as pool:
            list(pool.map(self._compiled, (each for each in modules if each not in self._modules)))

    def use_threads(self, threads: int | None) -> None:
        self._host.use_threads(threads)

    def describe(self) -> dict[str, str]:
        version = runtime.driverGetVersion()
        return {
            "backend": "cuda",
            "device": self._properties["name"].decode(),
            "driver": f"CUDA {version // 1000}.{version % 1000 // 10}",
        }

    def memory(self) -> tuple[int, int]:
        # Going back to a thread's earlier card, as CuPy's Device does, would open card 0.
        with _explained("measuring memory"):
            earlier = driver.ctxGetCurrent()
            runtime.setDevice(self.ordinal)
            try:
                free, total = runtime.memGetInfo()
            finally:
                if earlier:
                    driver.ctxSetCurrent(earlier)
        return free, total

    def resident_threads(self, kernel: str) -> int:
        found = self._kernel(kernel)
        shape = found.handle, found.threads, found.shared_bytes
        blocks = driver.occupancyMaxActiveBlocksPerMultiprocessor(*shape)
        return int(blocks * found.threads * self._properties["multiProcessorCount"])

    def allocate(self, size: int) -> Buffer:
        with _explained(f"allocating {size:,} bytes on {self.name}"):
            allocation = _Allocation(size, self.ordinal)
        return Buffer(allocation.address, size, allocation)

    def allocate_host(self, size: int, pinned: bool) -> Buffer:
        pages = self._host.allocate(size)
        if not pinned or not size:
            return pages
        # Pinning pages that threads have touched is ten times quicker than allocating them pinned.
        self._host.launch("sorting.fill", size // 16, pages, 0)
        try:
            return Buffer(pages.address, size, Pinned(pages, self.ordinal))
        except _CUDA_ERRORS as error:
            self._go_on_unpinned(error)
            return pages

    def launch(self, kernel: str, items: int, *arguments: Argument) -> None:
        if not items:
            return
        found = self._kernel(kernel)
        self._values[: 1 + len(arguments)] = [items, *as_words(arguments)]
        blocks = items if found.tiled else -(-items // found.threads)
        shape = (blocks, 1, 1, found.threads, 1, 1, found.shared_bytes)
        if status := _launch_kernel()(found.handle, *shape, self._queue.ptr, self._pointers, None):
            with _explained(f"launching {kernel}"):
                raise driver.CUDADriverError(status)

    def upload(self, to: Buffer, array: NDArray[Any]) -> None:
        source = Buffer.of(array)
        for start in range(0, source.size, _STAGING_BYTES):
            size = min(_STAGING_BYTES, source.size - start)
            stage = self._stage(size)
            self._host.copy(stage, source.part(start, size))
            self._copy(to.part(start, size), stage, self._queue)

    def download(self, source: Buffer) -> Download:
        try:
            memory = cupy.cuda.alloc_pinned_memory(max(source.size, 1))
        except _CUDA_ERRORS as error:
            self._go_on_unpinned(error)
            memory = bytearray(source.size)
        array = np.frombuffer(memory, np.uint8, source.size)
        self._copy(Buffer.of(array), source, self._queue)
        copied = self.mark()

        def result() -> Bytes:
            copied.wait()
            return array

        return result

    def transfer(self, to: Buffer, source: Buffer, after: Mark) -> Mark:
        return self.gather(to, [source], after)

    def gather(self, to: Buffer, sources: Iterable[Buffer], after: Mark) -> Mark:
        self._hold(self._copies, after)
        for source in sources:
            self._copy(to, source, self._copies)
            to = to.part(source.size)
        return self._record(self._copies)

    def follow(self, mark: Mark) -> None:
        self._hold(self._queue, mark)

    def mark(self) -> Mark:
        return self._record(self._queue)

    def _go_on_unpinned(self, refusal: Exception) -> None:
        """Some hosts limit pinning or lack it, as WSL and some virtual machines do. Copies work
        without it, unless the refusal came from a context that is lost."""
        with _explained("pinning memory"):
            runtime.deviceSynchronize()
        if not self._warned_of_pinning:
            self._warned_of_pinning = True
            log.warning(
                "Memory cannot be pinned (%s), so copies to %s will be slower.", refusal, self.name
            )

    def _compiled(self, module: str) -> bytes:
        return compile_module(module, self.multiprocessor, self._cache_dir)

    def _kernel(self, name: str) -> Kernel:
        if name not in self._kernels:
            module, function = name.split(".")
            with _explained(f"loading {name}"):
                if module not in self._modules:
                    self._modules[module] = driver.moduleLoadData(self._compiled(module))
                handle = driver.moduleGetFunction(self._modules[module], function)
                self._kernels[name] = kernel = self._shape(name, handle)
                limit = driver.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
                driver.funcSetAttribute(handle, limit, kernel.shared_bytes)
        return self._kernels[name]

    def _shape(self, name: str, handle: int) -> Kernel:
        threads = driver.funcGetAttribute(driver.CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK, handle)
        tile_bytes = self.multiprocessor.tile_bytes(name)
        return Kernel(handle, threads, bool(tile_bytes), tile_bytes)

    def _stage(self, size: int) -> Buffer:
        """Pinned memory that no queued copy still reads."""
        if self._staged + size > _STAGING_BYTES:
            self._staging.append((self._staging.popleft()[0], self.mark()))
            self._staging[0][1].wait()
            self._staged = 0
        self._staged += size
        return self._staging[0][0].part(self._staged - size, size)

    def _copy(self, to: Buffer, source: Buffer, stream: Any) -> None:
        if source.size:
            target = to.part(0, source.size).address
            with _explained("copying"):
                if not isinstance(source.owner, Pinned):
                    kind = runtime.memcpyDefault
                    runtime.memcpyAsync(target, source.address, source.size, kind, stream.ptr)
                elif status := _copy_async()(target, source.address, source.size, stream.ptr):
                    raise driver.CUDADriverError(status)

    def _hold(self, stream: Any, mark: Mark) -> None:
        assert isinstance(mark, _Event)
        with _explained("ordering copies"):
            stream.wait_event(mark.event)

    def _record(self, stream: Any) -> _Event:
        with _explained("recording an event"):
            if time.monotonic() - self._clock.at > 60:  # CUDA's intervals are single precision.
                self._clock = self._read_clock()
            return _Event(stream.record(cupy.cuda.Event(block=True)), self._clock)

    def _read_clock(self) -> _Clock:
        event = self._idle.record(cupy.cuda.Event())
        while not event.done:
            pass
        return _Clock(event, time.monotonic(), self.ordinal)
