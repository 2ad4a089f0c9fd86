"""One block's whole part in a job: connecting, setting up, training and finishing, on every engine."""

import secrets
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import torch

from flower_dasa import algorithms, plugins, scratch, topology
from flower_dasa.errors import DasaError, DivergedError, NeighbourError, RunError, SplitError, StoppedError
from flower_dasa.export import saving
from flower_dasa.gossip.driver import Driver, Solitude
from flower_dasa.gossip.mesh import Mesh
from flower_dasa.gossip.network import Network
from flower_dasa.mixing.cut import neighbours
from flower_dasa.runtime import finish, record, terms
from flower_dasa.runtime.block import Block
from flower_dasa.runtime.events import Watcher, ignore
from flower_dasa.runtime.job import Job, Outcome, Seat
from flower_dasa.runtime.loop import Loop
from flower_dasa.runtime.reporting import Reporter
from flower_dasa.runtime.start import Saved, Start
from flower_dasa.tasks import task
from flower_dasa.topology import Topology


def run(
    job: Job, seat: Seat | None = None, watch: Watcher = ignore, stop: threading.Event | None = None
) -> Outcome:
    """Without a seat, this process holds every agent. Setting `stop` ends the run at a checkpoint."""
    settings = job.settings
    algorithms.check(settings)
    task.check(settings, job.given)
    saving.check(settings)
    blocks, me = (seat.blocks, seat.block) if seat else ([list(range(settings.network.size))], 0)
    live = sorted(agent for agents in blocks for agent in agents)
    graph = topology.build(settings, live if len(live) < settings.network.size else None)
    peers = neighbours(graph, blocks, me)
    mesh = Mesh(blocks, me, peers, job.last, settings.network.timeout, lambda: secrets.randbits(63) or 1)
    with ExitStack() as stack:
        stack.callback(scratch.release)
        stack.enter_context(_threads(settings.threads))
        # By default cuDNN rounds float32 to 10 bits, and adds in an order that changes from run to run.
        stack.enter_context(torch.backends.cudnn.flags(enabled=True, deterministic=True, allow_tf32=False))
        driver: Driver = Solitude()
        if seat:
            from flower_dasa.gossip.wire import Wire  # a lone block has no use for gRPC

            shared = terms.shared(settings, graph, blocks, job.last)
            driver = stack.enter_context(Wire(mesh, seat.listener, seat.addresses, seat.secret, shared))
        tolerant = bool(seat and seat.tolerant)
        network = Network(mesh, driver, settings.network, tolerant, stop or threading.Event())
        reporter = Reporter(network, watch, job.out if not seat or seat.writes else None)
        if seat:
            seat.listener.answer("status", reporter.status)
        return take_part(job, graph, network, reporter)


def take_part(job: Job, graph: Topology, network: Network, reporter: Reporter) -> Outcome:
    """The job, over any network. However it ends, the neighbours are told."""
    try:
        outcome = _train(job, graph, network, reporter)
    except Exception as error:
        network.leave(_reason(error))
        if isinstance(error, DasaError):
            raise
        raise RunError(plugins.describe(error)) from error
    network.leave()
    return outcome


def _reason(error: Exception) -> str:
    """What neighbours are told. A message about this block's data or code could quote a row."""
    if isinstance(error, StoppedError | SplitError):
        return ""
    if isinstance(error, NeighbourError | DivergedError):
        return str(error)
    return "it failed; its own log has the cause"


def _train(job: Job, graph: Topology, network: Network, reporter: Reporter) -> Outcome:
    saved = Saved(job, list(network.mesh.blocks[network.mesh.me]), reporter.notify)
    if job.resume and job.out and (earlier := finish.finished_earlier(job.out)):
        reporter.notify(f"{job.out} is already finished")
        return earlier
    start = Start(job, saved, network, reporter.notify)
    block = Block(job, graph, network, start.agree, saved.newest["extent"] if saved.newest else None)
    k, members, checkpoint, behind = start.origin()
    remembered = checkpoint or (saved.newest if behind else None)
    history = (
        record.recall(block, remembered) if remembered else record.History(finish.starting_objective(block))
    )
    epochs = record.restore(block, checkpoint) if checkpoint else {}
    if behind:
        k, shared = network.catch_up()
        record.adopt(block, shared)
        reporter.notify(f"caught up with the network at iteration {k}")
    elif checkpoint and job.until is None:
        reporter.notify(f"resuming at iteration {k}")
    if job.reset:
        block.reset()
    history.metrics = [line for line in history.metrics if line["iteration"] < k]
    reporter.begin(block, history)
    network.join(k, members, block.terms, epochs, lambda: record.share(block))
    history.setup_seconds += time.time() - job.began
    try:
        with _threads(job.settings.threads or (1 if block.task.light else None)):
            k = Loop(block, history, saved.store, reporter).run(k)
        reporter.progress(block, history, k)
        if k < job.settings.iterations and not job.conclude:
            return finish.interrupt(job, block, history, k)
        return finish.finish(block, history, reporter, k)
    except DivergedError as error:
        raise DivergedError(f"{error}. Try an algorithm.gamma below {block.algorithm.gamma:g}.") from None


@contextmanager
def _threads(count: int | None) -> Iterator[None]:
    before = torch.get_num_threads()
    torch.set_num_threads(count or before)
    try:
        yield
    finally:
        torch.set_num_threads(before)
