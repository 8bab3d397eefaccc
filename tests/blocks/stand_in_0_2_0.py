"""The command line of the release 0.2.0, with that release's own stand-in for the engine."""

from contextlib import nullcontext

from cuzk.flows.service import service

from cuzk.__main__ import main
from tests.rpc.rig import StandInEngine


class Engine(StandInEngine, nullcontext):
    enter_result = None

    def start(self):
        pass


if __name__ == "__main__":
    service.Engine = Engine
    main()
