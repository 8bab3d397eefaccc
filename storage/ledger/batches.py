"""The jobs under a label, with the files that they came from.

A job is its content, so it may be in several batches, or have been proved before it joined one.
"""

import os
from collections.abc import Sequence
from typing import NamedTuple

from sqlalchemy import ColumnElement, select

from cuzk.errors import InputError
from cuzk.storage.ledger import rows
from cuzk.storage.ledger.database import Database
from cuzk.storage.ledger.models import JobRow, MemberRow, Run
from cuzk.storage.ledger.records import JobState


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
