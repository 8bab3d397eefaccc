"""The command line of the release 0.2.0, with that release's own stand-in for the engine."""

import sys
from contextlib import nullcontext

# An editable install's finder would give today's modules, whatever is on the path.
sys.meta_path[:] = [each for each in sys.meta_path if "_editable_" not in type(each).__module__]

from cuzk.flows.service import service  # noqa: E402

from cuzk.__main__ import main  # noqa: E402
from tests.rpc.rig import StandInEngine  # noqa: E402


class Engine(StandInEngine, nullcontext):
    enter_result = None

    def start(self):
        pass


if __name__ == "__main__":
    service.Engine = Engine
    main()
