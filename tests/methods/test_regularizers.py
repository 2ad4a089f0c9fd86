"""y = prox(x) exactly when (x − y)/step is a subgradient of Ψ at y."""

import math

import numpy as np
import pytest
import torch

from flower_dasa import InputError, config, regularizers, train
from tests.methods import naive

SHAPES = {
    "conv.weight": torch.Size([3, 2, 2]),
    "conv.bias": torch.Size([3]),
    "out.weight": torch.Size([2, 3]),
}
CONV, BIAS, OUT = np.arange(12).reshape(3, 2, 2), np.arange(12, 15), np.arange(15, 21).reshape(2, 3)
WEIGHTS = np.r_[0:12, 15:21]


def grouped(*groups):
    return lambda x: 0.4 * sum(math.sqrt(np.size(group)) * np.linalg.norm(x[group]) for group in groups)


def inside(holds):
    return lambda x: 0.0 if holds(x) else math.inf


CASES = {
    "l1": ({"strength": 0.4}, lambda x: 0.4 * abs(x).sum()),
    "l1 exempt": ({"strength": 0.4, "exempt": ["bias"]}, lambda x: 0.4 * abs(x[WEIGHTS]).sum()),
    "elastic-net": ({"strength": 0.4, "l2": 3.0}, lambda x: 0.4 * abs(x).sum() + 1.5 * x @ x),
    "group-lasso": ({"strength": 0.4}, grouped(*CONV, *BIAS, *OUT)),
    "group-lasso inputs": (
        {"strength": 0.4, "groups": "inputs"},
        grouped(*CONV.swapaxes(0, 1), *BIAS, *OUT.T),
    ),
    "group-lasso exempt": ({"strength": 0.4, "exempt": ["conv.b*"]}, grouped(*CONV, *OUT)),
    "box": ({"lower": -0.2, "upper": 0.5}, inside(lambda x: x.min() >= -0.2 and x.max() <= 0.5)),
    "non-negative": ({}, inside(lambda x: x.min() >= 0)),
    "l2-ball": ({"radius": 2.0}, inside(lambda x: x @ x <= 4 + 1e-12)),
    "l2-ball exempt": (
        {"radius": 2.0, "exempt": ["bias"]},
        inside(lambda x: sum(x[WEIGHTS] ** 2) <= 4 + 1e-12),
    ),
    "keep-zeros": ({}, inside(lambda x: not x[::3].any())),
    "keep-zeros exempt": ({"exempt": ["conv"]}, inside(lambda x: not x[15::3].any())),
    "none": ({}, lambda x: 0.0),
}


def build(**table):
    return regularizers.build(config.parse({"regularizer": table}), SHAPES, torch.arange(21.0).double() % 3)


@pytest.mark.parametrize("step", [0.1, 2.0])
@pytest.mark.parametrize("case", CASES)
def test_a_prox_meets_its_optimality_condition(case, step):
    keys, psi = CASES[case]
    regularizer, random = build(name=case.split()[0], **keys), np.random.default_rng(0)
    points = random.standard_normal((4, 21)) * [[0], [0.1], [1], [3]]
    for x, y in zip(points, regularizer.prox(torch.tensor(points), step).numpy(), strict=True):
        assert regularizer.value(torch.tensor(y)) == pytest.approx(psi(y))
        moves = np.vstack([np.eye(21), -np.eye(21), y, -y, x - y, y - x, random.standard_normal((20, 21))])
        nearby = y + np.vstack([1e-4 * moves, moves])
        # Projected too, so that a constraint is tried along its boundary.
        for z in (*nearby, *regularizer.project(torch.tensor(nearby)).numpy()):
            assert psi(z) >= psi(y) + (x - y) @ (z - y) / step - 1e-11


def test_export_ranks_a_group_as_one_and_keeps_what_is_exempt():
    x = torch.arange(21.0)
    sizes = build(name="group-lasso", exempt=["bias"]).magnitudes(x)
    assert sizes[:4].tolist() == pytest.approx([math.sqrt((0 + 1 + 4 + 9) / 4)] * 4)
    assert sizes[BIAS].isinf().all()
    assert build(strength=0.0).magnitudes(x).isinf().all()


@pytest.mark.parametrize("method", ["prox-dasa", "deepstorm"])
def test_a_model_that_starts_outside_its_constraint_ends_inside(method):
    lasso = naive.Lasso()
    keys = lasso.keys(30) | {"regularizer.strength": 0.0, "algorithm.name": method}
    outcome = train(lasso.model(), lasso.data(), settings=keys, regularizer={"name": "non-negative"})
    assert lasso.x0.min() < 0 <= naive.flat(outcome.state_dict).min()


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ({"name": "lasso"}, "regularizer.name: 'lasso' is unknown"),
        ({"radius": 1.0}, "regularizer.radius: this key is not used by 'l1'"),
        ({"name": "box", "strength": 0.5}, "regularizer.strength: this key is not used"),
        ({"name": "box", "lower": 2.0}, "regularizer.lower"),
        ({"exempt": ["bais"]}, "'bais' matches no parameter"),
        ({"exempt": ["*"]}, "covers every parameter"),
        ({"name": "builtins:object"}, "should be a flower_dasa.regularizers.Regularizer"),
    ],
)
def test_a_mistake_is_named(table, message):
    with pytest.raises(InputError, match=message):
        build(**table)


def test_a_polish_ends_at_least_squares_on_the_columns_that_the_lasso_kept(tmp_path):
    x = torch.randn(200, 6, generator=torch.Generator().manual_seed(0)).double()
    y = 2 * x[:, :1] - x[:, 1:2] + 0.1 * x[:, 2:].prod(1, keepdim=True)
    keys = {"iterations": 400, "batch-size": "full", "dtype": "float64", "data.standardize": False}
    keys |= {"network.agents": 2, "regularizer.strength": 0.5, "algorithm.schedule": "constant"}
    model = torch.nn.Linear(6, 1, bias=False)
    train(model, (x, y), settings=keys, out=tmp_path)
    keys |= {"model.weights": tmp_path / "model.pt", "regularizer.name": "keep-zeros"}
    expected = np.r_[np.linalg.lstsq(x[:, :2], y[:, 0], rcond=None)[0], np.zeros(4)]
    polished = naive.flat(train(model, (x, y), settings=keys).state_dict)
    assert polished == pytest.approx(expected, abs=1e-5)
    assert not polished[2:].any()
