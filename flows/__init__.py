"""Flows, and what starts them."""
