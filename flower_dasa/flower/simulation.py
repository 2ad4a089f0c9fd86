"""Seating blocks in a simulation.

Flower runs only as many ClientApps at once as it has Ray actors, and a block that waits for a queued one
would wait for ever. So there are no more blocks than actors. Nodes aren't tied to actors, so the blocks meet
at the monitor each round: first to be given their agents, then to swap addresses and certificates.
"""

import os
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from flower_dasa.config import Settings
from flower_dasa.errors import NeighbourError, StoppedError
from flower_dasa.flower.monitor import Line, Monitor
from flower_dasa.flower.protocol import Model, Peer, Text
from flower_dasa.gossip import addresses, tls
from flower_dasa.gossip.server import Listener
from flower_dasa.runtime import layout

if TYPE_CHECKING:
    from flower_dasa.runtime.job import Seat

PATIENCE = 60.0
"""Seconds after which the blocks that have come share out the agents, if some actors never start."""


class Arrival(Model):
    node: int
    host: Text
    peer: Peer | None


class Place(Model):
    block: int | None
    """None for one that came too late to be needed."""
    blocks: list[list[int]]
    several_hosts: bool
    peers: list[Peer] | None


def in_actor() -> bool:
    """Flower has no flag for this, but only its simulation runs ClientApps inside Ray."""
    return "ray" in sys.modules and bool(sys.modules["ray"].is_initialized())


def count_actors() -> int:
    """How many actors like this one the Ray cluster holds."""
    ray = sys.modules["ray"]
    needs = ray.get_runtime_context().get_assigned_resources()
    hosts = [node["Resources"] for node in ray.nodes() if node["Alive"]]
    return max(1, sum(min(int(host.get(name, 0) / need) for name, need in needs.items()) for host in hosts))


def actor_host() -> str:
    ray = sys.modules["ray"]
    several = sum(node["Alive"] for node in ray.nodes()) > 1
    return str(ray.util.get_node_ip_address()) if several else "127.0.0.1"


def count_blocks(actors: int, nodes: int, agents: int) -> int:
    # Flower feeds its actors from a ThreadPoolExecutor of the default size.
    return min(actors, nodes, agents, 32, (os.cpu_count() or 1) + 4)


class Usher:
    """The strategy's side."""

    def __init__(self, monitor: Monitor, settings: Settings, expected: int) -> None:
        self._settings, self._blocks = settings, layout.split(settings, expected)
        self._lock = threading.Lock()
        self._arrivals: dict[int, Arrival] = {}
        self._deadline = float("inf")
        self._seated: list[int] = []
        monitor.listener.answer("seat", self._seat)

    def _seat(self, request: bytes) -> bytes:
        arrival = Arrival.model_validate_json(request)
        with self._lock:
            if arrival.node not in self._arrivals:
                self._deadline = time.monotonic() + PATIENCE
            self._arrivals[arrival.node] = arrival
            if not self._seated:
                if len(self._arrivals) < len(self._blocks) and time.monotonic() < self._deadline:
                    return b""
                # By host, so that a block is back beside its checkpoints in the next round.
                self._seated = sorted(self._arrivals, key=lambda node: self._arrivals[node].host)
                if len(self._seated) < len(self._blocks):
                    self._blocks = layout.split(self._settings, len(self._seated))
            seated = [self._arrivals[node] for node in self._seated]
            peers = [other.peer for other in seated if other.peer]
            place = Place(
                block=seated.index(arrival) if arrival in seated else None,
                blocks=self._blocks,
                several_hosts=len({other.host for other in seated}) > 1,
                peers=peers if len(peers) == len(seated) else None,
            )
        return place.model_dump_json().encode()


@contextmanager
def take_seat(line: Line, node: int, secret: str, stop: threading.Event) -> Iterator["Seat | None"]:
    """A block's side. Between hosts, gossip is under TLS with a key that never leaves the actor."""
    from flower_dasa.runtime.job import Seat

    host = actor_host()

    def meet(peer: Peer | None) -> Place:
        deadline = time.monotonic() + 10 * PATIENCE
        while time.monotonic() < deadline:
            if answer := line.ask("seat", Arrival(node=node, host=host, peer=peer), timeout=PATIENCE):
                place = Place.model_validate_json(answer)
                if peer is None or place.peers:
                    return place
            if stop.wait(0.05):
                raise StoppedError("stopped before training began")
        raise NeighbourError("the other blocks of the simulation never came")

    place = meet(None)
    if place.block is None:
        yield None
        return
    key = tls.make_key()
    certificate = tls.self_signed(tls.agent_name(place.blocks[place.block][0]), key)
    # The listener needs the others' certificates and they need its port, so that is chosen beforehand.
    with addresses.reserved(host if place.several_hosts else "127.0.0.1") as address:
        peers = meet(Peer(address=address, certificate=certificate.decode())).peers or []
    trusted = "\n".join(peer.certificate for peer in peers).encode()
    credentials = tls.Credentials(trusted, certificate, key) if place.several_hosts else None
    with Listener(address, credentials) as listener:
        where = [peer.address for peer in peers]
        yield Seat(
            listener, place.blocks, place.block, where, secret, tolerant=False, writes=place.block == 0
        )
