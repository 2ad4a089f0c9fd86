"""What crosses a border in a round: a row for each agent, with its variables side by side."""

import math
import warnings
from collections.abc import Mapping
from typing import NamedTuple

import torch
from torch import Tensor

from flower_dasa.errors import DivergedError
from flower_dasa.gossip.frames import Payload, ProtocolError
from flower_dasa.mixing.cut import Border

# Tensors over received bytes are only ever read.
warnings.filterwarnings("ignore", "The given buffer is not writable", module=__name__)


class Parcel(NamedTuple):
    rows: Tensor
    payload: memoryview


def pack(borders: Mapping[int, Border], parts: list[Tensor], k: int) -> dict[int, Parcel]:
    """A new parcel for each neighbour. Those that need every row share one."""
    whole, parcels = None, {}
    for peer, border in borders.items():
        if border.ours is None:
            parcels[peer] = whole = whole or _parcel(parts, k)
        else:
            parcels[peer] = _parcel([part.index_select(0, border.ours) for part in parts], k)
    return parcels


def _parcel(parts: list[Tensor], k: int) -> Parcel:
    rows = check_ours(torch.cat(parts, 1), k)
    return Parcel(rows, rows.numpy(force=True).data.cast("B"))


def unpack(payload: Payload, count: int, like: Tensor) -> Tensor:
    """So many rows, each of which must be as one of `like` is."""
    if len(payload) != count * like.shape[1] * like.itemsize:
        raise ProtocolError("tensors of the wrong shape")
    rows = check_theirs(torch.frombuffer(payload, dtype=like.dtype)).view(count, -1)
    return rows if like.is_cpu else rows.to(like.device)


def split(rows: Tensor, like: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """Views of the variables in a parcel's rows."""
    return dict(zip(like, rows.split_with_sizes([x.shape[1] for x in like.values()], 1), strict=True))


def check_ours(x: Tensor, k: int) -> Tensor:
    if not _is_finite(x):
        raise DivergedError(f"training diverged at iteration {k}: the state is not finite (NaN)")
    return x


def check_theirs(x: Tensor) -> Tensor:
    if not _is_finite(x):
        raise ProtocolError("numbers that are not finite")
    return x


def _is_finite(x: Tensor) -> bool:
    """By the squared norm, which is one pass, and which overflows only for values that no run survives."""
    if not x.is_floating_point():
        return True
    values = x.flatten() if x.dim() > 1 else x
    return math.isfinite(values.dot(values).item())
