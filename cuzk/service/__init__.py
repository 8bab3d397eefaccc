"""The resident process, and the ways in which it is reached."""

import os

# gRPC's core would print each failure that we also report, in its own words.
os.environ.setdefault("GRPC_VERBOSITY", "NONE")
