"""Map-style data sets, whose items are read only when they are drawn."""

import random
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import torch
from torch.utils.data import Subset

from flower_dasa import plugins, randomness
from flower_dasa.config import Settings
from flower_dasa.errors import DasaError, InputError
from flower_dasa.tasks.data import samples
from flower_dasa.tasks.data.rows import Array, Batch, Index, Rows, Shard, as_array
from flower_dasa.tasks.data.samples import Sample
from flower_dasa.tasks.data.schema import Schema
from flower_dasa.tasks.data.store import Store

STATISTICS_ROWS = 2048
STATISTICS_VALUES = 2**24
LABEL_ROWS = 16_384
CHECKED_LABELS = 8
_generators = threading.RLock()


class Lazy:
    def __init__(self, name: str, dataset: Any, settings: Settings, limit: int | None) -> None:
        self.name, self._dataset, self._settings = name, dataset, settings
        self._length = len(dataset) if limit is None else min(len(dataset), limit)
        self._listed, self.classes = _listed_labels(dataset, samples.target_key(settings.data))
        if self._listed is not None and self._length and not self._items_have(self._listed):
            self._listed, self.classes = None, ()

    def __len__(self) -> int:
        return self._length

    def _items_have(self, labels: Array) -> bool:
        """Whether a few items bear out the listed labels, which `__getitem__` is free to transform."""
        picks = np.unique(np.linspace(0, self._length - 1, CHECKED_LABELS).astype(np.int64))
        found, listed = self._targets(picks).y, labels[picks]
        if found.size != listed.size:
            return False
        listed = listed.reshape(found.shape)
        if "f" in (found.dtype.kind, listed.dtype.kind) and "U" not in (found.dtype.kind, listed.dtype.kind):
            return np.allclose(found, listed, rtol=1e-6, atol=0)
        return bool(found.tolist() == listed.tolist())

    def items(self, picks: Index, seeds: Sequence[int] | None = None) -> Iterator[Sample]:
        """Each seed augments an equal run of the picks. Without any, an item always comes out the same."""
        seeds = randomness.bits(self._settings.seed, "item", picks).tolist() if seeds is None else seeds
        with _generators_restored():
            for seed, run in zip(seeds, picks.reshape(len(seeds), -1).tolist(), strict=True):
                torch.default_generator.manual_seed(seed)
                np.random.seed(seed % 2**32)
                random.seed(seed)
                yield from map(self._item, run)

    def _item(self, index: int) -> Sample:
        where = f"{self.name}, row {index}"
        try:
            item = self._dataset[index]
        except DasaError:
            raise
        except Exception as error:
            raise InputError(f"{where}: {plugins.describe(error)}") from error
        return samples.unpack(where, item, self._settings.data)

    def read(self, picks: Index, seeds: Sequence[int] | None = None) -> Rows:
        return self._named(samples.stack(self.name, list(self.items(picks, seeds)), picks))

    def labels(self, picks: Index, most: int | None = None) -> Rows:
        """Rows with targets alone. Where the data set doesn't list them, only the first `most` are read."""
        if self._listed is not None:
            y = self._listed[picks]
            return self._named(
                Rows(self.name, np.empty((len(y), 0)), y[:, 0] if y.shape[1:] == (1,) else y, picks)
            )
        return self._named(self._targets(picks[:most]))

    def _targets(self, picks: Index) -> Rows:
        return samples.stack(self.name, [(np.zeros(1, bool), y) for _, y in self.items(picks)], picks)

    def _named(self, rows: Rows) -> Rows:
        """Two devices' data sets may number the same classes differently, so they are matched by name."""
        if not self.classes or rows.y.dtype.kind not in "iu":
            return rows
        if (unnamed := (rows.y < 0) | (rows.y >= len(self.classes))).any():
            raise InputError(
                f"{rows.where(int(unnamed.argmax()))}: its label is not one of the data set's classes"
            )
        return replace(rows, y=np.array(self.classes)[rows.y], classes=self.classes)


class LazyShard(NamedTuple):
    source: Lazy
    picks: Index

    def previews(self, agents: int) -> tuple[Shard, Shard]:
        """A bounded share of the inputs, and of the targets, for the agents to agree on."""
        values = self.source.read(self.picks[:1]).x.size
        count = max(4, min(STATISTICS_ROWS, STATISTICS_VALUES // values) // agents)
        inputs = self.source.read(self.picks[:count])
        targets = self.source.labels(self.picks, max(64, LABEL_ROWS // agents))
        return Shard(inputs, np.arange(len(inputs))), Shard(targets, np.arange(len(targets)))


class LazyStore(Store):
    most_ahead = 32

    def __init__(self, shards: Sequence[LazyShard], agents: Sequence[int], schema: Schema, seed: int) -> None:
        super().__init__([len(shard.picks) for shard in shards], agents, schema, seed)
        self._shards = shards
        for position, (source, picks) in enumerate(shards):
            self._read(position, np.arange(1))
            labels = source.labels(picks, 1)
            schema.targets.encode(labels, np.arange(len(labels)), schema.dtype)

    def take(self, owner: Index, row: Index) -> Batch:
        starts = np.flatnonzero(np.diff(owner, prepend=-1))
        x, y = zip(*map(self._read, owner[starts], np.split(row, starts[1:])), strict=True)
        return torch.cat(x), torch.cat(y)

    def batches(self, iterations: Index, rows: Index) -> Batch:
        seeds = randomness.bits(self.seed, "augmentation", self.agents[:, None], iterations).tolist()
        parts = [
            self._read(position, rows[:, position].ravel(), seeds[position]) for position in range(len(seeds))
        ]
        x, y = (
            torch.stack(part).unflatten(1, (len(rows), -1)).transpose(0, 1)
            for part in zip(*parts, strict=True)
        )
        return x, y

    def _read(self, position: int, rows: Index, seeds: Sequence[int] | None = None) -> Batch:
        source, picks = self._shards[position]
        return self.encode(source.read(picks[rows], seeds))


@contextmanager
def _generators_restored() -> Iterator[None]:
    """Transforms draw from the global generators, which are the caller's."""
    with _generators:
        states = torch.get_rng_state(), np.random.get_state(), random.getstate()
        try:
            yield
        finally:
            torch.set_rng_state(states[0])
            np.random.set_state(states[1])
            random.setstate(states[2])


def _listed_labels(dataset: Any, key: str) -> tuple[Array | None, tuple[str, ...]]:
    """Every label and the classes' names, where torchvision or Hugging Face keep them beside the items."""
    if isinstance(dataset, Subset):
        labels, names = _listed_labels(dataset.dataset, key)
        return None if labels is None else labels[np.asarray(dataset.indices)], names
    if hasattr(dataset, "with_format") and key in dataset.column_names:
        labels = (
            as_array(key, list(dataset.with_format(None)[key]))
            if dataset.format["type"] != "custom"
            else None
        )
        return labels, tuple(getattr(dataset.features[key], "names", ()))
    if getattr(dataset, "target_transform", None) or not hasattr(dataset, "targets"):
        return None, ()
    try:
        labels = as_array("targets", dataset.targets)
    except InputError:
        return None, ()
    if labels.shape[:1] != (len(dataset),):
        return None, ()
    numbers = getattr(dataset, "class_to_idx", {})
    in_order = list(numbers.values()) == list(range(len(numbers)))
    return labels, tuple(map(str, numbers)) if in_order else ()
