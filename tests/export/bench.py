"""A model, its data and a regularizer, as one block or as several, at a point that a test chooses."""

import threading
from concurrent.futures import ThreadPoolExecutor
from functools import reduce as fold

import numpy as np
import torch

from flower_dasa import config, regularizers
from flower_dasa.export.measures import Judge, Point
from flower_dasa.export.sparsify import sparsify
from flower_dasa.packing import pack, unpack
from flower_dasa.tally import alone, merge
from flower_dasa.tasks.data import load
from flower_dasa.tasks.given import Given
from flower_dasa.tasks.task import Task

KEYS = {"dtype": "float64", "model.name": "linear", "data.standardize": False, "network.agents": 4}
GAMMA = 0.1


def judge(train, test=None, keys=None, model=None, agents=None, reduce=alone):
    settings, given = config.parse(KEYS, keys or {}), Given(model=model, train=train, test=test)
    task = Task(settings, given, load(settings, given, agents or range(settings.network.size), reduce))
    return Judge(task, regularizers.build(settings, task.shapes, task.x0), GAMMA, reduce)


def point(judge, *parts, agents=4):
    x = torch.tensor(np.concatenate([np.ravel(part) for part in parts])).to(judge.task.x0)
    return Point(x, {}, 0.0, list(range(agents)))


def export(judge, *parts):
    """The assessments before and after."""
    before = judge.assess("mean", point(judge, *parts))
    return before, sparsify(judge, before) or before


def in_blocks(blocks, work):
    """`work(agents, reduce)` of each block, with tallies that pass through their form on the wire."""
    barrier, sent = threading.Barrier(len(blocks), timeout=120), {}

    def run(index):
        def reduce(name, contribute):
            sent[name, index] = pack(contribute())
            barrier.wait()
            return fold(merge, [unpack(sent[name, other]) for other in range(len(blocks))])

        try:
            return work(blocks[index], reduce)
        except Exception:
            barrier.abort()
            raise

    with ThreadPoolExecutor(len(blocks)) as pool:
        return list(pool.map(run, range(len(blocks))))
