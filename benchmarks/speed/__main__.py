"""Times Flower DASA beside its peers and the floors, and prints Markdown tables.

python -m benchmarks.speed [SECTION]... [--repeats N]
"""

import argparse
import statistics
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import torch
from torch.utils.data import Dataset

from benchmarks.devices import Devices
from benchmarks.speed import decent, deployment, fedavg, grpc_floor, memory, ours, plain
from benchmarks.speed.cases import CASES, LENET_1, LENET_32, MLP, SAVED_ROWS
from benchmarks.tables import header, row
from tests.gossip.nodes import free_addresses

Timer = Callable[[], tuple[float, float]]
ITERATIONS = {MLP: 1500, LENET_1: 600, LENET_32: 120}


def race(repeats: int, *timers: Timer) -> list[tuple[float, str]]:
    """Each timer's median, and its cell of a table. They take turns, so that drift favours none."""
    results = []
    for runs in zip(*([timer() for timer in timers] for _ in range(repeats)), strict=True):
        each, setup = [1e3 * run[0] for run in runs], statistics.median(run[1] for run in runs)
        middle = statistics.median(each)
        results.append((middle, f"{middle:.3g} ({min(each):.3g}–{max(each):.3g}), {setup:.1f} s"))
    return results


def versus(name: str, mine: tuple[float, str], theirs: tuple[float, str], *more: object) -> None:
    row(name, mine[1], theirs[1], f"{theirs[0] / mine[0]:.1f}×", *more)


def mlp(repeats: int) -> None:
    peers(repeats, MLP)


def lenet(repeats: int) -> None:
    peers(repeats, LENET_1, LENET_32)


def peers(repeats: int, *cases: str) -> None:
    header("Case", "Flower DASA", "Decent-DP", "Ratio", "Floor: gradients", "Floor: gRPC", "Step and gRPC")
    for case in cases:
        iterations = ITERATIONS[case]
        for count in (8, 2) if case != LENET_32 else (8,):
            timers = [
                partial(decent.time, case, count, iterations),
                partial(ours.time, case, count, iterations, "processes"),
                partial(ours.time, case, count, 2 * iterations),
                partial(plain.gradient_floor, case, count),
                partial(grpc_floor.time, case, count, iterations, stepping=False),
                partial(grpc_floor.time, case, count, iterations, stepping=True),
            ]
            theirs, processes, local, *floors = race(repeats, *timers)
            cells = [f"{middle:.3g}" for middle, _ in floors]
            if count == 8:
                versus(f"{case}: `local`, 8 agents", local, theirs, cells[0], "", "")
            versus(f"{case}: {count} processes", processes, theirs, *cells)


def flower(repeats: int) -> None:
    header("Case", "`--engine flower`", "Against", "Ratio")
    versus("8 agents, stock FedAvg", *race(repeats, partial(ours.time, MLP, 8, 4000, "flower"), fedavg.time))
    timers = (partial(ours.time, MLP, 256, 500, engine) for engine in ("flower", "local"))
    versus("256 agents, `local`", *race(repeats, *timers))


def scale(_: int) -> None:
    header("Agents", "ms an iteration", "µs an agent", "Set-up, s", "Peak MB")
    for agents, iterations in ((102, 500), (1024, 100), (10_240, 40)):
        summary, megabytes = memory.simulation(agents, iterations)
        each = summary["seconds_per_iteration"]
        row(
            agents,
            f"{1e3 * each:.3g}",
            f"{1e6 * each / agents:.3g}",
            f"{summary['setup_seconds']:.1f}",
            int(megabytes),
        )


def device(_: int) -> None:
    _memory(LENET_1, "lenet", 20_000)


def million(_: int) -> None:
    _memory(MLP, "linear", 1_000_000)


