"""x and z to both ring neighbours over bare gRPC streams, with no protocol and no mixing.

With STEPPING at 1, each process also takes a lone agent's step between rounds, which shows what the two cost
when they share the cores and their caches. With 0 there is no arithmetic.

python -m benchmarks.speed.grpc_floor CASE PROCESSES ITERATIONS STEPPING
"""

import multiprocessing
import os
import subprocess
import sys
import time as clock
from concurrent.futures import ThreadPoolExecutor
from queue import SimpleQueue

import grpc
import torch

from benchmarks.speed import ours
from benchmarks.speed.cases import CASES
from flower_dasa.runtime.block import Block

WARM_UP = 50


def _worker(
    rank: int, case: str, size: int, iterations: int, stepping: int, ports: list[int], barrier
) -> None:
    length = 2 * sum(parameter.nbytes for parameter in CASES[case].model().parameters())
    outboxes = {peer: SimpleQueue() for peer in {(rank + 1) % size, (rank - 1) % size}}
    handler = grpc.unary_stream_rpc_method_handler(lambda request, _: iter(outboxes[request[0]].get, None))
    server = grpc.server(
        ThreadPoolExecutor(2), [grpc.method_handlers_generic_handler("floor", {"read": handler})]
    )
    ports[rank] = server.add_insecure_port("127.0.0.1:0")
    server.start()
    barrier.wait()
    options = [("grpc.enable_http_proxy", 0), ("SingleThreadedUnaryStream", 1)]
    channels = [grpc.insecure_channel(f"127.0.0.1:{ports[peer]}", options) for peer in outboxes]
    streams = [channel.unary_stream("/floor/read")(bytes([rank]), timeout=300) for channel in channels]
    ends, step = [], Block.step

    def trade() -> None:
        payload = bytes(length)
        for outbox in outboxes.values():
            outbox.put(payload)
        for stream in streams:
            next(stream)
        ends.append(clock.perf_counter())

    if stepping:
        Block.step = lambda block, k: (step(block, k), trade())
        ours.time(case, 1, WARM_UP + iterations)
    else:
        for _ in range(WARM_UP + iterations):
            trade()
    if rank == 0:
        print((ends[-1] - ends[WARM_UP - 1]) / iterations, flush=True)
    barrier.wait()
    os._exit(0)


def time(case: str, processes: int, iterations: int, stepping: bool) -> tuple[float, float]:
    command = [sys.executable, "-m", __name__, case, str(processes), str(iterations), str(int(stepping))]
    return float(subprocess.check_output(command, timeout=600)), 0.0


if __name__ == "__main__":
    torch.set_num_threads(1)
    count, *rest = map(int, sys.argv[2:])
    forking = multiprocessing.get_context("fork")
    shared = (forking.Array("i", count), forking.Barrier(count))
    for number in range(count):
        forking.Process(target=_worker, args=(number, sys.argv[1], count, *rest, *shared)).start()
