"""What the hosts are doing, for the status page, `cuzk status --watch` and the metrics."""
