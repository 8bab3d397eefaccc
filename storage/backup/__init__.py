"""Backing up the ledger with the inputs that it names, and restoring them."""
