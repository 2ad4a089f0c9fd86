"""`--engine flower`: the job as a Flower app, run by a private SuperLink in simulation.

The two sides share a folder. The launcher leaves the job there, and a file if it is to stop; the app (see
`launched`) appends its events, and at last says how it ended.
"""

import importlib.util
import json
import os
import sys
import threading
import time
from pathlib import Path

import tomli_w

from flower_dasa import errors
from flower_dasa.config import override
from flower_dasa.engines.processes import pickled
from flower_dasa.errors import InputError, RunError, StoppedError
from flower_dasa.flower.sandbox import Program, Sandbox
from flower_dasa.runtime.events import Event, Watcher
from flower_dasa.runtime.finish import finished_earlier
from flower_dasa.runtime.job import Job, Outcome

MAX_ACTORS = 32
START_SECONDS = 600.0
"""How long Flower and Ray may take to start the app."""

APP = """\
from flower_dasa.flower import launched

server = launched.server_app
client = launched.LaunchedClientApp()
"""


def run(job: Job, watch: Watcher, stop: threading.Event) -> Outcome:
    if importlib.util.find_spec("ray") is None:
        raise InputError('the flower engine needs Ray: pip install "flower-dasa[simulation]"')

    def unless_stopped() -> None:
        if stop.is_set():
            raise StoppedError("stopped before training began")

    with Sandbox() as sandbox:
        folder = sandbox.home / "job"
        out = (job.out or sandbox.home / "out").resolve()
        _write_app(folder, job, out)
        sandbox.environment["FLOWER_DASA_JOB"] = str(folder)
        sandbox.superlink("--simulation", check=unless_stopped)
        command = ("flwr", "run", str(folder / "app"), "--stream", "--federation-config", _federation(job))
        _follow(sandbox.start("run", *command), folder, watch, stop)
        outcome = finished_earlier(out)
    if outcome is None:
        raise RunError(f"the Flower run left no result in {out}")
    return outcome


def _write_app(folder: Path, job: Job, out: Path) -> None:
    (folder / "app").mkdir(parents=True)
    (folder / "given").write_bytes(pickled(job.given))
    settings = override(
        job.settings, {"network.agents": job.settings.network.size, "folder": str(job.settings.home)}
    )
    order = {
        "settings": settings.model_dump(by_alias=True, exclude_unset=True),
        "out": str(out),
        "resume": job.resume,
        "began": job.began,
        "path": sys.path,
        "home": str(Path.home()),
    }
    (folder / "job.json").write_text(json.dumps(order))
    (folder / "events").touch()
    (folder / "app" / "flower_dasa_run.py").write_text(APP)
    components = {f"{side}app": f"flower_dasa_run:{side}" for side in ("server", "client")}
    project = {
        "project": {
            "name": "flower-dasa-run",
            "version": "1.0.0",
            "description": "",
            "license": "Apache-2.0",
        },
        "tool": {"flwr": {"app": {"publisher": "flower-dasa", "components": components}}},
    }
    (folder / "app" / "pyproject.toml").write_text(tomli_w.dumps(project))


def _federation(job: Job) -> str:
    """One virtual node for each actor. Two at the least, so that gossip does cross between processes."""
    threads, agents = job.settings.threads or 1, job.settings.network.size
    if "RAY_ADDRESS" in os.environ:
        return f"num-supernodes={min(agents, MAX_ACTORS)} client-resources-num-cpus={threads}"
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    actors = min(agents, MAX_ACTORS, max(2, cores // threads))
    return (
        f"num-supernodes={actors} client-resources-num-cpus={threads} init-args-num-cpus={actors * threads}"
    )


def _follow(flower: Program, folder: Path, watch: Watcher, stop: threading.Event) -> None:
    """Relays the app's events until it ends, and raises what it raised."""
    deadline, training = time.monotonic() + START_SECONDS, False
    with (folder / "events").open() as events:
        line = ""
        while True:
            running = flower.running
            while (line := line + events.readline()).endswith("\n"):
                (kind, details), line = json.loads(line), ""
                if kind == "finished":
                    return
                if kind == "failed":
                    raise getattr(errors, details["class"])(details["text"])
                if kind == "started":
                    deadline = float("inf")
                else:
                    training = True
                    watch(Event(kind, details))
            if not running or time.monotonic() > deadline:
                raise RunError(f"the Flower run failed:\n{flower.tail()}")
            if stop.is_set():
                if not training:
                    raise StoppedError("stopped before training began")
                (folder / "stop").touch()
            time.sleep(0.1)
