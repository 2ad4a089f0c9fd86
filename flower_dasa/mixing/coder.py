"""Calls the variables' codecs: like variables share a call, and a large block goes a slab at a time."""

from collections import defaultdict
from collections.abc import Collection, Iterator

import torch
from torch import Tensor

from flower_dasa import scratch
from flower_dasa.algorithms.steps import slabs
from flower_dasa.mixing.codecs import Codec, choose
from flower_dasa.mixing.exchange import Variables


class Coder:
    def __init__(self, variables: Variables, trackers: Collection[str], compression: str) -> None:
        self.codecs = {name: choose(compression, name in trackers) for name in variables}
        self._alike: defaultdict[tuple[Codec, int], list[str]] = defaultdict(list)
        for name, x in variables.items():
            self._alike[self.codecs[name], x.shape[1]].append(name)

    def encode(self, variables: Variables, replicas: Variables) -> Variables:
        codes: dict[str, list[Tensor]] = {name: [] for name in self.codecs}
        for (codec, _), names in self._alike.items():
            for new, old in _slabs(names, variables, replicas):
                code = codec.encode(_join(list(map(torch.sub, new, old))))
                for name, own in zip(names, code.chunk(len(names)), strict=True):
                    codes[name].append(own)
        return {name: _join(parts) for name, parts in codes.items()}

    def apply(self, codes: Variables, replicas: Variables) -> Variables:
        """Moves the replicas on, and returns the estimates x̂, which are only to be read."""
        estimates = {
            name: replicas[name] if codec.uptake == 1 else scratch.empty(replicas[name].shape, replicas[name])
            for name, codec in self.codecs.items()
        }
        for (codec, width), names in self._alike.items():
            for olds, outs, own in _slabs(names, replicas, estimates, codes):
                differences = codec.decode(_join(own), width).chunk(len(names))
                for old, out, difference in zip(olds, outs, differences, strict=True):
                    torch.add(old, difference, out=out)
                    if codec.uptake < 1:
                        # In two steps, which round alike on processors with and without a fused multiply-add.
                        old.add_(difference.mul_(codec.uptake))
        return estimates


def _slabs(names: list[str], *tables: Variables) -> Iterator[list[list[Tensor]]]:
    """For a few rows at a time, each table's named variables."""
    for slab in slabs(*(table[name] for table in tables for name in names)):
        yield [list(slab[start : start + len(names)]) for start in range(0, len(slab), len(names))]


def _join(parts: list[Tensor]) -> Tensor:
    return torch.cat(parts) if len(parts) > 1 else parts[0]
