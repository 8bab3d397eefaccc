"""Prefect tasks, one a stage, and the worker that they run on."""
