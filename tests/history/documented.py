import re
from pathlib import Path

from sqlalchemy import text

_PAGE = Path(__file__).parents[2] / "docs/reference/monitoring.md"
QUERIES = dict(re.findall(r"### ([^\n]+)\s+```sql\n(.*?)```", _PAGE.read_text(), re.DOTALL))


def ask(database, query):
    return database.read(lambda session: session.execute(text(query)).mappings().all())
