"""The real command line, with a stand-in for the engine and no Prefect server of its own.

Each partition takes the seconds in STAND_IN_SECONDS. With REAL_ENGINE set, the engine is real.
"""

import os

from cuzk.cli import main
from cuzk.errors import CuzkError
from cuzk.service import service
from tests.rpc.rig import StandInEngine


def slow_engine(settings):
    engine = StandInEngine(settings)
    engine.seconds = float(os.environ.get("STAND_IN_SECONDS", "0"))
    return engine


def no_prefect(*_, **__):
    raise CuzkError("this test has no Prefect server")


if __name__ == "__main__":
    if not os.environ.get("PREFECT_API_URL"):
        service.PrefectServer = no_prefect
    if not os.environ.get("REAL_ENGINE"):
        service.Engine = slow_engine
    main()
