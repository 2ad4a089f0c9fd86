"""Lossy codes for differences. Each gives every row the same number of bytes, and draws nothing at random."""

from abc import ABC, abstractmethod

import torch
from torch import Tensor
from torch.nn.functional import pad

BLOCK = 256


class Codec(ABC):
    step = 1.0
    """c: the share of a full gossip step that is safe with this code."""
    uptake = 1.0
    """β: the share of each difference that the replica keeps."""

    @abstractmethod
    def encode(self, difference: Tensor) -> Tensor:
        """[rows, d] as uint8 [rows, size]. It may overwrite `difference`."""

    @abstractmethod
    def decode(self, code: Tensor, d: int) -> Tensor:
        """The difference that `code` stands for."""


def _blocks(values: Tensor, size: int) -> Tensor:
    return pad(values, (0, -values.shape[1] % size)).reshape(len(values), -1, size)


def _join(scales: Tensor, digits: Tensor) -> Tensor:
    return torch.cat([scales.flatten(1).view(torch.uint8), digits.flatten(1).to(torch.uint8)], 1)


def _split(code: Tensor, scales: int) -> tuple[Tensor, Tensor]:
    head = code[:, : 2 * scales].flatten().clone().view(torch.bfloat16)
    return head.view(len(code), scales, 1).float(), code[:, 2 * scales :]


class Half(Codec):
    """bfloat16, which has float32's range: small differences don't vanish."""

    def encode(self, difference: Tensor) -> Tensor:
        return difference.bfloat16().view(torch.uint8)

    def decode(self, code: Tensor, d: int) -> Tensor:
        return code.flatten().clone().view(torch.bfloat16).view(-1, d)


class Levels(Codec):
    """Evenly spaced levels up to each block's largest value, as many to a byte as fit."""

    def __init__(self, levels: int, per_byte: int, step: float = 1.0) -> None:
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

    def decode(self, code: Tensor, d: int) -> Tensor:
        scales, digits = _split(code, -(-d // self._block))
        table = self._values.to(scales, non_blocking=True)
        values = table.index_select(0, digits.flatten().int()).view(len(code), -1, self._block)
        return values.mul_(scales).flatten(1)[:, :d]


class Largest(Codec):
    """One byte for the largest of each group of values: which it is, its sign and its rough size.

    A group's members lie far apart, so the few large values of a small layer don't compete. A member waits
    about `group` rounds for its turn, while gossip goes on pulling at its replica. A replica that took up the
    whole difference would then overshoot; one that takes 2/`group` of it bears a full gossip step.

    The leading bits of a float are its logarithm, so sizes are counted down from the largest exponent in
    each run of groups, which is that run's first byte.
    """

    _RUN = 32

    def __init__(self, group: int, mantissa: int) -> None:
        """There are at most 16 to a `group`, and a size keeps so many bits of its `mantissa`."""
        self.uptake = 2 / group
        self._group, self._sizes, self._mantissa = group, 128 // group, mantissa
        self._members = torch.arange(group, dtype=torch.int32)[:, None]
        # The middle of each size's range under an exponent of 0, and then zero for all that is smaller.
        middles = 0x40000000 - ((2 * torch.arange(self._sizes - 1, dtype=torch.int32) + 1) << 22 - mantissa)
        sizes = pad(middles.view(torch.float32), (0, 1))
        self._values = pad(torch.cat([sizes, -sizes]).repeat(group), (0, 256))[:256]
        self._places = (torch.arange(256) // (2 * self._sizes)).clamp(max=group - 1)

    def encode(self, difference: Tensor) -> Tensor:
        rows = len(difference)
        bits = _blocks(difference.float(), self._group * self._RUN).view(torch.int32)
        # Each value's place rides in its lowest four bits, through a plain max and min.
        members = self._members.to(bits.device, non_blocking=True)
        groups = bits.view(rows, self._group, -1).bitwise_and_(~15).bitwise_or_(members).view(torch.float32)
        most, least = groups.amax(1), groups.amin(1).neg_()
        best = torch.maximum(most, least).abs_().view(torch.int32).view(rows, -1, self._RUN)
        top = best.amax(2, keepdim=True).bitwise_or_(0x7FFFFF)
        digits = (top - best).bitwise_right_shift_(23 - self._mantissa).clamp_(max=self._sizes - 1)
        digits.add_(least.gt_(most).int().view(best.shape), alpha=self._sizes)
        digits.add_(best.bitwise_and_(15), alpha=2 * self._sizes)
        return torch.cat([top.bitwise_right_shift_(23), digits], 2).to(torch.uint8).flatten(1)

    def decode(self, code: Tensor, d: int) -> Tensor:
        rows = len(code)
        exponents, digits = code.int().view(rows, -1, 1 + self._RUN).split_with_sizes([1, self._RUN], 2)
        scales, digits = (exponents << 23).view(torch.float32), digits.flatten()
        values = self._values.to(code.device, non_blocking=True).index_select(0, digits)
        place = self._places.to(code.device, non_blocking=True).index_select(0, digits).view(rows, 1, -1)
        values = values.view(rows, -1, self._RUN).mul_(scales).view(place.shape)
        groups = values.new_zeros(rows, self._group, place.shape[2]).scatter_(1, place, values)
        return groups.flatten(1)[:, :d]


_CODECS: dict[str, Codec] = {
    "half": Half(),
    "8-bit": Levels(255, 1),
    "4-bit": Levels(15, 2),
    "ternary": Levels(3, 5, step=0.5),
    "auto": Largest(9, mantissa=1),
    "sparse": Largest(16, mantissa=0),
}


def choose(compression: str, tracker: bool) -> Codec:
    """A tracker is mostly fresh noise, which coarse codes fall behind on, so `auto` gives it a fine one."""
    return _CODECS["8-bit" if tracker and compression == "auto" else compression]
