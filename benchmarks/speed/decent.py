"""Decent-DP on gloo: its one-peer ring, fused momentum SGD, and one thread a process.

python -m benchmarks.speed.decent CASE PROCESSES ITERATIONS
"""

import os
import subprocess
import sys
import tempfile
import time as clock

import torch
import torch.distributed as dist
from torch import nn

from benchmarks.speed.cases import CASES


def join(
    model: nn.Module,
    rank: int,
    size: int,
    store: str,
    interface: str,
    rate: float,
    momentum: float,
    **wrapper,
) -> nn.Module:
    """`model`, wrapped so that `backward` also steps and gossips."""
    from decent_dp.ddp import DecentralizedDataParallel
    from loguru import logger

    logger.remove()
    os.environ |= {"GLOO_SOCKET_IFNAME": interface, "LOCAL_WORLD_SIZE": str(size)}
    dist.init_process_group("gloo", f"file://{store}", rank=rank, world_size=size)

    def optimizer(named: list) -> torch.optim.Optimizer:
        return torch.optim.SGD([parameter for _, parameter in named], rate, momentum, fused=True)

    return DecentralizedDataParallel(model, optimizer, topology="ring", **wrapper)


def _worker(case: str, rank: int, size: int, iterations: int, store: str) -> None:
    (x, y), batch = CASES[case].data(), CASES[case].batch
    batches = list(zip(x.split(batch), y.split(batch), strict=True))
    model = join(CASES[case].model(), rank, size, store, "lo", 0.002, 0.9)
    for k in range(-20, iterations):
        if k == 0:
            dist.barrier()
            began = clock.time()
        inputs, targets = batches[(k * size + rank) % len(batches)]
        nn.functional.cross_entropy(model(inputs), targets).backward()
    dist.barrier()
    if rank == 0:
        print((clock.time() - began) / iterations, began, flush=True)


def time(case: str, processes: int, iterations: int) -> tuple[float, float]:
    """Seconds an iteration, and of set-up."""
    began = clock.time()
    command = [sys.executable, "-m", __name__, case, str(processes), str(iterations)]
    each, ready = map(float, subprocess.check_output(command, timeout=600).split()[-2:])
    return each, ready - began


if __name__ == "__main__":
    import decent_dp.ddp  # noqa: F401  (once, before forking, as our own engine loads its code)
    import torch._dynamo

    torch.set_num_threads(1)
    count = int(sys.argv[2])
    with tempfile.TemporaryDirectory() as folder:
        for number in range(count):
            if not os.fork():
                _worker(sys.argv[1], number, count, int(sys.argv[3]), f"{folder}/store")
                os._exit(0)
        for _ in range(count):
            os.wait()
