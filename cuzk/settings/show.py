"""Settings as they may be shown or stored: plain JSON values, with no secrets."""

import re
from typing import Any

from cuzk.settings.schema import RULES, Settings, value_of

HIDDEN = "***"


def public_values(settings: Settings) -> dict[str, Any]:
    return {name: shown(name, value_of(settings, name)) for name in RULES}


def shown(name: str, value: Any) -> Any:
    """A setting's value, valid or not."""
    if RULES[name].secret and value:
        return HIDDEN
    if isinstance(value, tuple | list):
        return [shown(name, item) for item in value]
    if isinstance(value, dict):
        return {str(key): shown(name, item) for key, item in value.items()}
    if isinstance(value, int | float | None):
        return value
    is_address = "://" in str(value) or name.startswith("gateway") or name == "database_url"
    return hide_secrets(str(value)) if is_address else str(value)


def hide_secrets(address: str) -> str:
    """A token may stand as a web address's user or anywhere in its query. A database's user and
    options are of use to see. This takes malformed addresses too, so it does not parse them."""
    scheme = found[0] if (found := re.match(r"[\w+.-]+://", address)) else ""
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
