"""The gRPC service that Curio calls, cuzk.v1.ProvingEngine."""

import os

# gRPC's core would print each failure that we also report, in its own words.
os.environ.setdefault("GRPC_VERBOSITY", "NONE")
