"""The other prover, which speaks the same gRPC service."""

import asyncio
import time
from collections.abc import Iterable
from typing import Any

import grpc

from cuzk.service.grpc.schema import MESSAGE_LIMITS, SERVICE

_MOST_REPLY_BYTES = 4 << 20
"""This is gRPC's own default. A real reply has a few KiB, and a larger one fails its call."""
_PROBE_SECONDS = 10.0
_OPTIONS = [
    *(dict(MESSAGE_LIMITS) | {"grpc.max_receive_message_length": _MOST_REPLY_BYTES}).items(),
    ("grpc.enable_http_proxy", 0),
    # By default, calls would go on failing for up to two minutes after it has restarted.
    ("grpc.initial_reconnect_backoff_ms", 100),
    ("grpc.max_reconnect_backoff_ms", 200),
]


class OtherProver:
    """A channel to the other prover. Only the event loop may use it."""

    def __init__(self, address: str, credentials: Any = None) -> None:
        self.address = address
        if credentials:
            self._channel = grpc.aio.secure_channel(address, credentials, _OPTIONS)
        else:
            self._channel = grpc.aio.insecure_channel(address, _OPTIONS)
        self._calls: set[asyncio.Task[Any]] = set()

    def call(
        self,
        method: str,
        message: bytes,
        timeout: float | None = None,
        metadata: Iterable[tuple[str, str | bytes]] = (),
    ) -> Any:
        """Send a message's bytes, and get the reply's. `drain` will wait for the calling task."""
        task = asyncio.current_task()
        assert task is not None
        self._calls.add(task)
        task.add_done_callback(self._calls.discard)
        stub = self._channel.unary_unary(f"/{SERVICE.full_name}/{method}")
        return stub(message, timeout=timeout, metadata=tuple(metadata))

    async def fault(self, probe: bool) -> str | None:
        """Say why it is of no use. Only a `probe` makes a call, which a frozen prover needs."""
        if probe:
            try:
                await self.call("GetStatus", b"", _PROBE_SECONDS)
            except grpc.aio.AioRpcError as error:
                return f"the other prover at {self.address} does not answer: {describe(error)}"
        elif self._channel.get_state(True) is grpc.ChannelConnectivity.TRANSIENT_FAILURE:
            return f"the other prover at {self.address} cannot be reached"
        return None

    async def drain(self, timeout: float) -> None:
        """Wait up to `timeout` seconds for a moment when no call is under way."""
        deadline = time.monotonic() + timeout
        while self._calls and time.monotonic() < deadline:
            await asyncio.sleep(0.05)

    async def close(self) -> None:
        await self._channel.close()


def describe(error: grpc.aio.AioRpcError) -> str:
    return f"{error.code().name}: {error.details()}"
