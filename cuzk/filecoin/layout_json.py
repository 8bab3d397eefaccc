"""JSON to and from records. Both work on all the instances of a field at once."""

from itertools import chain
from typing import Any, NoReturn

import numpy as np

from cuzk.errors import InputError
from cuzk.filecoin.elements import Elements
from cuzk.filecoin.layout import (
    Bytes32,
    Layout,
    List,
    Number,
    Place,
    Records,
    Struct,
    Type,
    Wrapper,
    wrong_length,
)


def records_from_json(layout: Layout, value: Any, nodes: Elements, source: str) -> Records:
    """One record of decoded JSON in which -n stands for `nodes[n - 1]`."""
    columns: dict[str, Any] = {}

    def refuse(place: Place, position: int, problem: str) -> NoReturn:
        index = tuple(map(int, np.unravel_index(position, place.shape)))
        raise InputError(f"{source}: {place.describe(index)} {problem}")

    def require(place: Place, good: list[bool], problem: str) -> None:
        if not all(good):
            refuse(place, good.index(False), problem)

    def member(place: Place, objects: list[Any], key: str) -> list[Any]:
        require(place, [type(o) is dict and key in o for o in objects], f"has no key {key!r}")
        return [o[key] for o in objects]

    def read(part: Type, place: Place, values: list[Any]) -> None:
        match part:
            case Struct():
                for key, item, inner in place.parts(part):
                    read(item, inner, member(place, values, key))
            case Wrapper():
                read(part.item, place, member(place, values, part.key))
            case List():
                require(place, [type(v) is list for v in values], "is not a list")
                for position, items in enumerate(values):
                    if len(items) != part.length:
                        refuse(place, position, wrong_length(part, len(items)))
                read(part.item, place.items(part), list(chain.from_iterable(values)))
            case Number():
                limit = min(part.below, 1 << 8 * part.size)
                good = [type(v) is int and 0 <= v < limit for v in values]
                require(place, good, f"is not a whole number below {limit}")
                columns[place.name] = np.array(values, np.uint64).reshape(place.shape)
            case Bytes32():
                good = [type(v) is int and v < 0 for v in values]
                require(place, good, "is not a list of 32 numbers from 0 to 255")
                columns[place.name] = nodes[~np.array(values).reshape(place.shape)]

    read(layout.root, Place(), [value])
    records = layout.blank()
    for name, column in columns.items():
        records[name] = column
    return records


def records_to_json(records: Records) -> Any:
    """The first record, as the reference's JSON has it."""

    def write(part: Type, place: Place) -> list[Any]:
        match part:
            case Struct():
                members = [write(item, inner) for _, item, inner in place.parts(part)]
                markers = dict.fromkeys(part.markers)
                rows = zip(*members, strict=True)
                return [dict(zip(part.fields, row, strict=True), **markers) for row in rows]
            case Wrapper():
                return [{part.key: value} for value in write(part.item, place)]
            case List():
                items = write(part.item, place.items(part))
                return [items[at : at + part.length] for at in range(0, len(items), part.length)]
        column = np.ascontiguousarray(records[place.name][0]).reshape(-1)
        return list((column if isinstance(part, Number) else column.view(_NODE)["bytes"]).tolist())

    return write(records.layout.root, Place())[0]


_NODE = np.dtype([("bytes", np.uint8, 32)])
