"""Each kind of model, from training to a `state_dict` that predicts what the run reported."""

import pytest
import torch
from torch.nn.functional import cross_entropy

import flower_dasa
from tests.models import zoo

# BatchNorm's running statistics need a few dozen updates before they describe the data.
SMALL = {"iterations": 40, "batch-size": 8, "algorithm.gamma": 0.3}
LARGE = {"iterations": 2, "batch-size": 4, "algorithm.gamma": 1e-3, "export": "average", "report.every": 2}


def train_and_check(name, out, settings, **arguments):
    model, x, y = zoo.example(name, rows=12)
    settings = {"network.agents": 2, "data.standardize": False} | settings
    summary = flower_dasa.train(model, (x, y), test=(x, y), settings=settings, out=out, **arguments).summary
    model.load_state_dict(torch.load(out / "model.pt", weights_only=True), strict=True)
    outputs = model.eval()(x.clone())
    assert cross_entropy(outputs, y).item() == pytest.approx(summary["test_loss"], rel=1e-4)
    assert (outputs.argmax(1) == y).double().mean().item() == pytest.approx(summary["test_accuracy"])
    return model


@pytest.mark.parametrize("name", [n for n in zoo.SMALL if n not in ("branching", "peeking")])
def test_small_models(name, tmp_path):
    train_and_check(name, tmp_path, SMALL)


@pytest.mark.parametrize(
    ("name", "engine"), [("resnet18", "processes"), ("mobilenet-v3", "local"), ("vgg16", "local")]
)
def test_torchvision_models(name, engine, tmp_path):
    before = next(zoo.example(name)[0].parameters())
    assert not torch.equal(next(train_and_check(name, tmp_path, LARGE, engine=engine).parameters()), before)


def test_a_run_starts_from_saved_weights(tmp_path):
    first = flower_dasa.train(iterations=200, out=tmp_path, export="average")
    second = flower_dasa.train(iterations=200, model={"weights": str(tmp_path / "model.pt")})
    assert second.summary["initial_objective"] == pytest.approx(first.summary["objective"], rel=1e-5)


@pytest.mark.parametrize("engine", ["local", "processes"])
def test_an_outcome_predicts_from_raw_rows(engine):
    x = 20 + 5 * torch.randn(400, 3, generator=torch.Generator().manual_seed(0))
    y = (x[:, 0] > 20).long()
    outcome = flower_dasa.train(
        torch.nn.Linear(3, 2), (x, y), iterations=300, engine=engine, network={"agents": 2}
    )
    assert (outcome.predict(x) == y.numpy()).mean() == pytest.approx(outcome.summary["train_accuracy"])
    assert outcome.summary["train_accuracy"] > 0.9


def test_a_model_may_take_no_arguments():
    _, x, y = zoo.example("mlp")
    outcome = flower_dasa.train(lambda: torch.nn.Linear(6, zoo.CLASSES), (x, y), iterations=50)
    assert outcome.summary["parameters"] == 7 * zoo.CLASSES
