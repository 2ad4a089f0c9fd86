"""Memory for the large tensors that every iteration makes anew.

The system takes a large block back as soon as it is freed, and faulting it in again costs more than the
arithmetic done on it. Here a block is lent out again once the last tensor over it is gone.
"""

import math
import weakref
from collections import defaultdict

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

LARGE = 2**20
_ALIGNMENT = 64
"""As torch's own, since kernels round by their operands' alignment."""

_spare: defaultdict[int, list[NDArray[np.uint8]]] = defaultdict(list)


def empty(shape: tuple[int, ...], like: Tensor) -> Tensor:
    size = math.prod(shape) * like.itemsize
    if size < LARGE or not like.is_cpu:
        return like.new_empty(shape)
    spare = _spare[size]
    try:
        memory = spare.pop()
    except IndexError:
        memory = np.empty(size + _ALIGNMENT, np.uint8)
    loan = memory[-memory.ctypes.data % _ALIGNMENT :][:size]
    weakref.finalize(loan, spare.append, memory)
    return torch.from_numpy(loan).view(like.dtype).view(shape)


def release() -> None:
    """Gives the spare blocks back to the system. Those now on loan follow, with the last of their size."""
    for size in list(_spare):
        _spare.pop(size, []).clear()
