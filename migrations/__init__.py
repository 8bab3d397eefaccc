"""The ledger's schema history. A file in versions/ starts with its revision: 0001, 0002, ..."""

from pathlib import Path

from sqlalchemy import Connection

VERSION_TABLE = "alembic_version"
_FOLDER = Path(__file__).parent


def revisions() -> list[str]:
    """Oldest first. Most commands need no more than this, and Alembic is slow to import."""
    return sorted(path.name[:4] for path in (_FOLDER / "versions").glob("[0-9]*.py"))


def upgrade(connection: Connection) -> None:
    from alembic import command
    from alembic.config import Config

    config = Config(attributes={"connection": connection})
    config.set_main_option("script_location", str(_FOLDER).replace("%", "%%"))
    command.upgrade(config, "head")
