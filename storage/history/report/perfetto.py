"""A timeline in the Trace Event Format, which ui.perfetto.dev and chrome://tracing open."""

import json
from typing import Any

from cuzk.storage.history.report.timeline import Timeline

_DETAILS = ("partition", "device_seconds", "bytes_moved", "peak_bytes", "behind")


def trace_json(timeline: Timeline) -> bytes:
    job = timeline.job
    origin = min([timeline.start, *(phase.started for phase in timeline.phases)])
    events = [_metadata("process_name", 0, name=f"{job.title} {job.job_id}")]
    for thread, (name, lane) in enumerate(timeline.lanes().items(), start=1):
        events.append(_metadata("thread_name", thread, name=name))
        events.append(_metadata("thread_sort_index", thread, sort_index=thread))
        reached = 0
        for phase in lane:
            # Times are rounded to microseconds, since Perfetto drops a slice that overlaps the
            # next.
            begins = max(reached, round((phase.started - origin) * 1e6))
            reached = max(begins, round((phase.started + phase.seconds - origin) * 1e6))
            details = {key: value for key in _DETAILS if (value := getattr(phase, key)) is not None}
            when = {"ts": begins, "dur": reached - begins, "pid": 1, "tid": thread}
            events.append({"ph": "X", "name": phase.name, "cat": "cuzk", **when, "args": details})
    facts = {"job_id": job.job_id, "label": job.label, "host": job.host, "started": origin}
    return json.dumps({"traceEvents": events, "displayTimeUnit": "ms", "otherData": facts}).encode()


def _metadata(kind: str, thread: int, **values: Any) -> dict[str, Any]:
    return {"ph": "M", "name": kind, "pid": 1, "tid": thread, "args": values}
