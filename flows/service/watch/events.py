"""Each incident as an event in Prefect, for its automations."""

import uuid
from datetime import UTC, datetime
from typing import Any

from cuzk.flows.runtime.server import PrefectServer
from cuzk.storage.ledger import incidents
from cuzk.storage.ledger.database import Database
from cuzk.storage.ledger.models import IncidentRow

EVENT = "cuzk.incident"
_AT_ONCE = 200


def emit_incidents(database: Database, server: PrefectServer) -> None:
    """Posted, since `emit_event` does not say whether the server took an event."""
    from cuzk.flows.runtime.client import connect

    while found := incidents.unemitted(database, _AT_ONCE):
        with connect(server) as client:
            client.request("POST", "/events", json=list(map(_event, found)))
        incidents.mark(database, IncidentRow.emitted, [each["id"] for each in found])


def _event(incident: dict[str, Any]) -> dict[str, Any]:
    kind, host, job_id = incident["kind"], incident["host"], incident["job_id"]
    return {
        # The same for a repeat, which the server then drops.
        "id": str(uuid.uuid5(uuid.NAMESPACE_OID, f"{host} {incident['id']} {incident['at']}")),
        "event": f"{EVENT}.{kind}",
        "occurred": datetime.fromtimestamp(incident["at"], UTC).isoformat(),
        "resource": {
            "prefect.resource.id": f"cuzk.job.{job_id}" if job_id else f"cuzk.host.{host}",
            "prefect.resource.name": incident["subject"],
        },
        "payload": {key: incident[key] for key in ("kind", "subject", "message", "job_id", "host")},
    }
