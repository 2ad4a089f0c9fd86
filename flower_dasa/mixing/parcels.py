"""What crosses a border in a round: a row for each agent, with its variables side by side."""

import warnings
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from flower_dasa.errors import DivergedError
from flower_dasa.gossip.frames import Payload, ProtocolError
from flower_dasa.mixing.cut import Border

# Tensors over received bytes are only ever read.
warnings.filterwarnings("ignore", "The given NumPy array is not writable", module=__name__)


class Parcel(NamedTuple):
    rows: Tensor
    array: NDArray[Any]
    """The same on the CPU, where NumPy's calls cost far less than torch's."""

    @property
    def payload(self) -> memoryview:
        return self.array.data.cast("B")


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
    rows = torch.cat(parts, 1)
    array = (rows if rows.is_cpu else rows.cpu()).numpy()
    if not np.isfinite(array).all():
        raise diverged(k)
    return Parcel(rows, array)


def diverged(k: int) -> DivergedError:
    return DivergedError(f"training diverged at iteration {k}: the state is not finite (NaN)")


def unpack(payload: Payload, border: Border, like: Parcel) -> Tensor:
    """The neighbour's rows, each of which must be as one of ours is."""
    if len(payload) != border.theirs * like.array.shape[1] * like.array.itemsize:
        raise ProtocolError("tensors of the wrong shape")
    array = np.frombuffer(payload, like.array.dtype).reshape(border.theirs, -1)
    if not np.isfinite(array).all():
        raise ProtocolError("numbers that are not finite")
    rows = torch.from_numpy(array)
    return rows if like.rows.is_cpu else rows.to(like.rows.device)


def split(rows: Tensor, like: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """Views of the variables in a parcel's rows."""
    return dict(zip(like, rows.split_with_sizes([x.shape[1] for x in like.values()], 1), strict=True))
