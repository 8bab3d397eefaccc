"""Prefect's server, deployments and worker."""
