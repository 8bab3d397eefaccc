"""Serving beside another prover: as its shadow, or first with it to fall back on."""
