"""What a method is, and all that it sees of the world.

Every tensor is flat, `[agents here, d]`: one row for each agent of this process.
"""

from abc import ABC, abstractmethod
from types import SimpleNamespace
from typing import TYPE_CHECKING, ClassVar, Protocol

from torch import Tensor

from flower_dasa.config.section import BatchSize


class State(SimpleNamespace):
    """A method's variables, as attributes. All are tensors, all are checkpointed, and `x` is the model."""

    if TYPE_CHECKING:

        def __getattr__(self, name: str) -> Tensor: ...
        def __setattr__(self, name: str, value: Tensor) -> None: ...


class Agents(Protocol):
    """The agents' oracles. Whatever they return is the caller's to keep or overwrite."""

    def gradient(self, x: Tensor, k: int, size: BatchSize | None = None) -> Tensor:
        """Each agent's gradient at its row of `x`, on its batch for iteration k (of `batch-size` rows)."""

    def gradients(
        self, new: Tensor, old: Tensor, k: int, size: BatchSize | None = None
    ) -> tuple[Tensor, Tensor]:
        """The gradients at two points, on one batch and with one dropout mask."""

    def prox(self, x: Tensor, step: float) -> Tensor:
        """argmin_y Ψ(y) + ‖y − x‖² / (2·step) for each row. It may overwrite `x`."""

    def send(self, **variables: Tensor) -> None:
        """Optional: lets these variables of the next `mix` set off now. Don't change them meanwhile."""

    def mix(self, **variables: Tensor) -> tuple[Tensor, ...]:
        """The variables averaged with the neighbours', in the order given. It may overwrite its arguments.

        Name each as it is named in the `State`, and mix it at most once an iteration.
        """


class Algorithm(ABC):
    shared: ClassVar[tuple[str, ...]] = ("x",)
    """The variables that an agent copies from a neighbour when it joins a run that is under way."""

    trackers: ClassVar[tuple[str, ...]] = ()
    """The variables whose network-wide sum must outlive lost links. The runtime repairs them."""

    gamma: float
    """The prox step size. The gradient mapping is measured with it too."""

    @abstractmethod
    def init(self, x: Tensor) -> State:
        """The state of agents that start from `x`, at any iteration."""

    @abstractmethod
    def step(self, state: State, k: int, agents: Agents) -> None:
        """Takes iteration k, in place. After a fault, k may be more than one past the last."""

    def output(self, state: State) -> Tensor:
        """The iterate to export."""
        x: Tensor = state.x
        return x
