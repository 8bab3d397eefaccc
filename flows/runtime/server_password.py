"""The password of cuzk's own Prefect server: the user's, or else one that is kept in the home."""

import os
import secrets
import shlex
from pathlib import Path

from filelock import FileLock

from cuzk.errors import InputError
from cuzk.files import decode_text, replacing

PASSWORD = "PREFECT_SERVER_API_AUTH_STRING"


def password_file(home: Path) -> Path | None:
    """Return the file of the generated password, or None if this process would not use one."""
    is_needed = not (os.environ.get("PREFECT_API_URL") or os.environ.get(PASSWORD))
    return home / "ui-password" if is_needed else None


def how_to_see(file: Path | str) -> str:
    return f"The UI asks for a password, which this shows: cat {shlex.quote(str(file))}"


def own_password(home: Path) -> str:
    """Return USER:PASSWORD, as Prefect takes it. The first call in a home generates it."""
    if (file := password_file(home)) is None:
        return os.environ[PASSWORD]
    try:
        with FileLock(home / "ui-password.lock"):
            if not (file.exists() and decode_text(file.read_bytes()).strip()):
                with replacing(file) as draft:
                    draft.touch(0o600)
                    draft.write_text(f"cuzk:{secrets.token_hex(16)}\n")
            elif file.stat().st_mode & 0o077:  # A copy of the home may have lost the mode.
                file.chmod(0o600)
            return decode_text(file.read_bytes()).strip()
    except (OSError, UnicodeError) as error:
        reason = getattr(error, "strerror", "it is not text")
        raise InputError(f"cannot use the UI's password in {file}: {reason}") from None
