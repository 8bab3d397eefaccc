"""Every failure that cuzk reports on purpose."""

from typing import Any


class CuzkError(Exception):
    """A failure whose message names its cause and is fit to show to an operator."""


class InputError(CuzkError):
    """The request or a setting is wrong. Trying again cannot help."""

    bad_sectors: tuple[dict[str, Any], ...] = ()
    """Of a PoSt or an aggregate: each one's `sector_number` (or None), `source` and `error`."""


class KeyFileError(InputError):
    """A key file is missing, damaged, for another circuit or not trusted."""


class ResourceError(CuzkError):
    """The work can never fit this machine or its budgets."""


class InvalidProofError(CuzkError):
    """A finished proof did not verify although its input was good."""


class DeviceError(CuzkError):
    """A device failed. Trying again may help."""


class OutOfMemoryError(DeviceError):
    """An allocation failed. Smaller chunks may fit."""


class DeviceLostError(DeviceError):
    """The CUDA context is gone. Only a new process can use the card again."""


class CancelledError(CuzkError):
    """The job was cancelled."""
