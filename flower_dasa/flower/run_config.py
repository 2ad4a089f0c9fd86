"""A run file's keys as Flower's run config, which holds only scalars, and only the keys that an app lists."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from flower_dasa import config
from flower_dasa.config import Settings
from flower_dasa.config.loading import assignment, flatten, read_toml
from flower_dasa.config.section import Count, Section
from flower_dasa.errors import InputError

UNSET = ""
OWN_TABLE = "app"
"""The table for an app's own keys, which are left to its code."""


class Options(Section):
    """The keys that say how the strategy runs, as the command line does for other engines."""

    out: str | None = None
    resume: bool = False
    overwrite: bool = False
    num_server_rounds: Count = 1
    monitor: str | None = None


def read(run_config: Mapping[str, Any], run_file: Path | None) -> tuple[Settings, Options]:
    """The run file's settings, overridden by the keys of the run config that are set."""
    values = {
        key: value for key, value in run_config.items() if value != UNSET and key.split(".")[0] != OWN_TABLE
    }
    ours = {key: values.pop(key) for key in _keys(Options) if key in values}
    try:
        options = Options.model_validate(ours)
    except ValidationError as error:
        problem = error.errors()[0]
        raise InputError(f"{problem['loc'][0]}: {problem['msg'].removeprefix('Input ')}") from None
    for key, value in values.items():
        if isinstance(value, str) and value.startswith(("[", "{")):
            values[key] = assignment(f"{key}={value}")[1]
    return config.parse(read_toml(run_file) if run_file else {}, values), options


def listed() -> list[str]:
    """The keys that an app's `[tool.flwr.app.config]` must hold, for `--run-config` to take them all."""
    return [*_keys(Options), *_keys(Settings)]


def _keys(section: type[Section]) -> list[str]:
    return list(flatten(section().model_dump(by_alias=True)))
