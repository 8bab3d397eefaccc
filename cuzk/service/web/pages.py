"""The pages of `metrics_listen`: /metrics for Prometheus, and /status as JSON."""

from collections.abc import Callable
from http import HTTPStatus
from typing import Any

from google.protobuf.json_format import MessageToDict
from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import JSONResponse, PlainTextResponse, Response
from starlette.routing import Route
from starlette.types import ASGIApp, Receive, Scope, Send

from cuzk.service.access import Guard


def routes(get_metrics: Callable[[], Any], get_status: Callable[[], Any]) -> list[Route]:
    """The two arguments return the replies to gRPC's GetMetrics and GetStatus, and may block."""

    def metrics(_: Request) -> Response:
        return Response(get_metrics().prometheus_text, media_type="text/plain; version=0.0.4")

    def status(_: Request) -> Response:
        spelling = {
            "preserving_proto_field_name": True,
            "always_print_fields_with_no_presence": True,
        }
        return JSONResponse(MessageToDict(get_status(), **spelling))

    return [Route("/metrics", metrics), Route("/status", status)]


def guarded_site(guard: Guard, pages: list[Route]) -> ASGIApp:
    """Return an application that serves the pages to the callers whom `guard` admits."""

    def not_found(*_: object) -> Response:
        paths = ", ".join(page.path for page in pages)
        return PlainTextResponse(f"The pages are {paths}", HTTPStatus.NOT_FOUND)

    site = Starlette(routes=pages, exception_handlers={HTTPStatus.NOT_FOUND: not_found})

    async def serve(scope: Scope, receive: Receive, send: Send) -> None:
        host, _ = scope["client"] or ("an unknown address", 0)
        refusal = guard.refusal(host)
        app = PlainTextResponse(refusal, HTTPStatus.FORBIDDEN) if refusal else site
        await app(scope, receive, send)

    return serve
