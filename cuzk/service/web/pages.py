"""The pages of `metrics_listen`: for people, for health checks and for Prometheus."""

import re
from collections.abc import Awaitable, Callable
from http import HTTPStatus
from typing import Any

from google.protobuf.json_format import MessageToDict
from starlette.applications import Starlette
from starlette.datastructures import Headers
from starlette.requests import Request
from starlette.responses import JSONResponse, PlainTextResponse, Response
from starlette.routing import Route
from starlette.types import ASGIApp, Receive, Scope, Send

from cuzk.filecoin.registry import Kind
from cuzk.proxies import is_loopback
from cuzk.service.access import Guard


def routes(
    get_metrics: Callable[[], Any],
    get_status: Callable[[], Any],
    why_not_ready: Callable[[Kind | None], list[str]],
    get_status_page: Callable[[], Response],
    get_report: Callable[[], Awaitable[Response]],
) -> list[Route]:
    """The first two return the replies to gRPC's GetMetrics and GetStatus. Those and the status
    page may block.
    """

    async def ready(request: Request) -> Response:
        name, kinds = request.query_params.get("kind"), [kind.value for kind in Kind]
        if name is not None and name not in kinds:
            advice = f"kind must be one of {', '.join(kinds)}\n"
            return PlainTextResponse(advice, HTTPStatus.BAD_REQUEST)
        if reasons := why_not_ready(Kind(name) if name else None):
            text = "".join(f"{reason}\n" for reason in reasons)
            return PlainTextResponse(text.encode(errors="replace"), HTTPStatus.SERVICE_UNAVAILABLE)
        return PlainTextResponse("ready\n")

    async def live(_: Request) -> Response:
        return PlainTextResponse("live\n")

    def metrics(_: Request) -> Response:
        return Response(get_metrics().prometheus_text, media_type="text/plain; version=0.0.4")

    def status(_: Request) -> Response:
        spelling = {
            "preserving_proto_field_name": True,
            "always_print_fields_with_no_presence": True,
        }
        return JSONResponse(MessageToDict(get_status(), **spelling))

    async def report(_: Request) -> Response:
        return await get_report()

    named = [Route(f"/{page.__name__}", page) for page in (report, ready, live, metrics, status)]
    return [Route("/", lambda _: get_status_page()), *named]


def guarded_site(guard: Guard, pages: list[Route], on_loopback: bool) -> ASGIApp:
    """Return an application that serves the pages to the callers whom `guard` admits."""

    def not_found(*_: object) -> Response:
        paths = ", ".join(page.path for page in pages)
        return PlainTextResponse(f"The pages are {paths}", HTTPStatus.NOT_FOUND)

    site = Starlette(routes=pages, exception_handlers={HTTPStatus.NOT_FOUND: not_found})

    async def serve(scope: Scope, receive: Receive, send: Send) -> None:
        # A connection has no address once its caller has gone, as a check that timed out has.
        refusal = guard.refusal(scope["client"][0]) if scope["client"] else "the caller has hung up"
        refusal = refusal or (_foreign_name(scope) if on_loopback else None)
        app = PlainTextResponse(refusal, HTTPStatus.FORBIDDEN) if refusal else site
        await app(scope, receive, send)

    return serve


def _foreign_name(scope: Scope) -> str | None:
    """A web page can point its own name at loopback, and would then read these pages."""
    name = Headers(scope=scope).get("host", "localhost")
    if is_loopback(re.sub(r":\d+$", "", name).strip("[]")):
        return None
    return "On loopback, cuzk answers only requests whose Host is localhost or a loopback address."
