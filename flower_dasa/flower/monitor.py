"""A small service of the ServerApp, under mutual TLS: blocks report to it, and ask whether to stop.

Flower has no such channel. Devices train on whether or not they can reach it.
"""

import math
import socket
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

from flower_dasa.errors import NeighbourError
from flower_dasa.flower.protocol import Contact, Model, Peer
from flower_dasa.gossip import addresses, client, tls
from flower_dasa.gossip.server import Listener
from flower_dasa.runtime.events import Event, Watcher

NAME = "strategy"
PERIOD = 0.5
START_SECONDS = 10.0
"""About how long a SuperNode takes to start on a message."""
BACKLOG = 256


class News(Model):
    sender: int
    events: list[Event]
    last: bool


class Monitor:
    def __init__(self, address: str, certificates: Iterable[str]) -> None:
        """Listens at `address` (port 0: any), for the holders of `certificates` and for its own guests."""
        key, guest_key = tls.make_key(), tls.make_key()
        certificate, guest = tls.self_signed(NAME, key), tls.self_signed("guest", guest_key)
        trusted = "\n".join(certificates).encode() or guest
        host, port = addresses.split(address)
        bind = addresses.default_bind(address) if port else address
        self.listener = Listener(bind, tls.Credentials(trusted, certificate, key))
        self.contact = Contact(
            peer=Peer(address=addresses.join(host, self.listener.port), certificate=certificate.decode()),
            guest_key=guest_key.decode(),
            guest_certificate=guest.decode(),
        )
        self.events: deque[Event] = deque(maxlen=100 * BACKLOG)
        self._stopping, self._linger = False, 4 * PERIOD
        self._told: dict[int, bool] = {}
        self.heard: dict[int, float] = {}
        """When each node that is still training last called."""
        self.listener.answer("news", self._news)

    def stop_blocks(self, starting: Iterable[int] = ()) -> None:
        """`starting` are nodes that should hear of it too, though they may not have called yet."""
        self._stopping = True
        for node in starting:
            self._told.setdefault(node, False)
            self._linger = START_SECONDS

    def close(self) -> None:
        """After `stop_blocks`, first lets the blocks that are still running hear of it."""
        deadline = time.monotonic() + self._linger
        while self._stopping and not all(self._told.values()) and time.monotonic() < deadline:
            time.sleep(0.02)
        self.listener.close()

    def _news(self, request: bytes) -> bytes:
        news = News.model_validate_json(request)
        self.events.extend(news.events)
        self.heard[news.sender] = math.inf if news.last else time.monotonic()
        stopping = self._stopping
        self._told[news.sender] = stopping or news.last
        return b"stop" if stopping else b""


class Line:
    """A block's end."""

    def __init__(self, contact: Contact, own: tls.Credentials | None = None) -> None:
        certificate = own.certificate if own else contact.guest_certificate.encode()
        key = own.key if own else contact.guest_key.encode()
        self._address = contact.peer.address
        self._credentials = tls.Credentials(contact.peer.certificate.encode(), certificate, key)

    def ask(self, name: str, request: Model, timeout: float = 5.0) -> bytes:
        body = request.model_dump_json().encode()
        return client.ask(self._address, name, body, self._credentials, NAME, timeout)


@contextmanager
def reporting(
    line: Line | None, sender: int, stop: threading.Event, superseded: Callable[[], bool] = lambda: False
) -> Iterator[Watcher]:
    """A watcher whose events go to the monitor from a thread, which sets `stop` when told to."""
    backlog: deque[Event] = deque(maxlen=BACKLOG)
    done = threading.Event()

    def send(line: Line, last: bool) -> None:
        events = [backlog.popleft() for _ in range(len(backlog))]
        with suppress(NeighbourError):
            if line.ask("news", News(sender=sender, events=events, last=last), timeout=2.0):
                stop.set()

    def keep_in_touch() -> None:
        last = False
        while not last:
            last = done.wait(PERIOD)
            if superseded():
                stop.set()
            if line:
                send(line, last)

    thread = threading.Thread(target=keep_in_touch, name="monitor", daemon=True)
    thread.start()
    try:
        yield backlog.append
    finally:
        done.set()
        thread.join(5)


class Once:
    """Passes on each event once, though every block tells of it."""

    def __init__(self, watch: Watcher) -> None:
        self._watch = watch
        self._latest: dict[str, Any] = {}
        self._seen: deque[Event] = deque(maxlen=BACKLOG)

    def __call__(self, event: Event) -> None:
        if event.kind in ("progress", "report"):
            iteration = event.details.get("iteration")
            if not isinstance(iteration, int) or iteration <= self._latest.get(event.kind, -1):
                return
            self._latest[event.kind] = iteration
        elif event.kind == "plan":
            if event.details == self._latest.get("plan"):
                return
            self._latest["plan"] = event.details
        elif event in self._seen:
            return
        else:
            self._seen.append(event)
        self._watch(event)


def facing(host: str) -> str:
    """This machine's address on the route to `host`. Connecting a UDP socket sends nothing."""
    family, kind, *_, where = socket.getaddrinfo(host, 9, type=socket.SOCK_DGRAM)[0]
    with socket.socket(family, kind) as probe:
        probe.connect(where)
        return str(probe.getsockname()[0])
