"""The command that finds the quickest MSM settings for this host's cards."""

from dataclasses import asdict
from typing import TYPE_CHECKING

from cuzk.cli import options
from cuzk.cli.app import Invocation, command

if TYPE_CHECKING:
    from cuzk.engine.measuring.tuning import Winner


@command(options.DEVICES)
def tune(cli: Invocation) -> None:
    """Find the quickest settings for each model of card, and save them."""
    from cuzk.engine import Engine
    from cuzk.engine.measuring.tuning import path_of

    settings = cli.settings.engine
    cli.note("This takes about a minute for each model. Nothing else should be using the card.")
    with Engine(settings) as engine:
        found = engine.tune(lambda winner: cli.note(_describe(winner)))
    paths = [path_of(settings.home, each) for each in found]
    cli.emit(
        [asdict(each) | {"path": str(path)} for each, path in zip(found, paths, strict=True)],
        *(f"Kept {each.device}'s in {path}" for each, path in zip(found, paths, strict=True)),
        "A running service takes them at its next start.",
    )


def _describe(winner: "Winner") -> str:
    chosen = [f"{name}={n}" for name, n in asdict(winner.tuning).items() if n is not None]
    size = f"{winner.group.upper()} MSM of 2^{winner.bits}: {winner.default_seconds * 1e3:.1f} ms"
    if not chosen:
        return f"{size}, and nothing beats the defaults"
    return f"{size} by default, and {winner.seconds * 1e3:.1f} ms with {' '.join(chosen)}"
