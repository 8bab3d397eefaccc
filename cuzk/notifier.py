"""Sends a message to the addresses of the setting `notify`, through Apprise."""

import logging
import os
import re
import socket
import threading
from collections.abc import Iterator
from concurrent.futures import Future, wait
from contextlib import suppress
from typing import Any, NamedTuple
from urllib.parse import unquote, urlsplit

from cuzk.errors import InputError
from cuzk.files import decode_text
from cuzk.proxies import bypass_proxies, is_loopback
from cuzk.secrecy import HIDDEN, hide_secrets
from cuzk.settings import Settings

LONGEST_TITLE, LONGEST_BODY = 140, 850
"""Together they stay under 1,000 characters. Pushover refuses more than 1,024."""
ANSWER_SECONDS = 30.0
_LEVELS = {"critical": "failure", "error": "failure", "warning": "warning", "info": "info"}
"""Apprise's name for each severity."""
_PLAIN_WEBHOOKS = ("json", "jsons", "form", "forms")
_SECRET_VARIABLES = re.compile(r"(PREFECT|AWS|PG).*(AUTH_STRING|KEY|TOKEN|PASSWORD)")


class Message(NamedTuple):
    title: str
    body: str
    kind: str
    severity: str = "info"
    host: str | None = None
    """The host that the message is about, if that is not this one."""
    miner: str | None = None
    job: str | None = None
    incidents: int = 0

    def fields(self) -> dict[str, Any]:
        """Return what a plain webhook gets beside the prose."""
        fields = self._asdict() | {"host": self.host or socket.gethostname()}
        return {name: value for name, value in fields.items() if name not in ("title", "body")}


class Address:
    """One Apprise address. Most of it may be secret, so it is named by its position and scheme."""

    def __init__(self, position: int, url: str) -> None:
        logging.getLogger("apprise").propagate = False  # Apprise's log lines quote tokens.
        scheme, _, rest = url.partition("://")
        self.name = f"address {position} ({scheme}://{HIDDEN})"
        self._parts = re.findall(r"[^:/@?&=,#]{3,}", f"{rest}/{unquote(rest)}")
        with suppress(ValueError):
            if is_loopback(host := urlsplit(url).hostname or ""):
                bypass_proxies(host)
        self._url, self._takes_fields = url, scheme.lower() in _PLAIN_WEBHOOKS
        if not self._open():
            raise InputError(
                f"notify: Apprise cannot use {self.name}: its scheme is unknown, or a part is "
                "missing. https://github.com/caronc/apprise lists the forms"
            )

    def send(self, message: Message) -> str | None:
        """Send the message. Return the reason if that failed."""
        said: list[str] = []
        try:
            # Messages are sent side by side, so each has an Apprise of its own.
            apprise = self._open()
            if self._takes_fields:  # Fields that the address itself sets come first.
                apprise[0].payload_extras = message.fields() | apprise[0].payload_extras
            if apprise.notify(
                message.body,
                message.title,
                _LEVELS[message.severity],
                body_format="text",
                log_callback=lambda entry, _: said.append(entry.message),
                log_level=logging.WARNING,
            ):
                return None
        except Exception as error:  # Each of Apprise's plugins has errors of its own.
            said.append(type(error).__name__)
        return hide_secrets(" ".join(said), self._parts) or "it gave no reason"

    def _open(self) -> Any:
        from apprise import Apprise, AppriseAsset

        apprise = Apprise(asset=AppriseAsset(app_id="cuzk", async_mode=False))
        return apprise if apprise.add([self._url]) else None


class Notifier:
    def __init__(self, settings: Settings) -> None:
        self.addresses = [Address(*each) for each in enumerate(settings.notify, start=1)]
        self._secrets = known_secrets(settings)

    def start(self, message: Message, address: Address) -> Future[str | None]:
        """Begin to send, and return the future reason for a failure.

        The thread is a daemon, so that an address that never answers cannot keep the process alive.
        """
        title = hide_secrets(message.title, self._secrets)[:LONGEST_TITLE]
        body = hide_secrets(message.body, self._secrets)[:LONGEST_BODY]
        safe, fault = message._replace(title=title, body=body), Future[str | None]()
        threading.Thread(
            target=lambda: fault.set_result(address.send(safe)), name="notify", daemon=True
        ).start()
        return fault

    def send(self, message: Message) -> dict[Address, str]:
        """Send to all the addresses at once, a long text in parts.

        Return the addresses that failed, each with its reason.
        """
        faults = {}
        for part in _parts(hide_secrets(message.body, self._secrets)):
            sends = {to: self.start(message._replace(body=part), to) for to in self.addresses}
            wait(sends.values(), ANSWER_SECONDS)
            for address, send in sends.items():
                if fault := send.result() if send.done() else "it did not answer in time":
                    faults[address] = fault
        return faults


def _parts(text: str) -> Iterator[str]:
    while len(text) > LONGEST_BODY:
        part = text[:LONGEST_BODY].rpartition("\n")[0] or text[:LONGEST_BODY]
        yield part
        text = text[len(part) :].lstrip("\n")
    yield text


def known_secrets(settings: Settings) -> list[str]:
    tokens = [each.partition(":")[0] for each in settings.lotus_miner or () if ":" in each]
    found = [*settings.notify, *tokens]
    for url in (*settings.notify, settings.database_url, settings.store_url):
        with suppress(ValueError):
            found.append(unquote(urlsplit(url or "").password or ""))
    for name, value in os.environ.items():
        if _SECRET_VARIABLES.fullmatch(name):
            found.append(value.rpartition(":")[2])
    with suppress(OSError, UnicodeError):
        password = decode_text((settings.engine.home / "ui-password").read_bytes())
        found.append(password.strip().rpartition(":")[2])
    # Hiding a shorter secret would blot out ordinary words too.
    return [each for each in found if len(each) > 4]
