"""Changing settings in a config file, whose other lines and comments stay as they are."""

import os
import shutil
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import tomlkit

from cuzk.files import decode_text, replacing
from cuzk.settings.file import setting_named


def write_settings(path: Path, values: Mapping[str, Any]) -> None:
    """A setting that the file has already is changed in its place, even in upstream's tables."""
    before = decode_text(path.read_bytes()) if path.exists() else ""
    document = tomlkit.parse(before)
    places: dict[str | None, tuple[Any, str]] = {}
    for title, table in document.items():
        for key in table if isinstance(table, dict) else ():
            places[setting_named(f"{title}.{key}")] = table, key
    for name, value in values.items():
        table, key = places.get(name, (document, name))
        if table.get(key) != value:
            table[key] = value
    if (after := tomlkit.dumps(document)) == before:
        return
    with replacing(path) as draft:
        draft.touch(0o600)  # The file may hold secrets.
        draft.write_bytes(after.encode())
        if path.exists():
            shutil.copymode(path, draft)
            with suppress(PermissionError):
                os.chown(draft, path.stat().st_uid, path.stat().st_gid)
