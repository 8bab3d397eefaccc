"""Reading `lotus_miner`: each miner's token and address. No error quotes what may be a token."""

import os
import re
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import httpx

from cuzk.errors import InputError
from cuzk.files import decode_text

_API_INFO = re.compile(r"(?:export +)?(?:\w+_API_INFO=)?[\"']?([\w.-]+):(?!//)([^\s\"']+)[\"']?")
_MULTIADDRESS = re.compile(r"/(?:ip[46]|dns[46]?)/([^/]+)/tcp/([0-9]+)((?:/[a-z]+)*)/?")
_SECURE = {"https", "wss", "tls"}
_COMMAND = "`lotus-miner auth api-info --perm admin`"


def check_sources(flag: str | None, configured: bool) -> None:
    """Refuse a token on the command line, and a variable that a failed command left empty."""
    if flag is not None and flag != "auto" and not all(map(_file_named, flag.split(","))):
        raise InputError(
            "--lotus-miner must name a file that exists, because every user of this host can read "
            f"a command line. Save the output of {_COMMAND} in a file that only you can read, "
            "or put it in CUZK_LOTUS_MINER"
        )
    variable = os.environ.get("CUZK_LOTUS_MINER")
    if variable is None or flag is not None or (configured and not variable):
        return
    if not all(each.strip() for each in variable.split(",")):
        raise InputError(
            f"CUZK_LOTUS_MINER is set but {'has an empty entry' if configured else 'empty'}. "
            f"Did {_COMMAND} fail? To serve without Lotus, unset it"
        )


def api_infos(entries: Sequence[str]) -> list[str]:
    """Return each miner's TOKEN:ADDRESS. An entry is that, or a file with one on each line."""
    found = []
    for entry in entries:
        text = _read(file) if (file := _file_named(entry)) else entry
        lines = map(str.strip, text.splitlines())
        found += [line for line in lines if line and not line.startswith("#")]
    return found


def parse_api_info(api_info: str) -> tuple[str, httpx.URL]:
    """Return the token and the URL."""
    if api_info.isascii() and (found := _API_INFO.fullmatch(api_info.strip())):
        token, address = found.groups()
        if parts := _MULTIADDRESS.fullmatch(address):
            secure = _SECURE & set(parts[3].split("/"))
            address = f"{'https' if secure else 'http'}://{bracketed(parts[1])}:{parts[2]}"
        try:
            url = httpx.URL(re.sub("^ws", "http", address.rstrip("/").removesuffix("/rpc/v0")))
        except httpx.InvalidURL:
            url = httpx.URL()
        if url.scheme in ("http", "https") and url.host and (url.port or 0) < 1 << 16:
            return token, url.copy_with(path=url.path.rstrip("/") + "/rpc/v0")
    raise InputError(
        f"lotus_miner must be TOKEN:/ip4/HOST/tcp/PORT/http, as {_COMMAND} prints it, "
        "or a file that holds that"
    )


def bracketed(host: str) -> str:
    return f"[{host}]" if ":" in host else host


def _file_named(entry: str) -> Path | None:
    with suppress(OSError, RuntimeError):  # A token is too long to be a file's name.
        if entry.strip() and (path := Path(entry.strip()).expanduser()).exists():
            return path
    return None


def _read(path: Path) -> str:
    try:
        text = decode_text(path.read_bytes())
    except OSError as error:
        raise InputError(f"lotus_miner: cannot read {path}: {error.strerror}") from None
    except UnicodeError:
        raise InputError(f"lotus_miner: {path} is not text") from None
    if not re.search(r"^\s*[^#\s]", text, re.MULTILINE):
        raise InputError(f"lotus_miner: {path} is empty. Did {_COMMAND} fail?")
    return text
