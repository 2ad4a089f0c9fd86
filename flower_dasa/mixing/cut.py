"""One block's share of a weight matrix."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from flower_dasa.mixing.product import Indices, Product, product
from flower_dasa.topology import Edges, Topology


class Border(NamedTuple):
    """The edges between this block and another."""

    ours: Tensor | None
    """The rows here that the other block needs; None if it needs all."""
    rows: int
    theirs: int
    """How many rows this block sends, and how many the other does."""
    edges: int
    inflow: Product
    """w_ij, from its rows to `ours`."""
    weight: Product
    """Σ_j w_ij over these edges, on the diagonal."""

    def add_inflow(self, out: Tensor, theirs: Tensor, scale: float = 1.0) -> None:
        if self.ours is None:
            self.inflow.add_to(out, theirs, scale)
        else:
            out.index_add_(0, self.ours, self.inflow.times(theirs), alpha=scale)


class Cut:
    """W's rows for this block: `inside` as if every neighbour took part, plus a `Border` for each."""

    def __init__(
        self, edges: Edges, blocks: Sequence[Sequence[int]], me: int, size: int, like: Tensor
    ) -> None:
        owner, row = _places(blocks, size)
        i, j, w = np.r_[edges.i, edges.j], np.r_[edges.j, edges.i], np.r_[edges.w, edges.w]
        mine = owner[i] == me
        i, j, w = i[mine], j[mine], w[mine]
        self.size = count = len(blocks[me])
        every, within = np.arange(count), owner[j] == me
        diagonal = 1 - np.bincount(row[i], w, count)
        self.inner_edges = int(within.sum())
        self.inside = product(
            np.r_[every, row[i[within]]],
            np.r_[every, row[j[within]]],
            np.r_[diagonal, w[within]],
            (count, count),
            like,
        )
        self.borders: dict[int, Border] = {}
        for peer in sorted(set(owner[j].tolist()) - {me}):
            across = owner[j] == peer
            here, weights = row[i[across]], w[across]
            ours, receiver = np.unique(here, return_inverse=True)
            theirs, sender = np.unique(row[j[across]], return_inverse=True)
            rows = None if len(ours) == count else torch.from_numpy(ours).to(like.device)
            self.borders[peer] = Border(
                ours=rows,
                rows=len(ours),
                theirs=len(theirs),
                edges=len(weights),
                inflow=product(receiver, sender, weights, (len(ours), len(theirs)), like),
                weight=product(here, here, weights, (count, count), like),
            )


def _places(blocks: Sequence[Sequence[int]], size: int) -> tuple[Indices, Indices]:
    """Each agent's block, and its row there."""
    owner, row = np.full(size, -1), np.zeros(size, np.int64)
    for block, agents in enumerate(blocks):
        owner[list(agents)], row[list(agents)] = block, np.arange(len(agents))
    return owner, row


def neighbours(topology: Topology, blocks: Sequence[Sequence[int]], block: int) -> list[int]:
    """The blocks that share an edge with `block` at some time."""
    owner, _ = _places(blocks, topology.size)
    ends = [
        (owner[a], owner[b]) for edges in topology.period for a, b in ((edges.i, edges.j), (edges.j, edges.i))
    ]
    return sorted({peer for here, there in ends for peer in there[here == block].tolist()} - {block})


def always_linked(period: Sequence[Edges]) -> list[Edges]:
    """The same matrices, each with every edge of the period, at weight 0 where it was absent."""
    if len(period) == 1:
        return list(period)
    i, j = np.concatenate([edges.i for edges in period]), np.concatenate([edges.j for edges in period])
    pairs, position = np.unique(np.stack([i, j]), axis=1, return_inverse=True)
    positions = np.split(position.ravel(), np.cumsum([len(edges.w) for edges in period])[:-1])
    weights = [np.bincount(at, edges.w, pairs.shape[1]) for at, edges in zip(positions, period, strict=True)]
    return [Edges(pairs[0], pairs[1], w.astype(np.float64)) for w in weights]
