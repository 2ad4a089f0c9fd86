"""Lossy codes for differences. Each gives every row the same number of bytes, and draws nothing at random."""

from abc import ABC, abstractmethod

import torch
from torch import Tensor
from torch.nn.functional import pad

BLOCK = 256


class Codec(ABC):
    step: float
    """c: the share of a full gossip step that is safe on replicas this coarse."""

    @abstractmethod
    def encode(self, difference: Tensor) -> Tensor:
        """[rows, d] as uint8 [rows, size]."""

    @abstractmethod
    def add(self, code: Tensor, replica: Tensor) -> None:
        """Adds the difference that `code` stands for to `replica`."""


def _blocks(values: Tensor, size: int) -> Tensor:
    return pad(values, (0, -values.shape[1] % size)).reshape(len(values), -1, size)


def _join(scales: Tensor, digits: Tensor) -> Tensor:
    return torch.cat([scales.flatten(1).view(torch.uint8), digits.flatten(1).to(torch.uint8)], 1)


def _split(code: Tensor, scales: int) -> tuple[Tensor, Tensor]:
    head = code[:, : 2 * scales].flatten().clone().view(torch.bfloat16)
    return head.view(len(code), scales, 1).float(), code[:, 2 * scales :]


class Half(Codec):
    """bfloat16, which has float32's range: small differences don't vanish."""

    step = 1.0

    def encode(self, difference: Tensor) -> Tensor:
        return difference.bfloat16().view(torch.uint8)

    def add(self, code: Tensor, replica: Tensor) -> None:
        replica.add_(code.flatten().clone().view(torch.bfloat16).view(replica.shape))


class Levels(Codec):
    """Evenly spaced levels up to each block's largest value, as many to a byte as fit."""

    def __init__(self, levels: int, per_byte: int, step: float) -> None:
        self.step, self._top, self._per_byte = step, levels // 2, per_byte
        self._block = BLOCK - BLOCK % per_byte
        self._places = torch.tensor([float(levels**place) for place in range(per_byte)])
        self._values = (torch.arange(256.0)[:, None] // self._places % levels - self._top) / self._top

    def encode(self, difference: Tensor) -> Tensor:
        blocks = _blocks(difference.float(), self._block)
        scales = blocks.abs().amax(2, keepdim=True).bfloat16()
        digits = (
            blocks.mul_(self._top / scales.float().clamp_(min=1e-30)).round_().clamp_(-self._top, self._top)
        )
        places = self._places.to(blocks, non_blocking=True)
        return _join(scales, digits.add_(self._top).view(len(blocks), -1, self._per_byte) @ places)

    def add(self, code: Tensor, replica: Tensor) -> None:
        rows, d = replica.shape
        scales, digits = _split(code, -(-d // self._block))
        table = self._values.to(scales, non_blocking=True)
        values = table.index_select(0, digits.flatten().int()).view(rows, -1, self._block)
        replica.add_(values.mul_(scales).flatten(1)[:, :d])


class Largest(Codec):
    """One byte for the largest of every 16 values: which it is, its sign, and its size within a factor of √2.

    A group's members lie far apart, so the few large values of a small layer don't compete.
    """

    step = 0.15
    _GROUP, _SHARING = 16, 64

    def __init__(self) -> None:
        sizes = torch.cat([2 ** -torch.arange(7.0), torch.zeros(1)])
        self._values = torch.cat([sizes, -sizes])

    def encode(self, difference: Tensor) -> Tensor:
        groups = _blocks(difference.float(), self._GROUP * self._SHARING).view(
            len(difference), self._GROUP, -1
        )
        # A float's bits order as its size does, so the place can ride in the lowest four through a plain max.
        places = torch.arange(self._GROUP, dtype=torch.int32, device=groups.device)[:, None]
        best = groups.view(torch.int32).bitwise_and(0x7FFFFFF0).bitwise_or_(places).amax(1)
        place = best & 15
        chosen = groups.gather(1, place[:, None].long()).view(len(groups), -1, self._SHARING)
        sizes = chosen.abs()
        scales = sizes.amax(2, keepdim=True).bfloat16()
        halvings = sizes.div_(scales.float().clamp_(min=1e-30)).log2_().neg_().round_().clamp_(0, 7)
        return _join(scales, halvings.add_(chosen < 0, alpha=8).flatten(1).add_(place, alpha=16))

    def add(self, code: Tensor, replica: Tensor) -> None:
        rows, d = replica.shape
        scales, digits = _split(code, -(-d // (self._GROUP * self._SHARING)))
        digits, groups = digits.long(), digits.shape[1]
        table = self._values.to(scales, non_blocking=True)
        values = table.take(digits & 15).view(rows, -1, self._SHARING).mul_(scales)
        where = (digits >> 4).mul_(groups).add_(torch.arange(groups, device=code.device))
        replica.scatter_add_(1, where.clamp_(max=d - 1), values.flatten(1).to(replica.dtype))


_CODECS: dict[str, Codec] = {
    "half": Half(),
    "8-bit": Levels(255, 1, step=1.0),
    "4-bit": Levels(15, 2, step=1.0),
    "ternary": Levels(3, 5, step=0.5),
    "sparse": Largest(),
}


def choose(compression: str, tracker: bool) -> Codec:
    """`auto` is the coarsest code that takes a full gossip step, without which skewed data costs accuracy.

    A tracker is mostly fresh noise, which coarse codes fall behind on, so it gets a finer one.
    """
    if compression == "auto":
        return _CODECS["8-bit" if tracker else "4-bit"]
    return _CODECS[compression]
