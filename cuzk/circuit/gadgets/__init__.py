"""Gadgets: they take wires and return wires."""
