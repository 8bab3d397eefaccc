"""Devices, and the algorithms that run on them."""
