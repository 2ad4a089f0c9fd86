"""The run file. Nothing here imports torch, so a mistake in one is reported at once."""

from flower_dasa.config.loading import dotted, load, override, parse, to_toml
from flower_dasa.config.run import Settings, expanded

__all__ = ["Settings", "dotted", "expanded", "load", "override", "parse", "to_toml"]
