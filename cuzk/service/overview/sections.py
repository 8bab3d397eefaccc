"""An overview as tables of text, which the status page and the terminal both show."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from datetime import datetime
from typing import Any, Literal, NamedTuple

from cuzk.deadlines import show_span
from cuzk.incidents import Trouble
from cuzk.service.overview.reading import MOST_ROWS, Overview
from cuzk.storage.history.wording import duration, miner_name, printable
from cuzk.storage.ledger.batches import REFUSED
from cuzk.storage.ledger.incidents import harmless
from cuzk.storage.ledger.models import Status, Verdict
from cuzk.storage.ledger.records import JobState

Tone = Literal["good", "warning", "bad"]
Service = dict[str, Any]
_LONGEST_ERROR = 300


class Cell(NamedTuple):
    text: str
    tone: Tone | None = None
    link: str | None = None


class Section(NamedTuple):
    name: str
    title: str
    headings: tuple[str, ...]
    rows: list[list[Cell]]
    note: str
    """A sentence about the rows, or about there being none."""


def host_sections(services: Sequence[Service]) -> list[Section]:
    """These need no ledger, since a service knows its own facts."""
    cards = [_card(each["host"], card) for each in services for card in each.get("cards", ())]
    keys = [
        (key["circuit"], each["host"], _size(key["device_bytes"]), _size(key["host_bytes"]))
        for each in services
        for key in each.get("keys", ())
    ]
    card_headings = "Card|Doing|Memory|Temperature|Power|Clock|Memory errors|Other processes"
    return [
        _section("hosts", "Host|State|Version", map(_host, services), "No service is running."),
        _section("cards", card_headings, cards, "No card is in use."),
        _section("keys", "Key|Host|On the devices|In host memory", keys, "No key is loaded."),
    ]


def work_sections(overview: Overview) -> list[Section]:
    now, ui = overview.at, next((each["ui"] for each in overview.services if each.get("ui")), None)
    posts = [_post(post, overview, ui) for post in overview.posts]
    incidents = [
        (
            Cell(Trouble(each["kind"]).words, "warning"),
            _moment(each["at"], now),
            each["host"],
            f"{each['subject']}: {each['message']}"[:_LONGEST_ERROR],
        )
        for each in overview.incidents
    ]
    miners = [
        (miner_name(each.miner_id), each.last_hour, f"{each.last_day / 24:.1f}", each.last_day)
        for each in overview.miners
    ]
    job_headings = "Job|Stage|Partitions|Host|Done in"
    miner_headings = "Miner|Last hour|Mean over a day|That day in all"
    return [
        _section("jobs", job_headings, _jobs(overview, ui), _backlog(overview), always=True),
        _section("batches", "Batch|Jobs|Finish", _batches(overview), "None in the last day."),
        _section("posts", "PoSt|Result|Took|Ended|Host", posts, "None in the last day."),
        _section("lotus", "Miner|Link|Offers|Calls", _links(overview), "No Lotus miner is linked."),
        _section("incidents", "Incident|When|Host|What", incidents, "None in the last day."),
        _section("miners", miner_headings, miners, "No sector was proved in the last day."),
    ]


_TITLES = {
    "keys": "Loaded keys",
    "posts": "Recent PoSts",
    "lotus": "Lotus links",
    "miners": "Sectors an hour",
}


def _section(
    name: str, headings: str, rows: Iterable[Sequence[Any]], note: str, always: bool = False
) -> Section:
    """The note stands in for the rows if there are none, unless it is `always` shown."""

    def cell(value: Any) -> Cell:
        given = value if isinstance(value, Cell) else Cell("" if value is None else value)
        return given._replace(text=printable(given.text))

    cells = [list(map(cell, row)) for row in rows]
    title, shown = _TITLES.get(name, name.capitalize()), note if always or not cells else ""
    return Section(name, title, tuple(headings.split("|")), cells, shown)


def _host(service: Service) -> tuple[Any, ...]:
    if faults := service.get("faults"):
        state = Cell(f"not ready: {'; '.join(faults)}", "bad")
    else:
        state = (
            Cell("ready", "good") if service["ready"] else Cell("starting or draining", "warning")
        )
    return service["host"], state, service.get("version")


def _card(host: str, card: dict[str, Any]) -> tuple[Any, ...]:
    def measure(name: str, unit: str, limit: str = "") -> str:
        of = f" of {card[limit]:.0f}" if card.get(limit) else ""
        return "" if card.get(name) is None else f"{card[name]:.0f}{of} {unit}"

    clock = Cell(measure("clock_mhz", "MHz", "top_clock_mhz"))
    if reasons := card.get("throttling"):
        # A sector runs a card at its power limit, and that is as it should be.
        tone: Tone | None = None if list(reasons) == ["power"] else "warning"
        clock = Cell(f"{clock.text}, throttled by {' and '.join(reasons)}", tone)
    errors = Cell("" if card.get("uncorrected_errors") is None else "none")
    if (uncorrected := card.get("uncorrected_errors")) or card.get("corrected_errors"):
        counts = f"{card['corrected_errors'] or 0} corrected, {uncorrected or 0} not"
        errors = Cell(counts, "bad" if uncorrected else "warning")
    others = ", ".join(
        each["name"] + (f" ({each['pid']})" if each["pid"] else "")
        for each in card.get("neighbours", ())
    )
    used = (card["total_bytes"] - card["free_bytes"]) / 2**30
    return (
        f"{card['name']}, {host} card {card['ordinal']}",
        card["job"].split()[0] if card["job"] else "nothing",
        f"{used:.1f} of {_size(card['total_bytes'])}",
        measure("celsius", "°C"),
        measure("watts", "W", "limit_watts"),
        clock,
        errors,
        Cell(others, "warning") if others else "none" if "neighbours" in card else "",
    )


def _jobs(overview: Overview, ui: str | None) -> Iterator[tuple[Any, ...]]:
    """Yield every running job, and the next few that wait."""
    running = [each for each in overview.backlog.jobs if each.job.status == Status.RUNNING]
    waiting = [each for each in overview.backlog.jobs if each.job.status != Status.RUNNING]
    for job, eta, late in running + waiting[: MOST_ROWS // 2]:
        stages, done = overview.progress.get(job.job_id, ([], 0))
        tasks = (name + f" ×{count}" * (count > 1) for name, count in Counter(stages).items())
        finish = "unknown" if eta is None else show_span(eta)
        yield (
            _job_name(job, ui),
            ", ".join(tasks) or job.status,
            f"{done} of {job.partitions}" if job.status == Status.RUNNING else None,
            job.host,
            Cell(f"{finish}, late", "bad") if late else finish,
        )


def _backlog(overview: Overview) -> str:
    jobs, eta = overview.backlog.jobs, overview.backlog.eta_seconds
    if not jobs:
        return "No job is unfinished."
    outlook = "There is no forecast yet."
    if eta is not None:
        outlook = f"They should be done at {_moment(overview.at + eta, overview.at)}."
    late = sum(each.late for each in jobs)
    return f"Unfinished: {len(jobs)}. {outlook}" + (f" Late: {late}." if late else "")


def _batches(overview: Overview) -> Iterator[tuple[Any, ...]]:
    for label, counts, is_finished, finish in overview.batches:
        has_failures = counts[Status.FAILED] or counts[REFUSED]
        tally = ", ".join(f"{count} {status}" for status, count in counts.items())
        when = "unknown" if finish is None else _moment(finish, overview.at)
        if finish is not None:
            when = (
                f"ended {when}" if is_finished else f"{when}, in {show_span(finish - overview.at)}"
            )
        yield label, Cell(tally, "bad" if has_failures else None), when


def _post(post: JobState, overview: Overview, ui: str | None) -> tuple[Any, ...]:
    result = Cell("proved with a test key" if post.test_key else "proved", "good")
    if post.status != Status.COMPLETED:
        result = Cell(f"{post.status}: {harmless(post.error or '', _LONGEST_ERROR)}", "bad")
        handed = overview.hand_overs.get(post.job_id, ())
        if any(each["theirs"] in (Verdict.VALID, Verdict.UNVERIFIED) for each in handed):
            result = Cell(f"the other prover answered; ours {result.text}", "warning")
    took = post.timings_ms.get("total")
    ended = _moment(post.finished_at or overview.at, overview.at)
    return _job_name(post, ui), result, took and duration(took / 1000), ended, post.host


def _links(overview: Overview) -> Iterator[tuple[Any, ...]]:
    for link in overview.lotus.links:
        state = ": ".join(filter(None, (link["state"], link["fault"])))
        calls = ", ".join(f"{len(link[group])} {group}" for group in ("proving", "held", "owed"))
        yield (
            f"{miner_name(link['miner_id'])} at {link['address']}",
            Cell(state, "good" if state == "joined" else "bad"),
            " and ".join(link["offers"]) or "nothing",
            Cell(calls, "warning" if link["held"] else None),
        )


def _job_name(job: JobState, ui: str | None) -> Cell:
    has_a_run = ui and job.flow_run_id
    return Cell(job.title, link=f"{ui}/v2/runs/flow-run/{job.flow_run_id}" if has_a_run else None)


def _moment(at: float, now: float) -> str:
    moment, today = datetime.fromtimestamp(at), datetime.fromtimestamp(now).date()
    return f"{moment:%H:%M:%S}" if moment.date() == today else f"{moment:%b %d %H:%M}"


def _size(size: int) -> str:
    return f"{size / 2**30:.1f} GiB" if size >= 2**30 else f"{size / 2**20:.0f} MiB"
