"""How the ledger and the store fail."""

from cuzk.errors import CuzkError


class StorageError(CuzkError):
    """The ledger or the store cannot be used just now."""


class DamagedError(CuzkError):
    """What was read is not what was written."""
