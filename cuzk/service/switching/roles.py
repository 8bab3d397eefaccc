"""What a role asks of the settings and of the engine."""

from dataclasses import replace

from cuzk.engine import Engine
from cuzk.engine.devices import count_cards
from cuzk.errors import CuzkError, InputError
from cuzk.settings import Settings

_NO_CARD = "a shadow takes no card memory unless vram or devices is set"


def check_role(settings: Settings) -> None:
    if bool(settings.other_prover) != bool(settings.role):
        raise InputError("--other-prover ADDR and --role shadow or first go together")
    if settings.other_prover and _plainly(settings.other_prover) == _plainly(settings.listen):
        raise InputError(
            f"the other prover is at {settings.other_prover}, where cuzk itself would listen: "
            "move one of them to another port"
        )
    if (settings.lotus_miner or settings.inbox) and _spares_the_cards(settings):
        raise InputError(f"Lotus and the inbox need a service that proves, and {_NO_CARD}")


def open_engine(settings: Settings) -> tuple[Engine, CuzkError | None]:
    """Return a started engine, or else an idle one and the reason why none could start.

    The service goes on in both cases, since callers must still reach the other prover.
    """
    reason = CuzkError(_NO_CARD)
    if not _spares_the_cards(settings):
        engine = Engine(settings.engine)
        try:
            engine.start()
            return engine, None
        except CuzkError as error:
            engine.close()
            if isinstance(error, InputError):
                raise
            reason = error
    return Engine(replace(settings.engine, backend="cpu", devices=(), reserved_devices={})), reason


def _spares_the_cards(settings: Settings) -> bool:
    """Whether to leave the cards alone. Even a CUDA context takes memory that the other
    may need.
    """
    engine = settings.engine
    if settings.role != "shadow" or engine.vram or engine.devices or engine.backend == "cpu":
        return False
    return engine.backend == "cuda" or count_cards()[0] > 0


def _plainly(address: str) -> str:
    host, _, port = address.rpartition(":")
    return port if host in ("localhost", "127.0.0.1", "0.0.0.0", "[::]") else address
