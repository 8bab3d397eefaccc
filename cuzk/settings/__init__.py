"""Settings: flags, then CUZK_* variables, then a TOML file."""

from cuzk.settings.load import load_settings
from cuzk.settings.schema import EngineSettings, Settings

__all__ = ["EngineSettings", "Settings", "load_settings"]
