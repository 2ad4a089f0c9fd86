"""Flower DASA, through `flower_dasa.train`."""

import flower_dasa
from benchmarks.speed.cases import CASES

GAMMA = 0.02


def settings(case: str, agents: int, iterations: int) -> dict:
    return {
        "iterations": iterations,
        "batch-size": CASES[case].batch,
        "device": "cpu",
        "export": "average",
        "data.standardize": False,
        "algorithm.gamma": GAMMA,
        "network": {"agents": agents, "topology": "ring"},
        "report": {"every": iterations, "rows": 64},
    }


def summary(
    case: str, agents: int, iterations: int, engine: str = "local", data: object = None, **keys
) -> dict:
    data = data or CASES[case].data(max(256, 2 * agents))
    chosen = settings(case, agents, iterations)
    return flower_dasa.train(CASES[case].model(), data, settings=chosen, engine=engine, **keys).summary


def time(*arguments, **keys) -> tuple[float, float]:
    """Seconds an iteration, and of set-up."""
    measured = summary(*arguments, **keys)
    return measured["seconds_per_iteration"], measured["setup_seconds"]
