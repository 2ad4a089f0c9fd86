"""The contenders, and their tuning in simulation on held-out training images."""

from functools import partial
from pathlib import Path
from typing import NamedTuple

import torch

import flower_dasa
from benchmarks.claims.lab import best_step
from flower_dasa import config, schedules
from flower_dasa.errors import DivergedError
from flower_dasa.tasks.data.built_in import BUILT_IN

HOSTS, TARGET = 4, 0.97
DECENT = "Decent-DP"


class Entry(NamedTuple):
    method: str
    """DECENT, "momentum" for its arithmetic as a plug-in of Flower DASA, or a built-in method."""
    compression: str
    batch: int
    iterations: int
    step: float
    """How far x moves for a steady gradient of 1, at the start of the cosine."""
    alpha: float = 1.0
    """Prox-DASA's α, or 1 − momentum."""


ENTRIES = [
    Entry(DECENT, "none", 128, 60, 2.84, 0.2),
    Entry(DECENT, "none", 512, 70, 2.84, 0.2),
    Entry("prox-dasa", "sparse", 16, 238, 0.533, 0.5),
    Entry("prox-dasa", "sparse", 32, 238, 0.533, 0.5),
    Entry("dsgd", "sparse", 16, 168, 0.8),
    Entry("dsgd", "sparse", 32, 141, 0.8),
    Entry("momentum", "sparse", 32, 119, 1.42, 0.2),
    Entry("momentum", "auto", 64, 84, 2.13, 0.2),
]


class Momentum(flower_dasa.Algorithm):
    """Decent-DP's arithmetic: m ← (1 − α)m + g, x ← Wx − γ_k·m."""

    def __init__(self, problem, gamma, alpha):
        self.problem, self.gamma, self.alpha = problem, gamma, alpha

    def init(self, x):
        return flower_dasa.State(x=x, m=torch.zeros_like(x))

    def step(self, state, k, agents):
        state.m = agents.gradient(state.x, k).add_(state.m, alpha=1 - self.alpha)
        state.x = agents.mix(x=state.x)[0].sub_(state.m, alpha=schedules.cosine(self.gamma, k, self.problem))


def keys(entry: Entry, data: Path) -> dict:
    momentum = {"name": f"{__name__}:Momentum", "gamma": entry.step * entry.alpha, "alpha": entry.alpha}
    methods = {
        "prox-dasa": {"gamma": entry.step / entry.alpha, "alpha": entry.alpha},
        "dsgd": {"name": "dsgd", "gamma": entry.step, "schedule": "cosine"},
    }
    graph = {"agents": HOSTS, "topology": "one-peer" if entry.method == DECENT else "ring"}
    return {
        "iterations": entry.iterations,
        "batch-size": entry.batch,
        "device": "cpu",
        "export": "average",
        "data": {"train": "mnist", "root": str(data)},
        "model.name": "lenet",
        "algorithm": methods.get(entry.method, momentum),
        "regularizer.name": "none",
        "network": graph | {"compression": entry.compression, "setup-timeout": 300.0},
        "report": {"every": entry.iterations, "rows": 64},
    }


def mnist(data: Path) -> tuple:
    """The training and the test rows."""
    return BUILT_IN["mnist"](config.parse({"data.root": data}))


def longer(entry: Entry, rungs: int = 1) -> Entry:
    return entry._replace(iterations=round(entry.iterations * 2 ** (rungs / 4)))


def tune(entry: Entry, data: Path) -> Entry:
    """The fewest iterations that reach the target at their best step and α."""
    rows = mnist(data)[0]
    train, held_out = ((rows.x[part], rows.y[part]) for part in (slice(20_000), slice(-5_000, None)))

    def errors(length: Entry, alpha: float, step: float) -> float:
        tried = keys(length._replace(step=step, alpha=alpha), data)
        try:
            return 1 - flower_dasa.train(data=train, test=held_out, settings=tried).summary["test_accuracy"]
        except DivergedError:
            return 1.0

    def best(length: Entry) -> tuple[Entry, bool]:
        steps = {alpha: best_step(partial(errors, length, alpha), length.step, 1.5) for alpha in alphas}
        alpha, (step, error) = min(steps.items(), key=lambda pair: pair[1][1])
        print(f"{(found := length._replace(step=step, alpha=alpha))}: {1 - error:.2%}", flush=True)
        return found, 1 - error >= TARGET

    alphas = {"dsgd": [1.0], "prox-dasa": [0.25, 0.5, 1.0]}.get(entry.method, [0.1, 0.2, 0.4])
    entry, enough = best(entry)
    while enough and (shorter := best(longer(entry, -1)))[1]:
        entry = shorter[0]
    while not enough:
        entry, enough = best(longer(entry))
    return entry
