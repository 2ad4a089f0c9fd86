"""What the strategy keeps from round to round, and the orders that it makes of that."""

import secrets
import threading
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from flwr.app import Array, ArrayRecord, Message
from flwr.serverapp import Grid

from flower_dasa.config import Settings, override
from flower_dasa.errors import InputError, RunError, StoppedError
from flower_dasa.flower import protocol, results, simulation
from flower_dasa.flower.monitor import Monitor, Once, facing
from flower_dasa.flower.protocol import Answer, Order, Peer
from flower_dasa.flower.roster import Roster
from flower_dasa.flower.rounds import Round
from flower_dasa.gossip import addresses
from flower_dasa.runtime import output
from flower_dasa.runtime.events import Event, Watcher


class Run:
    def __init__(
        self, grid: Grid, settings: Settings, out: Path, watch: Watcher, stop: threading.Event, began: float
    ) -> None:
        self._grid, self._settings, self._out, self._stop, self._began = grid, settings, out, stop, began
        self._outer_watch, self._watch = watch, Once(self._relay)
        self._roster = Roster(grid, settings, self._notify, stop)
        self._monitor: Monitor | None = None
        self._nodes: dict[int, int] = {}
        """This round's nodes, by agent."""
        self._newcomers: set[int] = set()
        self._until = 0
        self.iteration = 0
        self.summary: dict[str, Any] = {}
        self.want_model = self.revise = self.finished = False
        self.concluding = False
        """Whether the next orders are to export the model as it is."""

    def begin(self, initial: ArrayRecord, resume: bool, overwrite: bool, timeout: float) -> None:
        self._resume, self._overwrite, self._timeout = resume, overwrite, timeout
        # The model is built from these in every round, since checkpoints leave out its frozen weights.
        self._base = _copy(initial)
        self._held = _contents(initial)
        self._roster.count()
        self._settings = override(self._settings, {"network.agents": self._roster.size})

    @property
    def evaluators(self) -> list[int]:
        """The nodes with an `evaluate` handler, but for devices that dropped out of the last round."""
        roster = self._roster
        present = self.summary.get("took_part") if not roster.simulated else None
        nodes = [
            node for agent, node in roster.nodes.items() if not isinstance(present, list) or agent in present
        ]
        return [node for node in nodes if roster.cards[node].evaluates]

    def differs(self, arrays: ArrayRecord) -> bool:
        """Whether `arrays` are not those that the agents last gave or were given."""
        return _contents(arrays) != self._held

    @contextmanager
    def round(self, address: str | None) -> Iterator[None]:
        """Chooses the round's nodes, and listens for them at `address`."""
        if self._stop.is_set():
            raise StoppedError(f"stopped at iteration {self.iteration}: resume the run to continue")
        roster = self._roster
        if roster.simulated:
            count = simulation.count_blocks(
                min(card.actors for card in roster.cards.values()), len(roster.nodes), roster.size
            )
            self._nodes = dict(list(roster.nodes.items())[:count])
            self._monitor = Monitor(
                address or addresses.join(facing(roster.cards[self._nodes[0]].host), 0), []
            )
            simulation.Usher(self._monitor, self._settings, count)
        else:
            if self.iteration:
                roster.settle()
                self._newcomers = roster.nodes.keys() - self._nodes.keys()
            self._nodes = roster.nodes
            self._monitor = self._listen(address, [peer for _, peer in self._devices()])
        try:
            yield
        finally:
            if self._monitor:
                self._monitor.close()

    def orders(
        self, server_round: int, until: int, arrays: ArrayRecord, changes: Mapping[str, Any]
    ) -> list[Message]:
        settings, later = override(self._settings, changes), self.iteration > 0
        if (settings.iterations, settings.network.size) != (self._settings.iterations, self._roster.size):
            raise InputError("a round cannot change iterations or network.agents")
        if later and settings.network.min_agents is None:
            # Flower may not know yet of a node that has died since the last round.
            settings = override(settings, {"network.min-agents": len(self._nodes) // 2 + 1})
        if changed := self.differs(arrays):
            if not arrays or (self._resume and not later):
                raise InputError(
                    "the arrays were emptied, or were changed before a resumed run's agents had sent theirs"
                )
            self._base, self._held = _copy(arrays), _contents(arrays)
        self._until = self.iteration if self.concluding else until
        order = Order(
            settings=settings.model_dump(by_alias=True, exclude_unset=True),
            out=str(self._out),
            until=self._until,
            conclude=self.concluding,
            resume=self._resume or later,
            overwrite=self._overwrite and not later,
            revise=self.revise,
            reset=changed and later,
            want_model=self.want_model,
            waited=time.time() - self._began,
            secret=secrets.token_hex(16),
            monitor=self._monitor.contact if self._monitor else None,
            devices=self._devices(),
            reporter=min(self._nodes.keys() - self._newcomers or self._nodes),
        )
        messages = []
        for node in self._nodes.values():
            content = protocol.content(order)
            if self._base:
                content[protocol.ARRAYS] = _copy(self._base)
            # Flower would drop the reply to a round that outlasts a message's default 12 hours.
            messages.append(
                Message(content, node, protocol.TRAIN, ttl=self._timeout + 3600, group_id=str(server_round))
            )
        return messages

    def exchange(self, messages: list[Message]) -> list[Message]:
        """Runs the round, and brings the output folder up to date."""
        for message in messages:
            if _contents(message.content.array_records.get(protocol.ARRAYS, ArrayRecord())) != _contents(
                self._base
            ):
                raise InputError(
                    "a message's arrays were changed: pass them to super().configure_train instead"
                )
        this_round = Round(self._grid, self._roster, self._monitor, self._watch, self._stop)
        replies = this_round.run(messages, self._timeout, self._newcomers)
        report = next(reply for reply in replies if protocol.read(reply, Answer).reporter)
        answer, records = protocol.read(report, Answer), report.content.array_records
        if not self._until <= answer.iteration <= self._settings.iterations:
            raise RunError(f"the agents ended the round at iteration {answer.iteration}, not {self._until}")
        self.iteration, self.summary, self._began = answer.iteration, answer.summary, time.time()
        self.finished = self.concluding or self.iteration == self._settings.iterations
        if protocol.ARRAYS in records:
            self._held = _contents(records[protocol.ARRAYS])
        elif self.finished or self.want_model:
            raise RunError(f"node {report.metadata.src_node_id} did not send the model")
        if self.finished:
            results.save(self._out, records.get(protocol.FILES, ArrayRecord()))
        elif not self._roster.simulated:
            results.write_metrics(self._out, answer.metrics)
        return replies

    def _devices(self) -> list[tuple[int, Peer]]:
        cards = [self._roster.cards[node] for node in self._nodes.values()]
        return [(card.agent, card.peer) for card in cards if card.peer]

    def _listen(self, address: str | None, peers: list[Peer]) -> Monitor | None:
        results.begin(self._out, self._settings)
        address = address or self._facing(peers)
        return Monitor(address, [peer.certificate for peer in peers]) if address else None

    def _facing(self, peers: list[Peer]) -> str | None:
        """Loopback is the last resort: the name of a device that is this machine often resolves to it."""
        address, failure = None, ""
        for peer in peers:
            try:
                address = addresses.join(facing(addresses.split(peer.address)[0]), 0)
            except OSError as error:
                failure = failure or f"{peer.address}: {error}"
            if address and not addresses.is_loopback(address):
                break
        if address is None:
            self._notify(f"no live progress, and no `flwr stop`, until `monitor` is set: {failure}")
        return address

    def _relay(self, event: Event) -> None:
        if event.kind == "report" and not self._roster.simulated:
            output.append_metrics(self._out, event.details)
        self._outer_watch(event)

    def _notify(self, text: str) -> None:
        self._watch(Event("notice", {"text": text}))


def _contents(arrays: ArrayRecord) -> dict[str, bytes]:
    return {name: array.data for name, array in arrays.items()}


def _copy(arrays: ArrayRecord) -> ArrayRecord:
    """Shares the bytes, which cannot change."""
    return ArrayRecord(
        {name: Array(one.dtype, one.shape, one.stype, one.data) for name, one in arrays.items()}
    )
