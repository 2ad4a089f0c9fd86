"""The strategy. It finds the nodes, tells them whom to gossip with, and collects the result."""

import threading
import time
import traceback
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any, TypeVar

from flwr.app import ArrayRecord, ConfigRecord, Context, Message, MessageType, MetricRecord, RecordDict
from flwr.serverapp import Grid
from flwr.serverapp.strategy import FedAvg, Result, Strategy

from flower_dasa.config import Settings, override, parse
from flower_dasa.errors import InputError
from flower_dasa.flower import device, protocol, results, run_config
from flower_dasa.flower.log import LOGGER, Log, describe
from flower_dasa.flower.protocol import Answer
from flower_dasa.flower.run import Run
from flower_dasa.gossip import addresses
from flower_dasa.runtime import output
from flower_dasa.runtime.events import Watcher

WEEK = 7 * 24 * 3600.0
_HEADLINE = ("objective", "density", "test_loss", "test_accuracy", "test_rmse")
_SEE_ARRAYS = ("configure_train", "aggregate_train", "configure_evaluate")

S = TypeVar("S", bound="GossipStrategy")


class GossipStrategy(Strategy):
    """Trains by gossip. A round is a long stretch of iterations, in which the nodes talk only to each other.

    Args:
        settings: A run file's keys, nested or dotted. `iterations` is the total over all rounds. Without
            `network.agents`, there is one agent for each node.
        out: The output folder, on the ServerApp's machine. By default, a new one under Flower's home.
        resume: Continue the run that has the same `out`.
        overwrite: Replace it.
        num_rounds: How many rounds `start` makes, unless it is told.
        monitor: The `host:port` at which devices reach this ServerApp, to report progress and be stopped. By
            default, any port of the interface that faces them.
        watch: Called with each `Event`. By default they go to Flower's log.
        stop: Setting it ends the run at a checkpoint, with a `StoppedError`.
    """

    def __init__(
        self,
        settings: Settings | Mapping[str, Any] | None = None,
        *,
        out: Path | str | None = None,
        resume: bool = False,
        overwrite: bool = False,
        num_rounds: int = 1,
        monitor: str | None = None,
        watch: Watcher | None = None,
        stop: threading.Event | None = None,
    ) -> None:
        if resume and not out:
            raise InputError("resume needs `out`, the output folder of the run to continue")
        if monitor:
            addresses.split(monitor)
        self.settings = settings if isinstance(settings, Settings) else parse(settings or {})
        self.out = Path(out).expanduser().resolve() if out else None
        self.num_rounds = num_rounds
        self.began = time.time()
        """When set-up began, for `setup_seconds`."""
        self._resume, self._overwrite, self._monitor = resume, overwrite, monitor
        self._watch, self._stop = watch or Log(), stop or threading.Event()
        self._run: Run | None = None
        self._result = Result()

    @classmethod
    def from_context(cls: type[S], context: Context, run_file: Path | None = None, **options: Any) -> S:
        """The strategy that an app's run config describes, over the settings in `run_file`.

        By default that is the `run.toml` beside the calling module, if there is one. `options` go to the
        constructor.
        """
        beside = Path(traceback.extract_stack(limit=2)[0].filename).with_name("run.toml")
        run_file = run_file or (beside if beside.is_file() else None)
        settings, chosen = run_config.read(context.run_config, run_file)
        given = chosen.model_dump(exclude_unset=True)
        if "num_server_rounds" in given:
            given["num_rounds"] = given.pop("num_server_rounds")
        return cls(settings, **options | given)

    def round_settings(self, server_round: int, result: Result) -> Mapping[str, Any]:
        """For subclasses: this round's changes to the run's own settings, given the `result` so far."""
        return {}

    def should_stop(self, server_round: int, result: Result) -> bool:
        """For subclasses: whether to export the model after this round, and leave the rest untrained."""
        return False

    def summary(self) -> None:
        LOGGER.info(
            "%s: %d iterations of %s in %d round(s); the output folder is %s",
            *(
                type(self).__name__,
                self.settings.iterations,
                self.settings.algorithm.name,
                self.num_rounds,
                self.out,
            ),
        )

    def start(
        self,
        grid: Grid,
        initial_arrays: ArrayRecord | None = None,
        num_rounds: int | None = None,
        timeout: float = WEEK,
        train_config: ConfigRecord | None = None,
        evaluate_config: ConfigRecord | None = None,
        evaluate_fn: Callable[[int, ArrayRecord], MetricRecord | None] | None = None,
    ) -> Result:
        """As in any strategy, but a round that fails or outlasts `timeout` raises a `DasaError`.

        `initial_arrays` is x⁰; without it, that is the model as built under the seed. `train_config` holds
        changes to the settings.
        """
        self.num_rounds = self.num_rounds if num_rounds is None else num_rounds
        if not 1 <= self.num_rounds <= self.settings.iterations:
            raise InputError(
                f"{self.settings.iterations} iterations cannot be split into {self.num_rounds} rounds"
            )
        override(self.settings, train_config or {})
        self.out = self.out or device.home() / "runs" / str(grid.run.run_id)
        output.prepare(self.out, self._resume, self._overwrite)
        self.summary()
        arrays, result = initial_arrays or ArrayRecord(), Result()
        if evaluate_fn and arrays:
            _note(result.evaluate_metrics_serverapp, 0, evaluate_fn(0, arrays))
        run = self._run = Run(grid, self.settings, self.out, self._watch, self._stop, self.began)
        try:
            run.begin(arrays, self._resume, self._overwrite, timeout)
            run.revise = any(map(self._overrides, ("round_settings", "configure_train")))
            run.want_model = bool(evaluate_fn or run.evaluators) or any(map(self._overrides, _SEE_ARRAYS))
            self._result = result
            while not run.finished:
                server_round = self._round_of(run.iteration + (not run.concluding))
                with run.round(self._monitor):
                    messages = self.configure_train(server_round, arrays, _copy(train_config), grid)
                    replies = run.exchange(list(messages))
                # A resumed run may turn out to be further on.
                server_round = self._round_of(run.iteration)
                aggregated, metrics = self.aggregate_train(server_round, replies)
                arrays = arrays if aggregated is None else aggregated
                _note(result.train_metrics_clientapp, server_round, metrics)
                messages = list(self.configure_evaluate(server_round, arrays, _copy(evaluate_config), grid))
                replies = list(grid.send_and_receive(messages, timeout=timeout)) if messages else []
                _note(
                    result.evaluate_metrics_clientapp,
                    server_round,
                    self.aggregate_evaluate(server_round, replies),
                )
                if evaluate_fn:
                    _note(result.evaluate_metrics_serverapp, server_round, evaluate_fn(server_round, arrays))
                run.concluding = not run.finished and self.should_stop(server_round, result)
        finally:
            self._run = None
        if run.differs(arrays):
            raise InputError(
                f"the arrays were changed when no round was left to apply them: {self.out} holds the "
                "agents' own model. Change them only while server_round < self.num_rounds."
            )
        result.arrays = arrays
        headline = {name: run.summary[name] for name in _HEADLINE if name in run.summary}
        LOGGER.info("finished: %s. The result is in %s", protocol.printable(describe(headline)), self.out)
        return result

    def configure_train(
        self, server_round: int, arrays: ArrayRecord, config: ConfigRecord, grid: Grid
    ) -> Iterable[Message]:
        """An order for each block. If `arrays` are not the agents' own mean, every agent takes them up."""
        changes = {**config, **(self.round_settings(server_round, self._result) or {})}
        until = self.settings.iterations * server_round // self.num_rounds
        return self._running.orders(server_round, until, arrays, changes)

    def aggregate_train(
        self, server_round: int, replies: Iterable[Message]
    ) -> tuple[ArrayRecord | None, MetricRecord | None]:
        """The mean and the measures that the agents have already agreed on."""
        for reply in replies:
            if (answer := protocol.read(reply, Answer)).reporter:
                return reply.content.array_records.get(protocol.ARRAYS), results.numbers(answer.summary)
        return None, None

    def configure_evaluate(
        self, server_round: int, arrays: ArrayRecord, config: ConfigRecord, grid: Grid
    ) -> Iterable[Message]:
        """The messages that `FedAvg` would send, to each node whose ClientApp has an `evaluate` handler."""
        content = RecordDict(
            {"arrays": arrays, "config": ConfigRecord({**config, "server-round": server_round})}
        )
        return [Message(content, node, MessageType.EVALUATE) for node in self._running.evaluators]

    def aggregate_evaluate(self, server_round: int, replies: Iterable[Message]) -> MetricRecord | None:
        """The replies' mean by `num-examples`. With none, the agents' scores on their test data."""
        if replies := list(replies):
            return FedAvg().aggregate_evaluate(server_round, replies)
        scores = {name: value for name, value in self._running.summary.items() if name.startswith("test_")}
        return results.numbers(scores) or None

    @property
    def _running(self) -> Run:
        if self._run is None:
            raise InputError(
                "a GossipStrategy runs only from its own start(), so it cannot be wrapped: subclass it. "
                "Flower's differential-privacy wrappers would protect nothing here, since gossip never "
                "passes the server. To clip gradients and add noise first, set algorithm.transform."
            )
        return self._run

    def _round_of(self, iteration: int) -> int:
        return -(-iteration * self.num_rounds // self.settings.iterations)

    def _overrides(self, method: str) -> bool:
        return getattr(type(self), method) is not getattr(GossipStrategy, method)


def _copy(config: ConfigRecord | None) -> ConfigRecord:
    return ConfigRecord({**(config or {})})


def _note(history: dict[int, MetricRecord], server_round: int, metrics: MetricRecord | None) -> None:
    if metrics is not None:
        history[server_round] = metrics
