"""What compression saves on a network interface, and what it costs in accuracy.

python -m benchmarks.compression DATA bytes|accuracy CODE [METHOD]...     (`bytes` needs root and iproute2)
"""

import itertools
import sys
import tempfile
from pathlib import Path

import flower_dasa
from benchmarks.devices import Devices
from benchmarks.namespaces import hosts

METHODS = {"prox-dasa": 2, "prox-dasa-gt": 3}
"""How many variables each sends."""
WEIGHTS = 25_010


def keys(data: str, method: str, compression: str) -> dict:
    return {
        "export": "average",
        "data": {"train": "mnist", "root": str(Path(data).resolve())},
        "model.name": "lenet",
        "algorithm.name": method,
        "regularizer.strength": 1e-4,
        "network": {"topology": "ring", "compression": compression, "setup-timeout": 300.0},
        "report": {"every": 10_000, "rows": 64},
    }


def on_an_interface(data: str, code: str, method: str) -> tuple[float, float]:
    """Bytes a device sends in an iteration, under TLS: by its interface, and by `bytes_sent`.

    Each is the difference between a long run and a short one, which leaves out set-up and the export.
    """
    totals = []
    for iterations in (50, 550):
        with tempfile.TemporaryDirectory() as folder, hosts(4) as network:
            addresses, prefixes = (
                [f"{host.address}:7000" for host in network],
                [host.prefix for host in network],
            )
            chosen = keys(data, method, code) | {"iterations": iterations}
            with Devices(Path(folder), chosen, addresses, prefixes) as devices:
                devices.start(*devices.agents)
                summary = devices.finish()
            totals.append((sum(host.traffic()[0] for host in network) / 4, summary["bytes_sent"]))
    return tuple((long - short) / 500 for short, long in zip(*totals, strict=True))


def count_bytes(data: str, code: str, methods: list[str]) -> None:
    print("| Method | float32 | On the interface | Fewer by | `bytes_sent` |\n|---|---|---|---|---|")
    for method in methods:
        (counted, reported), raw = on_an_interface(data, code, method), 2 * METHODS[method] * 4 * WEIGHTS
        cells = f"{raw:,} | {counted:,.0f} | {raw / counted:.1f}× | {reported:,.0f}"
        print(f"| {method} | {cells} |", flush=True)


def compare_accuracy(data: str, code: str, methods: list[str]) -> None:
    print("| Method | Data | Uncompressed | Compressed | Points |\n|---|---|---|---|---|")
    for method, name, partition in itertools.product(methods, ("mnist", "fashion-mnist"), ("iid", "sorted")):
        table = {"train": name, "partition": partition}
        plain, coded = (
            flower_dasa.train(data=table, settings=keys(data, method, compression)).summary["test_accuracy"]
            for compression in ("none", code)
        )
        print(
            f"| {method} | {name}, {partition} | {plain:.2%} | {coded:.2%} | {100 * (coded - plain):+.2f} |",
            flush=True,
        )


if __name__ == "__main__":
    folder, part, code, *methods = sys.argv[1:]
    {"bytes": count_bytes, "accuracy": compare_accuracy}[part](folder, code, methods or list(METHODS))
