"""Prints rows as a table for people, or as CSV for spreadsheets."""

import csv
import re
import sys
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any

from cuzk.storage.history.wording import duration, printable

if TYPE_CHECKING:
    from rich.table import Table

_FORMULA = re.compile(r'^(?=\s*[-=+@])|(?<=[;\n])(?=[ "]*(?:=|[-+@][^;\n]*[(|]))')
"""Spreadsheets run text that starts like a formula, and some start a new cell at a `;`."""


def table(headings: Sequence[str], rows: Iterable[Sequence[Any]]) -> "Table":
    from rich.table import Table

    result = Table(*headings, box=None, pad_edge=False)
    for row in rows:
        result.add_row(*("" if value is None else printable(value) for value in row))
    return result


def cell(value: Any) -> Any:
    """Format a value for a table, in which every float is a number of seconds."""
    return duration(value) if isinstance(value, float) else value


def write_csv(columns: Sequence[str], rows: Iterable[dict[str, Any]]) -> None:
    writer = csv.writer(sys.stdout, quoting=csv.QUOTE_NONNUMERIC, lineterminator="\n")
    writer.writerow(columns)
    writer.writerows([_inert(row[name]) for name in columns] for row in rows)


def _inert(value: Any) -> Any:
    if not isinstance(value, str):
        return value
    return _FORMULA.sub("'", "\n".join(map(printable, value.split("\n"))))
