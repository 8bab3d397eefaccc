"""Serves beside another prover: as its shadow, or first with the other to fall back on."""
