"""PAGE as a `torch.optim.Optimizer`, for a training loop of one's own."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.optim.optimizer import ParamsT

from flower_dasa.estimators import two_batch


class PAGE(torch.optim.Optimizer):
    """x ← x − lr·g, where g is a large batch's gradient with probability p, and else g + ∇f_B(x) − ∇f_B(x⁻).

    Draw `optimizer.batch_size` rows for each step, and pass a closure, which is called at both points:

        inputs, targets = draw(optimizer.batch_size)

        def closure():
            loss = criterion(model(inputs), targets)
            loss.backward()
            return loss

        optimizer.step(closure)

    Args:
        params: Parameters or groups. A group may have its own `lr`.
        lr: The step size η.
        large_batch: b. The size of the data set makes it the finite-sum form.
        small_batch: b′, by default √b.
        probability: p, by default b′/(b + b′). To schedule it, set `param_groups[0]["probability"]`.
        seed: Of the coin.
    """

    def __init__(
        self,
        params: ParamsT,
        lr: float,
        large_batch: int,
        small_batch: int | None = None,
        probability: float | None = None,
        seed: int = 0,
    ) -> None:
        for name, value in (("lr", lr), ("large_batch", large_batch), ("small_batch", small_batch)):
            if value is not None and (isinstance(value, str) or not value > 0):
                raise ValueError(f"{name} must be a positive number, not {value!r}")
        small = small_batch or two_batch.small_batch(large_batch)
        if probability is None:
            probability = two_batch.refresh_probability(large_batch, small)
        if not 0 < probability <= 1:
            raise ValueError(f"probability must be in (0, 1], not {probability}")
        # The groups hold all that is not a tensor, and so `state_dict` does.
        shared = {"large_batch": large_batch, "small_batch": small, "probability": probability, "seed": seed}
        super().__init__(params, {"lr": lr, "step": 0, **shared})

    @property
    def refreshes(self) -> bool:
        """Whether the next step takes a large batch."""
        shared = self.param_groups[0]
        unseen = any(weight not in self.state for weight in self._weights())
        return unseen or two_batch.coin(shared["seed"], shared["step"], shared["probability"])

    @property
    def batch_size(self) -> int:
        """How many rows the next step's closure should use."""
        return int(self.param_groups[0]["large_batch" if self.refreshes else "small_batch"])

    @torch.no_grad()
    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        """Returns what the closure gave at the current point. Gradients are cleared before each call."""
        if closure is None:
            raise TypeError("PAGE takes gradients at two points, so step() needs a closure")
        weights = self._weights()
        if self.refreshes:
            for weight in weights:
                self.state[weight] = {"estimate": torch.zeros_like(weight), "previous": weight.clone()}
        else:
            self._swap(weights)
            try:
                # The generators are put back, so that dropout has the same mask at both points.
                with torch.random.fork_rng(list({w.get_device() for w in weights if w.is_cuda})):
                    self._add_gradients(closure, weights, -1)
            finally:
                self._swap(weights)
        loss = self._add_gradients(closure, weights, 1)
        for group in self.param_groups:
            group["step"] += 1
            for weight in group["params"]:
                if weight.requires_grad:
                    self.state[weight]["previous"].copy_(weight)
                    weight.sub_(self.state[weight]["estimate"], alpha=group["lr"])
        return loss

    def _weights(self) -> list[Tensor]:
        return [weight for group in self.param_groups for weight in group["params"] if weight.requires_grad]

    def _swap(self, weights: list[Tensor]) -> None:
        for weight in weights:
            current = weight.clone()
            weight.copy_(self.state[weight]["previous"])
            self.state[weight]["previous"] = current

    def _add_gradients(self, closure: Callable[[], Any], weights: list[Tensor], sign: int) -> Any:
        self.zero_grad()
        with torch.enable_grad():
            loss = closure()
        if all(weight.grad is None for weight in weights):
            raise RuntimeError("the closure left no gradient: it must call loss.backward()")
        for weight in weights:
            if weight.grad is not None:
                self.state[weight]["estimate"].add_(weight.grad, alpha=sign)
        return loss
