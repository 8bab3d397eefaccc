"""Makes flows/runtime/prefect_schema.sql.gz. Run it under the oldest Prefect that cuzk accepts:

python -m tests.flows.prefect_schema
"""

import gzip
import os
import sqlite3
import subprocess
import sys
import tempfile
from contextlib import closing
from pathlib import Path

from cuzk.flows.runtime.server_database import SCHEMA


def migrated_database(folder, revision="head"):
    """An empty database as Prefect's own migrations leave it."""
    upgrade = [sys.executable, "-m", "prefect", "server", "database", "upgrade", "-y", "-r"]
    environment = {name: value for name, value in os.environ.items() if "PREFECT" not in name}
    environment |= {"PREFECT_HOME": str(folder), "DO_NOT_TRACK": "1"}
    subprocess.run([*upgrade, revision], env=environment, check=True)
    return sqlite3.connect(Path(folder, "prefect.db"))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as home, closing(migrated_database(home)) as database:
        SCHEMA.write_bytes(gzip.compress("\n".join(database.iterdump()).encode(), mtime=0))
