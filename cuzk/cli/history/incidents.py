"""Commands for what went wrong: incidents and notify."""

import socket
from typing import Annotated

import typer

from cuzk.cli import options
from cuzk.cli.app import Invocation, command
from cuzk.cli.filters import chosen_runs
from cuzk.cli.jobs.commands import open_jobs
from cuzk.cli.tables import table
from cuzk.errors import InputError


@command(tuple(flag for flag in options.FILTERS if flag.name in ("since", "until")))
def incidents(
    cli: Invocation,
    limit: Annotated[int, typer.Option(min=1, max=10**9, help="The most rows to list.")] = 1000,
) -> None:
    """List what went wrong, newest first."""
    from cuzk.deadlines import show_moment
    from cuzk.storage.ledger.incidents import between, newest

    chosen = chosen_runs(cli)
    with open_jobs(cli) as jobs:
        found = newest(jobs.database, limit, *between(chosen.since, chosen.until))
    if len(found) == limit:
        cli.note(f"These are the newest {limit}; --limit shows more.")
    rows = [
        (show_moment(each["at"]), each["kind"], each["subject"], each["message"]) for each in found
    ]
    cli.emit(
        found, table(("when", "kind", "subject", "message"), rows) if rows else "No incidents."
    )


@command()
def notify(cli: Invocation) -> None:
    """Send a test message to each address of the setting notify."""
    from cuzk.notifier import Message, Notifier
    from cuzk.storage.history.wording import printable

    if not cli.settings.notify:
        raise InputError(
            "set notify, or CUZK_NOTIFY, to Apprise addresses such as ntfys://HOST/TOPIC"
        )
    notifier = Notifier(cli.settings)
    failed = notifier.send(
        Message(
            f"cuzk on {socket.gethostname()}: a test", "Alerts will arrive here like this.", "test"
        )
    )
    results = [
        {"address": each.name, "sent": each not in failed, "error": failed.get(each)}
        for each in notifier.addresses
    ]
    cli.emit(
        {"ok": not failed, "addresses": results},
        *(printable(f"{each['address']}: {each['error'] or 'sent'}") for each in results),
    )
    if failed:
        raise typer.Exit(1)
