"""A request for a proof, unparsed: how it is stored, and how it is read from files and flags."""

import hashlib
import os
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sized
from dataclasses import dataclass, field
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from cuzk.errors import InputError
from cuzk.filecoin.formats.files import Unreadable, read_files
from cuzk.filecoin.formats.spelling import (
    as_text,
    parse_bytes32,
    parse_commitment,
    parse_kind,
    parse_miner,
    parse_number,
    require_bytes32,
    require_number,
)
from cuzk.filecoin.formats.wrapping import MAX_BYTES, Json, String, decode_base64, plain, unwrap
from cuzk.filecoin.registry import Kind, proof_type

MAX_PAYLOADS = 100_000

_NAMED = 16
_STEP = 1 << 20
"""Bytes that are copied or searched in one hold of the GIL."""
_VERSION_KEY, _VERSION = "cuzk_request", 1
_NUMBERS = ("registered_proof", "miner_id", "sector_number")
_BYTE_STRINGS = ("randomness", "comm_r_old", "comm_r_new", "comm_d_new")
_PARSERS: dict[str, Callable[[str], Any]] = {
    "kind": parse_kind,
    "registered_proof": partial(parse_number, what="the registered proof"),
    "miner_id": parse_miner,
    "sector_number": partial(parse_number, what="the sector number"),
    "randomness": partial(parse_bytes32, what="the randomness"),
    "comm_r_old": partial(parse_commitment, what="comm_r_old", sealed=True),
    "comm_r_new": partial(parse_commitment, what="comm_r_new", sealed=True),
    "comm_d_new": partial(parse_commitment, what="comm_d_new", sealed=False),
    "deadline": str,  # A duration counts from the submission, so it is read then.
}


@dataclass(frozen=True)
class Request:
    """A caller's bytes and public data. `load_statement` parses and checks them."""

    kind: Kind
    payloads: tuple[bytes, ...] = field(repr=False)
    """One C1 in any wrapping, or the bincode of each of PoSt's sectors or Snap's partitions."""
    registered_proof: int | None = None
    miner_id: int | None = None
    sector_number: int | None = None
    randomness: bytes | None = None
    comm_r_old: bytes | None = None
    comm_r_new: bytes | None = None
    comm_d_new: bytes | None = None
    sources: tuple[str, ...] = field(default=(), compare=False, repr=False)
    """What messages call the payloads, if they came from files."""
    deadline: str | None = field(default=None, compare=False, kw_only=True)
    """As `cuzk submit --deadline` takes it. It is no part of what is proved, or stored."""

    def __post_init__(self) -> None:
        object.__setattr__(self, "kind", parse_kind(str(self.kind)))
        if isinstance(self.payloads, Iterator):
            object.__setattr__(self, "payloads", tuple(self.payloads))
        if not (
            isinstance(self.payloads, Iterable) and all(isinstance(p, bytes) for p in self.payloads)
        ):
            raise InputError("a request's payloads must be a sequence of bytes objects")
        object.__setattr__(self, "payloads", tuple(self.payloads))
        _require_within_limits(len(self.payloads), sum(map(len, self.payloads)))
        if not isinstance(self.deadline, str | None):
            raise InputError("a request's deadline must be text, such as 90m or 2026-03-01T06:00Z")
        for name, value in self._public_data().items():
            (require_number if name in _NUMBERS else require_bytes32)(value, name)

    def source(self, position: int) -> str:
        if position < len(self.sources):
            return self.sources[position]
        return "the C1" if self.kind is Kind.POREP else f"vanilla proof {position}"

    @property
    def file_names(self) -> tuple[str, ...]:
        """Of the files that it came from, without their folders."""
        files = dict.fromkeys(re.sub(r"\[[0-9]+\]$", "", source) for source in self.sources)
        return tuple(file.rpartition(os.sep)[2] for file in files)

    @cached_property
    def digest(self) -> str:
        """A hash of the request as it was spelled. `Statement.digest` ignores spelling."""
        content = hashlib.sha256(self._first_line())
        for payload in self.payloads:
            content.update(payload)
        return content.hexdigest()

    def to_bytes(self) -> bytes:
        """A line of JSON with the version, the public data and the payloads' sizes; then those."""
        return b"".join([self._first_line(), *self.payloads])

    @classmethod
    def from_bytes(cls, data: bytes) -> "Request":
        at = data.find(b"\n") + 1
        header = unwrap(data[:at], "the stored request's first line")
        if not (isinstance(header, Json) and _is_request(header.value)):
            raise InputError("this is not a stored request")
        values, sizes = _read_header(header.value, "the stored request"), header.value.get("sizes")
        if not (
            isinstance(sizes, list)
            and all(type(size) is int and size >= 0 for size in sizes)
            and at + sum(sizes) == len(data)
        ):
            raise InputError("the stored request is damaged: its length is wrong")
        return cls(payloads=tuple([cut(data, at, at := at + size) for size in sizes]), **values)

    def _public_data(self) -> dict[str, Any]:
        values = {name: getattr(self, name) for name in (*_NUMBERS, *_BYTE_STRINGS)}
        return {name: value for name, value in values.items() if value is not None}

    def _header(self) -> dict[str, Any]:
        values = self._public_data()
        spelled = {name: values[name].hex() for name in _BYTE_STRINGS if name in values}
        return {_VERSION_KEY: _VERSION, "kind": self.kind.value} | values | spelled

    def _first_line(self) -> bytes:
        sizes = [len(payload) for payload in self.payloads]
        return msgspec.json.encode(self._header() | {"sizes": sizes}) + b"\n"


