"""What a run records about the software and hardware that made it."""

import socket
from typing import Any

from cuzk.engine import Engine
from flows.settings import Settings
from flows.settings.schema import ENGINE_RULES
from flows.settings.show import public_values
from flows.version import version


def provenance(engine: Engine, settings: Settings) -> dict[str, Any]:
    values = public_values(settings)
    return {
        "version": version(),
        "host": socket.gethostname(),
        **engine.provenance(),
        "settings": {name: values[name] for name in (*ENGINE_RULES, "concurrent_jobs")},
    }
