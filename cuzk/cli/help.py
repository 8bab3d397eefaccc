"""Help as plain text, since Typer's boxes take as long to import as all the rest."""

import re
from typing import Any

from typer.core import TyperCommand, TyperGroup

_LAST = "General"
_AUDIENCES = {
    "To get started": "setup serve demo doctor",
    "To run a host": "status summary incidents notify shadow worker params config backup restore",
    "To prove and check files": "prove submit retry cancel verify aggregate",
    "To study speed": "history report compare bench ab tune",
    "To work on the prover": "sample circuit synth replay",
}
_WHEN_UNSET = {
    "config": "config.toml in the home",
    "home": "CUZK_HOME, or ~/.cuzk",
    "params": "where Lotus and Curio keep them",
    "derived_params": "derived in the home",
    "gateway": "Lotus's, then Curio's",
    "threads": "all",
    "devices": "all",
    "vram": "what is free",
    "outbox": "outbox in the home",
}
"""These defaults are not one value, so they are put into words."""
_VALUE_NAMES = {"<int range>": "N", "<path>": "PATH", "<str>": "TEXT", "<list[str]>": "TEXT"}
"""Typer would name these values by their Python types."""
_BOUNDS = re.compile(r"(; |  \[)(\d+<=x<=\d+|x>=\d+)\]$")


class SectionedHelp(TyperCommand):
    def collect_usage_pieces(self, ctx: Any) -> list[str]:
        """Spell each argument as its metavar does, where Typer would add braces and more dots."""
        pieces = ["[OPTIONS]"]
        for each in self.get_params(ctx):
            if each.param_type_name == "argument":
                name = each.metavar or str(each.name).upper()
                pieces.append(name if each.required or name.startswith("[") else f"[{name}]")
        return pieces

    def format_options(self, ctx: Any, formatter: Any) -> None:
        """The command's own options come first, and then those that it shares, by section."""
        sections: dict[str, list[tuple[str, str]]] = {"Arguments": [], "Options": []}
        for parameter in self.get_params(ctx):
            if record := parameter.get_help_record(ctx):
                own, record = "Options", _in_plain_words(*record)
                # An argument is shown without its Python type.
                if parameter.param_type_name == "argument":
                    own, record = "Arguments", (record[0].partition(" <")[0], record[1])
                elif default := _default_of(parameter):
                    record = record[0], f"{record[1]}  [default: {default}]"
                title = getattr(parameter, "rich_help_panel", None) or own
                sections.setdefault(_LAST if parameter.name == "help" else title, []).append(record)
        for title, records in sections.items():
            if records:
                with formatter.section(title):
                    formatter.write_dl(records)


class CommandList(TyperGroup):
    def format_commands(self, ctx: Any, formatter: Any) -> None:
        """Summaries are wrapped, where Typer would cut them short."""
        left = {name: each for name, each in self.commands.items() if not each.hidden}
        width = max(map(len, left))
        groups = _AUDIENCES if self.name == "cuzk" else {}
        for title, names in (groups | {"Commands": " ".join(left)}).items():
            chosen = {name: left.pop(name) for name in names.split() if name in left}
            if chosen:
                with formatter.section(title):
                    rows = [(n.ljust(width), c.get_short_help_str(1000)) for n, c in chosen.items()]
                    formatter.write_dl(rows)


def _in_plain_words(names: str, text: str) -> tuple[str, str]:
    """Leave out an option's Python type and its bounds, which an error states if they matter."""
    for python_type, word in _VALUE_NAMES.items():
        names = names.replace(python_type, word)
    return names, _BOUNDS.sub(lambda found: "]" if found[1] == "; " else "", text)


def _default_of(option: Any) -> str | None:
    """A shared option has no default of its own, so this finds that of its setting."""
    if option.show_default is not False:
        return None
    if option.name in _WHEN_UNSET:
        return _WHEN_UNSET[option.name]
    from cuzk.settings.schema import RULES, Settings, value_of

    if option.is_flag or option.name not in RULES:
        return None
    value = value_of(Settings(), option.name)
    return "none" if value in (None, ()) else str(value)
