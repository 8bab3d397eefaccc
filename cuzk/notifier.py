"""Sends a message to the addresses of the setting `notify`, through Apprise."""

import logging
import os
import re
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import Any, NamedTuple
from urllib.parse import unquote, urlsplit

from cuzk.errors import InputError
from cuzk.proxies import bypass_proxies, is_loopback
from cuzk.secrecy import HIDDEN, hide_secrets
from cuzk.settings import Settings

_SECRET_VARIABLES = re.compile(r"(PREFECT|AWS|PG).*(AUTH_STRING|KEY|TOKEN|PASSWORD)")


class Message(NamedTuple):
    title: str
    body: str
    level: str = "info"
    """Apprise's levels are info, warning and failure."""


class Address:
    """One Apprise address. Most of it may be secret, so it is named by its position and scheme."""

    def __init__(self, position: int, url: str) -> None:
        from apprise import Apprise, AppriseAsset

        logging.getLogger("apprise").propagate = False  # Apprise's log lines quote tokens.
        scheme, _, rest = url.partition("://")
        self.name = f"address {position} ({scheme}://{HIDDEN})"
        self._parts = re.findall(r"[^:/@?&=,#]{3,}", f"{rest}/{unquote(rest)}")
        with suppress(ValueError):
            if is_loopback(host := urlsplit(url).hostname or ""):
                bypass_proxies(host)
        self._apprise: Any = Apprise(asset=AppriseAsset(app_id="cuzk", async_mode=False))
        if not self._apprise.add([url]):
            raise InputError(
                f"notify: Apprise cannot use {self.name}: its scheme is unknown, or a part is "
                "missing. https://github.com/caronc/apprise lists the forms"
            )

    def send(self, message: Message) -> str | None:
        """Send the message. Return the reason if that failed."""
        said: list[str] = []
        try:
            if self._apprise.notify(
                message.body,
                message.title,
                message.level,
                body_format="text",
                log_callback=lambda entry, _: said.append(entry.message),
                log_level=logging.WARNING,
            ):
                return None
        except Exception as error:  # Each of Apprise's plugins has errors of its own.
            said.append(type(error).__name__)
        return hide_secrets(" ".join(said), self._parts) or "it gave no reason"


class Notifier:
    def __init__(self, settings: Settings) -> None:
        self.addresses = [Address(*each) for each in enumerate(settings.notify, start=1)]
        self._secrets = _secrets(settings)

    def send(self, message: Message, to: Iterable[Address] | None = None) -> dict[Address, str]:
        """Send to all the addresses at once, so that a silent one does not delay the others.

        Return the addresses that failed, each with its reason.
        """
        title, body = (hide_secrets(text, self._secrets) for text in message[:2])
        chosen = list(self.addresses if to is None else to)
        with ThreadPoolExecutor(max(len(chosen), 1), "notify") as pool:
            faults = pool.map(lambda each: each.send(Message(title, body, message.level)), chosen)
            return {each: fault for each, fault in zip(chosen, faults, strict=True) if fault}


def _secrets(settings: Settings) -> list[str]:
    found = [*settings.notify, (settings.lotus_miner or "").partition(":")[0]]
    for url in (*settings.notify, settings.database_url, settings.store_url):
        with suppress(ValueError):
            found.append(unquote(urlsplit(url or "").password or ""))
    for name, value in os.environ.items():
        if _SECRET_VARIABLES.fullmatch(name):
            found.append(value.rpartition(":")[2])
    # Hiding a shorter secret would blot out ordinary words too.
    return [each for each in found if len(each) > 4]
