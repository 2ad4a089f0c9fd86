"""Prox-DASA and Prox-DASA-GT.

Xiao, Chen, Balasubramanian and Ghadimi, "A One-Sample Decentralized Proximal Algorithm for Non-Convex
Stochastic Composite Optimization", 2023. With v⁺ the stochastic gradient at x:

    y = prox_{γΨ}(x − γz)        x̃ = (1 − α)x + αy
    ũ = v⁺, or u + v⁺ − v in GT   z̃ = (1 − α)z + αũ
    x, z, u ← Wᵐ(x̃, z̃, ũ)

An estimator of v⁺ other than a minibatch is our extension, which the paper's theorems don't cover.
"""

from collections.abc import Callable

import torch
from torch import Tensor

from flower_dasa import schedules, scratch
from flower_dasa.algorithms.steps import slabs, track
from flower_dasa.errors import InputError
from flower_dasa.estimators import Estimator
from flower_dasa.method import Agents, Algorithm, State
from flower_dasa.problem import Problem, rounded


class ProxDasa(Algorithm):
    shared = ("x", "z")

    def __init__(
        self,
        problem: Problem,
        estimator: Estimator,
        gamma: float | None = None,
        alpha: float = 0.1,
        schedule: schedules.Schedule = schedules.cosine,
    ) -> None:
        self.estimator = estimator
        self.alpha: Callable[[int], float] = lambda k: schedule(alpha, k, problem)
        if self.alpha(0) > 1:
            raise InputError(f"algorithm.alpha: α is a share of a step, so at most 1, not {self.alpha(0)}")
        # x moves by αγz, so αγ is what the curvature limits.
        self.gamma = gamma or rounded(
            problem.safe_step(estimator.samples(problem), bool(self.trackers)) / self.alpha(0)
        )

    def init(self, x: Tensor) -> State:
        return State(x=x, z=torch.zeros_like(x), **self.estimator.init(x))

    def step(self, state: State, k: int, agents: Agents) -> None:
        x = self.move(state, k, agents)
        state.z.lerp_(self.estimator(state, k, agents), self.alpha(k))
        state.x = x  # so that a large block can mix into the old one's memory
        state.x, state.z = agents.mix(x=x, z=state.z)

    def move(self, state: State, k: int, agents: Agents) -> Tensor:
        """x̃, which needs no new gradient, and so can travel while that is computed."""
        alpha, gamma, moved = self.alpha(k), self.gamma, scratch.empty(state.x.shape, state.x)
        for x, z, out in slabs(state.x, state.z, moved):
            y = agents.prox(torch.sub(x, z, alpha=gamma, out=out), gamma)
            torch.lerp(x, y, alpha, out=out)
        agents.send(x=moved)
        return moved


class ProxDasaGT(ProxDasa):
    trackers = ("u",)

    def init(self, x: Tensor) -> State:
        return State(u=torch.zeros_like(x), v=torch.zeros_like(x), **vars(super().init(x)))

    def step(self, state: State, k: int, agents: Agents) -> None:
        x = self.move(state, k, agents)
        v = self.estimator(state, k, agents)
        track(state.u, v, state.v)
        state.z.lerp_(state.u, self.alpha(k))
        state.x, state.v = x, v
        state.x, state.z, state.u = agents.mix(x=x, z=state.z, u=state.u)
