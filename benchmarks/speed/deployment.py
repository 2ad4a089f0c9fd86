"""One run on two devices, from the command to the saved result: with no server, and under a SuperLink."""

import json
import tempfile
import time
from pathlib import Path

from benchmarks.devices import Devices
from benchmarks.speed.cases import CASES, LENET_1
from tests.flower.fleet import CLIENTS, Fleet, wait_for
from tests.gossip.nodes import free_addresses


def _keys(folder: Path, iterations: int) -> dict:
    return {"iterations": iterations, "model.name": "lenet", "data.train": CASES[LENET_1].save(folder)}


def serverless(iterations: int) -> tuple[float, dict]:
    """Seconds in all, and the summary."""
    with (
        tempfile.TemporaryDirectory() as folder,
        Devices(Path(folder), _keys(Path(folder), iterations), free_addresses(2)) as devices,
    ):
        began = time.perf_counter()
        devices.start(0, 1)
        summary = devices.finish()
        return time.perf_counter() - began, summary


def under_flower(iterations: int) -> tuple[float, dict]:
    """The services are running already, as on a fleet."""
    with Fleet(secure=True) as fleet:
        fleet.start_link()
        for agent, address in enumerate(free_addresses(2)):
            fleet.start_node(agent, {"num-partitions": 2, "address": address, "threads": 1})
        nodes = lambda: [node["status"] for node in fleet.flwr("supernode", "list")["nodes"]]  # noqa: E731
        wait_for("the SuperNodes", lambda: nodes() == ["online"] * 2)
        out, keys = fleet.home / "out", _keys(fleet.home, iterations)
        began = time.perf_counter()
        fleet.submit(CLIENTS / "digits", keys | {"out": out})
        wait_for("the result", (out / "summary.json").exists, 3600)
        return time.perf_counter() - began, json.loads((out / "summary.json").read_text())
