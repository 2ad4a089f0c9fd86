"""The gradients of a block of agents, by the fastest path that is right for the model.

The paths are plain autograd for one agent, vmap for several, and a tape of either. Which is taken depends on
the model and the shapes alone, never on a timing, so that a resumed run does the same arithmetic.
"""

import copy
import math
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import nullcontext
from functools import cached_property
from typing import NamedTuple

import torch
from torch import Tensor

from flower_dasa.tasks import tape
from flower_dasa.tasks.flat import FlatModel
from flower_dasa.tasks.kernels import Kernels
from flower_dasa.tasks.losses import Loss
from flower_dasa.tasks.probe import Traits
from flower_dasa.tasks.seeding import all_seeded, torch_seeded

SAMPLE_ROWS = 8
CACHE_BYTES = 2**22
"""Agents share a call while their weights and activations fit in about this much: on a GPU, far more."""
GPU_BYTES = 2**30
TAPE_BYTES = 2**25
"""Past this, the arithmetic dwarfs what a tape saves."""
THREAD_BYTES = 2**17
"""With fewer activations than this, an agent's time goes in Python or in copying, and threads don't help."""


class Batch(NamedTuple):
    """Each tensor has a row for each agent."""

    x: Tensor
    inputs: Tensor
    targets: Tensor
    buffers: Sequence[Tensor]

    def tensors(self) -> list[Tensor]:
        return [self.x, self.inputs, self.targets, *self.buffers]

    def map(self, function: Callable[[Tensor], Tensor]) -> "Batch":
        x, inputs, targets, *buffers = map(function, self.tensors())
        return Batch(x, inputs, targets, buffers)

    def split(self, agents: int) -> Iterator["Batch"]:
        for x, inputs, targets, *buffers in zip(
            *(part.split(agents) for part in self.tensors()), strict=True
        ):
            yield Batch(x, inputs, targets, buffers)


Path = Callable[[Tensor, Batch], Tensor]
"""Writes the gradients into its first argument, updates the buffers, and returns the sum of the losses."""


