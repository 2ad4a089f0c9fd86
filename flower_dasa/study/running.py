"""Runs whatever a comparison's folder still lacks."""

import shutil
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from flower_dasa import algorithms, engines, mixing, topology
from flower_dasa.config import Settings
from flower_dasa.errors import DasaError, DivergedError, InputError, StoppedError
from flower_dasa.runtime import output
from flower_dasa.runtime.events import Event, Watcher, ignore
from flower_dasa.runtime.job import Job
from flower_dasa.study import results
from flower_dasa.study.grid import Trial, describe
from flower_dasa.study.identity import Namer
from flower_dasa.study.results import Comparison, Run
from flower_dasa.tasks import task
from flower_dasa.tasks.given import Given

AGAIN = "repeat the command to continue"


@dataclass(frozen=True)
class Runner:
    out: Path
    given: Given = field(default_factory=Given)
    engine: str = "local"
    overwrite: bool = False
    watch: Watcher = ignore

    def check(self, trials: Sequence[Trial]) -> None:
        """Finds the mistakes that need no data, so that none waits behind hours of training."""
        engines.find(self.engine)
        if output.results(self.out):
            raise InputError(f"{self.out} holds a single run: choose another folder for the comparison")
        for trial in trials:
            settings = trial.runs[0]
            with _blaming(describe(trial.labels)):
                algorithms.check(settings)
                task.check(settings, self.given)
                mixing.build(settings.network, topology.build(settings))

    def run(self, trials: Sequence[Trial]) -> Comparison:
        """Trains what is missing, and makes these trials the folder's table."""
        pending = self._plan(trials)
        with engines.stop_on_signal() as stop:
            for number, (folder, (label, settings)) in enumerate(pending.items(), 1):
                if stop.is_set():
                    raise StoppedError(f"stopped: {AGAIN}")
                self.watch(Event("notice", {"text": f"[{number}/{len(pending)}] {label}", "run": number}))
                with _blaming(label):
                    self._train(Job(settings, self.given, folder, resume=True), folder, stop)
        return Comparison.read(self.out)

    def _train(self, job: Job, folder: Path, stop: threading.Event) -> None:
        output.prepare(folder, resume=True, overwrite=False)
        try:
            engines.find(self.engine)(job, self.watch, stop)
        except StoppedError:
            raise StoppedError(f"stopped at a checkpoint: {AGAIN}") from None
        except DivergedError as error:
            results.write_diverged(folder, str(error))
            self._notify(str(error))
        # They hold every agent's state, and a run that has ended is never resumed.
        shutil.rmtree(folder / "checkpoints", ignore_errors=True)

    def _notify(self, text: str) -> None:
        self.watch(Event("notice", {"text": text}))

    def _plan(self, trials: Sequence[Trial]) -> dict[Path, tuple[str, Settings]]:
        """Writes the index, and returns the runs to train. All first seeds come first, for an early look."""
        name, home = Namer(self.given, self.engine), self.out / results.RUNS
        names = [[name(settings, trial.varied) for settings in trial.runs] for trial in trials]
        wanted: dict[Path, tuple[str, Settings]] = {}
        for index in range(max(map(len, names))):
            for trial, own in zip(trials, names, strict=True):
                settings = trial.runs[index]
                labels = {axis: label for axis, label in trial.labels.items() if axis not in trial.unused}
                wanted.setdefault(
                    home / own[index], (describe(labels | {"seed": str(settings.seed)}), settings)
                )
        rows = zip(trials, names, strict=True)
        results.write_index(self.out, [{"labels": t.labels, "unused": t.unused, "runs": n} for t, n in rows])
        if self.overwrite:
            for folder in filter(Path.is_dir, wanted):
                shutil.rmtree(folder)
        pending = {folder: run for folder, run in wanted.items() if Run.read(folder).status == "unfinished"}
        if others := len(set(home.glob("*")) - set(wanted)):
            self._notify(
                f"{home} also holds {others} runs of other settings, data or code. They are left out."
            )
        if len(pending) < len(wanted):
            self._notify(f"{len(wanted) - len(pending)} of the {len(wanted)} runs are already done")
        return pending


@contextmanager
def _blaming(label: str) -> Iterator[None]:
    try:
        yield
    except DasaError as error:
        error.args = (f"{label}: {error}",)
        raise
