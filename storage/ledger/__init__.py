"""The ledger: jobs, their runs and attempts, workers' leases, and pruning."""
