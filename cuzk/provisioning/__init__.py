"""Preparing a host for production: the plan, the keys, and the evidence that they work."""
