"""The examples of docs/extending.md, run as they are printed."""

import re
from pathlib import Path

import numpy as np
import pytest

from flower_dasa import InputError, train
from tests.methods import naive

PAGE = (Path(__file__).parents[2] / "docs" / "extending.md").read_text(encoding="utf-8")
BLOCKS = re.findall(r"```python\n# (\w+)\.py\n(.*?)```\s+```toml\n(.*?)```", PAGE, re.DOTALL)
EXAMPLES = {module: (code, table) for module, code, table in BLOCKS}
LASSO, K, GAMMA = naive.Lasso(agents=3), 20, 0.05
W = np.array([[2, 1, 0], [1, 1, 1], [0, 1, 2]]) / 3


@pytest.fixture
def run(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)

    def run(module, engine="local", graph="path"):
        code, table = EXAMPLES[module]
        (tmp_path / f"{module}.py").write_text(code, encoding="utf-8")
        (tmp_path / "run.toml").write_text(table, encoding="utf-8")
        keys = LASSO.keys(K, 2) | {"algorithm.gamma": GAMMA} | ({"network.topology": graph} if graph else {})
        outcome = train(LASSO.model(), LASSO.data(), settings=tmp_path / "run.toml", engine=engine, **keys)
        return pytest.approx(naive.flat(outcome.state_dict), abs=1e-10)

    return run


def test_an_algorithm_in_under_forty_lines_runs_over_grpc(run):
    assert len(EXAMPLES["heavy_ball"][0].splitlines()) < 40
    x = LASSO.start()
    t = v = p = np.zeros_like(x)
    for k in range(K):
        v_next = LASSO.gradient(x, k, 2)
        t, v = W @ (t + v_next - v), v_next
        p = 0.5 * p + 0.5 * t
        x = W @ LASSO.prox(x - GAMMA * p, GAMMA)
    assert x.mean(axis=0) == run("heavy_ball", engine="processes")


def test_an_estimator(run):
    history = [0.0]

    def smoothed(x, k):
        history.append(0.8 * history[-1] + 0.2 * LASSO.gradient(x, k, 2))
        return history[-1]

    assert naive.prox_gt(LASSO, W, K, eta=lambda k: GAMMA, estimator=smoothed) == run("smoothed")


def test_a_regularizer(run):
    ridge = naive.Lasso(agents=3)
    ridge.prox = lambda x, step: x / (1 + step * LASSO.strength)
    assert naive.prox_dasa(ridge, W, K, gamma=GAMMA, batch=2) == run("ridge")


def test_a_topology(run):
    even = np.array([[1, 1, 0], [1, 1, 0], [0, 0, 2]]) / 2
    x = LASSO.start()
    z = np.zeros_like(x)
    for k in range(K):
        w, alpha = np.flip(even) if k % 2 else even, naive.cosine(0.1, K)(k)
        y, v = LASSO.prox(x - GAMMA * z, GAMMA), LASSO.gradient(x, k, 2)
        x, z = w @ (x + alpha * (y - x)), w @ (z + alpha * (v - z))
    assert x.mean(axis=0) == run("pairs", graph=None)


def test_a_transform(run):
    def clamped(x, k):
        return LASSO.gradient(x, k, 2).clip(-0.5, 0.5)

    assert naive.prox_dasa(LASSO, W, K, gamma=GAMMA, estimator=clamped) == run("clamped")


def test_a_schedule(run):
    assert naive.prox_dasa(LASSO, W, K, gamma=GAMMA, batch=2, alpha=lambda k: 0.1 * (1 - k / K)) == run(
        "linear"
    )


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ({"name": "prox_dasa"}, "Did you mean 'prox-dasa'"),
        ({"name": "absent:Method"}, "algorithm.name: cannot load"),
        ({"name": "builtins:object"}, "should be a flower_dasa.method.Algorithm"),
        ({"name": "math:pi"}, "should be a class or a function"),
        ({"name": "dsgd", "alpha": 0.5}, "algorithm.alpha: this key is not used by 'dsgd'"),
        ({"options": {"momentum": 0.5}}, "algorithm.options.momentum: this key is not used"),
        ({"alpha": 2.0}, "algorithm.alpha"),
        ({"schedule": "cosin"}, "algorithm.schedule"),
    ],
)
def test_a_mistake_is_named(table, message):
    with pytest.raises(InputError, match=message):
        train(LASSO.model(), LASSO.data(), settings=LASSO.keys(K), algorithm=table)


SLIPS = """
from flower_dasa import Algorithm, State
from flower_dasa.regularizers import Regularizer

class Returns(Algorithm):
    gamma = 0.1
    def init(self, x): return State(x=x)
    def step(self, state, k, agents): return State(x=state.x - agents.gradient(state.x, k))

class Packed(Returns):
    def step(self, state, k, agents): state.x = agents.mix(x=state.x)

class Counts(Returns):
    def init(self, x): return State(x=x, count=0)

class InPlace(Regularizer):
    def prox(self, x, step): x.clamp_(-1, 1)
    def value(self, x): return 0.0
"""


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"algorithm.name": "slips:Returns"}, "returns a new State"),
        ({"algorithm.name": "slips:Packed"}, "state.x a tuple, not a tensor: unpack it"),
        ({"algorithm.name": "slips:Counts"}, "state.count a int"),
        ({"regularizer.name": "slips:InPlace"}, "returns no tensor"),
        ({"algorithm.momentum": 0.5}, "own go in algorithm.options"),
    ],
)
def test_a_slip_in_a_plug_in_is_named(keys, message, tmp_path):
    (tmp_path / "slips.py").write_text(SLIPS)
    with pytest.raises(InputError, match=message):
        train(LASSO.model(), LASSO.data(), settings={"iterations": 2, "folder": tmp_path} | keys)
