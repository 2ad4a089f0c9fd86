"""Races Decent-DP to 97% on MNIST with LeNet, on 4 hosts whose links are shaped to 10 Mbit/s.

python -m benchmarks.slow_links DATA          (needs root and iproute2)
python -m benchmarks.slow_links DATA --tune   (tunes the ENTRIES from where they stand, in simulation)
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path
from typing import NamedTuple

import torch
import torch.distributed as dist
from torch import nn

import flower_dasa
from benchmarks.claims.lab import best_step
from benchmarks.devices import Devices
from benchmarks.namespaces import INTERFACE, Host, hosts
from benchmarks.speed import decent
from flower_dasa import config, schedules
from flower_dasa.errors import DivergedError
from flower_dasa.tasks.architectures import LeNet
from flower_dasa.tasks.data.built_in import BUILT_IN

HOSTS, TARGET = 4, 0.97
SHAPING = ["tbf", "rate", "10mbit", "burst", "16kb", "latency", "400ms"]
DECENT = "Decent-DP"


class Entry(NamedTuple):
    contender: str
    """DECENT, or the compression of Prox-DASA."""
    batch: int
    iterations: int
    step: float
    """How far x moves for a steady gradient of 1, at the start of the cosine."""
    alpha: float
    """Prox-DASA's α, or 1 − momentum."""


ENTRIES = [
    Entry(DECENT, 128, 50, 1.6, 0.1),
    Entry(DECENT, 256, 50, 1.6, 0.1),
    Entry("auto", 16, 400, 0.4, 0.1),
    Entry("auto", 32, 200, 0.8, 0.1),
]


class Momentum(flower_dasa.Algorithm):
    """Decent-DP's arithmetic, for tuning it without the wait: m ← (1 − α)m + g, x ← Wx − γ_k·m."""

    def __init__(self, problem, gamma, alpha):
        self.problem, self.gamma, self.alpha = problem, gamma, alpha

    def init(self, x):
        return flower_dasa.State(x=x, m=torch.zeros_like(x))

    def step(self, state, k, agents):
        state.m = agents.gradient(state.x, k).add_(state.m, alpha=1 - self.alpha)
        state.x = agents.mix(x=state.x)[0].sub_(state.m, alpha=schedules.cosine(self.gamma, k, self.problem))


def keys(entry: Entry, data: Path) -> dict:
    if entry.contender == DECENT:
        method = {"name": "benchmarks.slow_links:Momentum", "gamma": entry.step * entry.alpha}
        network = {"topology": "one-peer"}
    else:
        method = {"gamma": entry.step / entry.alpha}
        network = {"topology": "ring", "compression": entry.contender}
    return {
        "iterations": entry.iterations,
        "batch-size": entry.batch,
        "export": "average",
        "data": {"train": "mnist", "root": str(data)},
        "model.name": "lenet",
        "algorithm": method | {"alpha": entry.alpha},
        "regularizer.name": "none",
        "network": network | {"agents": HOSTS, "setup-timeout": 300.0},
        "report": {"every": entry.iterations, "rows": 64},
    }


def tune(entry: Entry, data: Path) -> Entry:
    """The fewest iterations, of lengths √2 apart, that reach the target at their best step and α."""
    rows = BUILT_IN["mnist"](config.parse({"data.root": data}))[0]
    train, held_out = ((rows.x[part], rows.y[part]) for part in (slice(20_000), slice(-5_000, None)))

    def errors(step: float, alpha: float) -> float:
        tried = keys(entry._replace(step=step, alpha=alpha), data)
        try:
            return 1 - flower_dasa.train(data=train, test=held_out, settings=tried).summary["test_accuracy"]
        except DivergedError:
            return 1.0

    while True:
        steps = {alpha: best_step(partial(errors, alpha=alpha), entry.step, 2) for alpha in (0.1, 0.3)}
        alpha, (step, error) = min(steps.items(), key=lambda pair: pair[1][1])
        entry = entry._replace(step=step, alpha=alpha)
        print(f"{entry}: {1 - error:.2%}", flush=True)
        if 1 - error >= TARGET:
            return entry
        entry = entry._replace(iterations=round(entry.iterations * 2**0.5))


