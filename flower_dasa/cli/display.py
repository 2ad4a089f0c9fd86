"""A run, as a person at a terminal or reading a log sees it."""

import time
from collections.abc import Iterator
from datetime import timedelta
from pathlib import Path
from typing import Any

from rich.console import Console
from rich.filesize import decimal
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn
from rich.table import Table

from flower_dasa.runtime.events import Event

LOG_EVERY = 10.0
"""Seconds between lines of progress where there is no terminal for a bar."""
_MAX_PARTS = 5
_MEASURES = (
    "objective",
    "stationarity",
    "density",
    "train_accuracy",
    "train_rmse",
    "test_loss",
    "test_accuracy",
    "test_rmse",
)


def _console() -> Console:
    return Console(markup=False, highlight=False, emoji=False, soft_wrap=True)


class Display:
    """A `Watcher` that prints the plan, a progress bar and notices."""

    def __init__(self) -> None:
        self._console = _console()
        loss = TextColumn("loss {task.fields[loss]}")
        columns = (BarColumn(), MofNCompleteColumn(), loss, TimeRemainingColumn(), TextColumn("left"))
        self._bar = Progress(
            *columns,
            console=self._console,
            auto_refresh=False,
            transient=True,
            disable=not self._console.is_terminal,
        )
        self._task = self._bar.add_task("", visible=False, loss="")
        self._logged = time.monotonic()
        self._plan: dict[str, Any] = {}

    def __enter__(self) -> "Display":
        self._bar.start()
        return self

    def __exit__(self, *_: object) -> None:
        if self._console.is_terminal:
            self._bar.stop()

    def __call__(self, event: Event) -> None:
        kind, details = event
        if kind == "plan" and details != self._plan:
            self._plan = details
            self._console.print(describe_plan(details))
        elif kind == "notice":
            self._console.print(f"note: {details['text']}")
        elif kind == "progress":
            self._progress(details["iteration"], details["iterations"], _number(details["loss"]))

    def _progress(self, done: int, total: int, loss: str) -> None:
        self._bar.update(self._task, completed=done, total=total, loss=loss, visible=True, refresh=True)
        if not self._console.is_terminal and (done == total or time.monotonic() > self._logged + LOG_EVERY):
            self._logged = time.monotonic()
            left = timedelta(seconds=round(self._bar.tasks[0].time_remaining or 0))
            self._console.print(f"iteration {done}/{total}, loss {loss}" + f", {left} left" * bool(left))


def describe_plan(plan: dict[str, Any]) -> str:
    return (
        "{algorithm}: {agents} agents, {topology}, {parameters:,} weights, {iterations:,} iterations; "
        "ρ = {rho:.3g}, m = {rounds}, γ = {gamma:.3g}"
    ).format_map(plan)


def show_summary(summary: dict[str, Any], out: Path | None) -> None:
    console = _console()
    table = Table("", "agents' mean", "exported", box=None)
    for name in filter(summary.__contains__, _MEASURES):
        table.add_row(
            name.replace("_", " "), *(_number(part.get(name)) for part in (summary["before_export"], summary))
        )
    console.print(table)
    for line in _details(summary):
        console.print(line)
    console.print(
        f"consensus error {summary['consensus_error']:.3g} (peak {summary['peak_consensus_error']:.3g}); "
        f"each agent: {summary['gradient_evaluations']:,.0f} gradients, "
        f"{decimal(int(summary['bytes_sent']))} sent; "
        f"{summary['seconds_per_iteration'] * 1e3:.3g} ms an iteration"
    )
    if summary["absent"]:
        console.print(f"agents {summary['took_part']} took part to the end; {summary['absent']} did not")
    if out:
        console.print(f"saved in {out}")


def _details(summary: dict[str, Any]) -> Iterator[str]:
    """What the overall score can hide. summary.json has all of it."""
    rows = "test" if "test_loss" in summary else "train"
    for score, part, title in (("accuracy", "recall", "recall"), ("rmse", "r2", "R²")):
        if part not in summary:
            continue
        known = [(name, value) for name, value in summary[part].items() if value is not None]
        lowest = sorted(known, key=lambda pair: pair[1])[:_MAX_PARTS]
        listed = ", ".join(f"{name}: {value:.3f}" for name, value in lowest)
        yield f"{'lowest ' * (len(known) > _MAX_PARTS)}{rows} {title}: {listed or '-'}"
        yield f"a constant predictor's {rows} {score}: {_number(summary[f'constant_{rows}_{score}'])}"
        scores, sizes = ([agent[key] for agent in summary["by_agent"]] for key in (f"train_{score}", "rows"))
        spread = f"{min(scores):.4g} to {max(scores):.4g}"
        yield f"by agent: {min(sizes):,} to {max(sizes):,} rows, train {score} {spread}"


def _number(value: float | None) -> str:
    return "-" if value is None else f"{value:.4g}"
