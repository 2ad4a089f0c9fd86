"""Finds what a run file names: a built-in by its name, or a user's object by `module:name`."""

import difflib
import importlib
import sys
import traceback
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from flower_dasa.errors import InputError


def find(key: str, name: str, built_in: Mapping[str, Any], folder: Path) -> Any:
    """The object that the setting `key` calls `name`. Modules are looked up in `folder` first."""
    if name in built_in:
        return built_in[name]
    if ":" not in name:
        close = difflib.get_close_matches(name.lower(), built_in, n=1)
        hint = f" Did you mean {close[0]!r}?" if close else ""
        choices = ", ".join([*built_in, "module:name"])
        raise InputError(f"{key}: {name!r} is unknown.{hint} The choices are {choices}.")
    module, _, attribute = name.partition(":")
    if module.endswith(".py"):
        raise InputError(f"{key}: name the module without .py, as in {module[:-3]}:{attribute}")
    if str(folder) not in sys.path:
        sys.path.insert(0, str(folder))
    try:
        return getattr(importlib.import_module(module), attribute)
    except Exception as error:
        raise InputError(f"{key}: cannot load {name!r} from {folder}: {describe(error)}") from error


def describe(error: BaseException) -> str:
    """One line on an exception from a user's code, with the last place outside libraries that it passed."""
    package = str(Path(__file__).parent)
    frames = [
        frame
        for frame in traceback.extract_tb(error.__traceback__)
        if not frame.filename.startswith((package, "<", sys.prefix, sys.base_prefix))
    ]
    where = f" ({frames[-1].filename}, line {frames[-1].lineno})" if frames else ""
    return f"{type(error).__name__}: {error}{where}"
