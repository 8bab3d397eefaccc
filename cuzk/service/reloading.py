"""Which settings SIGHUP changes in a running service."""

from dataclasses import replace

from cuzk.settings import Settings
from cuzk.settings.schema import RULES, value_of

_TLS = ("tls_cert", "tls_key", "tls_client_ca")
_RELOADED = (
    *("notify", "notify_wait", "notify_gap", "disk_reserve", "log_level", "log_format"),
    *("allowed_networks", "required", "drain_timeout", "abandon_after"),
)


def merge(running: Settings, wanted: Settings) -> tuple[Settings, list[str], list[str]]:
    """Return the settings to go on with, the names that changed, and those that need a restart."""
    # A port that is open cannot be given TLS, nor lose it.
    keeps_tls = running.tls_client_ca and wanted.tls_client_ca
    reloadable = _RELOADED + (_TLS if keeps_tls else ())
    differing = [name for name in RULES if value_of(running, name) != value_of(wanted, name)]
    changes = {name: value_of(wanted, name) for name in differing if name in reloadable}
    left = [name for name in differing if name not in changes]
    return replace(running, **changes), list(changes), left
