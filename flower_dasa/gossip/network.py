"""The rest of the network, as the training loop sees it: calls that block, and never for ever."""

import threading
from collections.abc import Callable, Collection, Iterable, Mapping
from typing import TypeVar

from flower_dasa.config.network import NetworkSettings
from flower_dasa.errors import DivergedError, NeighbourError, StoppedError
from flower_dasa.gossip.driver import Driver
from flower_dasa.gossip.frames import Kind, Message, Payload
from flower_dasa.gossip.gathering import Quorum
from flower_dasa.gossip.lanes import Lane
from flower_dasa.gossip.link import CONTROL_LIMIT
from flower_dasa.gossip.mesh import Mesh
from flower_dasa.gossip.pacing import Pacer
from flower_dasa.gossip.roster import digest
from flower_dasa.tally import Reduce, Tally, has_nan

T = TypeVar("T")


class OvertakenError(Exception):
    """Part of the network has jumped past the iteration of a reduce, which therefore has no answer."""


class Network:
    def __init__(
        self, mesh: Mesh, driver: Driver, settings: NetworkSettings, tolerant: bool, stop: threading.Event
    ) -> None:
        self.mesh, self.tolerant, self.stop, self.now = mesh, tolerant, stop, driver.now
        self.answers: dict[str, Tally] = {}
        """What was agreed at set-up."""
        self.seen: set[int] = set()
        """The blocks that took part before this one was restarted."""
        self.lanes: dict[int, Lane] = {}
        """The lanes of the current iteration."""
        self.waiting_for: list[int] = []
        self.waited = 0.0
        """The seconds spent in exchanges."""
        self._driver, self._settings = driver, settings
        self._recent: dict[int, list[int]] = {}
        self._pacer = Pacer(driver)
        self._outnumbered = (-1, False)

    def do(self, action: Callable[[], T]) -> T:
        """Runs `action` with the mesh to itself."""
        return self._driver.until(lambda: [action()])[0]

    def _wait(self, step: Callable[[], T | None], what: str) -> T:
        began, stopped = self.now(), float("inf")

        def guarded() -> T | None:
            nonlocal stopped
            if not self.tolerant and self.mesh.lost:
                peer, why = next(iter(self.mesh.lost.items()))
                raise NeighbourError(f"lost {self.mesh.name(peer)}: {why}")
            if (result := step()) is not None:
                return result
            if self.stop.is_set():
                stopped = min(stopped, self.now())
                if self.mesh.lanes.upcoming is None:
                    raise StoppedError("stopped before training began")
                if self.now() > stopped + 2 * self.mesh.timeout:
                    raise StoppedError(
                        f"stopped while waiting for {what}: --resume takes the last checkpoint"
                    )
            if self.now() > began + self._settings.stall_timeout:
                raise NeighbourError(
                    f"waited {self._settings.stall_timeout:g} s (network.stall-timeout) for {what}: "
                    "a peer is alive but makes no progress"
                )
            return None

        return self._driver.until(guarded)

    def gather(self, needed: int, mine: Tally, notify: Callable[[str], None]) -> Tally:
        """Waits for `needed` agents, and merges what each brings. A latecomer gets what they got."""
        quorum = Quorum(self.mesh, self._settings, needed, self.now(), notify)
        self._wait(lambda: quorum.met(self.now()) or None, "the other agents")
        self.do(lambda: self.mesh.roster.update(stage="started"))
        return self._settle("gather", mine)

    def remember(self, answers: Mapping[str, Tally]) -> None:
        self.answers |= answers
        self.do(lambda: self.mesh.reduction.totals.update({digest(name): answers[name] for name in answers}))

    def agree(self, name: str, contribute: Callable[[], Tally], /) -> Tally:
        """The `Reduce` of set-up. Its answers are kept for latecomers and checkpoints."""
        if name not in self.answers:
            self.answers[name] = self._settle(name, contribute())
        return self.answers[name]

    def _settle(self, name: str, mine: Tally) -> Tally:
        """Only a majority may answer, or a break during set-up would leave two parts that cannot be mixed."""
        tag, reduction, roster = digest(name), self.mesh.reduction, self.mesh.roster
        _check(name, mine)
        return self._wait_among(
            self._in_majority,
            lambda: reduction.advance(tag, mine, roster.view("up"), self._in_majority()),
            f"most of the network during set-up ({name!r})",
        )

    def _wait_among(self, company: Callable[[], bool], step: Callable[[], T | None], whom: str) -> T:
        """Waits as long as there is `company`, and without it for set-up's patience."""
        deadline = self.now() + self._settings.patience

        def guarded() -> T | None:
            nonlocal deadline
            if company():
                deadline = self.now() + self._settings.patience
            elif self.now() > deadline:
                raise NeighbourError(f"out of reach of {whom} for {self._settings.patience:g} s")
            return step()

        return self._wait(guarded, whom)

    def reduce_at(self, k: int, patience: float = float("inf")) -> Reduce:
        """The `Reduce` of the blocks that are training, before iteration k."""
        mesh, deadline = self.mesh, self.now() + patience

        def reduce(name: str, contribute: Callable[[], Tally], /) -> Tally:
            tag, mine = digest((k, name)), contribute()
            _check(name, mine)
            self._recent.setdefault(k, []).append(tag)

            def step() -> Tally | None:
                total = mesh.reduction.advance(tag, mine, mesh.roster.view("open"))
                if total is None and (mesh.lanes.horizon > k or self.now() > deadline):
                    raise OvertakenError
                return total

            total = self._wait(step, f"the network-wide {name!r}")
            # Everyone took part in this one, so no one is still asking for those of earlier iterations.
            stale = [tag for past in list(self._recent) if past < k for tag in self._recent.pop(past)]
            self.do(lambda: [mesh.reduction.totals.pop(tag, None) for tag in stale])
            return total

        return reduce

    def allow(self, size: int) -> None:
        """Lets neighbours send messages with `size` bytes of tensors."""
        for link in self.mesh.links.values():
            link.limit = CONTROL_LIMIT + size

    def catch_up(self) -> tuple[int, Tally]:
        """A neighbour's iteration and state."""
        mesh = self.mesh
        self.do(mesh.fall_behind)
        return self._wait_among(
            lambda: mesh.roster.stages() != {"behind"},
            lambda: mesh.adopted,
            "any neighbour to catch up from",
        )

    def join(
        self,
        k: int,
        members: Collection[int],
        terms: int,
        epochs: dict[int, int],
        snapshot: Callable[[], Tally],
    ) -> None:
        """Starts to train at iteration k, together with those neighbours that are `members` and alive."""
        mesh = self.mesh
        self.do(lambda: mesh.ready(k, terms, epochs, snapshot))
        deadline = self.now() + mesh.timeout

        def settled(peer: int) -> bool:
            lane = mesh.lanes.lanes.get(peer)
            if lane is None and not self.tolerant and self.now() > deadline:
                raise NeighbourError(
                    f"cannot reach {mesh.name(peer)}: {mesh.troubles.get(peer, 'no answer')}"
                )
            if lane is None:
                return peer not in members or peer in mesh.lost or self.now() > deadline
            if lane.start is None:
                return peer not in members or (self.tolerant and mesh.lanes.estranged(peer))
            return lane.peer_start is not None

        self._wait(lambda: self._begin(k) if all(map(settled, mesh.links)) else None, "the neighbours")

    def _begin(self, k: int) -> int:
        k = self.mesh.lanes.begin(k)
        self.lanes = self.mesh.lanes.open_at(k)
        return k

    def advance(self, k: int) -> int:
        """Moves on to iteration k, or further if the network is ahead. Returns where."""
        if not self.mesh.links:
            return self.mesh.lanes.begin(k)
        if self.tolerant:
            if self._outnumbered[0] != self.mesh.roster.changes:
                self._outnumbered = self.do(lambda: (self.mesh.roster.changes, not self._in_majority()))
            self._pacer.end_iteration(self._outnumbered[1])
        return self._driver.until(lambda: self._begin(k))

    def _in_majority(self) -> bool:
        return 2 * len(self.mesh.roster.view("up").members) > len(self.maybe_alive())

    def maybe_alive(self) -> set[int]:
        """The blocks that have taken part and are not known to have left."""
        return (self.seen | self.mesh.roster.entries.keys()) - self.mesh.roster.gone().keys()

    def exchange(
        self, k: int, turn: int, peers: Iterable[int], write: Callable[[int, Lane], Payload]
    ) -> dict[int, Payload]:
        """One round with `peers`. Returns what those that took part in it sent."""
        lanes = {peer: self.lanes[peer] for peer in peers if peer in self.lanes}
        unsent, received = list(lanes), {}

        def step() -> bool | None:
            while unsent:
                if not lanes[peer := unsent.pop()].skips(k):
                    self.mesh.send(peer, Message(Kind.ROUND, k, turn, write(peer, lanes[peer])))
            for peer, lane in list(lanes.items()):
                if lane.holds(k) and lane.inbox[0][1:3] == (k, turn):
                    received[peer] = lane.inbox.popleft().payload
                elif not lane.skips(k):
                    if not lane.inbox:
                        continue
                    self.mesh.drop(peer, "it sent a round out of turn")
                del lanes[peer]
            self.waiting_for = list(lanes)
            return None if lanes else True

        began = self.now()
        self._wait(step, "a round of gossip")
        self.waited += self.now() - began
        return received

    def reject(self, peer: int, why: str) -> None:
        self.do(lambda: None if self.lanes[peer].ended else self.mesh.drop(peer, why))

    def mark(self, k: int, period: int, leaving: bool) -> None:
        """Has everyone checkpoint at the first iteration after k that no one can have begun."""

        def announce() -> None:
            reach = 2 * self.mesh.roster.view("open").depth * period
            self.mesh.lanes.mark(min(k + reach + 1, self.mesh.lanes.last), leaving)

        self.do(announce)

    @property
    def leads(self) -> bool:
        return self.do(lambda: self.mesh.roster.view("open").parent is None)

    def pause(self, seconds: float) -> None:
        """Waits, unless or until this block is told to stop."""
        deadline = self.now() + seconds
        self._driver.until(lambda: self.stop.is_set() or self.now() >= deadline or None)

    def leave(self, failure: str = "") -> None:
        """Says goodbye, and gives the neighbours a moment to take what they are still owed."""
        mesh = self.mesh
        self.do(lambda: mesh.leave(failure))
        deadline = self.now() + min(mesh.timeout, 3.0 if failure else 30.0)
        self._driver.until(lambda: mesh.delivered or self.now() >= deadline or None)


def _check(name: str, mine: Tally) -> None:
    if has_nan(mine):
        raise DivergedError(f"training diverged: NaN in this agent's share of {name!r}")
