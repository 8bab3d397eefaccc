"""The miner's JSON-RPC API, as a worker calls it. Every answer's type is checked."""

import socket
from contextlib import suppress
from typing import Any

import httpx
import msgspec

from cuzk.errors import CuzkError, InputError
from cuzk.filecoin.formats.spelling import parse_miner
from cuzk.proxies import is_loopback
from cuzk.secrecy import HIDDEN
from cuzk.service.lotus.credentials import bracketed, parse_api_info

_NO_METHOD = -32601


class MinerError(CuzkError):
    """The miner cannot be reached, or has refused a call."""


class RefusalError(MinerError):
    """The miner has answered a call with an error."""


class TokenError(MinerError):
    """The miner does not accept a token."""


class NoMinerError(MinerError):
    """What answers at the address is not a miner."""


class NoMethodError(NoMinerError):
    """It speaks Lotus's protocol, but does not have the method that was called."""


class Miner:
    """A thread-safe client. `api_info` is TOKEN:ADDRESS, as in MINER_API_INFO."""

    def __init__(self, api_info: str) -> None:
        self.token, url = parse_api_info(api_info)
        self.url = url.copy_with(userinfo=b"")
        self.actor: int | None = None
        self.sector_size: int | None = None
        self.identified = False
        """Whether the miner has been asked for its actor and its sector size since it started."""
        self.patience = 30.0
        """A call fails after this many seconds of silence."""
        self._admins: set[str] = set()
        # Like Lotus's own clients, this one never goes through a proxy.
        headers = {"Authorization": f"Bearer {self.token}", "Content-Type": "application/json"}
        self._client = httpx.Client(headers=headers, trust_env=False)

    @property
    def is_local(self) -> bool:
        return is_loopback(self.url.host) or self.url.host in ("0.0.0.0", "::")

    def close(self) -> None:
        self._client.close()

    def call(self, method: str, *params: Any, returns: Any = None) -> Any:
        body = {"jsonrpc": "2.0", "id": 1, "method": f"Filecoin.{method}", "params": params}
        try:
            response = self._client.post(
                self.url, content=msgspec.json.encode(body), timeout=self.patience
            )
        except httpx.HTTPError as error:
            raise MinerError(f"the miner at {self.url} does not answer: {error}") from None
        if response.status_code == httpx.codes.UNAUTHORIZED:
            raise TokenError(f"the miner at {self.url} does not know the token in lotus_miner")
        try:
            reply = msgspec.json.decode(response.content, type=_Reply)
            if reply.error is None and response.is_success:
                return msgspec.convert(reply.result, returns)
        except (msgspec.DecodeError, UnicodeError, RecursionError):
            reply = _Reply(None)
        if reply.error is None:
            status = response.status_code
            # A proxy answers with 5xx while the miner behind it restarts.
            fault = MinerError if response.is_server_error else NoMinerError
            raise fault(f"{self.url} answered {method} ({status}), but not as a Lotus miner would")
        if reply.error.code == _NO_METHOD:
            raise NoMethodError(
                f"{self.url} is not a miner's address, since it has no {method}. It is probably "
                "the chain daemon's: use `lotus-miner auth api-info`, not `lotus auth api-info`"
            )
        raise RefusalError(f"the miner refused {method}: {reply.error.message:.500}")

    def identify(self) -> None:
        """Ask a miner that has just started who it is. One that will not say is served as well."""
        self.identified, self._admins = False, set()
        actor, size = None, None
        try:
            if address := self.call("ActorAddress", returns=str | None):
                actor = parse_miner(address)
                size = self.call("ActorSectorSize", address, returns=int | None)
        except (RefusalError, NoMethodError):
            pass
        except InputError as error:
            raise NoMinerError(f"{self.url} answered ActorAddress wrongly: {error}") from None
        self.actor, self.sector_size, self.identified = actor, size, True

    def require_miner(self) -> None:
        """The chain daemon takes tokens and has a session too, but it takes no workers."""
        self.identify()
        if self.actor is None:
            with suppress(RefusalError):  # A miner refuses this for its lack of an address.
                self.call("WorkerConnect")

    def require_admin(self, token: str) -> None:
        """A token stays confirmed until the miner restarts, so that a slow miner fails no call."""
        if token not in self._admins:
            try:
                permissions = self.call("AuthVerify", token, returns=list[str] | None)
            except RefusalError as refusal:
                raise TokenError(str(refusal).replace(token, HIDDEN)) from None
            if "admin" not in (permissions or ()):
                raise TokenError("the token lacks the admin permission")
            self._admins.add(token)

    def our_host(self) -> str:
        """Return the address from which this host reaches the miner. No packet is sent."""
        try:
            found = socket.getaddrinfo(self.url.host, self.url.port or 80, type=socket.SOCK_DGRAM)
            with socket.socket(found[0][0], socket.SOCK_DGRAM) as probe:
                probe.connect(found[0][4])
                return bracketed(probe.getsockname()[0])
        except OSError as error:
            raise MinerError(f"there is no way to the miner at {self.url}: {error}") from None


class _Fault(msgspec.Struct):
    code: int = 0
    message: str = ""


class _Reply(msgspec.Struct):
    id: int | str | None
    result: Any = None
    error: _Fault | None = None
