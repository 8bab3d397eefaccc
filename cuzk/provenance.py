"""What a run records about the software and hardware that made it."""

import socket
from typing import Any

from cuzk.engine import Engine
from cuzk.settings import Settings
from cuzk.settings.schema import ENGINE_RULES
from cuzk.settings.show import public_values
from cuzk.version import version


def provenance(engine: Engine, settings: Settings) -> dict[str, Any]:
    values = public_values(settings)
    return {
        "version": version(),
        "host": socket.gethostname(),
        **engine.provenance(),
        "settings": {name: values[name] for name in (*ENGINE_RULES, "concurrent_jobs")},
    }