def _memory(case: str, model: str, iterations: int) -> None:
    bare, samples = memory.peak("import torch")[1], memory.device(case, model, iterations)
    bare += CASES[case].data(SAVED_ROWS)[0].nbytes / 1e6
    header(f"Peak MB, `{model}`", "Over a bare `import torch` and the data")
    for k in (iterations * share // 100 for share in (15, 55, 95)):
        row(f"at iteration {k:,}", int(next(peak for reached, peak in samples if reached >= k) - bare))
    row("after the export", int(samples[-1][1] - bare))


def deployed(_: int) -> None:
    iterations = round(300 / deployment.serverless(3000)[1]["seconds_per_iteration"])
    header(f"{iterations:,} iterations", "Seconds in all", "In training", "Outside it")
    for name, run in (("`node`", deployment.serverless), ("`flwr run`", deployment.under_flower)):
        seconds, summary = run(iterations)
        training = iterations * summary["seconds_per_iteration"]
        row(name, f"{seconds:.0f}", f"{training:.0f}", f"{seconds - training:.1f}")


class Lazy(Dataset):
    def __init__(self) -> None:
        self.x, self.y = CASES[MLP].data(256)

    def __len__(self) -> int:
        return len(self.y)

    def __getitem__(self, index: int) -> tuple:
        return self.x[index] * 1.0, self.y[index]


def evaluating() -> tuple[float, float]:
    """With the reports counted in."""
    times = []
    watch = lambda event: event.kind == "report" and times.append(time.perf_counter())  # noqa: E731
    setup = ours.summary(MLP, 8, 500, watch=watch, report={"every": 5, "rows": 256})["setup_seconds"]
    return (times[-1] - times[0]) / 500, setup


def under_tls(case: str, model: str, iterations: int) -> tuple[float, float]:
    with tempfile.TemporaryDirectory() as folder:
        data = CASES[case].save(Path(folder))
        keys = ours.settings(case, 2, iterations) | {"data.train": data, "model.name": model}
        with Devices(Path(folder), keys, free_addresses(2)) as devices:
            devices.start(0, 1)
            summary = devices.finish()
    return summary["seconds_per_iteration"], summary["setup_seconds"]


def untuned(repeats: int) -> None:
    mine, loop = partial(partial, ours.time), partial(partial, plain.time, plain.prox_dasa)
    page = {"name": "page", "large-batch": 16}
    pairs = {
        "Prox-DASA-GT": (
            mine(MLP, 8, 500, algorithm={"name": "prox-dasa-gt"}),
            loop(MLP, 8, 200, tracking=True),
        ),
        "PAGE": (mine(MLP, 8, 500, algorithm=page), partial(plain.time, plain.page, MLP, 8, 200)),
        "1M-weight MLP": (mine("1M-weight MLP", 8, 20), loop("1M-weight MLP", 8, 20)),
        "ResNet18, 4 agents": (mine("ResNet18", 4, 5), loop("ResNet18", 4, 5)),
        "LSTM": (mine("LSTM", 8, 60), loop("LSTM", 8, 60)),
        "Lazy `Dataset`": (mine(MLP, 8, 500, data=Lazy()), loop(MLP, 8, 200, dataset=Lazy())),
        "Torus of 400": (
            mine(MLP, 400, 100, network={"topology": "torus"}),
            loop(MLP, 400, 8, neighbours=(1, -1, 20, -20)),
        ),
        "TLS, 2 `node`s": (partial(under_tls, MLP, "mlp", 3000), loop(MLP, 2, 2000)),
        "TLS, 2 `node`s, LeNet at batch 1": (
            partial(under_tls, LENET_1, "lenet", 2000),
            loop(LENET_1, 2, 1000),
        ),
        "A report every 5 iterations": (evaluating, loop(MLP, 8, 200, evaluate_every=5)),
    }
    header("Case", "Flower DASA", "Plain PyTorch loop", "Ratio")
    for name, timers in pairs.items():
        versus(name, *race(repeats, *timers))


def cuda(repeats: int) -> None:
    if not torch.cuda.is_available():
        print("\nThere is no GPU to time.")
        return
    header("Case", "Flower DASA", "Plain PyTorch loop", "Ratio")
    sizes = [(MLP, 8, 2000), (MLP, 1024, 300), (LENET_1, 8, 2000), (LENET_32, 8, 1000), ("ResNet18", 4, 50)]
    for case, agents, iterations in [*sizes, ("LSTM", 8, 100)]:
        mine = partial(ours.time, case, agents, iterations, device="cuda")
        loop = partial(plain.time, plain.prox_dasa, case, agents, max(2, 200 // agents), device="cuda")
        versus(f"{case}: {agents:,} agents", *race(repeats, mine, loop))


if __name__ == "__main__":
    every = (mlp, lenet, flower, deployed, scale, device, million, untuned, cuda)
    sections = {section.__name__: section for section in every}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sections", nargs="*", metavar="SECTION", help=", ".join(sections))
    parser.add_argument("--repeats", type=int, default=3)
    arguments = parser.parse_args()
    print("Milliseconds an iteration of the whole network: median (least–most), then seconds of set-up.")
    for chosen in arguments.sections or sections:
        sections[chosen](arguments.repeats)
