"""Measuring proofs, and explaining a change in their times."""
