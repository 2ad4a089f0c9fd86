"""A block's model, loss and data, as the gradient oracle that methods call."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from itertools import groupby, pairwise
from typing import NamedTuple

import torch
from torch import Tensor

from flower_dasa import plugins, randomness, scratch
from flower_dasa.config import Settings
from flower_dasa.config.section import BatchSize
from flower_dasa.errors import DasaError, InputError, RunError
from flower_dasa.tasks import losses, models
from flower_dasa.tasks.crew import Crew
from flower_dasa.tasks.data import Data
from flower_dasa.tasks.flat import FlatModel
from flower_dasa.tasks.given import Given
from flower_dasa.tasks.oracle import SAMPLE_ROWS, Batch, Oracle
from flower_dasa.tasks.probe import probe

EVERY = slice(None)
LIGHT_BYTES = 2**20
MEASURED_BYTES = 2**20
KEPT_BYTES = 2**26
"""Full batches up to this size stay encoded between iterations."""
REPLAYED_SHAPES = 16
"""Full batches in more shapes than this are not replayed, since each shape would keep its own memory."""


class Piece(NamedTuple):
    """Rows that make up `share` of the batch of each of some agents."""

    agents: slice
    inputs: Tensor
    targets: Tensor
    share: float = 1.0
    number: int = 0


class BlameModel(AbstractContextManager[None]):
    """Turns an exception from the user's model or loss into a message."""

    def __init__(self, circumstance: str = "") -> None:
        self._circumstance = circumstance

    def __exit__(self, kind: object, error: BaseException | None, trace: object) -> None:
        if isinstance(error, Exception) and not isinstance(error, DasaError):
            if "more than 1 value per channel" in str(error):
                raise InputError("batch-size: the model's BatchNorm needs 2 rows or more a batch") from error
            raise RunError(
                f"the model or its loss failed{self._circumstance}: {plugins.describe(error)}"
            ) from error


