"""Settings: flags, then CUZK_* variables, then a TOML file."""

from flows.settings.load import load_settings
from flows.settings.schema import Settings

__all__ = ["Settings", "load_settings"]
