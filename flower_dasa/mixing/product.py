"""Multiplying by a piece of W, in whichever form is fastest for its shape."""

from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from flower_dasa import scratch

_SUM = 0
_DENSE_UP_TO, _ON_LONG_ROWS, _LONG = 8, 2, 2048
"""A dense product wins while it does at most so many times the arithmetic."""
_SLAB_BYTES, _FEWEST_ROWS = 2**22, 8
"""torch's sparse product can't write into given memory, so it makes a cache-sized slab at a time."""


class _Slab(NamedTuple):
    """Some rows of a sparse matrix."""

    columns: Tensor
    starts: Tensor
    weights: Tensor

    def times(self, x: Tensor) -> Tensor:
        return torch.embedding_bag(x, self.columns, self.starts, False, _SUM, False, self.weights)[0]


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
        self._rows, self._dense = shape[0], None
        waste = _ON_LONG_ROWS if like.is_cpu and like.shape[-1] > _LONG else _DENSE_UP_TO
        if shape[0] * shape[1] <= waste * len(weights):
            dense = np.zeros(shape)
            np.add.at(dense, (rows, columns), weights)
            self._dense = torch.from_numpy(dense).to(like)
        else:
            order = np.argsort(rows, kind="stable")
            starts = np.searchsorted(rows[order], np.arange(shape[0] + 1))
            self._height = max(_FEWEST_ROWS, _SLAB_BYTES // like.nbytes) if like.is_cpu else shape[0]
            self._slabs = []
            for top in range(0, shape[0], self._height):
                own = starts[top : top + self._height + 1]
                entries = order[own[0] : own[-1]]
                self._slabs.append(
                    _Slab(
                        torch.from_numpy(columns[entries]).to(like.device),
                        torch.from_numpy(own[:-1] - own[0]).to(like.device),
                        torch.from_numpy(weights[entries]).to(like),
                    )
                )

    def times(self, x: Tensor) -> Tensor:
        if self._dense is not None and self._scalar is not None:
            return x * self._dense
        if self._dense is None and len(self._slabs) == 1:
            return self._slabs[0].times(x)
        out = scratch.empty((self._rows, x.shape[1]), x)
        if self._dense is not None:
            return torch.mm(self._dense, x, out=out)
        for rows, slab in zip(out.split(self._height), self._slabs, strict=True):
            rows.copy_(slab.times(x))
        return out

    def add_to(self, out: Tensor, x: Tensor, scale: float = 1.0) -> None:
        if self._scalar is not None:
            out.add_(x, alpha=scale * self._scalar)
        elif self._dense is not None:
            out.addmm_(self._dense, x, alpha=scale)
        else:
            out.add_(self.times(x), alpha=scale)
