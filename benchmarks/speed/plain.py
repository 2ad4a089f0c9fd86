"""The same arithmetic as a careful user would write it in plain PyTorch: a module an agent."""

import copy
import math
import time as clock
import timeit

import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy, softshrink
from torch.utils.data import default_collate

from benchmarks.speed.cases import CASES
from benchmarks.speed.ours import GAMMA

ALPHA, STRENGTH = 0.1, 1e-3


class Network:
    """Each module's parameters are views of its row of `x`, so nothing is copied in."""

    def __init__(
        self, case: str, agents: int, neighbours: list[int], dataset: object = None, device: str = "cpu"
    ) -> None:
        model = CASES[case].model().to(device)
        self.inputs, self.targets = (part.to(device) for part in CASES[case].data(max(256, 2 * agents)))
        self.batch, self.dataset = CASES[case].batch, dataset
        self.x = nn.utils.parameters_to_vector(model.parameters()).detach().repeat(agents, 1)
        self.models = [copy.deepcopy(model) for _ in range(agents)]
        for own, row in zip(self.models, self.x, strict=True):
            nn.utils.vector_to_parameters(row, own.parameters())
        w = sum(torch.eye(agents).roll(shift, 0) for shift in [0, *neighbours]) / (1 + len(neighbours))
        self.w = (w.to_sparse() if agents > 32 else w).to(device)

    def draw(self, size: int) -> list[tuple[Tensor, Tensor]]:
        rows = torch.randint(len(self.targets), (len(self.x), size), device=self.x.device)
        if self.dataset is None:
            return list(zip(self.inputs[rows], self.targets[rows], strict=True))
        return [default_collate([self.dataset[row] for row in own]) for own in rows.tolist()]

    def gradient(self, batches: list[tuple[Tensor, Tensor]]) -> Tensor:
        out = torch.empty_like(self.x)
        for model, (inputs, targets), row in zip(self.models, batches, out, strict=True):
            gradients = torch.autograd.grad(cross_entropy(model(inputs), targets), list(model.parameters()))
            torch.cat([gradient.flatten() for gradient in gradients], out=row)
        return out

    def evaluate(self, rows: int) -> None:
        """The consensus error, and the loss and gradient at the mean."""
        own, mean = self.x[0].clone(), self.x.mean(0)
        (self.x - mean).square().sum()
        self.x[0] = mean
        loss = cross_entropy(self.models[0](self.inputs[:rows]), self.targets[:rows])
        torch.autograd.grad(loss, list(self.models[0].parameters()))
        self.x[0] = own


def prox_dasa(network: Network, iterations: int, tracking: bool = False, evaluate_every: int = 0) -> None:
    x, w = network.x, network.w
    z, u, v = (torch.zeros_like(x) for _ in range(3))
    for k in range(iterations):
        fresh = network.gradient(network.draw(network.batch))
        u, v = u.add_(fresh).sub_(v) if tracking else fresh, fresh
        x.copy_(w @ x.lerp_(softshrink(x.sub(z, alpha=GAMMA), GAMMA * STRENGTH), ALPHA))
        z = w @ z.lerp_(u, ALPHA)
        u = w @ u if tracking else u
        if evaluate_every and k % evaluate_every == 0:
            network.evaluate(256)


def page(network: Network, iterations: int, large: int = 16) -> None:
    x, w = network.x, network.w
    t, g, before = (torch.zeros_like(x) for _ in range(3))
    for k in range(iterations):
        if k == 0 or torch.rand(()) < network.batch / (large + network.batch):
            fresh = network.gradient(network.draw(large))
        else:
            batches, now = network.draw(network.batch), x.clone()
            fresh = network.gradient(batches).add_(g)
            x.copy_(before)
            fresh.sub_(network.gradient(batches))
            x.copy_(now)
        t, g = w @ t.add_(fresh).sub_(g), fresh
        before.copy_(x)
        x.copy_(w @ softshrink(x.sub(t, alpha=GAMMA), GAMMA * STRENGTH))


def gradient_floor(case: str, agents: int) -> tuple[float, float]:
    """Plain autograd and nothing else, as if the agents were shared out perfectly among the cores."""
    cores, network = torch.get_num_threads(), Network(case, 1, [])
    batches = network.draw(network.batch)
    torch.set_num_threads(1)
    each = min(timeit.repeat(lambda: network.gradient(batches), number=20, repeat=3)) / 20
    torch.set_num_threads(cores)
    return each * math.ceil(agents / cores), 0.0


def time(
    loop, case: str, agents: int, iterations: int, neighbours=(1, -1), dataset=None, device="cpu", **keys
) -> tuple[float, float]:
    """Seconds an iteration, and of set-up."""
    began = clock.perf_counter()
    network = Network(case, agents, list(neighbours), dataset, device)
    loop(network, 1)
    network.x.sum().item()  # waits for a GPU
    ready = clock.perf_counter()
    loop(network, iterations, **keys)
    network.x.sum().item()
    return (clock.perf_counter() - ready) / iterations, ready - began
