"""The service's HTTP server, its pages and its metrics."""
