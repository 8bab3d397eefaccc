"""The page at /, which shows what the service and its fleet are doing and changes nothing."""

import secrets
import time
from collections.abc import Callable
from functools import cache
from importlib import resources
from typing import TYPE_CHECKING, Any

from starlette.responses import HTMLResponse

from cuzk.deadlines import show_moment
from cuzk.service.overview.keeper import Keeper
from cuzk.service.overview.sections import host_sections, work_sections
from cuzk.storage.history.wording import printable

if TYPE_CHECKING:
    from jinja2 import Template

_ORDER = ("jobs", "batches", "miners", "posts", "incidents", "cards", "hosts", "keys", "lotus")


def status_page(
    keeper: Keeper, own_facts: Callable[[], dict[str, Any]], reasons: list[str]
) -> HTMLResponse:
    """This service's own part is shown even while the ledger is away."""
    (overview, fault), own = keeper.latest(), own_facts()
    others = [each for each in overview.services if not each["local"]] if overview else []
    sections = host_sections([own, *others]) + (work_sections(overview) if overview else [])
    warnings = [f"{name}: {why}" for name, why in overview.lotus.faults.items()] if overview else []
    if fault:
        shown = (
            f"The work is shown as of {show_moment(overview.at)}"
            if overview
            else "No work is shown"
        )
        warnings.append(f"{shown}, since {fault}")
    nonce = secrets.token_urlsafe()
    page = _template().render(
        own=own,
        reasons=list(map(printable, reasons)),
        warnings=list(map(printable, warnings)),
        sections=sorted(sections, key=lambda section: _ORDER.index(section.name)),
        now=show_moment(time.time()),
        nonce=nonce,
    )
    policy = (
        f"default-src 'none'; style-src 'unsafe-inline'; script-src 'nonce-{nonce}'; "
        "connect-src 'self'; img-src data:"
    )
    headers = {"Content-Security-Policy": policy, "Cache-Control": "no-store"}
    return HTMLResponse(page.encode(errors="replace"), headers=headers)


@cache
def _template() -> "Template":
    import jinja2

    source = resources.files(__package__).joinpath("status_page.html").read_text(encoding="utf-8")
    options: dict[str, Any] = {"trim_blocks": True, "lstrip_blocks": True}
    return jinja2.Environment(autoescape=True, **options).from_string(source)
