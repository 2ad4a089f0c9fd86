"""Every path of the oracle, against plain autograd on a copy of the model for each agent."""

import copy
import threading

import pytest
import torch
from torch.nn.functional import cross_entropy
from torch.nn.utils import parameters_to_vector, vector_to_parameters

from flower_dasa import config, randomness, tally
from flower_dasa.errors import InputError
from flower_dasa.tasks import data, oracle
from flower_dasa.tasks.given import Given
from flower_dasa.tasks.task import Task
from tests.models import zoo


def task_for(model, x, y, agents, loss=None, **keys):
    settings = config.parse({"dtype": "float64", "network.agents": agents, "data.standardize": False}, keys)
    given = Given(model, loss, (x, y))
    task = Task(settings, given, data.load(settings, given, range(agents), tally.alone))
    return task, task.x0 + 0.01 * torch.randn(agents, len(task.x0)).to(task.x0)


def plain(model, row, inputs, targets, seed=0, loss=cross_entropy):
    """The gradient, and the model after the forward pass."""
    model = copy.deepcopy(model).to(row)
    trainable = [parameter for parameter in model.parameters() if parameter.requires_grad]
    vector_to_parameters(row.clone(), trainable)
    torch.manual_seed(seed)
    gradients = torch.autograd.grad(loss(model(inputs.clone()), targets), trainable, materialize_grads=True)
    return parameters_to_vector(gradient.contiguous() for gradient in gradients), model


def check(name, agents, rows, dtype="float64", tolerance=1e-10, iterations=3):
    model, x, y = zoo.example(name)
    task, points = task_for(model, x, y, agents, batch_size=rows, dtype=dtype)
    for k in range(iterations):
        ours = task.gradient(points, k)
        for agent, (inputs, targets) in enumerate(zip(*task.data.draw(k, rows), strict=True)):
            seed = int(randomness.bits(0, "dropout", agent, k, 0))
            expected = plain(model, points[agent], inputs, targets, seed)[0]
            assert (ours[agent] - expected).norm() <= tolerance * expected.norm()
    return task


@pytest.mark.parametrize(("agents", "rows"), [(1, 1), (4, 2), (1, 9), (2, 8)])
@pytest.mark.parametrize("name", zoo.SMALL)
def test_small_models(name, agents, rows):
    check(name, agents, rows)


@pytest.mark.parametrize("name", zoo.LARGE)
def test_torchvision_models(name):
    check(name, 1, 4, "float32", 1e-4, iterations=1)


@pytest.mark.parametrize("name", ["mlp", "lenet", "viewing", "batch-norm", "dropout", "embedding", "odd"])
def test_ordinary_models_are_replayed_without_calling_them(name):
    task = check(name, 4, 2, "float32", 1e-4)
    task.flat.model.forward = None
    assert task.gradient(task.x0.repeat(4, 1), 0).any()


def test_a_model_with_python_state_or_randomness_is_called_every_time():
    _, x, y = zoo.example("mlp")
    task, points = task_for(zoo.Counting(6, 3), x, y, 4)
    before = task.flat.model.calls
    task.gradient(points, 0)
    assert task.flat.model.calls == before + 4
    task, points = task_for(zoo.Coin(6, 3), x[:3], y[:3], 1, batch_size="full")
    sizes = [float(task.gradient(points, k).norm()) for k in range(20)]
    assert len(set(sizes)) == 2
    assert sizes == [float(task.gradient(points, k).norm()) for k in range(20)]


def test_many_agents_go_in_several_calls():
    model, x, y = zoo.example("lenet", rows=100)
    task, points = task_for(model, x, y, 97)
    ours, (inputs, targets) = task.gradient(points, 0), task.data.draw(0, 1)
    for agent in (0, 50, 96):
        assert torch.allclose(ours[agent], plain(model, points[agent], inputs[agent], targets[agent])[0])


@pytest.mark.parametrize("at_a_time", [3, 100])
def test_full_batches_of_unequal_shards_with_a_users_loss(at_a_time):
    def loss(outputs, targets):
        return (outputs.softmax(1).gather(1, targets[:, None]) - 1).square().mean()

    model, x, y = zoo.example("mlp", rows=31)
    task, points = task_for(model, x, y, 4, loss, batch_size="full")
    task.rows = at_a_time
    ours = task.gradient(points, 0)
    for agent, size in enumerate(task.data.sizes):
        assert torch.allclose(
            ours[agent], plain(model, points[agent], *task.data.rows(agent, 0, size), loss=loss)[0]
        )
    assert task.evaluations == 31


def test_two_points_share_a_dropout_mask_and_update_batch_norm_once():
    task, points = task_for(*zoo.example("dropout"), 2, batch_size=4)
    assert torch.equal(*task.gradients(points, points.clone(), 0))
    model, x, y = zoo.example("batch-norm")
    task, points = task_for(model, x, y, 4, batch_size=4)
    task.gradients(points, 2 * points, 0)
    for agent, batch in enumerate(zip(*task.data.draw(0, 4), strict=True)):
        for name, buffer in plain(model, points[agent], *batch)[1].named_buffers():
            assert torch.allclose(task.buffers[name][agent], buffer)


def test_only_trainable_parameters_are_state_and_tied_ones_once():
    assert len(task_for(*zoo.example("odd"), 1)[0].x0) == (36 + 6) + 6 + (36 + 6)


def test_the_callers_generator_is_left_alone():
    model, x, y = zoo.example("dropout")
    task, points = task_for(model, x, y, 2)
    before = torch.get_rng_state()
    task.gradient(points, 0)
    assert torch.equal(before, torch.get_rng_state())


def test_batch_norm_at_one_row_is_explained():
    _, x, y = zoo.example("mlp")
    task, points = task_for(zoo.pooled(torch.nn.BatchNorm1d(6), width=6), x, y, 2)
    with pytest.raises(InputError, match="batch-size"):
        task.gradient(points, 0)


@pytest.mark.parametrize(("name", "rows"), [("lenet", 64), ("lstm", 64), ("batch-norm", 64)])
def test_agents_shared_among_threads(name, rows, monkeypatch):
    monkeypatch.setattr(oracle, "CACHE_BYTES", 0)
    monkeypatch.setattr(oracle, "THREAD_BYTES", 0)
    monkeypatch.setattr(torch, "get_num_threads", lambda: 3)
    task = check(name, 5, rows)
    assert any(thread.name.startswith("gradient") for thread in threading.enumerate())
    assert task.evaluations == 3 * 5 * rows
