"""What a service says of its own cards and keys. Its lease carries this to the other hosts."""

from typing import Any

from cuzk.card_health.monitor import health_of
from cuzk.engine import Engine
from cuzk.version import version


def host_facts(engine: Engine) -> dict[str, Any]:
    status = engine.status()
    on_cards = engine.provenance()["backend"] == "cuda"
    # The CPU that helps the cards comes last, and has the first card's ordinal.
    cards = {device.ordinal: device for device in reversed(status.devices) if on_cards}
    return {
        "version": version(),
        "cards": [vars(cards[ordinal]) | health_of(ordinal) for ordinal in sorted(cards)],
        "keys": [vars(key) for key in status.keys],
    }
