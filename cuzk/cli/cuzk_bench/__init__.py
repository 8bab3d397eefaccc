"""The commands of cuzk-bench."""

import cuzk.service  # noqa: F401 - It sets up gRPC's logging, before gRPC is imported.
