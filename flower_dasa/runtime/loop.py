"""The one training loop."""

import math
import time
from contextlib import suppress

from flower_dasa.errors import DivergedError, StoppedError
from flower_dasa.gossip.network import OvertakenError
from flower_dasa.runtime import record
from flower_dasa.runtime.block import Block
from flower_dasa.runtime.checkpoints import Checkpoints
from flower_dasa.runtime.record import History
from flower_dasa.runtime.reporting import Reporter

HOUSEKEEPING = 0.2
"""Seconds between looks at the loss and the checkpoint timer."""
STOP_PAUSE = 10.0
"""Seconds that the others wait when one stops, so that a fleet stopped one by one stops at one iteration."""


class Loop:
    def __init__(self, block: Block, history: History, store: Checkpoints | None, reporter: Reporter) -> None:
        self._block, self._history, self._store, self._reporter = block, history, store, reporter
        self._network, self._settings = block.network, block.settings
        self._saved_at = block.network.now()
        self._saved = -1

    def run(self, k: int) -> int:
        """Trains from iteration k to the job's last, and returns that."""
        block, history, network, settings = self._block, self._history, self._network, self._settings
        lanes, period = network.mesh.lanes, len(block.topology.period)
        report_every = settings.report.every or math.ceil(settings.iterations / 10)
        save_every = settings.checkpoint.every or lanes.last
        first, look_at, stopping = k, 0.0, False
        while True:
            began = time.perf_counter()
            k = network.advance(k)
            history.seconds += time.perf_counter() - began
            if k == lanes.last:
                self._save(k)
                return k
            if k % save_every == 0 and k > first:
                self._save(k)
            if lanes.marks:
                self._meet_marks(k)
            if k % report_every == 0:
                self._check(k)
                try:
                    self._reporter.report(block, history, k)
                except OvertakenError:
                    continue  # to jump at once, which releases the neighbours that are still in the report
            began = time.perf_counter()
            if network.stop.is_set() and not stopping:
                stopping = True
                network.mark(k, period, leaving=True)
            if network.now() >= look_at:
                look_at = network.now() + HOUSEKEEPING
                self._keep_house(k, period)
            block.step(k)
            history.seconds += time.perf_counter() - began
            history.steps += 1
            k += 1

    def _keep_house(self, k: int, period: int) -> None:
        network = self._network
        if not math.isfinite(self._reporter.progress(self._block, self._history, k)):
            self._check(k)
        # One clock decides for all, so that all save at the same iteration.
        if (
            self._store
            and network.now() - self._saved_at >= self._settings.checkpoint.seconds
            and network.leads
        ):
            self._saved_at = network.now()
            network.mark(k, period, leaving=False)

    def _meet_marks(self, k: int) -> None:
        network = self._network
        due = network.do(lambda: network.mesh.lanes.take_marks(k))
        if due:
            self._save(k)
        if any(due):
            with suppress(OvertakenError):
                network.reduce_at(k, patience=network.mesh.timeout)("saved", dict)
            if network.tolerant:
                network.pause(min(STOP_PAUSE, network.mesh.timeout))
            if network.stop.is_set() or not network.tolerant:
                how = (
                    "to continue, repeat the command with --resume"
                    if self._store
                    else "with no output folder, nothing was saved"
                )
                raise StoppedError(f"stopped at iteration {k}: {how}")

    def _save(self, k: int) -> None:
        self._check(k)
        if self._store and k != self._saved:
            self._store.save(k, record.capture(self._block, self._history, k))
            self._saved, self._saved_at = k, self._network.now()

    def _check(self, k: int) -> None:
        began = time.perf_counter()
        finite = self._block.is_finite()
        self._history.seconds += time.perf_counter() - began  # a GPU finishes its queued steps only here
        if not finite:
            raise DivergedError(f"training diverged by iteration {k}: the state is not finite (NaN)")
