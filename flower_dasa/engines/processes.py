"""One process for each agent on this machine, gossiping over gRPC on loopback."""

import os
import pickle
import secrets
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from multiprocessing.connection import Connection, Pipe, wait

import cloudpickle

from flower_dasa.errors import DasaError, InputError, NeighbourError, RunError, StoppedError, first_cause
from flower_dasa.runtime.events import Event, Watcher
from flower_dasa.runtime.job import Job, Outcome

MAX_PROCESSES = 256
_GRACE = 10.0
"""Seconds that the other processes have to end, once one has."""


def run(job: Job, watch: Watcher, stop: threading.Event) -> Outcome:
    size = job.settings.network.size
    if size > MAX_PROCESSES:
        raise InputError(f"the processes engine runs at most {MAX_PROCESSES} agents, not {size}: use `local`")
    with _agents(job, size) as pipes:
        ends = _supervise(pipes, watch, stop)
    errors = [end for end in ends.values() if isinstance(end, DasaError)]
    if errors:
        raise first_cause(errors)
    if not isinstance(outcome := ends.get(0), Outcome):
        raise RunError("agent 0 did not finish")
    return outcome


def pickled(value: object) -> bytes:
    """For a value that holds a caller's objects."""
    try:
        return bytes(cloudpickle.dumps(value))
    except (pickle.PicklingError, TypeError) as error:
        raise InputError(
            f"the model, loss and data must be picklable to reach other processes: {error}"
        ) from error


@contextmanager
def _agents(job: Job, size: int) -> Iterator[list[Connection]]:
    """A pipe to each agent's process. None of them outlives the context."""
    order = pickle.dumps(sys.path) + pickled((job, secrets.token_hex(16)))
    ours, theirs = zip(*(Pipe() for _ in range(size)), strict=True)
    handles = [pipe.fileno() for pipe in theirs]
    command = [sys.executable, "-m", "flower_dasa.engines.worker", *map(str, handles)]
    with subprocess.Popen(command, stdin=subprocess.PIPE, pass_fds=handles, start_new_session=True) as host:
        try:
            for pipe in theirs:
                pipe.close()
            assert host.stdin
            with suppress(BrokenPipeError), host.stdin:
                host.stdin.write(order)
            yield list(ours)
        finally:
            for pipe in ours:
                pipe.close()
            with suppress(subprocess.TimeoutExpired):
                host.wait(2)
            if host.returncode is None:
                os.killpg(host.pid, signal.SIGKILL)


def _supervise(
    pipes: list[Connection], watch: Watcher, stop: threading.Event
) -> dict[int, Outcome | DasaError]:
    """Introduces the agents to each other, and relays their events until they end."""
    addresses: dict[int, str] = {}
    ends: dict[int, Outcome | DasaError] = {}
    deadline, stopping = float("inf"), False
    while len(ends) < len(pipes) and time.monotonic() < deadline:
        if stop.is_set() and not stopping:
            if len(addresses) < len(pipes):
                raise StoppedError("stopped before training began")
            stopping = True
            _tell(pipes, "stop")
        ready = wait([pipe for agent, pipe in enumerate(pipes) if agent not in ends], 0.1)
        for agent, pipe in enumerate(pipes):
            if pipe not in ready:
                continue
            try:
                message = pickle.loads(pipe.recv_bytes())
            except (EOFError, OSError):
                message = RunError(f"the process of agent {agent} died (killed, or out of memory)")
            if isinstance(message, Event):
                watch(message)
            elif isinstance(message, str):
                addresses[agent] = message
                if len(addresses) == len(pipes):
                    _tell(pipes, [addresses[other] for other in range(len(pipes))])
            else:
                ends[agent] = message
                if isinstance(message, NeighbourError | StoppedError):
                    deadline = min(deadline, time.monotonic() + _GRACE)
                elif isinstance(message, DasaError):
                    return ends
    return ends


def _tell(pipes: list[Connection], message: object) -> None:
    for pipe in pipes:
        with suppress(OSError):
            pipe.send(message)
