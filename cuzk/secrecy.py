"""Keeps passwords and tokens out of what cuzk shows, stores or sends."""

import re
from collections.abc import Iterable
from urllib.parse import unquote

HIDDEN = "***"
_SCHEME = r"[\w+.-]+://"
_ADDRESS_IN_TEXT = re.compile(rf"(?<![\w+.-]){_SCHEME}\S*")
_WEB_TOKEN = re.compile(r"(?<![\w-])eyJ[\w-]+\.[\w-]+\.[\w-]+")
"""Lotus's tokens have this form. One may lie in a file, so its value is not always known."""


def hide_secrets(text: str, known: Iterable[str] = ()) -> str:
    """Return the text without the `known` secrets, or those of any address that it quotes."""
    spellings = {spelling for secret in known if secret for spelling in (secret, unquote(secret))}
    for secret in sorted(spellings, key=len, reverse=True):  # One secret may contain another.
        text = text.replace(secret, HIDDEN)
    text = _WEB_TOKEN.sub(HIDDEN, text)
    return _ADDRESS_IN_TEXT.sub(lambda found: hide_in_address(found[0]), text)


def hide_in_address(address: str) -> str:
    """Return the address without its secrets. It may be malformed, so no URL parser is used.

    A web address loses its user and its whole query, since a token may stand in either.
    A database's address keeps its user and its harmless options, which are useful to see.
    """
    scheme = found[0] if (found := re.match(_SCHEME, address)) else ""
    credentials, at, place = address.removeprefix(scheme).rpartition("@")
    if "?" in credentials:  # The @ may be in the query, or the ? in a password.
        return scheme + HIDDEN
    if scheme.startswith(("postgres", "sqlite")):
        credentials = re.sub(r"(?s):.*", f":{HIDDEN}", credentials)
        place = re.sub(r"(?i)([?&]\w*(?:password|secret|token)\w*=)[^&]*", rf"\1{HIDDEN}", place)
    else:
        credentials = HIDDEN if at else ""
        place = re.sub(r"(?s)([?#]).*", rf"\1{HIDDEN}", place)
        place = place if scheme or " " not in place else HIDDEN
    return scheme + credentials + at + place
