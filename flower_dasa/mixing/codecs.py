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
        """[rows, d] as uint8 [rows, size]."""

    @abstractmethod
    def decode(self, code: Tensor, d: int) -> Tensor:
        """The difference that `code` stands for."""

    def apply(self, code: Tensor, replica: Tensor) -> Tensor:
        """Moves the replica on, and returns the estimate of what it replicates, which is only to be read."""
        difference = self.decode(code, replica.shape[1])
        if self.uptake == 1:
            return replica.add_(difference)
        estimate = replica + difference
        replica.add_(difference, alpha=self.uptake)
        return estimate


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
    """One byte for the largest of each group of at most 16 values: which it is, its sign and its rough size.

    A group's members lie far apart, so the few large values of a small layer don't compete. A member waits
    about `group` rounds for its turn, while gossip goes on pulling at its replica. A replica that took up the
    whole difference would then overshoot; one that takes 2/`group` of it bears a full gossip step.
    """

    _SHARING = 64
    """How many groups share a scale."""

    def __init__(self, group: int) -> None:
        self.uptake = 2 / group
        self._group, self._sizes = group, 128 // group
        self._per_octave = self._sizes / 7
        sizes = pad(2 ** -(torch.arange(self._sizes - 1.0) / self._per_octave), (0, 1))
        self._values = pad(torch.cat([sizes, -sizes]).repeat(group), (0, 256))[:256]
        self._places = torch.arange(256).div(2 * self._sizes, rounding_mode="floor").clamp(max=group - 1)
        self._members = torch.arange(group, dtype=torch.int32)[:, None]

    def encode(self, difference: Tensor) -> Tensor:
        rows = len(difference)
        groups = _blocks(difference.float(), self._group * self._SHARING).view(rows, self._group, -1)
        # A float's bits order as its size does, so the place can ride in the lowest four through a plain max.
        members = self._members.to(groups.device, non_blocking=True)
        place = groups.view(torch.int32).bitwise_and(0x7FFFFFF0).bitwise_or_(members).amax(1, True) & 15
        chosen = groups.gather(1, place.long()).view(rows, -1, self._SHARING)
        sizes = chosen.abs()
        scales = sizes.amax(2, keepdim=True).bfloat16()
        digits = sizes.div_(scales.float().clamp_(min=1e-30)).log2_().mul_(-self._per_octave).round_()
        digits.clamp_(0, self._sizes - 1).add_(chosen < 0, alpha=self._sizes)
        return _join(scales, digits.add_(place.view(digits.shape), alpha=2 * self._sizes))

    def decode(self, code: Tensor, d: int) -> Tensor:
        rows = len(code)
        scales, digits = _split(code, -(-d // (self._group * self._SHARING)))
        digits = digits.flatten().int()
        values = self._values.to(scales, non_blocking=True).index_select(0, digits)
        place = self._places.to(code.device, non_blocking=True).index_select(0, digits).view(rows, 1, -1)
        values = values.view(rows, -1, self._SHARING).mul_(scales).view(place.shape)
        return (
            values.new_zeros(rows, self._group, place.shape[2]).scatter_(1, place, values).flatten(1)[:, :d]
        )


_CODECS: dict[str, Codec] = {
    "half": Half(),
    "8-bit": Levels(255, 1),
    "4-bit": Levels(15, 2),
    "ternary": Levels(3, 5, step=0.5),
    "auto": Largest(9),
    "sparse": Largest(16),
}


def choose(compression: str, tracker: bool) -> Codec:
    """A tracker is mostly fresh noise, which coarse codes fall behind on, so `auto` gives it a fine one."""
    return _CODECS["8-bit" if tracker and compression == "auto" else compression]
