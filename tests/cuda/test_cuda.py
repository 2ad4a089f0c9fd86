"""A GPU against the CPU. These are skipped where there is none."""

from dataclasses import replace

import pytest
import torch

import flower_dasa
from flower_dasa import algorithms, randomness
from flower_dasa.runtime import session
from flower_dasa.runtime.block import Block
from tests.models import zoo
from tests.models.test_gradients import plain, task_for
from tests.runtime.test_resume import assert_same, job_for, stop_at

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")

VARIANTS = [
    *({"algorithm.name": name} for name in algorithms.BUILT_IN),
    *({"network.compression": code} for code in ("half", "4-bit", "sparse")),
    {"network": {"agents": 24, "topology": "path", "acceleration": "chebyshev", "rounds": 3}},
    {"regularizer": {"name": "group-lasso", "exempt": ["bias"]}},
    {"algorithm": {"clip": 1.0, "noise": 0.01}},
]


def train(name, device, keys=None, engine="local"):
    model, x, y = zoo.example(name, rows=80)
    settings = {"iterations": 30, "batch-size": 4, "dtype": "float64", "network.agents": 4}
    keys = {"export": "average", "device": device} | (keys or {})
    return flower_dasa.train(model.to(device), (x, y), settings=settings, engine=engine, **keys).state_dict


@pytest.mark.parametrize("name", zoo.SMALL)
def test_gradients_are_those_of_plain_autograd(name):
    model, x, y = zoo.example(name)
    task, points = task_for(model, x, y, 4, batch_size=4, device="cuda")
    for k in range(3):
        ours = task.gradient(points, k)
        for agent, (inputs, targets) in enumerate(zip(*task.data.draw(k, 4), strict=True)):
            seed = int(randomness.bits(0, "dropout", agent, k, 0))
            expected = plain(model, points[agent], inputs.cuda(), targets.cuda(), seed)[0]
            assert (ours[agent] - expected).norm() <= 1e-10 * expected.norm()


@pytest.mark.parametrize("keys", VARIANTS, ids=str)
def test_a_run_equals_the_cpus(keys):
    # A code that rounds the other way once changes the rest of a run.
    tolerance = 1e-2 if "network.compression" in keys else 1e-9
    torch.testing.assert_close(train("mlp", "cuda", keys), train("mlp", "cpu", keys), atol=tolerance, rtol=0)


def test_processes_share_a_gpu():
    ours = train("lenet", "cuda", engine="processes")
    torch.testing.assert_close(ours, train("lenet", "cpu"), atol=1e-9, rtol=0)


@pytest.mark.parametrize("keys", VARIANTS, ids=str)
def test_no_step_waits_for_the_gpu_even_after_a_resume(keys, tmp_path, monkeypatch):
    step, steps = Block.step, []

    def strict(block, k):
        torch.cuda.set_sync_debug_mode("error" if k > 25 else "default")  # once every path is tried
        try:
            step(block, k)
        finally:
            torch.cuda.set_sync_debug_mode("default")
        steps.append(block.state.x.device.type)

    monkeypatch.setattr(Block, "step", strict)
    job = job_for(tmp_path, **keys, device="cuda")
    session.run(replace(job, until=1))
    session.run(job)
    assert steps == ["cuda"] * 60


@pytest.mark.parametrize("model", ["lenet", "batch-norm", "dropout"])
def test_a_resumed_run_has_the_same_bits(model, tmp_path):
    job = job_for(tmp_path, model, device="cuda")
    stop_at(job, 20)
    assert_same(session.run(job), job)
