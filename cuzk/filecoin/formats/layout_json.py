"""JSON to and from records. Both work on all the instances of a field at once."""

from itertools import chain
from operator import itemgetter
from typing import Any, NoReturn

import numpy as np
from numpy.typing import NDArray

from cuzk.errors import InputError
from cuzk.filecoin.elements import Elements
from cuzk.filecoin.formats.layout import (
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

    def require_type(place: Place, values: list[Any], kind: type, problem: str) -> None:
        if set(map(type, values)) != {kind}:
            refuse(place, [type(value) is kind for value in values].index(False), problem)

    def integers(place: Place, values: list[Any], allowed: range, problem: str) -> NDArray[Any]:
        require_type(place, values, int, problem)
        if min(values) not in allowed or max(values) not in allowed:
            refuse(place, [value in allowed for value in values].index(False), problem)
        return np.array(values, np.int64).reshape(place.shape)

    def elements(place: Place, values: list[Any]) -> Elements:
        if not _is_limbs(values[0]):
            problem = "is not a list of 32 numbers from 0 to 255"
            return np.asarray(nodes[~integers(place, values, range(-len(nodes), 0), problem)])
        if not all(sound := list(map(_is_limbs, values))):
            refuse(place, sound.index(False), "is not four 64-bit numbers, as the old form has it")
        return np.array(values, np.uint64).reshape(*place.shape, 4)

    def member(place: Place, objects: list[Any], key: str) -> list[Any]:
        require_type(place, objects, dict, "is not an object")
        try:
            return list(map(itemgetter(key), objects))
        except KeyError:
            refuse(place, [key in each for each in objects].index(False), f"has no key {key!r}")

    def read(part: Type, place: Place, values: list[Any]) -> None:
        match part:
            case Struct():
                for key, item, inner in place.parts(part):
                    read(item, inner, member(place, values, key))
            case Wrapper():
                read(part.item, place, member(place, values, part.key))
            case List():
                require_type(place, values, list, "is not a list of the expected items")
                lengths = list(map(len, values))
                for wrong in sorted(set(lengths) - {part.length}, key=lengths.index):
                    refuse(place, lengths.index(wrong), wrong_length(part, wrong))
                read(part.item, place.items(part), list(chain.from_iterable(values)))
            case Number():
                limit = min(part.below, 1 << 8 * part.size, 1 << 63)
                problem = f"is not a whole number below {limit}"
                columns[place.name] = integers(place, values, range(limit), problem)
            case Bytes32():
                columns[place.name] = elements(place, values)

    read(layout.root, Place(), [value])
    records = layout.blank()
    for name, column in columns.items():
        records[name] = column
    return records


def _is_limbs(value: Any) -> bool:
    """Old releases of the reference wrote a Poseidon element as four u64, the lowest first."""
    return (
        type(value) is list
        and len(value) == 4
        and all(type(limb) is int and 0 <= limb < 1 << 64 for limb in value)
    )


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
            case Number():
                return list(records[place.name][0].reshape(-1).tolist())
            case Bytes32():
                return list(records[place.name][0].view(np.uint8).reshape(-1, 32).tolist())

    return write(records.layout.root, Place())[0]
