"""The gRPC service that Curio calls, cuzk.v1.ProvingEngine."""
