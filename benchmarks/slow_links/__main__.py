"""Races Decent-DP to 97% on MNIST with LeNet, on 4 hosts whose links are shaped to 10 Mbit/s.

python -m benchmarks.slow_links DATA          (needs root and iproute2)
python -m benchmarks.slow_links DATA --tune   (tunes the entries from where they stand, in simulation)
"""

import argparse
import json
import subprocess
import sys
import tempfile
from pathlib import Path

from benchmarks.devices import Devices
from benchmarks.namespaces import INTERFACE, Host, hosts
from benchmarks.slow_links.entries import DECENT, ENTRIES, HOSTS, TARGET, Entry, keys, longer, tune
from benchmarks.tables import header, row

SHAPING = ["tbf", "rate", "10mbit", "burst", "16kb", "latency", "400ms"]


def ours(entry: Entry, data: Path, network: list[Host]) -> tuple[float, float]:
    """Seconds of training, and the test accuracy of the agents' mean."""
    addresses, prefixes = [f"{host.address}:7000" for host in network], [host.prefix for host in network]
    with (
        tempfile.TemporaryDirectory() as folder,
        Devices(Path(folder), keys(entry, data), addresses, prefixes) as devices,
    ):
        devices.start(*devices.agents)
        summary = devices.finish()
    return summary["seconds_per_iteration"] * entry.iterations, summary["test_accuracy"]


def theirs(entry: Entry, data: Path, network: list[Host]) -> tuple[float, float]:
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, "-m", "benchmarks.slow_links.peer", data]
        workers = [
            subprocess.Popen(
                [*host.prefix, *command, str(rank), f"{folder}/store", json.dumps(entry)],
                stdout=subprocess.PIPE,
            )
            for rank, host in enumerate(network)
        ]
        printed = [worker.communicate(timeout=900)[0] for worker in workers]
    return tuple(map(float, printed[0].split()[-2:]))


def run(entry: Entry, data: Path) -> tuple[float, float]:
    with hosts(HOSTS) as network:
        for host in network:
            subprocess.run(
                [*host.prefix, "tc", "qdisc", "add", "dev", INTERFACE, "root", *SHAPING], check=True
            )
        return (theirs if entry.method == DECENT else ours)(entry, data, network)


def race(data: Path) -> None:
    """A cosine needs its length in advance, so each entry runs at growing lengths until one is enough."""
    header("Method", "Compression", "Batch", "Iterations", "Seconds", "Test accuracy")
    for tuned in ENTRIES:
        for entry in (longer(tuned, rungs) for rungs in range(-1, 6)):
            seconds, accuracy = run(entry, data)
            if accuracy >= TARGET:
                break
        row(*entry[:4], f"{seconds:.2f}", f"{accuracy:.2%}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder that holds MNIST/raw")
    parser.add_argument("--tune", action="store_true")
    options = parser.parse_args()
    if options.tune:
        print(*[tune(entry, options.data.resolve()) for entry in ENTRIES], sep="\n")
    else:
        race(options.data.resolve())