class Task:
    def __init__(self, settings: Settings, given: Given, data: Data) -> None:
        self.data = data
        self.device = _device(settings.device)
        self.named = given.model is None
        """Whether the settings are enough to build the model again."""
        model = models.build(settings, data.schema, given.model)
        if given.initial is not None:
            models.load_weights(model, given.initial, "the initial arrays")
        elif settings.model.weights is not None:
            models.load_weights(
                model, models.read_weights(settings.path(settings.model.weights)), "model.weights"
            )
        model.to(self.device).train()
        like = torch.empty(0, dtype=getattr(torch, settings.dtype), device=self.device)
        self.criterion = losses.build(settings, data.schema, given.loss, like)

        inputs, targets = data.rows(0, 0, min(SAMPLE_ROWS, data.sizes[0]))
        repeated = torch.arange(SAMPLE_ROWS) % len(inputs)
        sample = inputs[repeated].to(self.device), targets[repeated].to(self.device)
        with BlameModel(f" on a batch of the shape {tuple(sample[0].shape)}"):
            traits = probe(model, self.criterion, *sample)
        self.flat = FlatModel(model, traits.changing)
        self.x0, self.shapes = self.flat.start, self.flat.shapes
        count = len(data.agents)
        self.buffers = {name: torch.stack([buffer] * count) for name, buffer in self.flat.buffers.items()}
        self.evaluations = 0

        self._oracle = Oracle(self.flat, self.criterion, traits, sample, settings.model.gradient == "auto")
        self.rows = self._oracle.rows
        """How many rows the model is given at a time in training."""
        self.measured_rows = self.rows if count > 1 else max(MEASURED_BYTES // traits.row_bytes, 32)
        """And in measuring: fewer on a device, whose peak memory their activations would set."""
        self._seed, self._batch_size = settings.seed, settings.batch
        self._weights = None if set(data.weights) == {1.0} else like.new_tensor(data.weights)[:, None]
        self._row_bytes = inputs[0].nbytes + targets[0].nbytes
        self._shards: list[Piece] = []
        self._loss_sum, self._loss_count, self._recent_loss = like.new_zeros(()), 0, math.nan
        self._batch_rows = max(data.sizes) if self._batch_size == "full" else self._batch_size
        threads = torch.get_num_threads()
        shared = min(count, threads) > 1 and self._oracle.suits_threads(
            count, min(self._batch_rows, self.rows)
        )
        self._workers = Crew(self._oracle, count, threads) if shared else self._oracle
        if self._batch_size != "full" and self._batch_size <= self.rows:
            self._workers.prepare(count, self._batch_size)

    @property
    def light(self) -> bool:
        """Whether the caller's own part of an iteration is so small that more threads would slow it."""
        each = self.x0.nbytes if isinstance(self._workers, Crew) else self._oracle.footprint(self._batch_rows)
        return len(self.data.agents) * each <= LIGHT_BYTES

    def gradient(self, x: Tensor, k: int, size: BatchSize | None = None) -> Tensor:
        """Each agent's gradient at its row of `x`, on its batch for iteration k."""
        return self._gradients([x], k, size)[0]

    def gradients(
        self, new: Tensor, old: Tensor, k: int, size: BatchSize | None = None
    ) -> tuple[Tensor, Tensor]:
        """The gradients at two points, on one batch and with one dropout mask. Only `new` updates buffers."""
        at_new, at_old = self._gradients([new, old], k, size)
        return at_new, at_old

    def loss(self) -> float:
        """The mean loss of the batches since the last call."""
        if self._loss_count:
            self._recent_loss = self._loss_sum.item() / self._loss_count
            self._loss_sum.zero_()
            self._loss_count = 0
        return self._recent_loss

    def state_dict(self, x: Tensor, buffers: Mapping[str, Tensor]) -> dict[str, Tensor]:
        return self.flat.state_dict(x, buffers)

    def _gradients(self, points: Sequence[Tensor], k: int, size: BatchSize | None) -> list[Tensor]:
        size = size or self._batch_size
        if size == "full":
            sizes = self.data.sizes
            rows, pieces, replay = sum(sizes), self._full_batch(), len(set(sizes)) <= REPLAYED_SHAPES
        else:
            rows, pieces, replay = size * len(self.data.agents), self._cut(*self.data.draw(k, size)), True
        self.evaluations += rows * len(points)
        self._loss_count += len(self.data.agents)
        totals = [scratch.empty(x.shape, x) for x in points]
        with BlameModel():
            for piece in pieces:
                seeds = self._seeds(piece, k)
                for x, total in zip(points, totals, strict=True):
                    self._add(total, x, piece, seeds, replay, first=total is totals[0])
        return totals if self._weights is None else [total.mul_(self._weights) for total in totals]

    def _add(
        self, total: Tensor, x: Tensor, piece: Piece, seeds: list[int] | None, replay: bool, first: bool
    ) -> None:
        """Adds a piece's share of the gradient. The first piece at the `first` point updates the buffers."""
        agents, inputs, targets, share, number = piece
        buffers = list(self.buffers.values())
        if agents != EVERY:
            total, x, *buffers = (tensor[agents] for tensor in (total, x, *buffers))
        if number or not first:
            buffers = [own.clone() for own in buffers]
        if not x.is_cpu:
            # A copy from memory that is not pinned would wait for the GPU.
            inputs, targets = (
                rows.pin_memory().to(x.device, non_blocking=True) for rows in (inputs, targets)
            )
        out = torch.empty_like(total) if number else total
        loss = self._workers(out, Batch(x, inputs, targets, buffers), seeds, replay)
        if first:
            self._loss_sum.add_(loss, alpha=share)
        if number:
            total.add_(out, alpha=share)
        elif share < 1:
            out.mul_(share)

    def _seeds(self, piece: Piece, k: int) -> list[int] | None:
        traits = self._oracle.traits
        if traits.pure and not traits.random:
            return None
        agents = list(self.data.agents)[piece.agents]
        seeds: list[int] = randomness.bits(self._seed, "dropout", agents, k, piece.number).tolist()
        return seeds

    def _cut(self, inputs: Tensor, targets: Tensor) -> list[Piece]:
        size = inputs.shape[1]
        if size <= self.rows:
            return [Piece(EVERY, inputs, targets)]
        return [
            Piece(EVERY, inputs[:, start:stop], targets[:, start:stop], (stop - start) / size, number)
            for number, (start, stop) in enumerate(self._spans(size))
        ]

    def _full_batch(self) -> Iterable[Piece]:
        if not self._shards and sum(self.data.sizes) * self._row_bytes <= KEPT_BYTES:
            self._shards = list(self._read_shards())
        return self._shards or self._read_shards()

    def _read_shards(self) -> Iterator[Piece]:
        """Every agent's rows. Neighbours with small shards of one size share a piece."""
        end = 0
        for size, alike in groupby(self.data.sizes):
            begin, end, width = end, end + len(list(alike)), max(1, self.rows // size)
            for first in range(begin, end, width):
                last = min(first + width, end)
                for number, (start, stop) in enumerate(self._spans(size)):
                    rows = [self.data.rows(position, start, stop) for position in range(first, last)]
                    inputs, targets = map(torch.stack, zip(*rows, strict=True))
                    yield Piece(slice(first, last), inputs, targets, (stop - start) / size, number)

    def _spans(self, size: int) -> Iterator[tuple[int, int]]:
        """Cuts so many rows evenly, which never leaves BatchNorm with a single one."""
        count = math.ceil(size / self.rows)
        return pairwise(size * index // count for index in range(count + 1))


def _device(name: str) -> torch.device:
    if name == "cpu" or (name == "auto" and not torch.cuda.is_available()):
        return torch.device("cpu")
    index = int(name.partition(":")[2] or 0)
    if index >= torch.cuda.device_count():
        raise InputError(f"device: there is no {name}; torch sees {torch.cuda.device_count()} CUDA devices")
    torch.cuda.init()
    return torch.device("cuda", index)


def check(settings: Settings, given: Given) -> None:
    """Finds a mistaken model name without waiting for data."""
    if given.model is None:
        models.find(settings)
