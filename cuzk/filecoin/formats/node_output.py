"""What Lotus and Curio print, as objects: JSON, CBOR, log lines, status tables and psql's rows."""

import json
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any

from cuzk.errors import InputError
from cuzk.filecoin.formats.go_values import from_cbor, from_print
from cuzk.filecoin.formats.spelling import go_bytes
from cuzk.filecoin.formats.wrapping import decode_base64

Fields = dict[str, Any]

_FIELD_LINE = re.compile(r"^[ \t]*+(\w++):[ \t]*+(.*+(?:\n[0-9a-f]++$)*+)", re.MULTILINE)
"""A line of `lotus-miner sectors status`. A terminal may have wrapped its hex."""
_SYSCALL = re.compile(
    r"Verif r:(?P<SealedCID>\w+); d:(?P<UnsealedCID>\w+); m:(?P<Miner>\w+); t:(?P<Ticket>\w+); "
    r"s:(?P<Seed>\w+); N:(?P<Number>\w+); p:(?P<Proof>\w+)"
)
"""The chain daemon logs this for each seal that it verifies."""
_WINNING = (
    re.compile(r"Computing WinningPoSt ;(?P<sectors>\[[^]]*+\]); (?P<randomness>\[[^]]*+\])"),
    re.compile(r"invalid winning post \(block: \w+, (?P<randomness>\w+); (?P<sectors>\[[^]]*+\])"),
)
"""A miner logs the first for each block that it wins, and a daemon the second for a bad one."""
_SECTOR = re.compile(r"\{(?:SealProof:)?([0-9]{1,2}) (?:SectorNumber:)?([0-9]+) [^{}]*?(bag\w+)\}")
_SECTOR_SIZES = 5
"""Seal types go through the sizes again and again, in the order of WinningPoSt's five types."""
_LONG_WORD = re.compile(r"[0-9A-Za-z+/=]{256,}+")
_PARAMETERS = ("params", "proof_params")
_JSON_OBJECT = re.compile(r'\{\s*+"')
_SNAP_EVENT = "SectorProveReplicaUpdate"
_COLOURS = re.compile(r"\x1b\[[0-9;]*m")
_LISTS_OF_SECTORS = {"challengedsectors", "infos", "sectoractivations", "sectorupdates", "pieces"}
_DEEPEST = 16


def printed_objects(text: str) -> list[Any]:
    """Return the objects in a command's output or a log, whatever other words surround them."""
    text = _COLOURS.sub("", text).replace("\r\n", "\n")
    found = [*_in_braces(text), *_field_lines(text), *_psql_rows(text), *_winning_posts(text)]
    found += [each.groupdict() for each in _SYSCALL.finditer(text)]
    if whole := from_cbor(spelled_bytes(text) or b""):
        return [whole]
    # A trace prints each message's parameters as one word among others.
    words = () if found else _LONG_WORD.findall(text)
    return found or [each for word in words if (each := from_cbor(spelled_bytes(word) or b""))]


def objects_in(value: Any, depth: int = 0) -> Iterator[Fields]:
    """Yield every object within the value, with its keys in lower case, since Go ignores case.

    This opens a message's parameters and quoted log lines, but not a list of sectors.
    """
    if depth > _DEEPEST:
        return
    if isinstance(value, str) and "{" in value:
        value = printed_objects(value)
    if isinstance(value, list):
        for each in value:
            if isinstance(each, dict | list | str):
                yield from objects_in(each, depth + 1)
    elif isinstance(value, dict):
        fields = lowered(value)
        for name in _PARAMETERS:
            if isinstance(fields.get(name), str | bytes):
                fields[name] = from_cbor(spelled_bytes(fields[name]) or b"")
        if _SNAP_EVENT in str(fields.get("kind")) and isinstance(fields.get("message"), str):
            fields["message"] = f"{_SNAP_EVENT} {fields['message']}"
        yield fields
        inner = [each for name, each in fields.items() if name not in _LISTS_OF_SECTORS]
        yield from objects_in(inner, depth + 1)


def lowered(document: Mapping[str, Any]) -> Fields:
    return {str(key).lower(): value for key, value in document.items()}


def spelled_bytes(value: Any) -> bytes | None:
    """Read bytes in hex, in base64 or as a list of numbers. Return None for anything else."""
    if isinstance(value, bytes):
        return value
    if isinstance(value, list):
        value = str(value)
    if not isinstance(value, str):
        return None
    if (listed := go_bytes(value)) is not None:
        return listed
    text = "".join(value.split()).strip("\"'")
    with suppress(ValueError, InputError):
        if digits := re.fullmatch(r"(?:[0\\][xX])?([0-9a-fA-F]*)", text):
            return bytes.fromhex(digits[1])
        return decode_base64(text.replace(r"\/", "/"), "").tobytes()
    return None


def _in_braces(text: str) -> Iterator[Any]:
    decoder, end = json.JSONDecoder(strict=False), 0
    while (start := text.find("{", end)) >= 0:
        before = text[end:start].rpartition("\n")[2]
        try:
            if _JSON_OBJECT.match(text, start):
                value, end = decoder.raw_decode(text, start)
            else:
                value, end = from_print(text, start)
        except (ValueError, RecursionError):
            end = text.find("\n", start) + 1 or len(text)
            continue
        # Both of a sector's proofs are called Proof in its log, and only the event tells which.
        if _SNAP_EVENT in before and value and isinstance(value.get("User"), dict):
            value = {"ReplicaUpdateProof": value["User"].get("Proof")}
        if value:
            yield value


def _field_lines(text: str) -> Iterator[Fields]:
    is_status = "CIDcommR:" in text or "Sector On Chain Info" in text
    for name, rest in _FIELD_LINE.findall(text):
        value = rest.replace("\n", "").strip()
        if "{" in value or value in ("", "<nil>"):
            continue
        if name.isdecimal():  # `lotus state sectors` prints a number and a CID on each line.
            yield {"SectorNumber": name, "SealedCID": value}
        elif is_status and name == "SealProof" and re.fullmatch("[0-9a-f]{1,2}", value):
            yield {name: int(value, 16)}  # Lotus prints this one number in hex.
        else:
            yield {"porep_proof" if is_status and name == "Proof" else name: value}


def _winning_posts(text: str) -> Iterator[Fields]:
    for line in (found for pattern in _WINNING for found in pattern.finditer(text)):
        if sectors := _SECTOR.findall(line["sectors"]):
            yield {
                "PoStProof": int(sectors[0][0]) % _SECTOR_SIZES,
                "Randomness": line["randomness"],
                "ChallengedSectors": [{"SectorNumber": n, "SealedCID": c} for _, n, c in sectors],
            }


def _psql_rows(text: str) -> Iterator[Fields]:
    """Read Curio's database as psql and ysqlsh print it: expanded, or as a table."""
    for record in re.split(r"^-\[ RECORD .*", text, flags=re.MULTILINE)[1:]:
        pairs = re.findall(r"^(\w++) *+\|(.*)", record, re.MULTILINE)
        yield {name: value.strip() for name, value in pairs}
    for header, rows in re.findall(r"^(.*+)\n-++(?:\+-++)*+\n((?: .*+\n?)++)", text, re.MULTILINE):
        names = [each.strip() for each in header.split("|")]
        for row in rows.splitlines():
            yield dict(zip(names, map(str.strip, row.split("|")), strict=False))
