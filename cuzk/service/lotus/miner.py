"""The miner's JSON-RPC API, as a worker calls it."""

import re
import socket
from typing import Any

import httpx
import msgspec

from cuzk.errors import CuzkError, InputError
from cuzk.proxies import is_loopback

_API_INFO = re.compile(r"(?:export +)?(?:\w+_API_INFO=)?[\"']?([\w.-]+):(?!//)([^\s\"']+)[\"']?")
_MULTIADDRESS = re.compile(r"/(?:ip[46]|dns[46]?)/([^/]+)/tcp/([0-9]+)((?:/[a-z]+)*)/?")
_SECURE = {"https", "wss", "tls"}


class MinerError(CuzkError):
    """The miner cannot be reached, or has refused a call."""


class TokenError(MinerError):
    """The miner does not accept a token."""


class Miner:
    """A thread-safe client. `api_info` is TOKEN:ADDRESS, as in MINER_API_INFO."""

    def __init__(self, api_info: str) -> None:
        self.token, self.url = _parse(api_info)
        # Like Lotus's own clients, this one never goes through a proxy.
        headers = {"Authorization": f"Bearer {self.token}", "Content-Type": "application/json"}
        self._client = httpx.Client(headers=headers, timeout=30, trust_env=False)

    @property
    def is_local(self) -> bool:
        return is_loopback(self.url.host) or self.url.host in ("0.0.0.0", "::")

    def close(self) -> None:
        self._client.close()

    def call(self, method: str, *params: Any) -> Any:
        body = {"jsonrpc": "2.0", "id": 1, "method": f"Filecoin.{method}", "params": params}
        try:
            response = self._client.post(self.url, content=msgspec.json.encode(body))
        except httpx.HTTPError as error:
            raise MinerError(f"the miner at {self.url} does not answer: {error}") from None
        if response.status_code == httpx.codes.UNAUTHORIZED:
            raise TokenError(f"the miner at {self.url} does not know the token in lotus_miner")
        try:
            reply = msgspec.json.decode(response.content, type=_Reply)
        except msgspec.DecodeError:
            status = response.status_code
            raise MinerError(f"{self.url} answered {status}, and not as Lotus would") from None
        if reply.error:
            raise MinerError(f"the miner refused {method}: {reply.error.message}")
        return reply.result

    def require_admin(self, token: str) -> None:
        if "admin" not in (self.call("AuthVerify", token) or ()):
            raise TokenError("the token lacks the admin permission")

    def our_host(self) -> str:
        """Return the address from which this host reaches the miner. No packet is sent."""
        try:
            found = socket.getaddrinfo(self.url.host, self.url.port or 80, type=socket.SOCK_DGRAM)
            with socket.socket(found[0][0], socket.SOCK_DGRAM) as probe:
                probe.connect(found[0][4])
                return _bracketed(probe.getsockname()[0])
        except OSError as error:
            raise MinerError(f"there is no way to the miner at {self.url}: {error}") from None


class _Fault(msgspec.Struct):
    message: str = ""


class _Reply(msgspec.Struct):
    id: Any
    result: Any = None
    error: _Fault | None = None


def _parse(api_info: str) -> tuple[str, httpx.URL]:
    """Return the token and the URL. No error quotes the text, because it holds the token."""
    if api_info.isascii() and (found := _API_INFO.fullmatch(api_info.strip())):
        token, address = found.groups()
        if parts := _MULTIADDRESS.fullmatch(address):
            secure = _SECURE & set(parts[3].split("/"))
            address = f"{'https' if secure else 'http'}://{_bracketed(parts[1])}:{parts[2]}"
        try:
            url = httpx.URL(re.sub("^ws", "http", address.rstrip("/").removesuffix("/rpc/v0")))
        except httpx.InvalidURL:
            url = httpx.URL()
        if url.scheme in ("http", "https") and url.host and (url.port or 0) < 1 << 16:
            return token, url.copy_with(path=url.path.rstrip("/") + "/rpc/v0")
    raise InputError(
        "lotus_miner must be TOKEN:/ip4/HOST/tcp/PORT/http, "
        "as `lotus-miner auth api-info --perm admin` prints it"
    )


def _bracketed(host: str) -> str:
    return f"[{host}]" if ":" in host else host
