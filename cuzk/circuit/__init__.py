"""Rank-1 constraint systems, built from templates."""
