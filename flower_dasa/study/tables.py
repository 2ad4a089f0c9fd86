"""A comparison as a table: in words for people, and as CSV for programs."""

import csv
import io
import math
import re
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

from rich.filesize import decimal

from flower_dasa.study.results import Comparison, Row, Spread


def number(value: float) -> str:
    return f"{value:,.0f}" if 1000 <= abs(value) < 1e9 else f"{value:.4g}"


def percent(value: float) -> str:
    return f"{value:.2%}"


class Measure(NamedTuple):
    title: str
    show: Callable[[float], str] = number
    with_spread: bool = True


MEASURES = {
    "objective": Measure("objective"),
    "test_accuracy": Measure("test accuracy", percent),
    "test_rmse": Measure("test RMSE"),
    "density": Measure("non-zero weights", percent),
    "stationarity": Measure("stationarity", "{:.3g}".format),
    "consensus_error": Measure("consensus error", "{:.3g}".format),
    "train_loss": Measure("training loss"),
    "test_loss": Measure("test loss"),
    "gamma": Measure("γ", "{:.3g}".format, with_spread=False),
    "gradient_evaluations": Measure("samples per agent", with_spread=False),
    "bytes_sent": Measure("sent per agent", lambda value: decimal(round(value)), with_spread=False),
    "seconds_per_iteration": Measure("ms per iteration", lambda value: f"{value * 1e3:.3g}", False),
}
BRIEF = ("gamma", "objective", "test_accuracy", "test_rmse", "density", "gradient_evaluations", "bytes_sent")
CSV_KEYS = (*MEASURES, "peak_consensus_error", "iterations", "rho", "rounds")
NOTHING = "–"


def show(measure: Measure, spread: Spread | None) -> str:
    """Such as "0.0712 ± 0.0011"."""
    if spread is None:
        return NOTHING
    mean, deviation = spread
    if deviation is None or not measure.with_spread:
        return measure.show(mean)
    if measure.show is percent:
        return f"{100 * mean:.2f} ± {percent(deviation)}"
    if deviation and abs(mean) >= 0.01 and deviation < 100:
        places = min(5, max(0, 1 - math.floor(math.log10(deviation))))
        return f"{mean:.{places}f} ± {deviation:.{places}f}"
    return f"{measure.show(mean)} ± {deviation:.2g}"


def distinct(comparison: Comparison) -> list[tuple[list[str], Row]]:
    """Each row with its labels, and only once where an axis makes no difference to it."""
    rows = {
        tuple(NOTHING if axis in row.unused else label for axis, label in row.labels.items()): row
        for row in comparison.rows
    }
    return [(list(labels), row) for labels, row in rows.items()]


def in_words(comparison: Comparison, keys: Sequence[str] = BRIEF) -> list[list[str]]:
    """The header, then the rows."""
    keys = _measured(comparison, keys)
    table = [[*comparison.axes, *(MEASURES[key].title for key in keys), "runs"]]
    for labels, row in distinct(comparison):
        runs = f"{len(row.finished)} ({row.troubles})" if row.troubles else str(len(row.runs))
        table.append([*labels, *(show(MEASURES[key], row.spread(key)) for key in keys), runs])
    return table


def rows_csv(comparison: Comparison) -> bytes:
    keys = _measured(comparison, CSV_KEYS)
    header = [*comparison.axes, "runs", "finished", *(key + end for key in keys for end in ("", "_std"))]
    body = (
        [*labels, len(row.runs), len(row.finished)]
        + [part for key in keys for part in row.spread(key) or (None, None)]
        for labels, row in distinct(comparison)
    )
    return _csv([header, *body])


def runs_csv(comparison: Comparison) -> bytes:
    keys = _measured(comparison, CSV_KEYS)
    body = (
        [*labels, run.folder.name, run.status, *map(run.summary.get, keys)]
        for labels, row in distinct(comparison)
        for run in row.runs
    )
    return _csv([[*comparison.axes, "run", "status", *keys], *body])


def _measured(comparison: Comparison, keys: Sequence[str]) -> list[str]:
    return [key for key in keys if any(row.spread(key) for row in comparison.rows)]


def _csv(table: Iterable[Sequence[Any]]) -> bytes:
    text = io.StringIO()
    csv.writer(text).writerows(map(_inert, row) for row in table)
    return text.getvalue().encode()


def _inert(cell: Any) -> Any:
    """Text that a spreadsheet would take for a formula gets an apostrophe before it."""
    formula = isinstance(cell, str) and re.match(r"\s*[=+\-@]", cell)
    return f"'{cell}" if formula and not re.fullmatch(r"-[\d.]+(e[+-]?\d+)?", cell) else cell