def ours(entry: Entry, data: Path, network: list[Host]) -> tuple[float, float]:
    """Seconds of training, and the test accuracy of the agents' mean."""
    addresses, prefixes = [f"{host.address}:7000" for host in network], [host.prefix for host in network]
    with (
        tempfile.TemporaryDirectory() as folder,
        Devices(Path(folder), keys(entry, data) | {"device": "cpu"}, addresses, prefixes) as devices,
    ):
        devices.start(*devices.agents)
        summary = devices.finish()
    return summary["seconds_per_iteration"] * entry.iterations, summary["test_accuracy"]


def theirs(entry: Entry, data: Path, network: list[Host]) -> tuple[float, float]:
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, "-m", "benchmarks.slow_links", data, "--worker"]
        workers = [
            subprocess.Popen(
                [*host.prefix, *command, json.dumps([rank, f"{folder}/store", entry])], stdout=subprocess.PIPE
            )
            for rank, host in enumerate(network)
        ]
        printed = [worker.communicate(timeout=900)[0] for worker in workers]
    return tuple(map(float, printed[0].split()[-2:]))


def _worker(data: Path, rank: int, store: str, fields: list) -> None:
    entry, (train, test) = Entry(*fields), BUILT_IN["mnist"](config.parse({"data.root": data}))
    x, y = (torch.tensor(array[rank::HOSTS]) for array in (train.x, train.y))
    mean, spread = train.x[:10_000].mean(), train.x[:10_000].std()
    x = (x.float() - mean) / spread
    torch.set_num_threads(1)
    torch.manual_seed(0)
    lenet = LeNet(x.shape[1:], 10).to(memory_format=torch.channels_last)

    def cosine(optimizer: torch.optim.Optimizer) -> torch.optim.lr_scheduler.LRScheduler:
        return torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, entry.iterations)

    rate, momentum = entry.step * entry.alpha, 1 - entry.alpha
    model = decent.join(lenet, rank, HOSTS, store, INTERFACE, rate, momentum, lr_scheduler_fn=cosine)
    torch.manual_seed(rank)
    dist.barrier()
    began = time.perf_counter()
    for rows in torch.randint(len(y), (entry.iterations, entry.batch)):
        nn.functional.cross_entropy(model(x[rows]), y[rows]).backward()
    seconds = time.perf_counter() - began
    model.global_avg()
    with torch.no_grad():
        found = lenet((torch.tensor(test.x).float() - mean) / spread).argmax(1)
    print(seconds, (found.numpy() == test.y).mean())


def race(data: Path) -> None:
    print("| Contender | Batch | Iterations | Seconds | Test accuracy |\n|---|---|---|---|---|")
    for entry in ENTRIES:
        with hosts(HOSTS) as network:
            for host in network:
                subprocess.run(
                    [*host.prefix, "tc", "qdisc", "add", "dev", INTERFACE, "root", *SHAPING], check=True
                )
            seconds, accuracy = (theirs if entry.contender == DECENT else ours)(entry, data, network)
        name = DECENT if entry.contender == DECENT else f"Prox-DASA, `{entry.contender}`"
        print(
            f"| {name} | {entry.batch} | {entry.iterations:,} | {seconds:.1f} | {accuracy:.2%} |", flush=True
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "data", type=lambda name: Path(name).resolve(), help="the folder that holds MNIST/raw"
    )
    parser.add_argument("--tune", action="store_true")
    parser.add_argument("--worker", type=json.loads, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.worker:
        _worker(options.data, *options.worker)
    elif options.tune:
        print(*[tune(entry, options.data) for entry in ENTRIES], sep="\n")
    else:
        race(options.data)
