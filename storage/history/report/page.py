"""The history as one HTML page, which loads nothing and runs nothing."""

import base64
import time
from dataclasses import replace
from datetime import UTC, datetime
from importlib import resources

import jinja2

from cuzk.storage.history import summaries, wording
from cuzk.storage.history.jobs import recent_jobs
from cuzk.storage.history.labels import latest_labels
from cuzk.storage.history.regressions import Regression, past_regressions
from cuzk.storage.history.report import charts
from cuzk.storage.history.report.perfetto import trace_json
from cuzk.storage.history.report.timeline import Timeline, read_timeline
from cuzk.storage.history.selection import Selection
from cuzk.storage.history.tracks import read_tracks
from cuzk.storage.ledger.database import Database
from cuzk.storage.ledger.ledger import Ledger
from cuzk.storage.ledger.models import Status

_MOST_TRACKS = 24
"""A track takes about a second to draw, so their number is limited. Regressions come first."""


def chosen_timeline(ledger: Ledger, selection: Selection, job: str | None) -> Timeline | None:
    """Return the timeline of the named job, or else of the newest job in the selection."""
    wanted = replace(selection, status=selection.status or Status.COMPLETED)
    states = [ledger.state(job)] if job is not None else recent_jobs(ledger.database, 1, wanted)
    return read_timeline(ledger.database, states[0]) if states else None


def render(
    database: Database, selection: Selection, timeline: Timeline | None, threshold: float
) -> tuple[str, list[Regression]]:
    tracks = [
        (track, past_regressions(database, track, threshold))
        for track in read_tracks(database, selection)
    ]
    tracks.sort(key=lambda pair: (not pair[1], -len(pair[0].series)))
    regressions = [regression for _, found in tracks for regression in found]
    environment = jinja2.Environment(
        autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    environment.filters.update(duration=wording.duration, printable=wording.printable, utc=_utc)
    source = resources.files(__package__).joinpath("report.html").read_text(encoding="utf-8")
    page = environment.from_string(source).render(
        now=time.time(),
        filters={name: value for name, value in vars(selection).items() if value is not None},
        threshold=threshold,
        proofs=sum(len(track.series) for track, _ in tracks),
        regressions=regressions,
        tracks=[(*pair, latest_labels(pair[0], threshold)) for pair in tracks[:_MOST_TRACKS]],
        undrawn=len(tracks[_MOST_TRACKS:]),
        labels=summaries.percentiles_by_label(database, selection)[:30],
        failures=summaries.failures_by_cause(database, selection),
        timeline=timeline,
        trace=timeline and base64.b64encode(trace_json(timeline)).decode(),
        charts=charts,
        wording=wording,
    )
    return page, regressions


def _utc(moment: float) -> str:
    return f"{datetime.fromtimestamp(moment, UTC):%Y-%m-%d %H:%M:%S} UTC"
