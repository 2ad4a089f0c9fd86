"""The agents of one process, put together from a job: their task, their method and their mixer."""

from collections.abc import Sequence, Set

import torch
from torch import Tensor

from flower_dasa import algorithms, mixing, regularizers, transforms
from flower_dasa.config.section import BatchSize
from flower_dasa.errors import InputError
from flower_dasa.export.measures import Judge
from flower_dasa.gossip.network import Network
from flower_dasa.gossip.roster import digest
from flower_dasa.method import State
from flower_dasa.mixing import overlap
from flower_dasa.mixing.exchange import Exchange
from flower_dasa.runtime.job import Job
from flower_dasa.tally import Reduce
from flower_dasa.tasks import curvature, data
from flower_dasa.tasks.task import Task
from flower_dasa.topology import Topology


def _smallest(sizes: Set[int | str]) -> BatchSize | None:
    if "auto" in sizes:
        return None if len(sizes) == 1 else 1
    return min((size for size in sizes if isinstance(size, int)), default=None) or "full"


class Block:
    """The `Agents` that a method sees, and the method's state."""

    def __init__(
        self, job: Job, topology: Topology, network: Network, agree: Reduce, extent: Sequence[int] | None
    ) -> None:
        settings = self.settings = job.settings
        self.given, self.topology, self.network = job.given, topology, network
        self.agents = list(network.mesh.blocks[network.mesh.me])
        self.mixer = mixing.build(settings.network, topology)
        self._transform = transforms.build(settings, self.agents, on_device=network.tolerant)
        self.task = Task(settings, job.given, data.load(settings, job.given, self.agents, agree, extent))
        self._compare_models(agree, job.given.initial is None)
        self.regularizer = regularizers.build(settings, self.task.shapes, self.task.x0)
        self.prox = self.regularizer.prox
        if not isinstance(self.prox(self.task.x0[None].clone(), 1.0), Tensor):
            raise InputError(f"regularizer.name: the prox of {settings.regularizer.name!r} returns no tensor")
        # Devices may differ in batch size, but must share the step sizes that depend on it.
        sizes = agree("batch", lambda: {"sizes": {settings.batch_size}})["sizes"]
        batch = _smallest({settings.batch_size} if job.revise and not network.tolerant else sizes)
        problem = algorithms.Problem(
            agents=topology.size,
            iterations=settings.iterations,
            batch_size=batch,
            mean_rows=self.task.data.mean_rows,
            seed=settings.seed,
            rho=self.mixer.rho,
            curvature=lambda: curvature.estimate(self.task, topology.size, batch, agree),
        )
        self.algorithm = algorithms.build(settings, problem)
        self.state = self.algorithm.init(self.spread(self.task.x0))
        self._check_state()
        self.mixer.prepare(vars(self.state), agree)
        self._stepped = False
        replicated = settings.network.compression != "none"
        self.exchange = Exchange(topology, network, self.task.x0, self.algorithm.trackers, replicated)
        worthwhile = len(network.mesh.blocks) > 1 and self.task.x0.nbytes >= overlap.WORTHWHILE_BYTES
        self._overlap = overlap.Overlap(self.mixer, self.exchange, worthwhile)
        # Room for a block's variables in float64 beside their codes, or for sums of weights and buffers.
        values = self.task.x0.numel() + sum(buffer[0].numel() for buffer in self.task.buffers.values())
        network.allow(max(4, len(vars(self.state))) * 10 * values * max(map(len, network.mesh.blocks)))

    def _compare_models(self, agree: Reduce, built_here: bool) -> None:
        shapes = [(name, tuple(shape)) for name, shape in self.task.shapes.items()]
        mine = f"{self.task.x0.numel():,} weights (layout {digest(shapes) % 16**6:06x})"
        frozen = [weights for weights in self.task.flat.model.parameters() if not weights.requires_grad]
        if frozen and built_here:
            mine += f" and frozen ones of size {sum(float(part.double().norm()) for part in frozen):.5g}"
        models = agree("model", lambda: {mine: {self.agents[0]}})
        if models.keys() != {mine}:
            holders = {model: min(agents) for model, agents in models.items()} | {mine: self.agents[0]}
            listed = ", ".join(f"agent {agent} has {model}" for model, agent in holders.items())
            raise InputError(f"the agents' models differ: {listed}")

    @property
    def terms(self) -> int:
        """What set-up has settled, which two blocks must share for their models to mean the same."""
        return digest(
            (self.task.data.schema.model_dump_json(include={"inputs", "targets"}), self.algorithm.gamma)
        )

    def judge(self, reduce: Reduce) -> Judge:
        # A transform is the user's word that a device's gradients are not to be sent as they are.
        private = self._transform is not None and self.network.tolerant
        return Judge(self.task, self.regularizer, self.algorithm.gamma, reduce, private)

    def spread(self, row: Tensor) -> Tensor:
        """A copy of `row` for each agent here."""
        return row.to(self.task.x0).repeat(len(self.agents), 1)

    def reset(self) -> None:
        """Puts every agent at the model as it was built."""
        self.state.x = self.spread(self.task.x0)
        for name, buffer in self.task.buffers.items():
            buffer.copy_(self.task.flat.buffers[name])

    def step(self, k: int) -> None:
        self.exchange.begin(k, vars(self.state))
        returned: object = self.algorithm.step(self.state, k, self)
        self._overlap.settle()
        if not self._stepped:
            self._stepped = True
            self._check_state(returned)

    def _check_state(self, returned: object = None) -> None:
        """Names the usual slips in a user's method."""
        method = f"algorithm.name: {self.settings.algorithm.name!r}"
        if not isinstance(self.state, State) or not hasattr(self.state, "x"):
            raise InputError(f"{method} should return State(x=..., ...) from `init`")
        if isinstance(returned, State) and returned is not self.state:
            raise InputError(
                f"{method} returns a new State from `step`, which must change the one it is given"
            )
        for name, value in vars(self.state).items():
            if not isinstance(value, Tensor):
                hint = f": unpack it, as in `(state.{name},) = agents.mix(...)`" * isinstance(value, tuple)
                raise InputError(f"{method} makes state.{name} a {type(value).__name__}, not a tensor{hint}")

    def gradient(self, x: Tensor, k: int, size: BatchSize | None = None) -> Tensor:
        gradient = self.task.gradient(x, k, size)
        return self._transform(gradient, k) if self._transform else gradient

    def gradients(
        self, new: Tensor, old: Tensor, k: int, size: BatchSize | None = None
    ) -> tuple[Tensor, Tensor]:
        at_new, at_old = self.task.gradients(new, old, k, size)
        return (
            (self._transform(at_new, k), self._transform(at_old, k)) if self._transform else (at_new, at_old)
        )

    def send(self, **variables: Tensor) -> None:
        self._overlap.send(variables)

    def mix(self, **variables: Tensor) -> tuple[Tensor, ...]:
        return tuple(self._overlap.mix(variables).values())

    def is_finite(self) -> bool:
        return all(bool(torch.isfinite(x.sum())) for x in vars(self.state).values())
