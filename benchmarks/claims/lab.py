"""What the experiments share: tuning, running, and writing down what came out."""

import io
import math
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure
from PIL import Image

from flower_dasa import config
from flower_dasa.config import Settings
from flower_dasa.errors import RunError
from flower_dasa.runtime.events import Event
from flower_dasa.study import Comparison, api, plots, tables
from flower_dasa.study.grid import Trial
from flower_dasa.study.results import Run, Spread
from flower_dasa.study.running import Runner
from flower_dasa.tasks.given import Given

MAX_EXTENSIONS = 10

Cell = tuple[dict[str, str], Settings]
"""A row of the table: its labels and its settings."""


def objective(run: Run) -> float:
    return run.summary["objective"]


def best_step(score: Callable[[float], float], start: float, factor: float) -> tuple[float, float]:
    """The best step and its score: of three around `start`, and more until the best is inside."""

    def step(power: int) -> float:
        return float(f"{start * factor**power:.3g}")

    scores = {power: score(step(power)) for power in (-1, 0, 1)}
    for _ in range(MAX_EXTENSIONS):
        best = min(sorted(scores), key=scores.__getitem__)
        untried = {best - 1, best + 1} - scores.keys()
        if not untried:
            return step(best), scores[best]
        scores |= {power: score(step(power)) for power in untried}
    raise RunError(f"the best step is still at the edge of the grid, at {step(best)}")


@dataclass
class Lab:
    name: str
    data: Path
    out: Path
    seeds: int = 3
    rows: int | None = None
    budget: int | None = None
    batch: Sequence[int] | None = None
    cosine_only: bool = False
    given: Given = field(default_factory=Given)

    def once(self, settings: Settings) -> Run:
        trial = Trial({"method": settings.algorithm.name}, [], [settings])
        return self._runner().run([trial]).rows[0].runs[0]

    def tune(
        self, rivals: Iterable[Settings], factor: float = 2, score: Callable[[Run], float] = objective
    ) -> Settings:
        """The best of `rivals`, each at its best γ from its own on. A score sees training data alone."""
        found = []
        for settings in rivals:

            def scored(gamma: float, settings: Settings = settings) -> float:
                run = self.once(with_gamma(settings, gamma))
                value = score(run) if run.status == "finished" else math.inf
                method = settings.algorithm
                print(f"  {method.name}, {method.schedule}, γ = {gamma:g}: {value:.6g}", file=sys.stderr)
                return value

            gamma, value = best_step(scored, float(settings.algorithm.gamma), factor)
            found.append((value, with_gamma(settings, gamma)))
        return min(found, key=lambda pair: pair[0])[1]

    def compare(self, cells: Sequence[Cell]) -> Comparison:
        trials = [
            Trial(labels, [], [config.override(settings, {"seed": seed}) for seed in range(self.seeds)])
            for labels, settings in cells
        ]
        return api.conduct(self._runner(), trials, plots=True)

    def save(self, figure: Figure) -> None:
        image = Image.open(io.BytesIO(plots.render(figure, "png", dpi=100))).convert("RGB")
        image.quantize().save(self.out / f"{self.name}.png", optimize=True)
        print(f"\nsaved {self.out / self.name}.png; {self.out / self.name / api.PAGE} has every run")

    def _runner(self) -> Runner:
        return Runner(self.out / self.name, self.given, watch=_announce)


def _announce(event: Event) -> None:
    if event.kind == "notice" and "seed = 0" not in event.details["text"] and "run" in event.details:
        print(event.details["text"], file=sys.stderr)


def with_gamma(settings: Settings, gamma: float) -> Settings:
    return config.override(settings, {"algorithm.gamma": gamma})


def spread(values: Sequence[float]) -> str:
    return tables.show(tables.MEASURES["stationarity"], Spread.of(values) if values else None)


def print_table(table: Sequence[Sequence[Any]]) -> None:
    """As Markdown."""
    header, *rows = table
    print()
    for row in (header, ["---"] * len(header), *rows):
        print("|", " | ".join(map(str, row)), "|")


def draw_panels(panels: Mapping[str, plots.Lines], x: str, measures: Sequence[str]) -> Figure:
    """A column for each panel, and a row for each measure."""
    figure, cells = plots.canvas(len(measures), len(panels))
    for column, (title, lines) in enumerate(panels.items()):
        cells[column].set_title(title, fontsize=10)
        for row, measure in enumerate(measures):
            plots.draw(cells[row * len(panels) + column], lines, x, measure)
    plots.legend(figure, [label.partition(" (")[0] for label in lines])
    return figure
