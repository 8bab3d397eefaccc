"""A Groth16 prover for Filecoin. What is exported here is the whole public API."""

from typing import TYPE_CHECKING, Any

from cuzk.errors import (
    CancelledError,
    CuzkError,
    DeviceError,
    DeviceLostError,
    InputError,
    InvalidProofError,
    KeyFileError,
    OutOfMemoryError,
    ResourceError,
)

if TYPE_CHECKING:
    from cuzk.api import (
        ChainData,
        Proof,
        Prover,
        Request,
        read_chain_data,
        read_request,
        read_sectors,
        sample,
        verify,
        write_request,
    )

__all__ = [
    "CancelledError",
    "ChainData",
    "CuzkError",
    "DeviceError",
    "DeviceLostError",
    "InputError",
    "InvalidProofError",
    "KeyFileError",
    "OutOfMemoryError",
    "Proof",
    "Prover",
    "Request",
    "ResourceError",
    "read_chain_data",
    "read_request",
    "read_sectors",
    "sample",
    "verify",
    "write_request",
]


def __getattr__(name: str) -> Any:
    """Every command imports this package, and most need no prover."""
    if name in __all__:
        from cuzk import api

        return getattr(api, name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
