"""What crosses a border in a round: a row for each agent, with its variables side by side."""

import math
import warnings
from collections.abc import Mapping, Sequence

import torch
from torch import Tensor

from flower_dasa.errors import DivergedError
from flower_dasa.gossip.frames import Payload, ProtocolError
from flower_dasa.mixing.cut import Border

# Tensors over received bytes are only ever read.
warnings.filterwarnings("ignore", "The given buffer is not writable", module=__name__)


def pack(borders: Mapping[int, Border], parts: Sequence[Tensor]) -> dict[int, Tensor]:
    """A new tensor for each neighbour. Those that need every row share one."""
    whole, parcels = None, {}
    for peer, border in borders.items():
        if border.ours is not None:
            parcels[peer] = torch.cat([part.index_select(0, border.ours) for part in parts], 1)
        else:
            parcels[peer] = whole = torch.cat(parts, 1) if whole is None else whole  # type: ignore[arg-type]
    return parcels


def to_bytes(parcel: Tensor) -> memoryview:
    return parcel.numpy(force=True).data.cast("B")


def unpack(payload: Payload, border: Border, like: Tensor) -> Tensor:
    """The neighbour's rows, each of which must be as one of `like` is."""
    if len(payload) != border.theirs * like.shape[1] * like.itemsize:
        raise ProtocolError("tensors of the wrong shape")
    rows = torch.frombuffer(payload, dtype=like.dtype).view(border.theirs, -1)
    return rows if like.is_cpu else rows.to(like.device)


def check_ours(rows: Tensor, k: int) -> Tensor:
    if not _is_finite(rows):
        raise DivergedError(f"training diverged at iteration {k}: the state is not finite (NaN)")
    return rows


def check_theirs(rows: Tensor) -> Tensor:
    if not _is_finite(rows):
        raise ProtocolError("numbers that are not finite")
    return rows


def _is_finite(x: Tensor) -> bool:
    """By the squared norm, which is one pass, and which overflows only for values that no run survives."""
    values = x.reshape(-1)
    return math.isfinite(values.dot(values).item())
