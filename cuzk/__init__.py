"""A Groth16 prover for Filecoin. What is exported here is the whole public API."""

from importlib import import_module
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
    from cuzk.jobs.client import Client as Client
    from cuzk.jobs.client import JobHandle as JobHandle
    from cuzk.tasks.prove_task import prove_task as prove_task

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
_BY_NAME = {"Client": "jobs.client", "JobHandle": "jobs.client", "prove_task": "tasks.prove_task"}
"""Public too, but `import *` leaves them out: they load SQLAlchemy or Prefect."""


def __getattr__(name: str) -> Any:
    """Every command imports this package, and most need no prover."""
    if name in __dir__():
        return getattr(import_module(f"cuzk.{_BY_NAME.get(name, 'api')}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__all__, *_BY_NAME]