def write_request(request: Request, path: str | os.PathLike[str]) -> None:
    """Write one file that holds the whole request. A C1 that needs no flags is written as it is."""
    header = request._header() | ({"deadline": request.deadline} if request.deadline else {})
    bare = request == Request(Kind.POREP, request.payloads[:1]) and not request.deadline
    if bare and request.payloads:
        content = request.payloads[0]
    else:
        payloads = list(map(bytes, request.payloads))  # msgspec refuses the subclass Unreadable.
        content = msgspec.json.encode(header | {"vanilla_proofs": payloads})
    try:
        Path(path).write_bytes(content)
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror}") from None


def read_request(paths: Iterable[str | os.PathLike[str]], **flags: str | None) -> Request:
    """Read input files, and flags named after `Request`'s fields and spelled as users do.

    A flag overrides what a request file says. Without either, the kind is PoRep.
    """
    return request_of_files(read_files(paths), **flags)


def request_of_files(files: Iterable[tuple[str, bytes]], **flags: str | None) -> Request:
    """WindowPoSt's unreadable files stay among its payloads, to be named with its bad sectors."""
    given = {name: str(text) for name, text in flags.items() if text is not None}
    named = not given.get("registered_proof", "0").strip().lstrip("-+")[:1].isdigit()
    type_name = given.pop("registered_proof").strip() if named else None
    flagged = {name: _PARSERS[name](text) for name, text in given.items()}

    values: dict[str, Any] = {}
    payloads: list[tuple[str, bytes]] = []
    size = 0
    for source, data in files:
        try:
            stated, found = _read_file(source, data, flagged.get("kind", Kind.POREP))
        except InputError as error:
            stated, found = {}, [(source, Unreadable.of(error, data))]
        for name in (values.keys() & stated.keys()) - flagged.keys():
            if values[name] != stated[name]:
                raise InputError(
                    f"{source} has another {name} than the files before it. These files are read "
                    "as one request; for a batch of several, use `cuzk submit --each` or the inbox"
                )
        values |= stated
        payloads += found
        size += sum(len(payload) for _, payload in found)
        _require_within_limits(len(payloads), size)
    unread = [data.reason for _, data in payloads if isinstance(data, Unreadable)]
    if unread and (len(payloads) == 1 or (values | flagged).get("kind") is not Kind.WPOST):
        more = f" (and {len(unread) - _NAMED} more)" * (len(unread) > _NAMED)
        raise InputError("; ".join(unread[:_NAMED]) + more)
    if "kind" in values and flagged.get("kind", values["kind"]) is not values["kind"]:
        raise InputError(f"the input is a {values['kind']} request, not {flagged['kind']}")
    values = {"kind": Kind.POREP} | values | flagged
    if type_name is not None:
        values["registered_proof"] = proof_type(values["kind"], type_name).number
    sources = tuple(source for source, _ in payloads)
    return Request(payloads=tuple(data for _, data in payloads), sources=sources, **values)


