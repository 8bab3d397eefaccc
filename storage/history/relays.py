"""How cuzk and the other prover compare, and which requests went to the other prover."""

import math
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from sqlalchemy import select

from cuzk.storage.ledger.database import Database
from cuzk.storage.ledger.models import JobRow, Relay, Verdict, WorkerRow

_SUCCEEDED = (Verdict.VALID, Verdict.UNVERIFIED)


def we_fell_short(relay: Relay) -> bool:
    return relay.ours == Verdict.FAILED and relay.theirs in _SUCCEEDED


def disagreement(relay: Relay) -> str | None:
    if we_fell_short(relay):
        return f"we failed where they succeeded: {relay.ours_error}"
    if relay.ours == Verdict.VALID and relay.theirs in (Verdict.INVALID, Verdict.FAILED):
        return f"they failed where we succeeded: {relay.theirs_error}"
    return None


def shadow_report(
    database: Database, since: float | None, until: float | None, kind: str | None
) -> dict[str, Any]:
    """Return what `cuzk shadow --json` prints. Its keys are therefore public.

    A call that a running shadow has yet to compare is only `waiting`. If that shadow dies, the
    call is `lost`, so dead workers must have been recovered first.
    """
    is_waiting = select(WorkerRow.id).where(WorkerRow.id == Relay.worker_id).exists()
    query = (
        select(Relay, JobRow.request.is_not(None), is_waiting)
        .outerjoin(JobRow, JobRow.id == Relay.job_id)
        .where(Relay.role == "shadow")
        .where(*([] if since is None else [Relay.received_at >= since]))
        .where(*([] if until is None else [Relay.received_at < until]))
        .where(*([] if kind is None else [Relay.kind == kind]))
        .order_by(Relay.received_at)
    )
    seen = database.read(lambda session: session.execute(query).all())
    found = [(relay, saved) for relay, saved, waits in seen if not waits]
    proved = {relay.kind for relay, _ in found if relay.ours == Verdict.VALID}
    missing = sorted({relay.kind for relay, *_ in seen} - proved)
    by_kind = defaultdict(list)
    for relay, _ in found:
        by_kind[relay.kind].append(relay)
    to_replay = (relay.job_id for relay, saved in found if saved and relay.ours == Verdict.NONE)
    return _counts([relay for relay, _ in found]) | {
        "kinds": {name: _counts(each) | _times(each) for name, each in sorted(by_kind.items())},
        "disagreeing": [
            _facts(relay) | {"saved": bool(saved), "summary": summary}
            for relay, saved in found
            if (summary := disagreement(relay))
        ],
        "saved": list(dict.fromkeys(to_replay)),
        "waiting": len(seen) - len(found),
        "missing": missing,
        "passed": bool(proved) and not missing and not any(we_fell_short(r) for r, _ in found),
    }


def hand_overs(database: Database, job_ids: Sequence[str]) -> dict[str, list[dict[str, Any]]]:
    """Return the times that each job went to the other prover, oldest first."""
    query = select(Relay).where(Relay.role == "first").order_by(Relay.received_at)
    if len(job_ids) <= 1000:
        query = query.where(Relay.job_id.in_(job_ids))
    found = defaultdict(list)
    for relay in database.read(lambda session: session.scalars(query).all()):
        found[relay.job_id].append(_facts(relay))
    return found


def _counts(relays: Sequence[Relay]) -> dict[str, Any]:
    return {
        "requests": len(relays),
        "ours_valid": sum(each.ours == Verdict.VALID for each in relays),
        "theirs_valid": sum(each.theirs == Verdict.VALID for each in relays),
        "disagreements": sum(disagreement(each) is not None for each in relays),
        "ours_alone_failed": sum(map(we_fell_short, relays)),
        "ours_untried": sum(each.ours == Verdict.NONE for each in relays),
        "lost": sum(not each.job_id for each in relays),
        "theirs_unverified": sum(each.theirs == Verdict.UNVERIFIED for each in relays),
    }


def _times(relays: Sequence[Relay]) -> dict[str, float | None]:
    """Return percentiles, by nearest rank, of the times of the proofs that were made."""
    ours = sorted(each.ours_ms for each in relays if each.ours_ms is not None)
    proved = [each for each in relays if each.theirs in _SUCCEEDED]
    theirs = sorted(each.theirs_ms for each in proved if each.theirs_ms is not None)
    return {
        f"{who}_{name}_ms": times[math.ceil(share * len(times)) - 1] if times else None
        for who, times in (("ours", ours), ("theirs", theirs))
        for name, share in (("median", 0.5), ("p95", 0.95))
    }


def _facts(relay: Relay) -> dict[str, Any]:
    names = ("job_id", "kind", "request_id", "received_at", "ours", "ours_error", "theirs")
    return {name: getattr(relay, name) for name in (*names, "theirs_error", "theirs_ms")}
