"""Filecoin's four proof kinds: inputs, checks, circuits and samples."""
