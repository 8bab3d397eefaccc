"""The flows, one a file. `runtime` holds what starts them."""

import os

# Prefect reads these when it is imported, and would otherwise report to its makers.
os.environ.setdefault("DO_NOT_TRACK", "1")
for _name in (
    "PREFECT_SERVER_ANALYTICS_ENABLED",
    "PREFECT_CLOUD_ENABLE_ORCHESTRATION_TELEMETRY",
    "PREFECT_TELEMETRY_ENABLE_RESOURCE_METRICS",
    "PREFECT_SERVER_UI_SHOW_PROMOTIONAL_CONTENT",
):
    os.environ.setdefault(_name, "false")
