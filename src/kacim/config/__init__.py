"""The settings, and reading them from flags, YAML and presets."""

from kacim.config.loading import load_settings, presets
from kacim.config.settings import Settings

__all__ = ["Settings", "load_settings", "presets"]
