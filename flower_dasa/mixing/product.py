"""Multiplying by a piece of W, in whichever form is fastest for its shape."""

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

_SUM = 0
_DENSE_UP_TO, _ON_LONG_ROWS, _LONG = 8, 2, 2048
"""A dense product wins while it does at most so many times the arithmetic."""


class Product:
    """The matrix of the given shape whose entry (rows[e], columns[e]) is weights[e], summed over repeats."""

    def __init__(
        self,
        rows: NDArray[np.int64],
        columns: NDArray[np.int64],
        weights: NDArray[np.float64],
        shape: tuple[int, int],
        like: Tensor,
    ) -> None:
        self._scalar = float(weights.sum()) if shape == (1, 1) else None
        self._dense = None
        waste = _ON_LONG_ROWS if like.is_cpu and like.shape[-1] > _LONG else _DENSE_UP_TO
        if shape[0] * shape[1] <= waste * len(weights):
            dense = np.zeros(shape)
            np.add.at(dense, (rows, columns), weights)
            self._dense = torch.from_numpy(dense).to(like)
        else:
            order = np.argsort(rows, kind="stable")
            self._columns = torch.from_numpy(columns[order]).to(like.device)
            self._weights = torch.from_numpy(weights[order]).to(like)
            self._starts = torch.from_numpy(np.searchsorted(rows[order], np.arange(shape[0]))).to(like.device)

    def times(self, x: Tensor) -> Tensor:
        if self._dense is None:
            return torch.embedding_bag(x, self._columns, self._starts, False, _SUM, False, self._weights)[0]
        return torch.mm(self._dense, x) if self._scalar is None else x * self._dense

    def add_to(self, out: Tensor, x: Tensor, scale: float = 1.0) -> None:
        if self._scalar is not None:
            out.add_(x, alpha=scale * self._scalar)
        elif self._dense is not None:
            out.addmm_(self._dense, x, alpha=scale)
        else:
            out.add_(self.times(x), alpha=scale)