def _read_file(
    source: str, data: bytes, kind: Kind
) -> tuple[dict[str, Any], list[tuple[str, bytes]]]:
    """The public data that a file states, and its payloads with their names."""
    if isinstance(data, Unreadable):
        return {}, [(source, data)]
    raw = np.frombuffer(data, np.uint8)
    if (content := plain(raw, source)) is not raw:
        data = content.tobytes()
    if kind is Kind.POREP and not _has(data, _VERSION_KEY.encode()):
        return {}, [(source, data)]
    if data.startswith(b'{"%s"' % _VERSION_KEY.encode()) and b'"sizes":' in data[:1000]:
        stored = Request.from_bytes(data)
        stated = {"kind": stored.kind} | stored._public_data()
        return stated, [
            (_entry(source, i, stored.payloads), p) for i, p in enumerate(stored.payloads)
        ]

    document = unwrap(data, source)
    if not isinstance(document, Json):
        return {}, [(source, document.tobytes())]
    stated, entries = {}, document.value
    if _is_request(entries):
        stated, entries = _read_header(entries, source), entries.get("vanilla_proofs")
    if not (isinstance(entries, list) and all(isinstance(entry, String) for entry in entries)):
        raise InputError(f"{source} is JSON, but not a list of base64 strings, as {kind} needs")
    _require_within_limits(len(entries))
    names = [_entry(source, i, entries) for i in range(len(entries))]
    return stated, [(n, decode_base64(e, n).tobytes()) for n, e in zip(names, entries, strict=True)]


def cut(data: bytes, start: int, end: int) -> bytes:
    """A slice holds the GIL for as long as it copies, but a large join lets go of it."""
    return b"".join([data[at : min(at + _STEP, end)] for at in range(start, end, _STEP)])


def _has(data: bytes, word: bytes) -> bool:
    steps = range(0, len(data), _STEP)
    return any(data.find(word, at, at + _STEP + len(word)) >= 0 for at in steps)


def _require_within_limits(payloads: int, size: int = 0) -> None:
    if payloads > MAX_PAYLOADS or size > MAX_BYTES:
        raise InputError(
            f"a request may have at most {MAX_PAYLOADS} vanilla proofs, "
            f"of {MAX_BYTES >> 30} GiB in all"
        )


def _entry(source: str, position: int, entries: Sized) -> str:
    return source if len(entries) == 1 else f"{source}[{position}]"


def _is_request(value: Any) -> bool:
    return isinstance(value, dict) and _VERSION_KEY in value


def _read_header(header: Mapping[str, Any], source: str) -> dict[str, Any]:
    version = parse_number(as_text(header[_VERSION_KEY]), f"{source}: {_VERSION_KEY}")
    if version != _VERSION:
        raise InputError(
            f"{source} has format version {version}, and this release reads only {_VERSION}"
        )
    for name in sorted(header.keys() - {_VERSION_KEY, "sizes", "vanilla_proofs", *_PARSERS}):
        raise InputError(f"{source} has an unknown key {name!r:.80}")
    if header.get("kind") is None:
        raise InputError(f"{source} does not state its kind")
    stated = (name for name in _PARSERS if header.get(name) is not None)
    try:
        return {name: _PARSERS[name](as_text(header[name])) for name in stated}
    except InputError as error:
        raise InputError(f"{source}: {error}") from None
