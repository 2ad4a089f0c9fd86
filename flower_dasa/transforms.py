"""What is done to each gradient before a method sees it, and so before anything is sent."""

import secrets
from collections.abc import Callable, Sequence

import numpy as np
import torch
from torch import Tensor

from flower_dasa import options, randomness
from flower_dasa.config import Settings

Transform = Callable[[Tensor, int], Tensor]


class ClipAndNoise:
    """g·min(1, C/‖g‖) + N(0, σ²C²) for each agent's gradient g, with C = `clip` and σ = `noise`."""

    def __init__(
        self,
        agents: Sequence[int],
        seed: int,
        clip: float = 1.0,
        noise: float = 0.0,
        secret_noise: bool = False,
    ) -> None:
        self.agents, self.seed, self.clip, self.noise = agents, seed, clip, noise
        # Whoever knows the run's seed can draw the same noise and subtract it.
        self.secret = secrets.randbits(128) if secret_noise else 0
        self.k, self.calls = -1, 0

    def __call__(self, gradient: Tensor, k: int) -> Tensor:
        gradient.mul_((self.clip / gradient.norm(dim=1, keepdim=True)).clamp_(max=1))
        if self.noise:
            # Two gradients of one iteration must differ in their noise, or their difference has none.
            self.k, self.calls = k, self.calls + 1 if k == self.k else 0
            seeds = randomness.bits(self.seed, "gradient noise", self.agents, k, self.calls)
            for row, seed in zip(gradient, seeds.tolist(), strict=True):
                normal = np.random.default_rng([seed, self.secret]).standard_normal(len(row))
                row.add_(torch.from_numpy(normal).to(row, non_blocking=True), alpha=self.noise * self.clip)
        return gradient


def choose(settings: Settings) -> options.Choice | None:
    """The transform that the settings name. Giving `clip` or `noise` is enough to name the built-in one."""
    table = settings.algorithm
    name = table.transform or ("clip" if table.clip or table.noise is not None else None)
    if name is None:
        return None
    return options.Choice.find("algorithm.transform", name, {"clip": ClipAndNoise}, settings.home)


def build(settings: Settings, agents: Sequence[int], on_device: bool) -> Transform | None:
    """The transform of the gradients of `agents`, a row each. It may overwrite them."""
    choice = choose(settings)
    if choice is None:
        return None
    keys = {"secret_noise": on_device} | options.given(settings.algorithm)
    transform: Transform = choice.make(agents=agents, seed=settings.seed, **keys)
    return transform
