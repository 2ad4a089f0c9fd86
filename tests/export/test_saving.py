import json
import shutil
import sys

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis.extra.numpy import array_shapes, arrays
from torch import nn

import flower_dasa
from flower_dasa import InputError
from flower_dasa.export import compact, saving

X = np.random.default_rng(0).normal(size=(120, 3)) * [1, 100, 1] + [0, 5000, 0]
Y = np.where(X[:, 1] > 5000, "wet", "dry")
QUICK = {"iterations": 100, "batch_size": 4, "network": {"agents": 2}, "report": {"every": 100}}
NETWORK = """
from torch import nn

def build(shape, outputs):
    return nn.Sequential(nn.Linear(shape[0], 8), nn.BatchNorm1d(8), nn.Dropout(0.1), nn.Linear(8, outputs))
"""


def same(left, right):
    torch.testing.assert_close(dict(left), dict(right), rtol=0, atol=0)


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    home = tmp_path_factory.mktemp("run")
    rows = "".join(f"{a},{b},{c},{label}\n" for (a, b, c), label in zip(X, Y, strict=True))
    (home / "log.csv").write_text(f"a,b,c,state\n{rows}")
    (home / "exported_network.py").write_text(NETWORK)
    data = {"train": "log.csv", "test": "log.csv", "target": "state"}
    model = {"name": "exported_network:build"}
    return home, flower_dasa.train(model, data, folder=str(home), out=home / "out", **QUICK)


def test_the_files_agree_and_predict_what_the_run_reported(finished):
    home, outcome = finished
    same(torch.load(home / "out/model.pt", weights_only=True), outcome.state_dict)
    same(compact.load_sparse(home / "out" / saving.SPARSE), outcome.state_dict)
    predictor = flower_dasa.load(home / "out")
    assert (predictor.predict(home / "log.csv") == Y).mean() == pytest.approx(
        outcome.summary["test_accuracy"]
    )
    assert predictor.predict([{"c": 0, "b": 5300, "a": 0}, {"a": 0, "b": 4700, "c": 0}]).tolist() == [
        "wet",
        "dry",
    ]


def test_three_files_are_enough_on_another_machine(finished, tmp_path, monkeypatch):
    home, outcome = finished
    for path in (home / "out" / saving.SPARSE, home / "exported_network.py"):
        shutil.copy(path, tmp_path)
    saved = json.loads(outcome.files[saving.INFERENCE]) | {"folder": str(tmp_path / "gone")}
    (tmp_path / saving.INFERENCE).write_text(json.dumps(saved))
    monkeypatch.setattr(sys, "path", [entry for entry in sys.path if entry != str(home)])
    monkeypatch.delitem(sys.modules, "exported_network")
    same(flower_dasa.load(tmp_path).model.state_dict(), outcome.state_dict)


def test_a_model_given_as_an_object_is_asked_for_and_left_alone(tmp_path):
    model = nn.Linear(3, 2)
    before = {name: tensor.clone() for name, tensor in model.state_dict().items()}
    flower_dasa.train(model, (X, Y), out=tmp_path, **QUICK)
    with pytest.raises(InputError, match="given as an object"):
        flower_dasa.load(tmp_path)
    with pytest.raises(InputError, match="not this model's weights"):
        flower_dasa.load(tmp_path, nn.Linear(4, 2))
    assert (flower_dasa.load(tmp_path, model).predict(X) == Y).mean() > 0.9
    same(model.state_dict(), before)


@pytest.mark.parametrize(
    ("name", "spoil", "message"),
    [
        (saving.INFERENCE, lambda whole: whole[:-9], "inference.json is damaged"),
        (saving.INFERENCE, lambda whole: whole.replace(b'"version":1', b'"version":2', 1), "another release"),
        (saving.SPARSE, lambda whole: whole[:-9], "safetensors is damaged"),
        (saving.SPARSE, lambda whole: whole.replace(b'version\\": 1', b'version\\": 2'), "has version 2"),
    ],
)
def test_a_spoilt_file_is_named(finished, tmp_path, name, spoil, message):
    with pytest.raises(InputError, match="a finished run's folder"):
        flower_dasa.load(tmp_path)
    for file in (saving.INFERENCE, saving.SPARSE):
        whole = finished[1].files[file]
        (tmp_path / file).write_bytes(spoil(whole) if file == name else whole)
    with pytest.raises(InputError, match=message):
        flower_dasa.load(tmp_path)


