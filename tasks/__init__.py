"""Prefect tasks, one a stage."""
