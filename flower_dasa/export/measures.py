"""The agents' mean, and how good a point is."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from flower_dasa.algorithms.steps import slabs
from flower_dasa.export.scores import TrainingSums, evaluating, overall, test_sums
from flower_dasa.regularizers import Regularizer
from flower_dasa.tally import Reduce, Tally
from flower_dasa.tasks.task import Task


class Point(NamedTuple):
    x: Tensor
    buffers: dict[str, Tensor]
    consensus_error: float
    agents: list[int]
    """Those whose mean it came from."""


class Assessment(NamedTuple):
    point: Point
    measures: dict[str, float]
    sums: Tally
    """The network's: "train" and "test", and on all rows "agents", a table from each block."""


def average(task: Task, x: Tensor, reduce: Reduce) -> Point:
    def sums() -> Tally:
        buffers = {name: _sum(own).numpy() for name, own in task.buffers.items()}
        return {"x": _sum(x).numpy(), "buffers": buffers, "agents": set(task.data.agents)}

    total = reduce("average", sums)
    count = len(total["agents"])
    mean = torch.tensor(total["x"] / count).to(x)
    buffers = {
        name: torch.tensor(total["buffers"][name] / count).to(own) for name, own in task.buffers.items()
    }
    squares = sum(float(rows.sub(mean).square_().sum()) for (rows,) in slabs(x))
    spread = reduce("spread", lambda: {"squares": squares, "count": len(x)})
    return Point(mean, buffers, spread["squares"] / spread["count"], sorted(total["agents"]))


def _sum(rows: Tensor) -> Tensor:
    """In float64, so that the layout of blocks doesn't show; by slabs, since torch casts all that it sums."""
    total = rows.new_zeros(rows.shape[1:], dtype=torch.float64)
    for (slab,) in slabs(rows):
        total += slab.sum(0, dtype=torch.float64)
    return total.cpu()


def training_sums(task: Task, x: Tensor, buffers: Mapping[str, Tensor], limit: int | None) -> TrainingSums:
    sums = TrainingSums(task, buffers, limit)
    with evaluating(task):
        for chunk in task.data.chunks(task.measured_rows, limit):
            sums.add(x, *chunk)
    return sums


@dataclass(frozen=True)
class Judge:
    """Measures points on every agent's rows, where they lie. Only sums travel."""

    task: Task
    regularizer: Regularizer
    gamma: float
    reduce: Reduce
    private: bool = False
    """Whether exact gradients must stay on this device. Stationarity is then not measured."""

    def assess(
        self, name: str, point: Point, rows: int | None = None, stationarity: bool = True
    ) -> Assessment:
        """On about `rows` training rows network-wide, or on all. Stationarity more than doubles the cost."""
        task, schema, stationarity = self.task, self.task.data.schema, stationarity and not self.private

        def contribute() -> Tally:
            x = point.x.detach().requires_grad_(stationarity)
            train = training_sums(task, x, point.buffers, rows and math.ceil(rows / len(point.agents)))
            with evaluating(task):
                mine = {"train": train.tally(), "test": test_sums(task, point.x, point.buffers, rows)}
            if rows is None:
                mine["agents"] = {str(task.data.agents[0]): train.by_agent()}
            return mine if x.grad is None else mine | {"gradient": x.grad.nan_to_num_().cpu().numpy()}

        sums = self.reduce(name, contribute)
        measures = {"objective": self.objective(point.x, sums["train"])}
        if stationarity:
            gradient = torch.tensor(sums["gradient"] / sums["train"]["weight"]).to(point.x)
            y = self.regularizer.prox(point.x.sub(gradient, alpha=self.gamma)[None], self.gamma)[0]
            measures["stationarity"] = float((point.x - y).div_(self.gamma).square_().sum())
        measures["density"] = density(point.x)
        measures |= overall(schema, "train", sums["train"]) | overall(schema, "test", sums["test"])
        return Assessment(point, measures, sums)

    def objective(self, x: Tensor, train: Tally) -> float:
        return float(train["loss"] / train["weight"]) + float(self.regularizer.value(x))

    def feasible(self, x: Tensor) -> Tensor:
        return self.regularizer.project(x[None].clone())[0]


def density(x: Tensor) -> float:
    return int(x.count_nonzero()) / max(1, x.numel())
