"""Drives a mesh over gRPC.

Each block calls each of its neighbours and reads that neighbour's frames from the reply, one persistent
stream each way. Threads read, write and tick, so a link stays alive however long a gradient takes.
"""

import threading
import time
from collections.abc import Callable, Iterator, Sequence
from queue import SimpleQueue
from typing import TypeVar

import grpc
from pydantic import JsonValue, ValidationError

from flower_dasa.errors import StoppedError
from flower_dasa.gossip import client
from flower_dasa.gossip.addresses import require_protection
from flower_dasa.gossip.frames import VERSION
from flower_dasa.gossip.hello import Hello, differences
from flower_dasa.gossip.mesh import Mesh
from flower_dasa.gossip.server import SERVICE, Listener
from flower_dasa.gossip.tls import agent_name

T = TypeVar("T")
TICK = 0.05
_MISMATCH = grpc.StatusCode.FAILED_PRECONDITION
_STRANGER = grpc.StatusCode.PERMISSION_DENIED


class Wire:
    now = staticmethod(time.monotonic)
    sleep = staticmethod(time.sleep)

    def __init__(
        self,
        mesh: Mesh,
        listener: Listener,
        addresses: Sequence[str],
        secret: str,
        terms: dict[str, JsonValue],
    ) -> None:
        self._mesh, self._listener, self._addresses = mesh, listener, addresses
        self._secret, self._terms = secret, terms
        for peer in mesh.links:
            require_protection(addresses[peer], bool(listener.credentials) or listener.insecure)
        self._lock = threading.Lock()
        self._closed = threading.Event()
        self._changed: SimpleQueue[None] = SimpleQueue()
        self._writers: dict[int, SimpleQueue[None]] = {}
        self._calls: dict[int, grpc.Call] = {}
        self._heard: dict[int, float] = {}
        self._threads = [
            threading.Thread(target=self._read, args=(peer,), daemon=True) for peer in mesh.links
        ]
        self._threads.append(threading.Thread(target=self._tick, daemon=True))

    def __enter__(self) -> "Wire":
        self._listener.stream("frames", self._write)
        for thread in self._threads:
            thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._closed.set()
            self._changed.put(None)
            for call in self._calls.values():
                call.cancel()
            for bell in self._writers.values():
                bell.put(None)
        self._listener.close()
        for thread in self._threads:
            thread.join(5)

    def until(self, step: Callable[[], T | None]) -> T:
        while True:
            with self._lock:
                result = step()
                self._wake_writers()
            if result is not None:
                return result
            self._changed.get()
            if self._closed.is_set():  # by another thread, whose part of the step has failed
                raise StoppedError("the links were closed")

    def _wake_writers(self) -> None:
        for peer, bell in self._writers.items():
            if self._mesh.links[peer].has_frames and bell.empty():
                bell.put(None)

    def _wake_all(self) -> None:
        self._wake_writers()
        if self._changed.empty():
            self._changed.put(None)

    def _tick(self) -> None:
        while not self._closed.wait(TICK):
            with self._lock:
                now = self.now()
                self._mesh.tick(now)
                # After a break TCP may back off past the timeout, where a new call is through at once.
                for peer, call in self._calls.items():
                    if now - self._heard[peer] > self._mesh.timeout / 3:
                        call.cancel()
                self._wake_all()

    def _read(self, peer: int) -> None:
        mesh, address = self._mesh, self._addresses[peer]
        hello = Hello(sender=mesh.me, receiver=peer, secret=self._secret, terms=self._terms).model_dump_json()
        pause = 0.0
        while not self._closed.wait(pause):
            pause = min(1.5 * pause + 0.02, 0.5, mesh.timeout / 10)
            with client.channel(
                address, self._listener.credentials, agent_name(mesh.blocks[peer][0])
            ) as channel:
                frames: grpc.UnaryStreamMultiCallable[bytes, bytes] = channel.unary_stream(
                    f"/{SERVICE}/frames"
                )
                call = frames(hello.encode())
                with self._lock:
                    if self._closed.is_set():
                        return
                    self._calls[peer], self._heard[peer] = call, self.now()
                try:
                    for frame in call:
                        with self._lock:
                            self._heard[peer] = now = self.now()
                            mesh.receive(peer, frame, now)
                            self._wake_all()
                        pause = 0.02
                except grpc.RpcError as error:
                    pause = self._failed(peer, error) or pause
                with self._lock:
                    del self._calls[peer]

    def _failed(self, peer: int, error: grpc.RpcError) -> float:
        """Notes why a call failed, and returns a longer pause if it is no use to try again soon."""
        trouble = "no answer" if error.code() == grpc.StatusCode.CANCELLED else client.explain(error)
        with self._lock:
            if error.code() in (_MISMATCH, _STRANGER):
                self._mesh.left(peer, trouble)
                return 2.0
            self._mesh.unreachable(
                peer, f"{self._addresses[peer]}: {trouble}", "Connection refused" in trouble
            )
        return 0.0

    def _write(self, request: bytes, context: grpc.ServicerContext) -> Iterator[bytes]:
        peer = self._admit(request, context)
        link, bell = self._mesh.links[peer], SimpleQueue[None]()
        with self._lock:
            self._writers.get(peer, bell).put(None)
            self._writers[peer] = bell
            link.rewind()
        if not context.add_callback(lambda: bell.put(None)):
            return
        while context.is_active():
            with self._lock:
                if self._writers[peer] is not bell or self._closed.is_set():
                    return
                frame = link.next_frame(self.now())
                more = link.has_frames
            if frame:
                yield frame
            if not more:
                bell.get()

    def _admit(self, request: bytes, context: grpc.ServicerContext) -> int:
        """The neighbour that is calling. Anyone else is turned away, and is told nothing about the run."""
        mesh = self._mesh
        try:
            hello = Hello.model_validate_json(request)
        except ValidationError:
            context.abort(_MISMATCH, f"the handshake is not that of wire protocol {VERSION}")
        if not hello.knows(self._secret) or not 0 <= hello.sender < len(mesh.blocks):
            context.abort(_STRANGER, "it is in another run, or has another number of agents")
        claimed = agent_name(mesh.blocks[hello.sender][0])
        if self._listener.credentials and list(context.peer_identities() or ()) != [claimed.encode()]:
            context.abort(_STRANGER, f"the certificate shown to it is not that of {claimed}")
        ours = {"the wire protocol": VERSION, **self._terms}
        theirs = {"the wire protocol": hello.version, **hello.terms}
        if problem := differences(ours, theirs, f"on {mesh.name(mesh.me)}", f"on {mesh.name(hello.sender)}"):
            problem += ". Give every device the same run file, or a bundle from the same `flower-dasa fleet`."
            with self._lock:
                if hello.sender in mesh.links and not mesh.links[hello.sender].session:
                    mesh.left(hello.sender, problem)
            context.abort(_MISMATCH, problem)
        if hello.receiver != mesh.me or hello.sender not in mesh.links:
            context.abort(
                _MISMATCH, f"its address leads to {mesh.name(mesh.me)}: check the order of network.peers"
            )
        return hello.sender
