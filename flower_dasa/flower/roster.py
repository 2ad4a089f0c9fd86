"""Which Flower node is which agent. A restarted SuperNode may have a new id, so each is asked who it is."""

import threading
import time
from collections.abc import Callable
from contextlib import suppress

from flwr.app import Message
from flwr.serverapp import Grid

from flower_dasa.config import Settings
from flower_dasa.errors import DasaError, InputError, RunError, StoppedError
from flower_dasa.flower import protocol
from flower_dasa.flower.post import Post
from flower_dasa.flower.protocol import Card
from flower_dasa.gossip import addresses, tls

SETUP_SECONDS = 300.0
REJOIN_SECONDS = 30.0


class Roster:
    def __init__(
        self, grid: Grid, settings: Settings, notify: Callable[[str], None], stop: threading.Event
    ) -> None:
        self._grid, self._network, self._notify, self._stop = grid, settings.network, notify, stop
        self._post = Post(grid)
        self._refused: dict[int, DasaError] = {}
        self.cards: dict[int, Card] = {}
        """By node id, oldest first."""
        self.size = 0
        """The number of agents, once the nodes have been counted."""
        self.simulated = False

    @property
    def nodes(self) -> dict[int, int]:
        """The node of each live agent. A newer node with an older one's key is its restart, and wins."""
        nodes: dict[int, int] = {}
        for node, card in self.cards.items():
            holder = self.cards[nodes.setdefault(card.agent, node)]
            if card.peer and holder.peer and card.peer.certificate == holder.peer.certificate:
                nodes[card.agent] = node
        return {agent: nodes[agent] for agent in sorted(nodes) if self.simulated or agent < self.size}

    @property
    def period(self) -> float:
        """Seconds between looks for replies. Outside a simulation, each is a call to the SuperLink."""
        return 0.5 if self.cards and not self.simulated else 0.1

    def count(self) -> None:
        """Waits a bounded time for the nodes, and settles the number of agents."""
        network = self._network
        patience = network.setup_timeout or SETUP_SECONDS
        deadline = time.monotonic() + patience
        while True:
            self.refresh()
            for failure in self._refused.values():
                raise failure
            cards = self.cards.values()
            self.simulated = any(card.peer is None for card in cards)
            declared = max((card.partitions or 0 for card in cards), default=0)
            if network.agents or network.peers or network.matrix or network.edges:
                self.size = network.size
            else:
                self.size = max(declared, len(cards) and 1 + max(card.agent for card in cards))
            # Without a stated count, a node that has not answered yet may be one more agent.
            counted = not self._post.pending or declared or network.agents
            if cards and counted and len(self.nodes) >= (declared if self.simulated else self.size):
                break
            if time.monotonic() > deadline:
                if self.nodes and len(self.nodes) >= self._needed(self.size):
                    break
                missing = sorted(set(range(self.size)) - set(self.nodes))
                absent = (
                    f"agents {missing[:20]} have no SuperNode" if missing else "no SuperNode has answered"
                )
                raise RunError(
                    f"{absent} after {patience:g} s. Start them, raise network.setup-timeout, or set "
                    "network.min-agents to go on without them."
                )
            self._pause()
        if not self.simulated:
            self._check_devices()

    def settle(self) -> None:
        """Between rounds: drops the nodes that have gone, and gives new ones a moment to say who they are."""
        deadline = time.monotonic() + REJOIN_SECONDS
        self.refresh()
        while self._post.pending and len(self.nodes) < self.size and time.monotonic() < deadline:
            self._pause()
            self.refresh()
        if len(self.nodes) < (needed := self._needed(1)):
            raise RunError(f"only agents {list(self.nodes)} are left, and the run needs {needed}")

    def refresh(self) -> None:
        online = set(self._grid.get_node_ids())
        self.cards = {node: card for node, card in self.cards.items() if node in online}
        self._refused = {node: failure for node, failure in self._refused.items() if node in online}
        question = protocol.Question(peers=self._network.peers)
        unknown = online - self.cards.keys() - self._refused.keys() - self._post.awaited
        self._post.send(Message(protocol.content(question), node, protocol.QUERY) for node in sorted(unknown))
        for request, reply in self._post.collect():
            if (node := request.metadata.dst_node_id) in online:
                self._enrol(node, reply)

    def forget(self, node: int) -> None:
        """The node is asked again, if it is still there."""
        self.cards.pop(node, None)

    def _needed(self, default: int) -> int:
        return min(self._network.min_agents or default, self.size)

    def _pause(self) -> None:
        if self._stop.wait(self.period):
            raise StoppedError("stopped while waiting for the nodes")

    def _enrol(self, node: int, reply: Message) -> None:
        try:
            self.cards[node] = _card(node, reply)
        except DasaError as failure:
            # An error of Flower's may only mean that the node has just left.
            if node in self._grid.get_node_ids():
                self._refused[node] = failure
                self._notify(f"left out: {failure}")

    def _check_devices(self) -> None:
        seen: dict[int, int] = {}
        for node, card in self.cards.items():
            if seen.setdefault(card.agent, node) != node:
                raise InputError(f"nodes {seen[card.agent]} and {node} both have partition-id={card.agent}")
            if card.agent >= self.size:
                self._notify(f"left out: partition-id={card.agent}, since the run has {self.size} agents")
        cards = [self.cards[node] for node in self.nodes.values()]
        if len({card.host for card in cards}) > 1:
            for card in cards:
                if card.peer and addresses.is_loopback(card.peer.address):
                    raise InputError(
                        f"the nodes are on several hosts, but agent {card.agent} would listen on loopback: "
                        'add address="HOST:PORT" to its --node-config, as its neighbours reach it'
                    )


def _card(node: int, reply: Message) -> Card:
    if reply.has_error():
        reason = protocol.printable(reply.error.reason or "")
        fallback = RunError(f"node {node} cannot run the app, which must have a GossipClientApp: {reason}")
        raise protocol.to_failure(reply.error, f"node {node}: ") or fallback
    card = protocol.read(reply, Card)
    if card.peer:
        with suppress(InputError):
            addresses.split(card.peer.address)
            if tls.name_of(card.peer.certificate.encode()) == tls.agent_name(card.agent):
                return card
        raise RunError(
            f"node {node} gave a bad address, or a certificate that is not agent {card.agent}'s alone"
        )
    return card
