"""Help as plain text, since Typer's boxes take as long to import as all the rest."""

from typing import Any

from typer.core import TyperCommand, TyperGroup

_LAST = "General"


class SectionedHelp(TyperCommand):
    def format_options(self, ctx: Any, formatter: Any) -> None:
        """The command's own options come first, and then those that it shares, by section."""
        sections: dict[str, list[tuple[str, str]]] = {"Arguments": [], "Options": []}
        for parameter in self.get_params(ctx):
            if record := parameter.get_help_record(ctx):
                own = "Options"
                # An argument is shown without its Python type.
                if parameter.param_type_name == "argument":
                    own, record = "Arguments", (record[0].partition(" <")[0], record[1])
                title = getattr(parameter, "rich_help_panel", None) or own
                sections.setdefault(_LAST if parameter.name == "help" else title, []).append(record)
        for title, records in sections.items():
            if records:
                with formatter.section(title):
                    formatter.write_dl(records)


class CommandList(TyperGroup):
    def format_commands(self, ctx: Any, formatter: Any) -> None:
        """Summaries are wrapped, where Typer would cut them short."""
        shown = {name: each for name, each in self.commands.items() if not each.hidden}
        with formatter.section("Commands"):
            formatter.write_dl([(name, c.get_short_help_str(1000)) for name, c in shown.items()])
