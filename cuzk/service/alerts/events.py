"""Sends each incident to Prefect as an event, which its automations can act on."""

import time
import uuid
from datetime import UTC, datetime
from typing import Any, NamedTuple

from cuzk.flows.runtime.server import PrefectServer
from cuzk.storage.ledger import incidents
from cuzk.storage.ledger.database import Database
from cuzk.storage.ledger.models import IncidentRow

EVENT = "cuzk.incident"
REPEAT_SECONDS, MOST_POSTS = 30.0, 20
"""The repeats must outlast the five minutes for which the server ignores an id that it has seen.

It ignores the id even if it failed to store the event.
"""
_AT_ONCE, _PAGE = 200, 50


class _Posts(NamedTuple):
    number: int
    last_at: float


class Emitter:
    """Posts each incident's event until it can be read back, or `MOST_POSTS` times.

    A successful post is not enough: the server takes an event into memory, and loses it if it dies
    before storing it.
    """

    def __init__(self, database: Database, server: PrefectServer) -> None:
        self._database, self._server = database, server
        self._posts: dict[int, _Posts] = {}

    def emit(self) -> None:
        while found := incidents.unemitted(self._database, _AT_ONCE):
            events = {each["id"]: _event(each) for each in found}
            stored, now, done, due = self._stored(list(events.values())), time.monotonic(), [], {}
            for number, event in events.items():
                posts = self._posts.get(number, _Posts(0, now - REPEAT_SECONDS))
                if event["id"] in stored or posts.number >= MOST_POSTS:
                    done.append(number)
                elif not posts.number or now - posts.last_at >= REPEAT_SECONDS:
                    due[number] = _Posts(posts.number + 1, now)
            if due:
                self._post("/events", [events[number] for number in due])
                self._posts |= due
            if not done:
                return
            incidents.mark(self._database, IncidentRow.emitted, done)
            for number in done:
                self._posts.pop(number, None)

    def _stored(self, events: list[dict[str, Any]]) -> set[str]:
        stored = set()
        for first in range(0, len(events), _PAGE):
            page = events[first : first + _PAGE]
            times = [each["occurred"] for each in page]
            chosen = {
                "id": {"id": [each["id"] for each in page]},
                "occurred": {"since": min(times), "until": max(times)},
            }
            answer = self._post("/events/filter", {"filter": chosen, "limit": _PAGE})
            stored |= {each["id"] for each in answer.json()["events"]}
        return stored

    def _post(self, path: Any, body: object) -> Any:
        from cuzk.flows.runtime.client import connect

        with connect(self._server) as client:
            return client.request("POST", path, json=body)


def _event(incident: dict[str, Any]) -> dict[str, Any]:
    kind, host, job_id = incident["kind"], incident["host"], incident["job_id"]
    return {
        # A repeated event has the same id, so that the server drops the duplicate.
        "id": str(uuid.uuid5(uuid.NAMESPACE_OID, f"{host} {incident['id']} {incident['at']}")),
        "event": f"{EVENT}.{kind}",
        "occurred": datetime.fromtimestamp(incident["at"], UTC).isoformat("T", "microseconds"),
        "resource": {
            "prefect.resource.id": f"cuzk.job.{job_id}" if job_id else f"cuzk.host.{host}",
            "prefect.resource.name": incident["subject"],
        },
        "payload": {key: incident[key] for key in ("kind", "subject", "message", "job_id", "host")},
    }
