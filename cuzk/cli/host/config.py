"""The command that shows the settings in force."""

from typing import Any

from cuzk.cli import options
from cuzk.cli.app import Invocation, command
from cuzk.storage.history.wording import printable


@command(
    options.KEYS,
    options.ENGINE,
    (options.flag("listen", str, "Service", "gRPC's address.", metavar="ADDR"),),
)
def config(cli: Invocation) -> None:
    """Show each effective setting, and where it came from."""
    from rich.table import Table

    from cuzk.settings import load_settings
    from cuzk.settings.schema import RULES
    from cuzk.settings.show import public_values
    from cuzk.settings.values import show_size

    table = Table("setting", "value", "source", box=None, pad_edge=False)
    for column in table.columns:
        column.overflow = "fold"
    # Unlike cli.settings, this does not create the home.
    settings, shown = load_settings(cli.flags, cli.config), {}
    for name, value in public_values(settings).items():
        source = settings.sources.get(name, "default")
        shown[name] = {"value": value, "source": source, "meaning": RULES[name].meaning}
        is_size = RULES[name].is_size and value is not None
        spelled = show_size(value) if is_size else _spell(value)
        table.add_row(name, printable(spelled), printable(source))
    cli.emit({"settings": shown, "ignored": settings.ignored}, table)


def _spell(value: Any) -> str:
    """Write a value as it would be given in the setting's environment variable."""
    if isinstance(value, dict):
        value = [f"{key}={'+'.join(items)}" for key, items in value.items()]
    if isinstance(value, list):
        value = ",".join(map(str, value)) or None
    if isinstance(value, bool):
        return str(value).lower()
    return "-" if value is None else str(value)
