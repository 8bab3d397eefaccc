"""The resident process, and how it is reached: gRPC, metrics and status."""
