"""Settings: flags, then CUZK_* variables, then a TOML file."""

from cuzk.settings.load import load_settings
from cuzk.settings.schema import Settings

__all__ = ["Settings", "load_settings"]
