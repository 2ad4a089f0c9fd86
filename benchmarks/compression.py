"""What compression saves on a network interface, and what it costs in accuracy.

python -m benchmarks.compression DATA bytes|accuracy CODE [METHOD]...     (`bytes` needs root and iproute2)
"""

import itertools
import statistics
import sys
import tempfile
from pathlib import Path

import flower_dasa
from benchmarks.devices import Devices
from benchmarks.namespaces import hosts
from benchmarks.tables import header, row

METHODS = ["prox-dasa", "prox-dasa-gt"]
SPLITS = list(itertools.product(("mnist", "fashion-mnist"), ("iid", "sorted")))
SEEDS = 3


def keys(folder: str, method: str, split: tuple[str, str], compression: str) -> dict:
    return {
        "export": "average",
        "data": {"train": split[0], "partition": split[1], "root": str(Path(folder).resolve())},
        "model.name": "lenet",
        "algorithm.name": method,
        "regularizer.strength": 1e-4,
        "network": {"topology": "ring", "compression": compression, "setup-timeout": 300.0},
        "report": {"every": 10_000, "rows": 64},
    }


def on_an_interface(chosen: dict) -> tuple[float, float]:
    """Bytes a device sends in an iteration, under TLS: by its interface, and by `bytes_sent`.

    Each is the difference between a long run and a short one, which leaves out set-up and the export.
    """
    totals = []
    for iterations in (200, 1200):
        with tempfile.TemporaryDirectory() as folder, hosts(4) as network:
            addresses = [f"{host.address}:7000" for host in network]
            prefixes = [host.prefix for host in network]
            with Devices(Path(folder), chosen | {"iterations": iterations}, addresses, prefixes) as devices:
                devices.start(*devices.agents)
                summary = devices.finish()
            totals.append((sum(host.traffic()[0] for host in network) / 4, summary["bytes_sent"]))
    return tuple((long - short) / 1000 for short, long in zip(*totals, strict=True))


def count_bytes(folder: str, code: str, methods: list[str]) -> None:
    header("Method", "Data", "Compression", "On the interface", "Fewer by", "`bytes_sent`")
    for method in methods:
        plain = None
        for split, compression in [(SPLITS[0], "none"), *((split, code) for split in SPLITS)]:
            counted, reported = on_an_interface(keys(folder, method, split, compression))
            plain = plain or counted
            share = f"{reported:,.0f} ({reported / counted - 1:+.1%})"
            row(method, ", ".join(split), compression, f"{counted:,.0f}", f"{plain / counted:.1f}×", share)


def compare_accuracy(folder: str, code: str, methods: list[str]) -> None:
    def accuracies(chosen: dict) -> list[float]:
        runs = (flower_dasa.train(settings=chosen, seed=seed) for seed in range(SEEDS))
        return [100 * run.summary["test_accuracy"] for run in runs]

    header("Method", "Data", "Uncompressed", "Compressed", "Points", "By seed")
    for method, split in itertools.product(methods, SPLITS):
        plain, coded = (
            accuracies(keys(folder, method, split, compression)) for compression in ("none", code)
        )
        gains = [after - before for before, after in zip(plain, coded, strict=True)]
        means = (f"{statistics.mean(plain):.2f}%", f"{statistics.mean(coded):.2f}%")
        each = ", ".join(f"{gain:+.2f}" for gain in gains)
        row(method, ", ".join(split), *means, f"{statistics.mean(gains):+.2f}", each)


if __name__ == "__main__":
    data, part, codec, *named = sys.argv[1:]
    {"bytes": count_bytes, "accuracy": compare_accuracy}[part](data, codec, named or METHODS)
