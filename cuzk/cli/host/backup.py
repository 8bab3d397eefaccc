"""The commands that back up the ledger and the store, and restore them."""

import os
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from cuzk.cli.app import Invocation, command

if TYPE_CHECKING:
    from cuzk.storage.backup.contents import Copied


@command()
def backup(
    cli: Invocation,
    folder: Annotated[Path, typer.Argument(metavar="FOLDER", help="A new or empty folder.")],
) -> None:
    """Copy the ledger, its inputs and the settings to a folder. The service may be running."""
    from cuzk.storage.backup.saving import back_up

    copied = back_up(cli.settings, folder.absolute())
    _show(cli, folder, copied, [f"Backed up to {folder}."], copied.faults, {})


@command()
def restore(
    cli: Invocation,
    folder: Annotated[Path, typer.Argument(metavar="FOLDER", help="What `cuzk backup` wrote.")],
    replace: Annotated[
        bool, typer.Option("--replace", help="Set aside a ledger that has jobs, or is damaged.")
    ] = False,
) -> None:
    """Restore a backup, so that the next `cuzk serve` goes on with its unfinished jobs."""
    from cuzk.deadlines import show_moment
    from cuzk.settings import load_settings
    from cuzk.storage.backup import contents, restoring

    manifest, settings = contents.read_manifest(folder), cli.settings
    home = settings.engine.home
    has_config = cli.config or os.environ.get("CUZK_CONFIG") or (home / contents.CONFIG).exists()
    if not has_config and restoring.is_sound(folder, manifest, contents.CONFIG):
        # These settings are about to be the home's, and may name another ledger or store.
        settings = load_settings(cli.flags | {"home": home}, folder / contents.CONFIG)
    done = restoring.restore(settings, folder.absolute(), manifest, replace)
    lines = [f"Restored the backup of {manifest.host} from {show_moment(manifest.made_at)}."]
    lines += [f"Kept the home's own {name}, which differs from the backup's." for name in done.kept]
    if done.set_aside:
        lines.append(f"The ledger that was there is now {done.set_aside}.")
    faults = [f"{folder / name} is damaged, and was left out" for name in done.damaged]
    details = {"made_at": manifest.made_at, "kept": done.kept}
    details["set_aside"] = done.set_aside and str(done.set_aside)
    _show(cli, folder, done.copied, lines, faults + done.copied.faults, details)


def _show(
    cli: Invocation,
    folder: Path,
    copied: "Copied",
    lines: list[str],
    faults: list[str],
    details: dict[str, Any],
) -> None:
    counts = {"jobs": copied.jobs, "unfinished": copied.unfinished, "inputs": copied.inputs}
    cli.emit(
        {"folder": str(folder), **counts, **details, "faults": faults},
        *lines,
        " ".join(f"{name.capitalize()}: {count}." for name, count in counts.items()),
        *(f"But {fault}." for fault in faults),
    )
    if faults:
        raise typer.Exit(1)
