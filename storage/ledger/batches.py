"""The jobs under a label, with the files that they came from.

A job is its content, so it may be in several batches, or have been proved before it joined one.
"""

import os
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from sqlalchemy import ColumnElement, func, select, union
from sqlalchemy.orm import Session

from cuzk.errors import InputError
from cuzk.storage.ledger import rows
from cuzk.storage.ledger.database import Database
from cuzk.storage.ledger.models import UNFINISHED, Alias, JobRow, MemberRow, Run, Status
from cuzk.storage.ledger.records import JobState

REFUSED = "refused"
"""This stands in place of a status for a file that did not become a job."""


class Member(NamedTuple):
    source: str | None
    """The member's file, if it was submitted as one of several."""
    job: JobState | None
    error: str | None = None
    """The reason why the file made no job."""

    @property
    def name(self) -> str:
        return os.path.basename(self.source) if self.source else self.job.job_id if self.job else ""  # noqa: PTH119


def join(
    database: Database,
    label: str,
    job_id: str | None,
    source: str | None = None,
    error: str | None = None,
) -> None:
    """Add a job or a refused file to the batch. A file's new entry replaces its old one."""
    values = {"label": label, "source": source or job_id, "job_id": job_id, "error": error}
    database.write(lambda session: session.merge(MemberRow(**values)))


def labelled(label: str) -> ColumnElement[bool]:
    """Return the condition that a job is in the batch, for a query of jobs."""
    ran = select(Run.job_id).where(Run.label == label).correlate(None)
    return JobRow.id.in_(ran.union(select(MemberRow.job_id).where(MemberRow.label == label)))


def members(database: Database, label: str) -> Sequence[Member]:
    """Return the members that have files, in order of name, and then the others by age."""
    states = rows.select_states().where(labelled(label)).order_by(JobRow.created_at)
    joined = select(MemberRow).where(MemberRow.label == label).order_by(MemberRow.source)
    entries, found = database.read(
        lambda session: (session.scalars(joined).all(), session.execute(states).all())
    )
    jobs = {row[0].id: rows.job_state(*row) for row in found}
    files = [each for each in entries if each.source != each.job_id]
    with_files = {each.job_id for each in files}
    if not (files or jobs):
        raise InputError(f"no job has the label {label!r}; `cuzk history --by label` lists them")
    return [
        *(Member(each.source, jobs.get(each.job_id), each.error) for each in files),
        *(Member(None, job) for job_id, job in jobs.items() if job_id not in with_files),
    ]


class Tally(NamedTuple):
    counts: Counter[str]
    """How many of the `members` have each status."""
    unfinished: set[str]
    """The ids of the jobs that are queued or running."""
    ended_at: float | None
    """When the last job ended, of those that have."""


def tally(database: Database, label: str) -> Tally:
    """Count a batch without reading its members, of which it may have very many."""
    is_file = (MemberRow.label == label) & MemberRow.source.is_distinct_from(MemberRow.job_id)
    current = Run.id == JobRow.run_id
    files = select(Run.status, func.count(), func.max(Run.finished_at)).select_from(MemberRow)
    files = files.outerjoin(JobRow, JobRow.id == MemberRow.job_id).outerjoin(Run, current)
    jobs = select().select_from(JobRow).join(Run, current).where(labelled(label))
    with_files = select(MemberRow.job_id).where(is_file, MemberRow.job_id.is_not(None))
    others = jobs.add_columns(*files.selected_columns).where(JobRow.id.not_in(with_files))

    def query(session: Session) -> Tally:
        found = [
            row
            for part in (files.where(is_file), others)
            for row in session.execute(part.group_by(Run.status))
        ]
        counts = Counter[str](dict.fromkeys((*Status, REFUSED), 0))  # This fixes their order.
        for status, count, _ in found:
            counts[status or REFUSED] += count
        unfinished = session.scalars(jobs.add_columns(JobRow.id).where(Run.status.in_(UNFINISHED)))
        ended_at = max((moment for *_, moment in found if moment), default=None)
        return Tally(+counts, set(unfinished), ended_at)

    return database.read(query)


def active_labels(database: Database, since: float) -> set[str]:
    """Return the labels of the queued jobs that are unfinished, or have ended since a moment."""
    # A job that joins a batch takes its label as an alias, and those have an index by job.
    is_label = select(MemberRow.label).where(MemberRow.label == Alias.name).exists()
    queries = []
    for is_active in Run.status.in_(UNFINISHED), Run.finished_at >= since:
        own = select(Run.label).where(is_active, ~Run.direct)
        joined = select(Alias.name).join(Run, Run.job_id == Alias.job_id).where(is_active, is_label)
        queries += [own, joined]
    return database.read(lambda session: set(filter(None, session.scalars(union(*queries)))))
