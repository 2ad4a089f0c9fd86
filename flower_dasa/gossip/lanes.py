"""Which iterations each link is trained over, and where the whole network checkpoints.

A lane is the training done over one session of a link. Invariants:
- A block that has said where it starts on a lane takes part in every round from there on, unless it says
  that it jumps. So while a lane lasts, its two ends mix in exactly the same rounds.
- A block never waits for a round that its neighbour has said it will skip, so the block that is furthest
  behind can always go on, and nothing deadlocks.
- A lane continues an earlier epoch only if both ends start from the checkpoints that they made in it at one
  iteration. Otherwise its epoch is new.
"""

from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field

from flower_dasa.gossip.frames import Kind, Message, ProtocolError

MAX_WAITING = 8
MAX_MARKS = 1024


@dataclass
class Lane:
    epoch: int
    peer_terms: int | None = None
    """What the peer agreed on at set-up, once it is ready to train."""
    start: int | None = None
    """The first iteration that this end uses the lane in."""
    peer_start: int | None = None
    claim: int = 0
    in_step: set[str] = field(default_factory=set)
    """The variables of which the peer has had every round since this end last sent them whole."""
    ended: bool = False
    inbox: deque[Message] = field(default_factory=deque)

    def skips(self, k: int) -> bool:
        return self.ended or (self.peer_start or 0) > k

    def holds(self, k: int) -> bool:
        """Whether a round of iteration k or later is waiting, once older ones are thrown away."""
        while self.inbox and self.inbox[0].key < k:
            self.inbox.popleft()
        return bool(self.inbox)


class Lanes:
    def __init__(self, last: int, send: Callable[[int, Message], None]) -> None:
        self.lanes: dict[int, Lane] = {}
        self.horizon = 0
        """The furthest iteration that any neighbour has started at or jumped to."""
        self.marks: dict[int, bool] = {}
        """Iterations to checkpoint at, and whether someone leaves there."""
        self.upcoming: int | None = None
        """The first iteration that this block has not begun; None until it is ready to train."""
        self.last, self._send = last, send
        self.terms = 0
        self._claims: dict[int, int] = {}

    def link_up(self, peer: int, session: int) -> None:
        self.lanes[peer] = Lane(epoch=session)
        if self.upcoming is not None:
            self._send(peer, Message(Kind.READY, 0, self.terms))
        for iteration, leaving in self.marks.items():
            self._send(peer, Message(Kind.MARK, iteration, leaving))

    def link_down(self, peer: int) -> None:
        self.lanes.pop(peer).ended = True

    def ready(self, k: int, terms: int, epochs: dict[int, int]) -> None:
        """This block can train from iteration k, where it was in `epochs` with its neighbours."""
        self.upcoming, self.terms, self._claims = k, terms, epochs
        for peer in self.lanes:
            self._send(peer, Message(Kind.READY, 0, self.terms))
            self._open(peer)

    def estranged(self, peer: int) -> bool:
        """Whether the peer was set up apart from this block, to other effect. Their models must not mix."""
        return self.upcoming is not None and self.lanes[peer].peer_terms not in (None, self.terms)

    def _open(self, peer: int) -> None:
        lane = self.lanes[peer]
        if lane.peer_terms == self.terms and lane.start is None and self.upcoming is not None:
            lane.start, lane.claim = self.upcoming, self._claims.get(peer, 0)
            self._send(peer, Message(Kind.OPEN, lane.start, lane.claim))

    def receive(self, peer: int, message: Message) -> None:
        kind, key, turn, _ = message
        lane = self.lanes[peer]
        if key > self.last:
            raise ProtocolError(f"iteration {key}, past the end of the run")
        if kind == Kind.READY:
            lane.peer_terms = turn
            self._open(peer)
        elif kind == Kind.MARK:
            self.mark(key, bool(turn))
        elif lane.start is None:
            raise ProtocolError("training before the handshake")
        elif kind == Kind.ROUND:
            lane.inbox.append(message)
            if len(lane.inbox) > MAX_WAITING:
                raise ProtocolError("more rounds ahead than a neighbour can be")
        else:
            if kind == Kind.OPEN and turn and (key, turn) == (lane.start, lane.claim):
                lane.epoch = turn
            lane.peer_start = key
            lane.in_step.clear()
            self.horizon = max(self.horizon, key)

    def begin(self, k: int) -> int:
        """Begins iteration k, or a later one if a neighbour is ahead. Returns which."""
        if self.horizon > k:
            k = self.horizon
            for peer, lane in self.lanes.items():
                if lane.start is not None:
                    lane.in_step.clear()
                    self._send(peer, Message(Kind.JUMP, k))
        self.upcoming, self._claims = min(k + 1, self.last), {}
        return k

    def open_at(self, k: int) -> dict[int, Lane]:
        return {peer: lane for peer, lane in self.lanes.items() if lane.start is not None and lane.start <= k}

    def mark(self, iteration: int, leaving: bool) -> None:
        """Tells everyone to checkpoint at `iteration`. The news travels ahead of the rounds."""
        known = iteration in self.marks and self.marks[iteration] >= leaving
        if not known and (self.upcoming or 0) <= iteration <= self.last and len(self.marks) < MAX_MARKS:
            self.marks[iteration] = leaving
            for peer in self.lanes:
                self._send(peer, Message(Kind.MARK, iteration, leaving))

    def take_marks(self, k: int) -> list[bool]:
        return [self.marks.pop(iteration) for iteration in sorted(self.marks) if iteration <= k]
