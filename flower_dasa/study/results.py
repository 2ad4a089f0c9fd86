"""What runs and comparisons have left in their folders, whether or not they have ended."""

import json
import statistics
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from flower_dasa import config, files
from flower_dasa.errors import InputError
from flower_dasa.runtime import output

VERSION = 1
INDEX, DIVERGED, RUNS = "comparison.json", "diverged.json", "runs"


class Spread(NamedTuple):
    mean: float
    deviation: float | None
    """The sample standard deviation, if there are two values or more."""

    @classmethod
    def of(cls, values: Sequence[float]) -> "Spread":
        return cls(statistics.fmean(values), statistics.stdev(values) if len(values) > 1 else None)


@dataclass(frozen=True)
class Run:
    folder: Path
    summary: dict[str, Any]
    """summary.json; if there is none, at least a `status`: "diverged" or "unfinished"."""
    metrics: list[dict[str, Any]]

    @classmethod
    def read(cls, folder: Path) -> "Run":
        endings = [path for path in (folder / output.SUMMARY, folder / DIVERGED) if path.is_file()]
        summary = read_json(endings[0], output.VERSION) if endings else {"status": "unfinished"}
        path = folder / output.METRICS
        # What follows the last newline is still being written.
        lines = read_text(path).split("\n")[:-1] if path.is_file() else []
        return cls(folder, summary, [_parse(line, f"{path}, line {i}") for i, line in enumerate(lines, 1)])

    @property
    def status(self) -> str:
        return str(self.summary["status"])


@dataclass(frozen=True)
class Row:
    """The runs that differ only in their seeds."""

    labels: dict[str, str]
    unused: list[str]
    """The axes that make no difference to this row's method."""
    runs: list[Run]

    @property
    def finished(self) -> list[Run]:
        return [run for run in self.runs if run.status == "finished"]

    @property
    def troubles(self) -> str:
        """Such as "1 diverged"; empty if every run finished."""
        counts = Counter(run.status for run in self.runs if run.status != "finished")
        return ", ".join(f"{count} {status}" for status, count in counts.items())

    def spread(self, key: str) -> Spread | None:
        """Of a key of summary.json, over the runs that finished."""
        values = [run.summary[key] for run in self.finished if run.summary.get(key) is not None]
        return Spread.of(values) if values else None


@dataclass(frozen=True)
class Comparison:
    folder: Path
    rows: list[Row]

    @classmethod
    def read(cls, folder: Path | str) -> "Comparison":
        folder = config.expanded(folder)
        rows = [
            Row(row["labels"], row["unused"], [Run.read(folder / RUNS / name) for name in row["runs"]])
            for row in read_json(folder / INDEX, VERSION)["rows"]
        ]
        return cls(folder, rows)

    @property
    def axes(self) -> list[str]:
        return list(self.rows[0].labels)


def write_index(folder: Path, rows: list[dict[str, Any]]) -> None:
    files.write(folder / INDEX, json.dumps({"version": VERSION, "rows": rows}, indent=1).encode())


def write_diverged(folder: Path, message: str) -> None:
    ending = {"version": output.VERSION, "status": "diverged", "message": message}
    files.write(folder / DIVERGED, json.dumps(ending).encode())


def read_json(path: Path, version: int) -> dict[str, Any]:
    contents = _parse(read_text(path), str(path))
    if contents.get("version") != version:
        raise InputError(
            f"{path} is in format {contents.get('version')}; this release reads format {version}"
        )
    return contents


def read_text(path: Path) -> str:
    try:
        return path.read_text(encoding="utf-8")
    except (OSError, ValueError) as error:
        raise InputError(f"cannot read {path}: {error}") from error


def _parse(text: str, where: str) -> dict[str, Any]:
    try:
        contents = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise InputError(f"{where} is not JSON: {error}") from error
    if not isinstance(contents, dict):
        raise InputError(f"{where} is not a JSON object")
    return contents
