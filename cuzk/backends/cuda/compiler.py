"""Compiles the kernels with NVRTC, and keeps the results under a hash of all that shapes them."""

import hashlib
from contextlib import suppress
from functools import cache
from pathlib import Path

from cuzk.backends.cuda.launch_shapes import Multiprocessor
from cuzk.errors import DeviceError, ResourceError
from cuzk.files import write_atomically

KERNELS = Path(__file__).parents[1] / "kernels"

MODULES = {
    "g1": ("points.cu", "-DGROUP=1"),
    "g2": ("points.cu", "-DGROUP=2"),
    "g1_plain": ("points.cu", "-DGROUP=1", "-DPLAIN_REDUCTION"),
    "g2_plain": ("points.cu", "-DGROUP=2", "-DPLAIN_REDUCTION"),
    "ntt": ("ntt.cu",),
    "tensor_ntt": ("tensor_ntt.cu",),
    "sorting": ("sorting.cu",),
    "matrix": ("matrix.cu",),
    "derive": ("derive.cu",),
    "pairing": ("pairing.cu",),
    "vectors": ("vectors.cu",),
}
AGGREGATING_MODULES = "pairing", "vectors"
PLAIN_MODULES = "g1_plain", "g2_plain"
PROVING_MODULES = "g1", "g2", "ntt", "tensor_ntt", "sorting", "matrix"
"""A card compiles these when it starts, and any other when it is first used."""


@cache
def source_hash() -> str:
    digest = hashlib.sha256()
    for path in sorted([*KERNELS.glob("*.cu"), *KERNELS.glob("*.hpp"), *KERNELS.glob("field/*")]):
        digest.update(path.name.encode() + hashlib.sha256(path.read_bytes()).digest())
    return digest.hexdigest()


def compile_module(module: str, target: Multiprocessor, cache_dir: Path | None = None) -> bytes:
    """Machine code for such a card. Needs CuPy and NVRTC, but no card or driver."""
    from cupy_backends.cuda.libs import nvrtc

    try:
        version = nvrtc.getVersion()
    except RuntimeError as error:
        raise ResourceError(
            f"NVRTC cannot be loaded; install cuzk[cuda12] or cuzk[cuda13]: {error}"
        ) from error
    recipe = repr((source_hash(), MODULES[module][0], _options(module, target), version))
    path = cache_dir and cache_dir / f"{hashlib.sha256(recipe.encode()).hexdigest()}.cubin"
    if path and (cached := _read_sealed(path)):
        return cached
    code, _ = run_nvrtc(module, target)  # Its warnings are for the tests to find.
    if path:
        _write_sealed(path, code)
    return code


def run_nvrtc(module: str, target: Multiprocessor, *extra_options: str) -> tuple[bytes, str]:
    """The machine code and the compiler's log."""
    from cupy_backends.cuda.libs import nvrtc

    file, options = MODULES[module][0], [*_options(module, target), *extra_options]
    program = nvrtc.createProgram((KERNELS / file).read_text("utf-8"), file, [], [])
    try:
        nvrtc.compileProgram(program, [*options, f"--include-path={KERNELS}"])
        # CuPy drops the code's last byte, as if of text.
        return nvrtc.getCUBIN(program) + b"\0", nvrtc.getProgramLog(program)
    except nvrtc.NVRTCError as error:
        log = nvrtc.getProgramLog(program)
        card = f"sm_{target.architecture}"
        raise DeviceError(f"NVRTC cannot compile {file} for {card}: {log}") from error
    finally:
        nvrtc.destroyProgram(program)


def _options(module: str, target: Multiprocessor) -> list[str]:
    card = (
        f"--gpu-architecture=sm_{target.architecture}",
        f"-DSHARED_KIB={target.shared_bytes >> 10}",
    )
    return [*MODULES[module][1:], *card, "--std=c++17"]


def _read_sealed(path: Path) -> bytes | None:
    try:
        sealed = path.read_bytes()
    except OSError:
        return None
    return sealed[32:] if hashlib.sha256(sealed[32:]).digest() == sealed[:32] else None


def _write_sealed(path: Path, code: bytes) -> None:
    with suppress(OSError):  # A cache that can't be written only costs time.
        path.parent.mkdir(parents=True, exist_ok=True)
        write_atomically(path, hashlib.sha256(code).digest() + code)
