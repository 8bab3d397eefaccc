"""Queries, statistics, comparisons and the report, over what the ledger holds."""
