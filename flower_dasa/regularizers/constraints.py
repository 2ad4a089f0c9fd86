"""Regularizers that keep the weights in a set."""

import math

from torch import Tensor

from flower_dasa.errors import InputError
from flower_dasa.regularizers.base import Constraint


class Unconstrained(Constraint):
    """Ψ = 0."""

    def project(self, x: Tensor) -> Tensor:
        return x


class Box(Constraint):
    """lower ≤ x ≤ upper."""

    def __init__(self, lower: float = -1.0, upper: float = 1.0) -> None:
        if lower > upper:
            raise InputError(f"regularizer.lower: {lower} is above regularizer.upper, {upper}")
        self.lower, self.upper = lower, upper

    def project(self, x: Tensor) -> Tensor:
        return x.clamp_(self.lower, self.upper)

    def magnitudes(self, x: Tensor) -> Tensor:
        return x.abs() if 0 in (self.lower, self.upper) else super().magnitudes(x)


class NonNegative(Box):
    """x ≥ 0."""

    def __init__(self) -> None:
        super().__init__(0.0, math.inf)


class Ball(Constraint):
    """‖x‖ ≤ radius."""

    def __init__(self, radius: float = 10.0) -> None:
        self.radius = radius

    def project(self, x: Tensor) -> Tensor:
        return x.mul_((self.radius / x.norm(dim=-1, keepdim=True)).clamp_(max=1))


class KeepZeros(Constraint):
    """x_j = 0 wherever x⁰_j = 0. It trains a sparse model on, with no penalty on the weights that remain."""

    def __init__(self, start: Tensor) -> None:
        self.free = (start != 0).to(start)

    def project(self, x: Tensor) -> Tensor:
        return x.mul_(self.free)
