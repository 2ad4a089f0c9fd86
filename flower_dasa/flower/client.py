"""The ClientApp. Torch is loaded only to train: on a device, each message starts a new process."""

import inspect
import socket
import sys
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from flwr.app import ArrayRecord, Context, Message, RecordDict
from flwr.clientapp import ClientApp

from flower_dasa import config, plugins
from flower_dasa.errors import DasaError, InputError, RunError
from flower_dasa.flower import protocol, simulation
from flower_dasa.flower.device import Claim, Device, whole_number
from flower_dasa.flower.discretion import discreet
from flower_dasa.flower.log import LOGGER
from flower_dasa.flower.monitor import Line, reporting
from flower_dasa.flower.protocol import Answer, Card, Order
from flower_dasa.gossip.server import Listener
from flower_dasa.runtime import output
from flower_dasa.runtime.events import Watcher

if TYPE_CHECKING:
    from flower_dasa.runtime.job import Job, Outcome, Seat
    from flower_dasa.tasks.given import Given

Handler = Callable[[Message, Context], Message]
Mod = Callable[[Message, Context, Handler], Message]

_PRIVACY_MODS = {"LocalDpMod", "fixedclipping_mod", "adaptiveclipping_mod", "secagg_mod", "secaggplus_mod"}


class GossipClientApp(ClientApp):
    """Trains by gossip when a `GossipStrategy` asks. Your own handlers can be added as to any `ClientApp`.

    Each of `model`, `data`, `loss` and `test` is what `flower_dasa.train` takes, or a function of the node's
    `Context` that returns it. What is left out comes from the strategy's settings. Data given as an object is
    shared out among the agents; a function is called for each agent, with its `partition-id`, and returns
    that agent's own. Such data is not standardized unless `data.standardize` is set.
    """

    def __init__(
        self,
        model: Any = None,
        data: Any = None,
        *,
        loss: Any = None,
        test: Any = None,
        mods: list[Mod] | None = None,
    ) -> None:
        for mod in mods or []:
            _refuse_privacy(mod)
        super().__init__(mods=mods)
        self._model, self._data, self._loss, self._test = model, data, loss, test
        self._evaluates = False
        self._bundle = sys.path[0]  # where Flower puts an app's folder before loading it
        self.query(protocol.ACTION)(self._introduce)
        self.train(protocol.ACTION)(self._train)

    def evaluate(
        self, action: str = "default", *, mods: list[Mod] | None = None
    ) -> Callable[[Handler], Handler]:
        self._evaluates |= action == "default"
        return super().evaluate(action, mods=mods)

    def __call__(self, message: Message, context: Context) -> Message:
        if message.metadata.message_type not in (protocol.QUERY, protocol.TRAIN):
            return super().__call__(message, context)
        try:
            try:
                return super().__call__(message, context)
            except DasaError:
                raise
            except Exception as error:
                raise RunError(plugins.describe(error)) from error
        except DasaError as failure:
            told = failure
            if not simulation.in_actor():
                LOGGER.error("%s", failure)
                told = discreet(failure)
            return Message(protocol.to_error(told), reply_to=message)

    def given(self, context: Context, agents: list[int], size: int) -> "Given":
        """The user's objects, for a block that hosts `agents` out of `size`."""
        from flower_dasa.tasks.given import Given

        def context_of(agent: int) -> Context:
            node_config = {**context.node_config, "partition-id": agent, "num-partitions": size}
            return Context(context.run_id, context.node_id, node_config, context.state, context.run_config)

        def shared(source: Any) -> Any:
            return source(context_of(agents[0])) if _takes_context(source) else source

        def each(source: Any) -> Any:
            if not _takes_context(source):
                return source
            shards = {agent: source(context_of(agent)) for agent in agents}
            return [shards.get(agent) for agent in range(size)]

        model = self._model
        if _takes_context(model):
            # Built by the runtime, under the seed, so that every agent starts from the same weights.
            model = lambda input_shape, outputs: shared(self._model)  # noqa: E731
        return Given(model=model, loss=shared(self._loss), train=each(self._data), test=each(self._test))

    def _introduce(self, message: Message, context: Context) -> Message:
        question, own = protocol.read(message, protocol.Question), context.node_config
        known: dict[str, Any] = {
            "agent": whole_number(own, "partition-id", 0),
            "partitions": whole_number(own, "num-partitions", 1) if "num-partitions" in own else None,
            "evaluates": self._evaluates,
        }
        if simulation.in_actor():
            card = Card(**known, host=simulation.actor_host(), actors=simulation.count_actors())
        else:
            card = Card(**known, host=socket.gethostname(), peer=Device(own).peer(question.peers))
        return Message(protocol.content(card), reply_to=message)

    def _train(self, message: Message, context: Context) -> Message:
        order, stop = protocol.read(message, Order), threading.Event()
        settings, began = config.parse(order.settings), time.time() - order.waited
        with ExitStack() as stack:
            if order.devices:
                device = Device(context.node_config)
                settings, out = device.settings(settings), device.folder(order.out)
                seat, watch = _seat_device(stack, context.node_id, device, order, settings, stop)
                reporter = device.agent == order.reporter
            else:
                assert order.monitor is not None
                line, out = Line(order.monitor), Path(order.out)
                watch = stack.enter_context(reporting(line, context.node_id, stop))
                found = stack.enter_context(simulation.take_seat(line, context.node_id, order.secret, stop))
                if found is None:
                    return Message(RecordDict(), reply_to=message)
                seat, reporter = found, found.writes

            from flower_dasa.runtime.job import Job

            if "folder" not in settings.model_fields_set:
                # The working directory may be another app's, with modules of the same names.
                sys.path[:] = dict.fromkeys([self._bundle, str(settings.home), *sys.path])
            given = self.given(context, seat.blocks[seat.block], settings.network.size)
            if arrays := message.content.array_records.get(protocol.ARRAYS):
                given = replace(given, initial=arrays.to_torch_state_dict())
            if self._data is not None and "standardize" not in settings.data.model_fields_set:
                # The arrays go back to the app's own code, which knows nothing of our scaling.
                settings = config.override(settings, {"data.standardize": False})
            asked = order.model_dump(include={"resume", "until", "conclude", "want_model", "revise", "reset"})
            outcome = _run(Job(settings, given, out, began=began, **asked), seat, watch, stop)
        return Message(_answer(outcome, reporter), reply_to=message)