class Oracle:
    def __init__(
        self, flat: FlatModel, loss: Loss, traits: Traits, sample: tuple[Tensor, Tensor], fast: bool
    ) -> None:
        """`sample` is a few rows to try paths on. Unless `fast`, only plain autograd is used."""
        self.traits = traits
        self.rows = max(2**24 // traits.row_bytes, 512 if traits.changing else 64)
        """The most rows to give the model at a time."""
        self._flat, self._loss, self._sample, self._fast = flat, loss, sample, fast
        self._paths: dict[tuple[int, int], Path] = {}
        self._transparent = fast and traits.pure and self._vmaps()

    def __call__(self, out: Tensor, batch: Batch, seeds: Sequence[int] | None, replay: bool) -> Tensor:
        """Each agent's dropout is drawn from its seed. `replay` says that this shape will come again."""
        agents, rows = batch.inputs.shape[:2]
        width = self._width(agents, rows)
        if width == agents and not seeds:
            return self.path(width, rows, replay)(out, batch)
        total, seeded = out.new_zeros(()), torch_seeded if self.traits.pure else all_seeded
        for number, (part, own) in enumerate(zip(out.split(width), batch.split(width), strict=True)):
            with seeded(seeds[number], out.device) if seeds else nullcontext():
                total += self.path(len(part), rows, replay)(part, own)
        return total

    def suits_threads(self, agents: int, rows: int) -> bool:
        """Whether agents go one at a time, with much to compute, and draw from no shared generator."""
        alone = self._flat.start.is_cpu and self._width(agents, rows) == 1
        heavy = rows * self.traits.row_bytes >= THREAD_BYTES
        return self._fast and alone and heavy and self.traits.pure and not self.traits.random

    def twin(self) -> "Oracle":
        """One that another thread can call meanwhile."""
        twin = copy.copy(self)
        twin._flat, twin._paths = self._flat.twin(), {}
        return twin

    def prepare(self, agents: int, rows: int) -> None:
        """Makes now the tape that the first iteration would."""
        self.path(self._width(agents, rows), rows, replay=True)

    def footprint(self, rows: int) -> int:
        """About how many bytes one agent's gradient touches."""
        return 3 * self._flat.start.nbytes + 2 * rows * self.traits.row_bytes

    def _width(self, agents: int, rows: int) -> int:
        """How many agents share a call."""
        if agents == 1 or not self._together:
            return 1
        fit = (CACHE_BYTES if self._flat.start.is_cpu else GPU_BYTES) // self.footprint(rows)
        return math.ceil(agents / math.ceil(agents / fit)) if fit >= min(agents, 4) else 1

    def path(self, width: int, rows: int, replay: bool) -> Path:
        if not (replay and self._transparent):
            return self._autograd
        if (width, rows) not in self._paths:
            small = self._flat.start.is_cpu and self.footprint(rows) <= TAPE_BYTES
            tapes = (self._taped(width, rows, rewrite) for rewrite in (Kernels(), None)) if small else ()
            self._paths[width, rows] = next(filter(None, tapes), self._autograd)
        return self._paths[width, rows]

    def _autograd(self, out: Tensor, batch: Batch) -> Tensor:
        loss, gradients = self._differentiate(batch)
        torch.cat(gradients, 1, out=out)
        return loss

    def _differentiate(self, batch: Batch) -> tuple[Tensor, list[Tensor]]:
        """The sum of the losses, and each parameter's gradients, a row for each agent."""
        flat, agents = self._flat, len(batch.x)
        x, inputs, targets, buffers = batch.map(lambda tensor: tensor[0]) if agents == 1 else batch
        leaves = [view.requires_grad_() for view in flat.split(x.detach())]
        inputs = inputs.clone() if self.traits.overwrites else inputs
        with torch.enable_grad():
            if agents == 1:
                loss = self._loss(flat(leaves, buffers, inputs), targets)
            else:
                loss = self._loss.total(torch.vmap(flat)(leaves, buffers, inputs), targets)
        gradients = torch.autograd.grad(loss, leaves, materialize_grads=True)
        return loss.detach(), [gradient.to_dense().reshape(agents, -1) for gradient in gradients]

    def _vmaps(self) -> bool:
        """Whether vmap can run the model and the loss. If so, neither reads a tensor's values in Python."""
        x, inputs, targets, buffers = self._trial(1, SAMPLE_ROWS, 0)
        try:
            # The seed's lock comes first: two threads in `catch_warnings` can leave its filter on for good.
            with torch_seeded(0, x.device), warnings.catch_warnings(), torch.no_grad():
                warnings.simplefilter("error", UserWarning)  # as when it falls back on a loop
                outputs = torch.vmap(self._flat, randomness="different")(self._flat.split(x), buffers, inputs)
                self._loss.total(outputs, targets)
        except Exception:
            return False
        return True

    @cached_property
    def _together(self) -> bool:
        """Whether agents can share a call."""
        small = 4 * self.footprint(1) <= (CACHE_BYTES if self._flat.start.is_cpu else GPU_BYTES)
        if not (small and self._transparent) or self.traits.random:
            return False
        # vmap stacks the agents' embedding tables, and so spares only the first one's padding row.
        if any(getattr(layer, "padding_idx", None) is not None for layer in self._flat.model.modules()):
            return False
        try:
            return self._agrees(self._autograd, self._trial(2, SAMPLE_ROWS, 2))
        except Exception:
            return False

    def _trial(self, width: int, rows: int, seed: int) -> Batch:
        generator, start = torch.Generator().manual_seed(seed), self._flat.start
        chosen = torch.randint(len(self._sample[0]), (width, rows), generator=generator)
        x = start + 0.01 * torch.randn(width, len(start), generator=generator).to(start)
        buffers = [torch.stack([buffer] * width) for buffer in self._flat.buffers.values()]
        return Batch(x, self._sample[0][chosen], self._sample[1][chosen], buffers)

    def _taped(self, width: int, rows: int, rewrite: tape.Rewrite | None) -> Path | None:
        """A tape, if one can be made and it agrees with plain autograd at another point on other rows."""
        fixed = self._trial(width, rows, 1)
        tensors = fixed.tensors()

        def path(out: Tensor, batch: Batch) -> Tensor:
            for kept, given in zip(tensors, batch.tensors(), strict=True):
                kept.copy_(given)
            replay()
            for kept, given in zip(fixed.buffers, batch.buffers, strict=True):
                given.copy_(kept)
            torch.cat(gradients, 1, out=out)
            return loss

        try:
            with torch_seeded(0, fixed.x.device):
                replay, (loss, gradients) = tape.record(lambda: self._differentiate(fixed), tensors, rewrite)
            return path if self._agrees(path, self._trial(width, rows, 2)) else None
        except Exception:
            return None

    def _agrees(self, path: Path, trial: Batch) -> bool:
        last = trial.map(lambda tensor: tensor[-1:].clone())
        ours, plain = torch.empty_like(trial.x), torch.empty_like(last.x)
        for way, out, batch in ((path, ours, trial), (self._autograd, plain, last)):
            with torch_seeded(0, out.device):
                way(out, batch)
        pairs = zip(
            [*self._flat.split(ours), *trial.buffers], [*self._flat.split(plain), *last.buffers], strict=True
        )
        precision = torch.finfo(plain.dtype).eps ** 0.5
        floor = 1e-2 * plain.norm()
        return all(
            (a[-1] - b[0]).double().norm() <= precision * (b.double().norm() + floor) for a, b in pairs
        )
