"""One block's end of the protocol: frames and time go in, frames come out."""

from collections import deque
from collections.abc import Callable, Iterable, Sequence

from flower_dasa.gossip.frames import Kind, Message, ProtocolError
from flower_dasa.gossip.lanes import Lanes
from flower_dasa.gossip.link import Link
from flower_dasa.gossip.reduction import Reduction
from flower_dasa.gossip.roster import Roster
from flower_dasa.packing import pack, unpack
from flower_dasa.tally import Tally, has_nan

MAX_REASON = 1000


class Mesh:
    def __init__(
        self,
        blocks: Sequence[Sequence[int]],
        me: int,
        neighbours: Iterable[int],
        last: int,
        timeout: float,
        new_token: Callable[[], int],
    ) -> None:
        """The run ends at iteration `last`. `new_token` gives non-zero 63-bit numbers, never twice."""
        self.blocks, self.me, self.timeout = blocks, me, timeout
        self.incarnation = new_token()
        self.links = {peer: Link(me, peer, timeout, new_token) for peer in neighbours}
        self.roster = Roster(me, len(blocks))
        self.reduction = Reduction(self.send)
        self.lanes = Lanes(last, self.send)
        self.notices: deque[str] = deque(maxlen=100)
        self.troubles: dict[int, str] = {}
        """What last went wrong with each link that is not working."""
        self.lost: dict[int, str] = {}
        """The neighbours whose link has fallen other than by a clean goodbye, and why."""
        self.adopted: tuple[int, Tally] | None = None
        """The iteration and state that a neighbour has sent to this block."""
        self._snapshot: Callable[[], Tally] | None = None
        self._wanting: set[int] = set()
        self._absent: set[int] = set()
        self._estranged: set[int] = set()
        self._gone: dict[int, str] = {}
        self._goodbye: Message | None = None
        self._told: set[int] = set()

    def name(self, block: int) -> str:
        first, *rest = self.blocks[block]
        return f"the block of agent {first}" if rest else f"agent {first}"

    def send(self, peer: int, message: Message) -> None:
        self.links[peer].send(message)

    def broadcast(self, message: Message) -> None:
        for link in self.links.values():
            link.send(message)

    def receive(self, peer: int, data: bytes, now: float) -> None:
        link = self.links[peer]
        session = link.session
        if peer in self._told and not session:
            return
        try:
            message = link.receive(data, now)
            if link.session != session:
                if peer in self._told:  # the peer has had the goodbye
                    link.reset()
                    return
                self._fell(peer, "it restarted the link")
                self._rose(peer)
            if message:
                self._deliver(peer, message)
        except (ProtocolError, ValueError) as error:
            self.drop(peer, f"it sent {str(error)[:MAX_REASON]}")

    def _deliver(self, peer: int, message: Message) -> None:
        kind = message.kind
        if kind == Kind.ROUND:
            self.lanes.receive(peer, message)
        elif kind == Kind.ROSTER:
            self.roster.hear(message.payload)
        elif kind in (Kind.ASK, Kind.PART, Kind.TOTAL):
            self.reduction.receive(peer, message)
        elif kind == Kind.WANT:
            self._wanting.add(peer)
            self._serve()
        elif kind == Kind.STATE:
            state = unpack(message.payload)
            if has_nan(state) or message.key > self.lanes.last:
                raise ProtocolError("a state that is not of this run")
            self.adopted = self.adopted or (message.key, state)
        elif kind == Kind.BYE:
            self.left(peer, str(message.payload[:MAX_REASON], "utf-8", "replace"))
        else:
            self.lanes.receive(peer, message)
            self.publish()

    def tick(self, now: float) -> None:
        for peer, link in self.links.items():
            if not link.tick(now):
                if peer in self._absent:
                    self._gone[peer] = ""
                self.drop(peer, f"no word for {self.timeout:g} s")
        if news := self.roster.news():
            self.broadcast(Message(Kind.ROSTER, payload=news))

    def unreachable(self, peer: int, trouble: str, absent: bool) -> None:
        """A call to the peer failed. If `absent`, its host answered that nothing listens there."""
        self.troubles[peer] = trouble
        (self._absent.add if absent else self._absent.discard)(peer)

    def left(self, peer: int, failure: str) -> None:
        """The peer has said goodbye, or turns out to be in another run."""
        if self._gone.get(peer) != failure:
            self._gone[peer] = failure
            self.drop(peer, failure)
            if failure:
                self.notices.append(f"{self.name(peer)} is left out: {failure}")
            self.publish()

    def leave(self, failure: str) -> None:
        self._goodbye = Message(Kind.BYE, payload=failure.encode()[:MAX_REASON])
        self._absent.clear()
        self.broadcast(self._goodbye)
        # A failure in set-up may come before a link does, and that neighbour should learn of it too.
        early = failure and self.lanes.upcoming is None
        self._told = {peer for peer, link in self.links.items() if link.session or not early}

    @property
    def delivered(self) -> bool:
        """Whether every neighbour that still listens has had all that was sent to it."""
        return all(
            peer in self._absent or (peer in self._told and link.delivered)
            for peer, link in self.links.items()
        )

    def drop(self, peer: int, why: str) -> None:
        self.links[peer].reset()
        self._fell(peer, why)

    def _fell(self, peer: int, why: str) -> None:
        if peer in self.lanes.lanes:
            self.lanes.link_down(peer)
            self.reduction.forget(peer)
            self._wanting.discard(peer)
            if why:
                self.lost[peer] = why
            if why and not self._gone.get(peer):
                self.notices.append(f"the link to {self.name(peer)} is down: {why}")
            self.publish()

    def _rose(self, peer: int) -> None:
        if session := self.links[peer].session:
            if peer in self.lost or peer in self._gone:
                self.notices.append(f"the link to {self.name(peer)} is back")
            self._gone.pop(peer, None)
            self.troubles.pop(peer, None)
            self._absent.discard(peer)
            self.lanes.link_up(peer, session)
            self.publish()
            self.send(peer, Message(Kind.ROSTER, payload=self.roster.everything()))
            if self.roster.entries[self.me].stage == "behind":
                self.send(peer, Message(Kind.WANT))
            if self._goodbye:
                self.send(peer, self._goodbye)
                self._told.add(peer)

    def publish(self) -> None:
        lanes = self.lanes.lanes
        for peer in set(filter(self.lanes.estranged, lanes)) - self._estranged:
            self._estranged.add(peer)
            self.notices.append(
                f"{self.name(peer)} was set up apart from this agent, with other classes, scaling or γ: "
                "restart one of the two groups with --overwrite"
            )
        opened = sorted(peer for peer, lane in lanes.items() if lane.start is not None)
        self.roster.update(up=tuple(sorted(lanes)), open=tuple(opened), gone=dict(self._gone))

    def fall_behind(self) -> None:
        """Asks the neighbours, present and future, for a state to start from."""
        self.roster.update(stage="behind")
        self.broadcast(Message(Kind.WANT))

    def ready(self, k: int, terms: int, epochs: dict[int, int], snapshot: Callable[[], Tally]) -> None:
        """This block can train from iteration k, and gives `snapshot()` to neighbours that are behind."""
        self._snapshot = snapshot
        self.lanes.ready(k, terms, epochs)
        self.roster.update(stage="started")
        self.publish()
        self._serve()

    def _serve(self) -> None:
        if self._snapshot and self._wanting:
            state = Message(Kind.STATE, self.lanes.upcoming or 0, 0, pack(self._snapshot()))
            while self._wanting:
                self.send(self._wanting.pop(), state)