@settings(max_examples=30, deadline=None, derandomize=True, database=None)
@given(*(arrays(kind, array_shapes(min_dims=0, min_side=0)) for kind in ("int64", "bool", "uint8")))
def test_the_sparse_file_keeps_any_tensors(tmp_path_factory, whole, flags, small):
    path = tmp_path_factory.getbasetemp() / "any.safetensors"
    state = {"z": torch.tensor(whole), "mask": torch.tensor(flags), "a.b": torch.tensor(small) / 3}
    path.write_bytes(compact.pack(state))
    same(compact.load_sparse(path), state)


def test_the_sparse_file_costs_little_more_than_its_values():
    generator = torch.Generator().manual_seed(0)
    weight = torch.randn(500, 200, generator=generator) * (torch.rand(500, 200, generator=generator) < 0.02)
    assert len(compact.pack({"weight": weight})) < 6 * weight.count_nonzero()


def test_onnx_gives_the_same_outputs_for_any_number_of_rows(tmp_path):
    runtime = pytest.importorskip("onnxruntime")
    images = np.random.default_rng(0).normal(size=(40, 1, 8, 8))
    flower_dasa.train({"name": "lenet"}, (images, np.arange(40) % 2), onnx=True, out=tmp_path, **QUICK)
    predictor, session = flower_dasa.load(tmp_path), runtime.InferenceSession(tmp_path / saving.ONNX)
    for rows in (images[:1], images):
        (outputs,) = session.run(None, {"inputs": predictor.schema.encode(rows).numpy()})
        np.testing.assert_allclose(outputs, predictor.outputs(rows), atol=1e-5)


def test_a_model_that_onnx_cannot_hold_is_still_saved(tmp_path):
    class Branching(nn.Linear):
        def forward(self, rows):
            return super().forward(rows if rows.sum() > 0 else rows.tanh())

    pytest.importorskip("onnxscript")
    events = []
    outcome = flower_dasa.train(
        Branching(3, 2), (X, Y), onnx=True, out=tmp_path, watch=events.append, **QUICK
    )
    assert outcome.files.keys() & {saving.MODEL, saving.ONNX, "summary.json"} == {
        saving.MODEL,
        "summary.json",
    }
    assert any("model.onnx was not written" in details.get("text", "") for _, details in events)


def test_a_missing_onnx_extra_is_reported_before_training(monkeypatch):
    monkeypatch.setitem(sys.modules, "onnxscript", None)
    with pytest.raises(InputError, match=r"flower-dasa\[onnx\]"):
        flower_dasa.train(onnx=True, watch=pytest.fail)


def test_one_logit_for_two_classes_is_refused_before_training():
    def loss(outputs, targets):
        return nn.functional.binary_cross_entropy_with_logits(outputs[:, 0], targets.float())

    events = []
    with pytest.raises(InputError, match="gives 1 outputs for 2 classes"):
        flower_dasa.train(nn.Linear(3, 1), (X, Y == "wet"), loss=loss, watch=events.append, **QUICK)
    assert "report" not in [event.kind for event in events]


def test_a_mean_and_a_variance_are_not_taken_for_two_predictions(tmp_path):
    def loss(outputs, targets):
        return (outputs[:, :1] - targets).square().mean()

    flower_dasa.train(model := nn.Linear(3, 2), (X, X[:, 0]), loss=loss, out=tmp_path, **QUICK)
    predictor = flower_dasa.load(tmp_path, model)
    assert predictor.outputs(X[:5]).shape == (5, 2)
    with pytest.raises(InputError, match=r"predictor\.outputs\(rows\)"):
        predictor.predict(X[:5])
