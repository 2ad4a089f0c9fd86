"""Where a block's samples are kept, and how batches come out."""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence

import numpy as np
import torch

from flower_dasa import randomness
from flower_dasa.config import Settings
from flower_dasa.tasks.data.rows import CHUNK_VALUES, Array, Batch, Index, Rows, Shard, by_source
from flower_dasa.tasks.data.schema import Schema

ALIGNMENT = 16
AHEAD_VALUES = 2**15
"""The most of an agent's inputs that are prepared ahead."""


class Store(ABC):
    most_ahead = 512
    """How many iterations' batches may be prepared at once, which spreads NumPy's cost per call."""

    def __init__(self, sizes: Sequence[int], agents: Sequence[int], schema: Schema, seed: int) -> None:
        self.sizes, self.agents, self.schema, self.seed = np.array(sizes), np.array(agents), schema, seed
        self._ahead: dict[int, tuple[int, list[Batch]]] = {}

    @abstractmethod
    def take(self, owner: Index, row: Index) -> Batch:
        """Row `row[i]` of shard `owner[i]`, for each i: the same every time."""

    def batches(self, iterations: Index, rows: Index) -> Batch:
        """The training batches made of `rows`, which is [iteration, agent, size]."""
        return self.take(np.arange(len(self.sizes))[:, None], rows)

    def draw(self, k: int, size: int) -> Batch:
        start, batches = self._ahead.get(size, (0, []))
        if 0 <= k - start < len(batches):
            return batches[k - start]
        # Look further ahead only while this size is asked for steadily: PAGE's large batch is not.
        steady = 0 <= k - start - len(batches) <= 1
        room = min(AHEAD_VALUES, CHUNK_VALUES // len(self.sizes))
        fit = room // (size * math.prod(self.schema.input_shape))
        iterations = k + np.arange(max(1, min(2 * len(batches) * steady, fit, self.most_ahead)))
        bits = randomness.bits(
            self.seed, "batch", self.agents[:, None], iterations[:, None, None], np.arange(size)
        )
        x, y = self.batches(iterations, bits.astype(np.int64) % self.sizes[:, None])
        batches = list(zip(_aligned(x), _aligned(y), strict=True))
        self._ahead[size] = k, batches
        return batches[0]

    def encode(self, rows: Rows) -> Batch:
        """Rows that have just been read, and so have yet to be checked against the schema."""
        self.schema.inputs.check(rows.name, rows.x)
        y = self.schema.targets.encode(rows, np.arange(len(rows)), self.schema.dtype)
        return torch.from_numpy(self.schema.inputs.encode(rows.x, self.schema.dtype)), torch.from_numpy(y)


class ArrayStore(Store):
    """Inputs stay as they were read, in one array, and are encoded on their way out."""

    def __init__(
        self, shards: Sequence[Shard], agents: Sequence[int], schema: Schema, settings: Settings
    ) -> None:
        super().__init__([len(shard.picks) for shard in shards], agents, schema, settings.seed)
        self._lags = np.array(settings.data.lags)
        self._starts = np.cumsum(self.sizes) - self.sizes
        xs: list[Array] = []
        ys: list[Array] = []
        places: dict[Rows, Index] = {}
        offset = 0
        for rows, picks in by_source(shards):
            schema.inputs.check(rows.name, rows.x)
            kept = self._kept(len(rows), picks)
            place = np.cumsum(kept) - 1
            targets = schema.targets.encode(rows, picks, schema.dtype)
            xs.append(rows.x if kept.all() else rows.x[kept])
            ys.append(np.zeros((len(xs[-1]), *targets.shape[1:]), targets.dtype))
            ys[-1][place[picks]] = targets
            places[rows] = offset + place
            offset += len(xs[-1])
        self._x, self._y = xs[0] if len(xs) == 1 else np.concatenate(xs), np.concatenate(ys)
        self._order = np.concatenate([places[rows][picks] for rows, picks in shards])

    def _kept(self, count: int, picks: Index) -> Array:
        """The rows that the picked samples read; or all, where that spares a copy of most of the source."""
        opens, closes = (
            np.bincount(rows, minlength=count + 1) for rows in (picks - self._lags[0], picks + 1)
        )
        read = np.cumsum(opens - closes)[:count] > 0
        return read if read.mean() <= 0.5 else np.ones(count, bool)

    def take(self, owner: Index, row: Index) -> Batch:
        places = self._order[self._starts[owner] + row]
        lagged = places[..., None] - self._lags if self.schema.inputs.window else places - self._lags[0]
        x = self.schema.inputs.encode(self._x[lagged], self.schema.dtype)
        return torch.from_numpy(np.ascontiguousarray(x)), torch.from_numpy(self._y[places])


def _aligned(batches: torch.Tensor) -> tuple[torch.Tensor, ...]:
    """Kernels round by their operands' alignment, which must not depend on where a resumed run began."""
    count, values = len(batches), batches[0].numel()
    padded = batches.new_empty(count, values + -values % ALIGNMENT)
    return padded[:, :values].view(batches.shape).copy_(batches).unbind()
