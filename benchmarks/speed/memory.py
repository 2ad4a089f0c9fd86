"""Runs in fresh processes, for their memory."""

import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.devices import Devices
from benchmarks.speed.cases import CASES, MLP
from tests.gossip.nodes import free_addresses

KIB = 1024 / 1e6
PEAK = "; print(open('/proc/self/status').read().split('VmHWM:')[1].split()[0])"


def peak(code: str) -> tuple[list[str], float]:
    """What the code prints, and its process's peak resident megabytes."""
    *printed, kilobytes = subprocess.check_output([sys.executable, "-c", code + PEAK], text=True).splitlines()
    return printed, int(kilobytes) * KIB


def simulation(agents: int, iterations: int) -> tuple[dict, float]:
    run = f"ours.summary({MLP!r}, {agents}, {iterations})"
    printed, megabytes = peak(f"import json; from benchmarks.speed import ours; print(json.dumps({run}))")
    return json.loads(printed[-1]), megabytes


def device(case: str, model: str, iterations: int) -> list[tuple[int, float]]:
    """(iteration, peak resident megabytes so far) of one of two devices, sampled to its end."""
    samples = []
    with tempfile.TemporaryDirectory() as folder:
        keys = {"iterations": iterations, "model.name": model, "data.train": CASES[case].save(Path(folder))}
        with Devices(Path(folder), keys, free_addresses(2)) as devices:
            devices.start(0, 1)
            process = devices.processes[0]
            while len(status := Path(f"/proc/{process.pid}/status").read_text().split("VmHWM:")) > 1:
                samples.append((devices.iteration(0), int(status[1].split()[0]) * KIB))
                time.sleep(0.5)
            devices.finish()
    return samples
