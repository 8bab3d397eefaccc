"""Miner ids, numbers and commitments in the spellings that Filecoin's tools print."""

import base64
import binascii
import re
from contextlib import suppress

from cuzk.errors import InputError
from cuzk.filecoin.registry import Kind

_KINDS = {
    Kind.POREP: ("porep", "porep-c2", "seal-commit"),
    Kind.SNAP: ("snap", "snap-deals", "snap-update", "update"),
    Kind.WPOST: ("wpost", "window-post", "windowpost", "window"),
    Kind.WINNING: ("winning", "winning-post", "winningpost"),
}

# CID version 1, then the codec and the hash function as varints, then the length.
_CID_PREFIXES = {
    "sealed": bytes.fromhex("01 82e203 81e802 20"),
    "unsealed": bytes.fromhex("01 81e203 9220 20"),
}


def as_text(value: object) -> str:
    """A JSON value as a flag would have it. Some tools write every number with a point."""
    exact = isinstance(value, float) and value.is_integer() and abs(value) < 1 << 53
    return f"{value:.0f}" if exact else str(value)


def require_number(value: object, name: str) -> None:
    if not (type(value) is int and 0 <= value < 1 << 64):
        raise InputError(f"{name} must be a whole number below 2^64, not {value!r:.80}")


def require_bytes32(value: object, name: str) -> None:
    if not (isinstance(value, bytes) and len(value) == 32):
        found = len(value) if isinstance(value, bytes) else type(value).__name__
        raise InputError(f"{name} must be 32 bytes, not {found}")


def parse_kind(text: str) -> Kind:
    for kind, names in _KINDS.items():
        if text.strip().lower().replace("_", "-") in names:
            return kind
    raise InputError(f"unknown proof type {text!r:.80}: expected one of {', '.join(Kind)}")


def parse_number(text: str, what: str) -> int:
    if not re.fullmatch("[0-9]{1,20}", text.strip()) or int(text) >= 1 << 64:
        raise InputError(f"{what} must be a whole number below 2^64, not {text!r:.80}")
    return int(text)


def parse_miner(text: str) -> int:
    """An actor id, bare or as an ID address of any network: 1000, f01000 or t01000."""
    match = re.fullmatch("(?:[ft]0)?([0-9]+)", text.strip().lower())
    if not match:
        raise InputError(
            f"the miner id must be a number or an ID address such as f01000, not {text!r:.80}"
        )
    return parse_number(match[1], "the miner id")


def go_bytes(text: str) -> bytes | None:
    """Read a list of bytes as Go prints it, such as [72 232 55], or with commas."""
    if listed := re.fullmatch(r"\s*+\[([0-9\s,]++)\]\s*+", text):
        with suppress(ValueError):
            return bytes(map(int, listed[1].replace(",", " ").split()))
    return None


def parse_bytes32(text: str, what: str) -> bytes:
    """32 bytes in hex, in padded base64 as Lotus's JSON has them, or as Go prints them."""
    text = text.strip()
    if (listed := go_bytes(text)) is not None:
        require_bytes32(listed, what)
        return listed
    if match := re.fullmatch(r"(?:[0\\][xX])?([0-9a-fA-F]*)", text):
        if len(match[1]) != 64:
            raise InputError(f"{what} must be 64 hex digits, not {len(match[1])}")
        return bytes.fromhex(match[1])
    if re.fullmatch("[A-Za-z0-9+/]{43}=", text):
        return base64.b64decode(text)
    raise InputError(f"{what} must be 32 bytes in hex or base64, not {text!r:.80}")


def parse_commitment(text: str, what: str, *, sealed: bool) -> bytes:
    """A commitment as 32 bytes or as a CID, which must be of the right sort."""
    cid = text.strip().upper()
    if not cid.startswith("BAG") or cid.endswith("="):
        return parse_bytes32(text, what)
    try:
        raw = base64.b32decode(cid[1:] + "=" * (-len(cid[1:]) % 8))
    except (binascii.Error, ValueError):
        raw = b""
    wanted = "sealed" if sealed else "unsealed"
    for sort, prefix in _CID_PREFIXES.items():
        if raw[:-32] == prefix:
            if sort != wanted:
                raise InputError(f"{what} needs the CID of the {wanted} sector, not the {sort} one")
            return raw[-32:]
    raise InputError(f"{what} is not a whole CID of a sector commitment: {text!r:.80}")
