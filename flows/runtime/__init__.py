"""How flows get run: Prefect's server, deployments, dispatch and polling."""