def _run(job: "Job", seat: "Seat", watch: Watcher, stop: threading.Event) -> "Outcome":
    """In a thread, so that when Flower ends this process on a signal there is time for a checkpoint."""
    from flower_dasa.runtime import session

    with ThreadPoolExecutor(1, "training") as thread:
        try:
            return thread.submit(session.run, job, seat, watch, stop).result()
        finally:
            stop.set()


def _answer(outcome: "Outcome", reporter: bool) -> RecordDict:
    summary = outcome.summary
    answer = Answer(
        iteration=outcome.iteration,
        reporter=reporter,
        took_part=None if summary["status"] == "split" else list(summary["took_part"]),
        summary=summary if reporter else {},
        metrics=outcome.metrics if reporter else [],
    )
    content = protocol.content(answer)
    if reporter and outcome.state_dict is not None:
        content[protocol.ARRAYS] = ArrayRecord(outcome.state_dict)
        content[protocol.FILES] = protocol.pack_files(outcome.files)
    return content


def _seat_device(
    stack: ExitStack,
    node: int,
    device: Device,
    order: Order,
    settings: config.Settings,
    stop: threading.Event,
) -> tuple["Seat", Watcher]:
    out, peers = device.folder(order.out), dict(order.devices)
    if not (order.resume or order.overwrite):
        output.prepare(out, resume=False, overwrite=False)
    credentials = device.credentials("\n".join(peer.certificate for peer in peers.values()).encode())
    claim, line = Claim(out, order.secret), Line(order.monitor, credentials) if order.monitor else None
    watch = stack.enter_context(reporting(line, node, stop, claim.superseded))
    stack.enter_context(claim.held(stop))
    output.prepare(out, order.resume, order.overwrite)
    listener = stack.enter_context(Listener(device.bind(peers[device.agent].address, settings), credentials))

    from flower_dasa.runtime.job import Seat

    blocks, addresses = [[agent] for agent in peers], [peer.address for peer in peers.values()]
    return Seat(listener, blocks, list(peers).index(device.agent), addresses, order.secret), watch


def _takes_context(source: Any) -> bool:
    """A function with one required argument. Those that build a model or compute a loss have two."""
    if not (inspect.isfunction(source) or inspect.ismethod(source) or isinstance(source, partial)):
        return False
    parameters = inspect.signature(source).parameters.values()
    return sum(parameter.default is parameter.empty for parameter in parameters) == 1


def _refuse_privacy(mod: Any) -> None:
    inner = mod.func if isinstance(mod, partial) else mod
    names = {getattr(inner, "__name__", ""), *(kind.__name__ for kind in type(inner).__mro__)}
    for name in names & _PRIVACY_MODS:
        raise InputError(
            f"{name} would protect nothing: it acts on replies to the server, while gossip goes straight "
            "to the neighbours. To clip gradients and add noise first, set algorithm.transform."
        )
