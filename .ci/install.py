"""Install what the project needs, with the extras named, into the Python that runs this.

The extra `gpu` stands for the CuPy that suits this machine, and for nothing without a card.
An environment that already has everything is left as it is, and needs no network.
"""

import ctypes
import subprocess
import sys
import tomllib
from pathlib import Path

ROOT = Path(__file__).parent.parent
CAPABILITY_MAJOR, CAPABILITY_MINOR = 75, 76  # CUdevice_attribute


def cuda_extra() -> str | None:
    try:
        driver = ctypes.CDLL("libcuda.so.1")
    except OSError:
        return None
    version, major, minor = ctypes.c_int(), ctypes.c_int(), ctypes.c_int()
    if (
        driver.cuInit(0)
        or driver.cuDriverGetVersion(ctypes.byref(version))
        or driver.cuDeviceGetAttribute(ctypes.byref(major), CAPABILITY_MAJOR, 0)
        or driver.cuDeviceGetAttribute(ctypes.byref(minor), CAPABILITY_MINOR, 0)
    ):
        return None
    if version.value < 12000:
        print("The NVIDIA driver is older than CUDA 12, so the CPU will prove.", file=sys.stderr)
        return None
    # CUDA 13 compiles for Turing and later only.
    return "cuda13" if version.value >= 13000 and (major.value, minor.value) >= (7, 5) else "cuda12"


def requirements(extras: list[str]) -> list[str]:
    pyproject = tomllib.loads((ROOT / "pyproject.toml").read_text())
    needed = [*pyproject["build-system"]["requires"], "cmake", "ninja"]
    needed += pyproject["project"]["dependencies"]
    for extra in filter(None, (cuda_extra() if name == "gpu" else name for name in extras)):
        needed += pyproject["project"]["optional-dependencies"][extra]
    return needed


def main() -> int:
    needed = requirements(sys.argv[1:])
    pip = [sys.executable, "-m", "pip", "install", "--disable-pip-version-check", "--quiet"]
    offline = subprocess.run([*pip, "--dry-run", "--no-index", *needed], capture_output=True)
    if offline.returncode == 0:
        return 0
    print(f"Installing packages into {sys.prefix}", file=sys.stderr)
    online = subprocess.run([*pip, "--constraint", ROOT / "constraints.txt", *needed])
    if online.returncode:  # Without a network, pip blames the first package and not the absent one.
        print(f"What this environment lacks:\n{offline.stderr.decode()}", file=sys.stderr)
    return online.returncode


if __name__ == "__main__":
    sys.exit(main())
