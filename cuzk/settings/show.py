"""Settings as they may be shown or stored: plain JSON values, with no secrets."""

from typing import Any

from cuzk.secrecy import HIDDEN, hide_in_address
from cuzk.settings.schema import RULES, Settings, value_of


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
    return hide_in_address(str(value)) if is_address else str(value)
