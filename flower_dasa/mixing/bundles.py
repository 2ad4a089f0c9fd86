"""Work of the right size for a codec: a device's variables all at once, a large block's a slab at a time."""

from collections.abc import Collection, Iterable, Mapping
from typing import NamedTuple

import torch
from torch import Tensor

from flower_dasa import scratch
from flower_dasa.algorithms.steps import slabs
from flower_dasa.mixing.codecs import Codec, choose


class Bundle(NamedTuple):
    """Variables of one width and one codec, which lie side by side."""

    codec: Codec
    width: int
    names: list[str]

    def join(self, variables: Mapping[str, Tensor]) -> Tensor:
        parts = [variables[name] for name in self.names]
        return torch.cat(parts, 1) if len(parts) > 1 else parts[0].contiguous()

    def part(self, joined: Tensor) -> Iterable[tuple[str, Tensor]]:
        return zip(self.names, joined.split(self.width, 1), strict=True)

    def encode(self, x: Tensor, replica: Tensor) -> Tensor:
        codes = [self.codec.encode((new - old).view(-1, self.width)) for new, old in slabs(x, replica)]
        return (torch.cat(codes) if len(codes) > 1 else codes[0]).view(len(x), -1)

    def apply(self, code: Tensor, replica: Tensor) -> Tensor:
        """Moves the replica on, and returns the estimate of what it replicates, which is only to be read."""
        rows, uptake = replica.view(-1, self.width), self.codec.uptake
        estimate = rows if uptake == 1 else scratch.empty(rows.shape, rows)
        for old, out, own in slabs(rows, estimate, code.reshape(len(rows), -1)):
            difference = self.codec.decode(own, self.width)
            torch.add(old, difference, out=out)
            if uptake < 1:
                old.add_(difference, alpha=uptake)
        return estimate.view(replica.shape)


def bundle_up(
    variables: Mapping[str, Tensor], trackers: Collection[str], compression: str
) -> dict[str, Bundle]:
    """By their names, with spaces between. A tracker is alone, since its flows are kept under its name."""
    alike: dict[object, Bundle] = {}
    for name, x in variables.items():
        alone = name in trackers or len(x) > 1
        fresh = Bundle(choose(compression, name in trackers), x.shape[1], [])
        alike.setdefault(name if alone else fresh.width, fresh).names.append(name)
    return {" ".join(bundle.names): bundle for bundle in alike.values()}
