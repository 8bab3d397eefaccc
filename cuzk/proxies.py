"""The environment's proxy is for other hosts. What is on this one is reached directly."""

import ipaddress
import os
from typing import TYPE_CHECKING, Any

from cuzk.errors import InputError

if TYPE_CHECKING:
    import httpx

_SCHEMES = ("http", "https", "socks5", "socks5h")
_VARIABLES = ("http_proxy", "https_proxy", "all_proxy")


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"


def web_client(host: str, **options: Any) -> "httpx.Client":
    import httpx

    if is_loopback(host):
        return httpx.Client(trust_env=False, **options)
    for name in _unusable():
        raise InputError(f"{name} must start with {', '.join(each + '://' for each in _SCHEMES)}")
    try:
        return httpx.Client(**options)
    except httpx.InvalidURL as error:
        raise InputError(f"the environment's proxy settings cannot be read: {error}") from None


def bypass_proxies(host: str) -> None:
    """For libraries that make their own clients, and so take advice only from the environment.

    They fail on a proxy of a kind that they lack, even where they would not use it.
    """
    listed = (os.environ.get("no_proxy") or os.environ.get("NO_PROXY") or "").split(",")
    if "*" not in listed:
        hosts = dict.fromkeys(filter(None, (*listed, host, "localhost", "127.0.0.1")))
        os.environ["no_proxy"] = ",".join(hosts)
    for name in _unusable():
        del os.environ[name]


def _unusable() -> list[str]:
    return [
        name
        for name, value in os.environ.items()
        if name.lower() in _VARIABLES
        and "://" in value
        and value.split(":")[0].lower() not in _SCHEMES
    ]
