"""The reference's serialised types, described once for bincode and JSON.

A circuit fixes the length of every list, so a type's bincode has a fixed layout, and each of its
fields is a strided array over the raw bytes.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cuzk.filecoin.elements import Mask, outside_field

Bytes = NDArray[np.uint8]

_MOST_PLAUSIBLE = 1 << 24


@dataclass(frozen=True)
class Bytes32:
    in_field: bool
    size = 32


ELEMENT, OPAQUE = Bytes32(in_field=True), Bytes32(in_field=False)


@dataclass(frozen=True)
class Number:
    size: int
    below: int = 1 << 64


@dataclass(frozen=True)
class List:
    item: "Type"
    length: int
    of: str = ""
    """What messages call an item. Its fields' names then start afresh."""

    @property
    def size(self) -> int:
        return 8 + self.length * self.item.size


@dataclass(frozen=True)
class Struct:
    fields: Mapping[str, "Type"]
    markers: tuple[str, ...] = ()
    """Keys that are null in JSON and absent from bincode."""

    @property
    def size(self) -> int:
        return sum(item.size for item in self.fields.values())


@dataclass(frozen=True)
class Wrapper:
    """An object with one key in JSON. An enum's variant also has a tag in bincode."""

    key: str
    item: "Type"
    tag: int | None = None

    @property
    def size(self) -> int:
        return self.item.size + (0 if self.tag is None else 4)


Type = Bytes32 | Number | List | Struct | Wrapper


@dataclass(frozen=True)
class Place:
    """Where all the instances of a part of a type lie, and what to call them."""

    name: str = ""
    offset: int = 0
    shape: tuple[int, ...] = ()
    strides: tuple[int, ...] = ()
    context: str = ""
    path: str = ""

    def parts(self, struct: Struct) -> Iterator[tuple[str, Type, "Place"]]:
        offset = self.offset
        for key, item in struct.fields.items():
            name, path = (f"{stem}.{key}".lstrip(".") for stem in (self.name, self.path))
            yield key, item, replace(self, name=name, path=path, offset=offset)
            offset += item.size

    def items(self, items: List) -> "Place":
        shape, strides = (*self.shape, items.length), (*self.strides, items.item.size)
        inner = replace(self, offset=self.offset + 8, shape=shape, strides=strides)
        axis = f"{{{len(self.shape)}}}"
        if items.of:
            return replace(inner, name="", context=f"{self.context}{items.of} {axis}, ", path="")
        return replace(inner, path=f"{self.path}[{axis}]")

    def describe(self, index: tuple[int, ...]) -> str:
        return (self.context + self.path).format(*index).rstrip(", ") or "the top level"


@dataclass(frozen=True)
class _Field:
    """A value; or, for a list or a wrapper, its length or its tag."""

    type: Bytes32 | Number | List | Wrapper
    place: Place

    @property
    def fixed(self) -> int | None:
        if isinstance(self.type, List):
            return self.type.length
        return self.type.tag if isinstance(self.type, Wrapper) else None

    @property
    def size(self) -> int:
        return {List: 8, Wrapper: 4}.get(type(self.type), self.type.size)

    def view(self, rows: Bytes) -> NDArray[Any]:
        shape = (len(rows), *self.place.shape)
        strides = (rows.shape[1], *self.place.strides)
        if isinstance(self.type, Bytes32):
            return np.ndarray((*shape, 4), "<u8", rows, self.place.offset, (*strides, 8))
        return np.ndarray(shape, f"<u{self.size}", rows, self.place.offset, strides)

    def wrong(self, values: NDArray[Any]) -> Mask:
        if isinstance(self.type, Bytes32):
            return outside_field(values) & self.type.in_field
        return values >= self.type.below if isinstance(self.type, Number) else values != self.fixed

    def problem(self, value: Any) -> str:
        match self.type:
            # Such a number is the bytes of some other kind of file, which may be private.
            case List() | Wrapper() if value >= _MOST_PLAUSIBLE:
                return "has an impossible length or variant"
            case Bytes32():
                return "is outside the scalar field"
            case Number(below=below):
                return f"is {value}, but must be below {below}"
            case List():
                return wrong_length(self.type, value)
        return f"is variant {value}, not {self.type.tag} ({self.type.key})"


