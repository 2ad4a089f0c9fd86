"""Shares a block's agents among threads, which small operators repay far better than sharing each of them."""

import math
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

import torch
from torch import Tensor

from flower_dasa.tasks.oracle import Batch, Oracle


class Crew:
    """Stands in for the oracle of a model that draws no random numbers. Each thread has a twin of it."""

    def __init__(self, oracle: Oracle, agents: int, threads: int) -> None:
        self._share = math.ceil(agents / threads)
        size = math.ceil(agents / self._share)
        self._oracles = [oracle, *(oracle.twin() for _ in range(size - 1))]
        self._threads = ThreadPoolExecutor(size, "gradient", _use_threads, (threads // size,))

    def __call__(self, out: Tensor, batch: Batch, seeds: Sequence[int] | None, replay: bool) -> Tensor:
        shares = zip(self._oracles, out.split(self._share), batch.split(self._share), strict=False)
        losses = [self._threads.submit(oracle, part, own, seeds, replay) for oracle, part, own in shares]
        return torch.stack([loss.result() for loss in losses]).sum()

    def prepare(self, agents: int, rows: int) -> None:
        for oracle in self._oracles:
            oracle.prepare(min(agents, self._share), rows)


def _use_threads(count: int) -> None:
    torch.get_num_threads()  # or torch would set this thread's count again, at its first operator
    torch.set_num_threads(count)
