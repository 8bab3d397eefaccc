"""The command that compares cuzk with the prover that it shadows."""

from typing import TYPE_CHECKING, Annotated, Any

import typer

from cuzk.cli import options
from cuzk.cli.app import Invocation, command
from cuzk.cli.filters import chosen_runs
from cuzk.cli.proofs.replay import replay_job
from cuzk.cli.tables import cell, table
from cuzk.errors import CuzkError
from cuzk.storage.history.wording import printable

if TYPE_CHECKING:
    from cuzk.flows.runtime.launcher import Launcher

_FILTERS = tuple(each for each in options.FILTERS if each.name in ("since", "until", "kind"))
_COUNTS = ("requests", "ours_valid", "theirs_valid", "disagreements")
_TIMES = ("ours_median", "ours_p95", "theirs_median", "theirs_p95")


@command(_FILTERS, options.KEYS, options.ENGINE)
def shadow(
    cli: Invocation,
    replay: Annotated[
        bool,
        typer.Option("--replay", help="First prove the saved requests that cuzk has not proved."),
    ] = False,
) -> None:
    """Compare cuzk's proofs with those of the prover that it shadows.

    The exit code is 0 only if cuzk has proved every kind that was seen, and failed on no request
    that the other prover proved.
    """
    from cuzk.flows.runtime.launcher import Launcher
    from cuzk.storage.history.relays import shadow_report

    chosen = chosen_runs(cli)
    with Launcher(cli.settings) as launcher:
        launcher.jobs.recover()
        asked = (launcher.jobs.database, chosen.since, chosen.until, chosen.kind)
        if replay:
            _replay_saved(cli, launcher, shadow_report(*asked))
        report = shadow_report(*asked)
    if not (report["requests"] or report["waiting"]):
        cli.emit(report, "No requests. `cuzk serve --other-prover ADDR --role shadow` sees them.")
        raise typer.Exit(1)
    rows = (
        [kind, *(found[name] for name in _COUNTS), *(_time(found[f"{name}_ms"]) for name in _TIMES)]
        for kind, found in report["kinds"].items()
    )
    headings = [name.replace("_", " ") for name in ("kind", *_COUNTS, *_TIMES)]
    cli.emit(report, table(headings, rows), *_notes(report), "", _verdict(report))
    if not report["passed"]:
        raise typer.Exit(1)


def _replay_saved(cli: Invocation, launcher: "Launcher", report: dict[str, Any]) -> None:
    failed = (e["job_id"] for e in report["disagreeing"] if e["saved"] and e["ours"] == "failed")
    for job_id in dict.fromkeys([*report["saved"], *failed]):
        try:
            state = replay_job(cli, launcher, job_id)
            cli.note(f"Job {state.job_id} ({state.title}) is {state.status}.")
        except CuzkError as error:
            cli.note(f"Job {job_id} is not proved: {printable(str(error))}")


def _time(milliseconds: float | None) -> Any:
    return None if milliseconds is None else cell(milliseconds / 1000)


def _verdict(report: dict[str, Any]) -> str:
    if report["passed"]:
        return f"Passed, for the kinds that were seen: {', '.join(report['kinds'])}."
    reasons = []
    if missing := report["missing"]:
        reasons.append(f"cuzk has made no verified proof of {', '.join(missing)}")
    if failed := report["ours_alone_failed"]:
        reasons.append(f"cuzk failed on {failed} that the other prover proved")
    return f"Not passed: {'; '.join(reasons)}."


def _notes(report: dict[str, Any]) -> list[str]:
    notes = []
    if untried := report["ours_untried"]:
        saved = f"`cuzk shadow --replay` proves the {len(report['saved'])} that are saved"
        notes.append(f"Not proved by us: {untried}. {saved}.")
    if lost := report["lost"]:
        notes.append(f"Of those, lost because a shadow was killed or overloaded: {lost}.")
    if waiting := report["waiting"]:
        notes.append(f"Still waiting in the shadow: {waiting}.")
    if unverified := report["theirs_unverified"]:
        notes.append(f"Proofs of theirs that could not be verified here: {unverified}.")
    for each in report["disagreeing"]:
        replay = f"cuzk replay {each['job_id']}" if each["saved"] else "Its request is not stored."
        about = f"{each['kind']} {each['request_id']!r}: {each['summary']:.400}"
        notes += ["", printable(about), f"  {replay}"]
    return notes
