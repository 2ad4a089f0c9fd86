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
            status, reached = Path(f"/proc/{devices.processes[0].pid}/status"), 0
            # Not past the summary: on exit, even after a bare import, torch touches 100 MB more.
            while not (devices.out(0) / "summary.json").exists():
                if early := reached < 0.95 * iterations:
                    reached = devices.iteration(0)
                samples.append((reached, int(status.read_text().split("VmHWM:")[1].split()[0]) * KIB))
                time.sleep(0.2 if early else 0.005)
            devices.finish()
    return samples
