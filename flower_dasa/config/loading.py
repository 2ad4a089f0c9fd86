"""Settings from run files, `KEY=VALUE` overrides and dotted keys, and back."""

import difflib
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import tomli
import tomli_w
from pydantic import ValidationError

from flower_dasa.config.run import Settings
from flower_dasa.config.section import Section
from flower_dasa.errors import InputError

MAX_FILE_BYTES = 16 * 2**20


def load(path: Path | None = None, overrides: Iterable[str] = ()) -> Settings:
    """The settings of the run file at `path`, or the defaults, with each `KEY=VALUE` applied."""
    values = read_toml(path) if path else {}
    beside = (path.parent if path else Path()).resolve()
    values["folder"] = str((beside / str(values.get("folder", "."))).resolve())
    return parse(values, dict(map(assignment, overrides)))


def read_toml(path: Path) -> dict[str, Any]:
    try:
        if path.stat().st_size > MAX_FILE_BYTES:
            raise InputError(f"it is over the limit of {MAX_FILE_BYTES // 2**20} MiB")
        return tomli.loads(path.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from error
    except (ValueError, RecursionError) as error:
        raise InputError(f"cannot read {path} as UTF-8 TOML: {error}") from error


def assignment(text: str) -> tuple[str, Any]:
    """Splits `KEY=VALUE`. The value is TOML, or else bare text."""
    key, equals, value = (part.strip() for part in text.partition("="))
    if not (key and equals):
        raise InputError(f"expected KEY=VALUE, not {text!r}")
    try:
        return key, tomli.loads(f"value = {value}")["value"]
    except (ValueError, RecursionError):
        return key, value


def parse(*layers: Mapping[str, Any]) -> Settings:
    """Settings from mappings with nested or dotted keys. A later mapping overrides an earlier one."""
    nested: dict[str, Any] = {}
    for layer in layers:
        for key, value in flatten(layer).items():
            *tables, leaf = key.split(".")
            table = nested
            for name in tables:
                table = table.setdefault(_spelled(name, table is nested), {})
                if not isinstance(table, dict):
                    raise InputError(f"{key}: {name} is a value, not a table")
            table[_spelled(leaf, len(tables) < 2)] = str(value) if isinstance(value, Path) else value
    try:
        return Settings.model_validate(nested)
    except ValidationError as error:
        raise InputError(_explain(error)) from None


def override(settings: Settings, changes: Mapping[str, Any]) -> Settings:
    return parse(settings.model_dump(by_alias=True, exclude_unset=True), changes)


def flatten(values: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """Nested tables as one table with dotted keys."""
    flat: dict[str, Any] = {}
    for key, value in values.items():
        flat |= flatten(value, f"{prefix}{key}.") if isinstance(value, Mapping) else {f"{prefix}{key}": value}
    return flat


def dotted(settings: Settings) -> dict[str, Any]:
    """Every setting that has a value, by its dotted key."""
    return flatten(settings.model_dump(by_alias=True, exclude_none=True))


def to_toml(settings: Settings) -> str:
    return tomli_w.dumps(settings.model_dump(by_alias=True, exclude_none=True))


def _spelled(name: str, ours: bool) -> str:
    """Our keys may be written with underscores, as in Python; a plug-in's own are left as they are."""
    return name.replace("_", "-") if ours else name


def _explain(error: ValidationError) -> str:
    known = _keys(Settings)
    problems: dict[str, list[str]] = {}
    given: dict[str, str] = {}
    for problem in error.errors():
        parts = [str(part) for part in problem["loc"]]
        key = ".".join(parts)
        if problem["type"] == "extra_forbidden":
            problems[key] = ["unknown key" + _hint(key.lower(), known)]
        else:
            # A union reports one problem for each of its members, a level below the key.
            key = ".".join(parts[:2]) if ".".join(parts[:2]) in known else ".".join(parts[:1]) or "settings"
            text = problem["msg"].removeprefix("Value error, ").removeprefix("Input ")
            table = "should be a table" + f", with keys such as {key}.name" * (f"{key}.name" in known)
            problems.setdefault(key, []).append(table if problem["type"] == "model_type" else text)
            if problem["type"] != "value_error":
                given[key] = f", not {problem['input']!r:.80}"
    return "\n".join(f"{key}: {', or '.join(texts)}{given.get(key, '')}" for key, texts in problems.items())


def _hint(key: str, known: list[str]) -> str:
    """A key of that name in another table, or else a near one in its own."""
    table, dot, leaf = key.rpartition(".")
    own = [other.rpartition(".")[2] for other in known if other.rpartition(".")[0] == table]
    close = [other for other in known if other.rpartition(".")[2] == leaf]
    close += [table + dot + near for near in difflib.get_close_matches(leaf, own, n=1)]
    if close:
        return f"; did you mean {close[0]}?"
    plug_in = f" (a plug-in's own go in {table}.options)" * ("options" in own)
    return f"; the keys here are {', '.join(own)}{plug_in}"


def _keys(section: type[Section], prefix: str = "") -> list[str]:
    keys = []
    for field in section.model_fields.values():
        keys.append(f"{prefix}{field.alias}")
        if isinstance(field.default, Section):
            keys += _keys(type(field.default), f"{field.alias}.")
    return keys
