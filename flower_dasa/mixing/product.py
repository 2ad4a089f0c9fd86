"""Multiplying by a piece of W, in whichever form is fastest for its shape."""

from abc import ABC, abstractmethod
from itertools import pairwise

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from flower_dasa import scratch

Indices = NDArray[np.int64]
Weights = NDArray[np.float64]

_DENSE_UP_TO, _ON_LONG_ROWS, _LONG = 8, 2, 2048
"""A dense product wins while it does at most so many times the arithmetic."""
_SLAB_BYTES = 2**22
_SUM = 0


class Product(ABC):
    @abstractmethod
    def times(self, x: Tensor) -> Tensor: ...

    def add_to(self, out: Tensor, x: Tensor, scale: float = 1.0) -> None:
        out.add_(self.times(x), alpha=scale)


def product(
    rows: Indices, columns: Indices, weights: Weights, shape: tuple[int, int], like: Tensor
) -> Product:
    """The matrix whose entry (rows[e], columns[e]) is weights[e], summed over repeats."""
    if shape == (1, 1):
        return _Scalar(float(weights.sum()), like)
    waste = _ON_LONG_ROWS if like.is_cpu and like.shape[-1] > _LONG else _DENSE_UP_TO
    if shape[0] * shape[1] <= waste * len(weights):
        dense = np.zeros(shape)
        np.add.at(dense, (rows, columns), weights)
        return _Dense(torch.from_numpy(dense).to(like))
    order = np.argsort(rows, kind="stable")
    starts = np.searchsorted(rows[order], np.arange(shape[0] + 1))
    height = _SLAB_BYTES // like.nbytes if like.is_cpu else shape[0]
    if like.is_cpu and height < 4:
        return _ByRow(starts, columns[order], weights[order])
    return _BySlab(starts, columns[order], weights[order], height, like)


class _Scalar(Product):
    def __init__(self, weight: float, like: Tensor) -> None:
        self._weight, self._tensor = weight, like.new_tensor(weight)

    def times(self, x: Tensor) -> Tensor:
        return x * self._tensor

    def add_to(self, out: Tensor, x: Tensor, scale: float = 1.0) -> None:
        out.add_(x, alpha=scale * self._weight)


class _Dense(Product):
    def __init__(self, matrix: Tensor) -> None:
        self._matrix = matrix

    def times(self, x: Tensor) -> Tensor:
        return torch.mm(self._matrix, x, out=scratch.empty((self._matrix.shape[0], x.shape[1]), x))

    def add_to(self, out: Tensor, x: Tensor, scale: float = 1.0) -> None:
        out.addmm_(self._matrix, x, alpha=scale)


class _BySlab(Product):
    """torch's fastest sparse product can't write into given memory, so it makes a cacheful at a time."""

    def __init__(
        self, starts: Indices, columns: Indices, weights: Weights, height: int, like: Tensor
    ) -> None:
        self._rows, self._height = len(starts) - 1, height
        self._slabs = [
            (
                torch.from_numpy(columns[own[0] : own[-1]]).to(like.device),
                torch.from_numpy(own[:-1] - own[0]).to(like.device),
                torch.from_numpy(weights[own[0] : own[-1]]).to(like),
            )
            for own in (starts[top : top + height + 1] for top in range(0, self._rows, height))
        ]

    def times(self, x: Tensor) -> Tensor:
        slabs = (
            torch.embedding_bag(x, columns, starts, False, _SUM, False, weights)[0]
            for columns, starts, weights in self._slabs
        )
        if len(self._slabs) == 1:
            return next(slabs)
        out = scratch.empty((self._rows, x.shape[1]), x)
        for rows, slab in zip(out.split(self._height), slabs, strict=True):
            rows.copy_(slab)
        return out


class _ByRow(Product):
    """For rows so long that a call for each entry costs nothing."""

    def __init__(self, starts: Indices, columns: Indices, weights: Weights) -> None:
        entries = list(zip(columns.tolist(), weights.tolist(), strict=True))
        self._rows = [entries[start:end] or [(0, 0.0)] for start, end in pairwise(starts)]

    def times(self, x: Tensor) -> Tensor:
        out = scratch.empty((len(self._rows), x.shape[1]), x)
        for row, ((first, share), *rest) in zip(out, self._rows, strict=True):
            torch.mul(x[first], share, out=row)
            for column, weight in rest:
                row.add_(x[column], alpha=weight)
        return out
