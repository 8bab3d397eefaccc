"""The service's HTTP server, and the metrics that it shows."""
