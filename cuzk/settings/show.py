"""Settings as they may be shown or stored: plain JSON values, with no secrets."""

import re
from typing import Any

from cuzk.settings.schema import RULES, Settings, value_of

HIDDEN = "***"


def public_values(settings: Settings) -> dict[str, Any]:
    return {
        name: HIDDEN
        if rule.secret and value_of(settings, name)
        else _plain(value_of(settings, name))
        for name, rule in RULES.items()
    }


def hide_password(value: Any) -> Any:
    """Of a URL, whether it stands before the host or in the query."""
    if not isinstance(value, str):
        return value
    value = re.sub(r"(://[^:/@]*:).*@", rf"\1{HIDDEN}@", value)
    return re.sub(r"(?i)([?&]\w*(?:password|secret|token)\w*=)[^&]*", rf"\1{HIDDEN}", value)


def _plain(value: Any) -> Any:
    if isinstance(value, tuple):
        return [_plain(item) for item in value]
    if isinstance(value, dict):
        return {str(key): _plain(item) for key, item in value.items()}
    return value if isinstance(value, int | float | None) else hide_password(str(value))
