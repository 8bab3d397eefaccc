"""The SQL ledger and the Zarr assignment store."""
