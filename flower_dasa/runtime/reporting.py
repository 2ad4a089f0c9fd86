"""Telling the user how a run is going: events, metrics.jsonl and the answer to `status`."""

import json
import math
from pathlib import Path
from typing import Any

from flower_dasa.export import measures
from flower_dasa.export.measures import Point
from flower_dasa.gossip.network import Network
from flower_dasa.runtime import output
from flower_dasa.runtime.block import Block
from flower_dasa.runtime.events import Event, Watcher
from flower_dasa.runtime.record import History
from flower_dasa.tally import Reduce


class Reporter:
    def __init__(self, network: Network, watch: Watcher, out: Path | None) -> None:
        """`out` is None for a block that writes no results."""
        self.out = out
        self.stage = "setting up"
        self._network, self._watch = network, watch
        self._latest: dict[str, Any] = {}

    def notify(self, text: str) -> None:
        self._watch(Event("notice", {"text": text}))

    def relay_notices(self) -> None:
        notices = self._network.mesh.notices
        while notices:
            self.notify(notices.popleft())

    def begin(self, block: Block, history: History) -> None:
        self.stage = "training"
        if self.out:
            output.begin(self.out, block.settings, block.topology, history.metrics)
        for text in block.task.data.notices:
            self.notify(text)
        self._watch(Event("plan", plan(block)))

    def progress(self, block: Block, history: History, k: int) -> float:
        """Returns the recent training loss."""
        self.relay_notices()
        loss = block.task.loss()
        shown = {
            "iteration": k,
            "iterations": block.settings.iterations,
            "loss": loss if math.isfinite(loss) else None,
        }
        spent = {"steps": history.steps, "seconds": history.seconds, "bytes_sent": block.exchange.bytes_sent}
        self._latest = shown | spent | {"seconds_in_gossip": self._network.waited}
        self._watch(Event("progress", shown))
        return loss

    def report(self, block: Block, history: History, k: int) -> None:
        reduce = self._network.reduce_at(k)
        self.record(history, survey(block, history, k, reduce)[1])

    def record(self, history: History, line: dict[str, Any]) -> None:
        history.metrics.append(line)
        if self.out:
            output.append_metrics(self.out, line)
        self._watch(Event("report", line))

    def status(self, _: bytes) -> bytes:
        """Called from the server's threads, so it only reads."""
        mesh = self._network.mesh
        links = {str(mesh.blocks[peer][0]): bool(link.session) for peer, link in mesh.links.items()}
        waiting = [mesh.blocks[peer][0] for peer in self._network.waiting_for]
        where = {"version": output.VERSION, "agent": mesh.blocks[mesh.me][0], "stage": self.stage}
        return json.dumps(where | self._latest | {"links": links, "waiting_for": waiting}).encode()


def plan(block: Block) -> dict[str, Any]:
    return {
        "algorithm": block.settings.algorithm.name,
        "agents": block.topology.size,
        "topology": block.topology.name,
        "parameters": block.task.x0.numel(),
        "rho": block.topology.rho,
        "rounds": block.mixer.rounds,
        "gamma": block.algorithm.gamma,
        "iterations": block.settings.iterations,
    }


def survey(block: Block, history: History, k: int, reduce: Reduce) -> tuple[Point, dict[str, Any]]:
    """The agents' mean, and the line of metrics.jsonl about it."""
    task, rows = block.task, block.settings.report.rows
    mean = measures.average(task, block.state.x, reduce)
    measured = block.judge(reduce).assess("report", mean, None if rows == "all" else rows).measures
    spent = {"agents": len(block.agents), "gradients": task.evaluations, "bytes": block.exchange.bytes_sent}
    # This small one comes last, so that no block's next step is timed while the large ones still travel.
    spent = reduce("spent", lambda: spent)
    return mean, {
        "iteration": k,
        "seconds": history.seconds,
        "gradient_evaluations": spent["gradients"] / spent["agents"],
        "bytes_sent": spent["bytes"] / spent["agents"],
        "consensus_error": mean.consensus_error,
        **measured,
    }
