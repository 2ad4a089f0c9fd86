"""From methods × settings × seeds to the settings of each run."""

import itertools
import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from flower_dasa import config
from flower_dasa.config import Settings
from flower_dasa.config.loading import assignment, flatten
from flower_dasa.errors import InputError

MAX_RUNS = 10_000

Changes = Mapping[str, Any]
Axis = Mapping[str, Changes]
"""The alternatives in one column of the table: what each is called, and the keys that it sets."""


@dataclass(frozen=True)
class Trial:
    """One row of the table."""

    labels: dict[str, str]
    """Its alternative on each axis."""
    unused: list[str]
    """The axes that make no difference to its method."""
    runs: list[Settings]
    """One for each seed."""
    varied: frozenset[str] = frozenset()
    """The dotted keys that its alternatives set."""


def describe(labels: Mapping[str, str]) -> str:
    return ", ".join(
        label if axis in ("method", "case") else f"{axis} = {label}" for axis, label in labels.items()
    )


def read_values(text: str) -> tuple[str, list[Any]]:
    """Splits `KEY=A,B,C`. Each value is TOML, or else bare text."""
    key, listed = assignment(text)[0], text.partition("=")[2]
    values = assignment(f"{key}=[{listed}]")[1]
    if not isinstance(values, list):
        values = [assignment(f"{key}={value}")[1] for value in listed.split(",")]
    return key, values


def read_case(text: str) -> tuple[str, dict[str, Any]]:
    """Splits `LABEL: KEY=VALUE KEY=VALUE`. Either half may be left out."""
    label, colon, keys = f"{text} ".partition(": ")
    pairs = re.split(r",?\s+(?=[\w.-]+\s*=)", (keys if colon else text).strip())
    return label.strip(), dict(map(assignment, filter(None, pairs)))


def named_once(pairs: Sequence[tuple[str, Any]], what: str) -> dict[str, Any]:
    named: dict[str, Any] = {}
    for name, value in pairs:
        if name in named:
            raise InputError(f"{what}: {name!r} is given twice")
        named[name] = value
    return named


def axes(
    methods: Sequence[str], cases: Mapping[str, Changes], vary: Mapping[str, Sequence[Any]]
) -> dict[str, Axis]:
    found: dict[str, Axis] = {"method": _values("algorithm.name", methods)} if methods else {}
    found |= {"case": cases} if cases else {}
    found |= {key: _values(key, values) for key, values in vary.items()}
    taken = {"seed": "the number of seeds"}
    for name, axis in found.items():
        for key in {_hyphenated(key) for changes in axis.values() for key in flatten(changes)}:
            if taken.setdefault(key, name) != name:
                raise InputError(f"{key} is varied twice: by {taken[key]} and by {name}")
    return found


def expand(base: Settings, grid: Mapping[str, Axis], seeds: int) -> list[Trial]:
    """Every combination. The first axis changes fastest, so that rivals stand together."""
    count = seeds * math.prod(map(len, grid.values()))
    if not 1 <= count <= MAX_RUNS:
        raise InputError(f"the grid and its {seeds} seeds make {count:,} runs, not 1 to {MAX_RUNS:,}")
    points, varied = [], []
    for backwards in itertools.product(*reversed(list(grid.values()))):
        labels = dict(zip(grid, reversed(backwards), strict=True))
        changes = {key: value for name in grid for key, value in grid[name][labels[name]].items()}
        points.append((labels, config.override(base, changes)))
        varied.append(frozenset(map(_hyphenated, flatten(changes))))
    # A key that no method uses stays, and is refused as in any run.
    spare = [_spare(settings) for _, settings in points]
    used = {key for (_, at), own in zip(points, spare, strict=True) for key in _given(at).keys() - own}
    rows = zip(points, varied, spare, strict=True)
    return [_trial(*point, keys, own & used, seeds) for point, keys, own in rows]


def _trial(
    labels: dict[str, str], settings: Settings, varied: frozenset[str], dropped: set[str], seeds: int
) -> Trial:
    kept = {key: value for key, value in _given(settings).items() if key not in dropped}
    runs = [config.parse(kept, {"seed": settings.seed + offset}) for offset in range(seeds)]
    unused = [name for name in labels if _hyphenated(name) in map(_hyphenated, dropped)]
    return Trial(labels, unused, runs, varied)


def _spare(settings: Settings) -> set[str]:
    """The keys that are given but that this run's method does not use."""
    from flower_dasa import algorithms  # after the settings are checked: it loads torch

    names = set(map(_hyphenated, algorithms.unused(settings)))
    in_table = (key for key in _given(settings) if key.startswith("algorithm."))
    return {key for key in in_table if _hyphenated(key.rpartition(".")[2]) in names}


def _given(settings: Settings) -> dict[str, Any]:
    return flatten(settings.model_dump(by_alias=True, exclude_unset=True))


def _values(key: str, values: Sequence[Any]) -> Axis:
    if isinstance(values, str) or not hasattr(values, "__len__") or not len(values):
        raise InputError(f"{key}: expected a list of values to compare, not {values!r}")
    return named_once([(str(value), {key: value}) for value in values], key)


def _hyphenated(key: str) -> str:
    return key.replace("_", "-")
