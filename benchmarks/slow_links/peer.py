"""One host of Decent-DP in the race. It prints its seconds of training and the test accuracy of the mean.

python -m benchmarks.slow_links.peer DATA RANK STORE ENTRY
"""

import json
import sys
import time
from pathlib import Path

import torch
import torch.distributed as dist
from torch import nn

from benchmarks.namespaces import INTERFACE
from benchmarks.slow_links.entries import HOSTS, Entry, mnist
from benchmarks.speed import decent
from flower_dasa.tasks.architectures import LeNet


def main(data: Path, rank: int, store: str, entry: Entry) -> None:
    train, test = mnist(data)
    x, y = (torch.tensor(array[rank::HOSTS]) for array in (train.x, train.y))
    mean, spread = train.x[:10_000].mean(), train.x[:10_000].std()
    x = (x.float() - mean) / spread
    torch.set_num_threads(1)
    torch.manual_seed(0)
    lenet = LeNet(x.shape[1:], 10).to(memory_format=torch.channels_last)

    def cosine(optimizer: torch.optim.Optimizer) -> torch.optim.lr_scheduler.LRScheduler:
        return torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, entry.iterations)

    rate, momentum = entry.step * entry.alpha, 1 - entry.alpha
    model = decent.join(lenet, rank, HOSTS, store, INTERFACE, rate, momentum, lr_scheduler_fn=cosine)
    torch.manual_seed(rank)
    dist.barrier()
    began = time.perf_counter()
    for rows in torch.randint(len(y), (entry.iterations, entry.batch)):
        nn.functional.cross_entropy(model(x[rows]), y[rows]).backward()
    seconds = time.perf_counter() - began
    model.global_avg()
    with torch.no_grad():
        found = lenet((torch.tensor(test.x).float() - mean) / spread).argmax(1)
    print(seconds, (found.numpy() == test.y).mean())


if __name__ == "__main__":
    main(Path(sys.argv[1]), int(sys.argv[2]), sys.argv[3], Entry(*json.loads(sys.argv[4])))