def wrong_length(items: List, found: int) -> str:
    return f"has {found} {items.of or 'item'}{'' if found == 1 else 's'}, not {items.length}"


def _fields(part: Type, place: Place) -> Iterator[_Field]:
    if isinstance(part, Struct):
        for _, item, inner in place.parts(part):
            yield from _fields(item, inner)
    elif isinstance(part, Wrapper):
        if part.tag is not None:
            yield _Field(part, place)
            place = replace(place, offset=place.offset + 4)
        yield from _fields(part.item, place)
    else:
        yield _Field(part, place)
        if isinstance(part, List):
            yield from _fields(part.item, place.items(part))


class Layout:
    """A type's fields in bincode, in the order of their first instances."""

    def __init__(self, root: Type) -> None:
        self.root, self.size = root, root.size
        self.fields = tuple(_fields(root, Place()))
        self.values = {part.place.name: part for part in self.fields if part.fixed is None}

    def agreement(self, data: bytes | Bytes) -> int:
        """How many lengths and tags agree before one doesn't, taking each list's first item."""
        framing = [part for part in self.fields if part.fixed is not None]
        for count, part in enumerate(framing):
            found = bytes(data[part.place.offset : part.place.offset + part.size])
            if len(found) < part.size or int.from_bytes(found, "little") != part.fixed:
                return count
        return len(self.fields)

    def blank(self, count: int = 1) -> "Records":
        records = Records(self, np.zeros((count, self.size), np.uint8))
        for part in self.fields:
            if part.fixed is not None:
                part.view(records.rows)[...] = part.fixed
        return records

    def misfit(self, data: bytes | Bytes) -> str:
        """What is wrong with data of another length than this layout's."""
        rows = np.zeros((1, self.size), np.uint8)
        rows[0, : len(data)] = np.frombuffer(data, np.uint8)[: self.size]
        if fault := Records(self, rows).faults(within=len(data)):
            return fault[0]
        if len(data) < self.size:
            return f"it is cut short, at {len(data)} of {self.size} bytes"
        return f"it is too long, at {len(data)} bytes for {self.size}"


@dataclass(frozen=True, eq=False)
class Records:
    """Values of one type as rows of bincode. A dotted name gives a field's array, row first."""

    layout: Layout
    rows: Bytes = field(repr=False)

    @classmethod
    def join(cls, layout: Layout, blobs: list[bytes]) -> "Records":
        """NumPy asks for huge pages, which fill four times as fast as those of `bytes.join`."""
        rows = np.empty((len(blobs), layout.size), np.uint8)
        for row, blob in zip(rows, blobs, strict=True):
            row.data[:] = blob
        return cls(layout, rows)

    def __getitem__(self, name: str) -> NDArray[Any]:
        return self.layout.values[name].view(self.rows)

    def __setitem__(self, name: str, values: Any) -> None:
        self[name][...] = values

    def faults(self, within: int | None = None) -> dict[int, str]:
        """By row, the first length, tag or value that is impossible. What follows it is noise."""
        first: dict[int, tuple[int, _Field, tuple[int, ...]]] = {}
        for part in self.layout.fields:
            wrong = part.wrong(part.view(self.rows)).reshape(len(self.rows), -1)
            for row in np.flatnonzero(wrong.any(axis=1)).tolist():
                index = tuple(map(int, np.unravel_index(wrong[row].argmax(), part.place.shape)))
                steps = zip(index, part.place.strides, strict=True)
                end = part.place.offset + part.size + sum(i * stride for i, stride in steps)
                if (within is None or end <= within) and (row not in first or end < first[row][0]):
                    first[row] = end, part, index
        return {
            row: f"{part.place.describe(index)} {part.problem(part.view(self.rows)[row, *index])}"
            for row, (_, part, index) in sorted(first.items())
        }
