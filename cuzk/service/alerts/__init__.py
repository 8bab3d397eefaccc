"""Finds incidents, and tells the operator about them."""
