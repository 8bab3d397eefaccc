"""Decides who may call. Curio's client cannot authenticate, so this goes by its address."""

import logging
import socket
import stat
from collections.abc import AsyncIterator, Callable, Sequence
from functools import lru_cache
from inspect import isasyncgen
from ipaddress import ip_address, ip_network
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import grpc

from cuzk.errors import InputError
from cuzk.incidents import Trouble, report
from cuzk.settings.values import Network

LOOPBACK = (ip_network("127.0.0.0/8"), ip_network("::1"))
ADVICE = (
    "To serve other hosts, list their networks in the setting allowed_networks "
    "(or CUZK_ALLOWED_NETWORKS), such as 10.0.0.0/24."
)

log = logging.getLogger("cuzk.rpc")


class Guard(grpc.aio.ServerInterceptor):  # type: ignore[misc]
    def __init__(self, allowed: Sequence[Network], certified: bool = False) -> None:
        """If `certified`, TLS has already refused every caller without a valid certificate."""
        self.allowed, self._certified = tuple(allowed), certified

    def refusal(self, host: str) -> str | None:
        """Return why a caller with this IP address is refused, or None if it is served."""
        if self._certified:
            return None
        try:
            address = ip_address(host.partition("%")[0])
        except ValueError:
            return _refuse(host)
        address = getattr(address, "ipv4_mapped", None) or address
        served = any(address in network for network in (*LOOPBACK, *self.allowed))
        return None if served else _refuse(str(address))

    def peer_refusal(self, peer: str) -> str | None:
        """As `refusal`, for a peer as gRPC names it: `unix:`, `ipv4:HOST:PORT` or
        `ipv6:[HOST]:PORT`.
        """
        if not peer:  # gRPC forgets the address of a caller that has gone.
            return "the caller has hung up"
        scheme, _, rest = unquote(peer).partition(":")
        host = rest.rpartition(":")[0].strip("[]")
        return None if scheme == "unix" else self.refusal(host or peer)

    def announce(self, address: str) -> None:
        host = address.rpartition(":")[0].strip("[]")
        if (
            address.startswith("unix:")
            or self.allowed
            or self._certified
            or host in ("localhost", "::1")
        ):
            return
        if not host.startswith("127."):
            log.warning("Listening on %s, but serving only loopback callers. %s", address, ADVICE)

    async def intercept_service(self, continuation: Callable[..., Any], details: Any) -> Any:
        handler = await continuation(details)
        if handler is None:
            return None
        shapes = ("unary_unary", "unary_stream", "stream_unary", "stream_stream")
        shape = next(shape for shape in shapes if getattr(handler, shape))
        serve = getattr(handler, shape)

        async def check(context: Any) -> None:
            if refusal := self.peer_refusal(context.peer()):
                if context.peer():  # The call is left unread, so it may have been a PoSt.
                    report(Trouble.REQUEST_REFUSED, "a caller over gRPC", refusal, lasts=600)
                await context.abort(grpc.StatusCode.PERMISSION_DENIED, refusal)

        async def reply_once(request: Any, context: Any) -> Any:
            await check(context)
            return await serve(request, context)

        async def reply_in_a_stream(request: Any, context: Any) -> AsyncIterator[Any]:
            await check(context)
            if isasyncgen(replies := serve(request, context)):
                async for reply in replies:
                    yield reply
            else:
                await replies

        guarded = reply_in_a_stream if handler.response_streaming else reply_once
        return handler._replace(**{shape: guarded})


@lru_cache(maxsize=1024)  # The cache makes the log name each caller only once.
def _refuse(host: str) -> str:
    log.warning("Refused a call from %s. %s", host, ADVICE)
    return f"cuzk does not serve callers from {host}. {ADVICE}"


def make_way_for_socket(path: Path) -> None:
    """Remove a socket that a dead process left behind, and refuse to remove anything else."""
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        if not path.exists():
            return
        if not stat.S_ISSOCK(path.stat().st_mode):
            raise InputError(f"cannot listen on {path}: it exists, and is not a socket")
        with socket.socket(socket.AF_UNIX) as probe:
            probe.settimeout(1)
            try:
                probe.connect(str(path))
            except ConnectionRefusedError:
                path.unlink()
                return
    except OSError as error:
        raise InputError(f"cannot listen on {path}: {error.strerror or error}") from None
    raise InputError(f"cannot listen on {path}: it is in use by another process")
