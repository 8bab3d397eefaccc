"""Proof of replication: the seal proof."""
