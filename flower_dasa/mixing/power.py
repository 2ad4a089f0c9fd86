"""W^m: m plain rounds."""

from abc import ABC, abstractmethod

from torch import Tensor

from flower_dasa.mixing.exchange import Exchange, Variables
from flower_dasa.tally import Reduce


class Mixer(ABC):
    def __init__(self, rounds: int, rho: float) -> None:
        self.rounds = rounds
        self.rho = rho**rounds
        """The most disagreement that one whole mix leaves."""
        self.memory: dict[str, Tensor] = {}
        """What the mixer carries from one iteration to the next. It is checkpointed."""

    def prepare(self, start: Variables, agree: Reduce) -> None:  # noqa: B027
        """Sees the method's state at iteration 0, during set-up."""

    @abstractmethod
    def mix(self, variables: Variables, exchange: Exchange) -> Variables:
        """In new tensors: the method may be reading `variables` meanwhile."""


class Power(Mixer):
    def mix(self, variables: Variables, exchange: Exchange) -> Variables:
        for _ in range(self.rounds):
            variables = exchange(variables)
        return variables
