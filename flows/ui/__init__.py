"""What a flow run shows in Prefect's UI: its name, its messages and its artifacts."""
