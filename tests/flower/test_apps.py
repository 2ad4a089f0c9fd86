"""The ready apps, the one that `init` writes, and the examples in the docs."""

import json
import re
import runpy
import subprocess
import sys
from types import ModuleType

import numpy as np
import pytest
import tomli
import torch
from flwr.app import Context, RecordDict
from PIL import Image
from torch import nn
from torch.utils.data import DataLoader

from flower_dasa import config, train
from flower_dasa.cli import init
from flower_dasa.config.loading import flatten
from flower_dasa.errors import InputError
from flower_dasa.flower import run_config
from tests.flower import problem
from tests.flower.fleet import CLIENTS
from tests.test_docs import blocks

QUICK = {"iterations": 200, "model.gradient": "plain", "export": "average"}


def defaults(app):
    return flatten(tomli.loads((app / "pyproject.toml").read_text())["tool"]["flwr"]["app"]["config"])


def context(run_config):
    return Context(1, 0, {}, RecordDict(), run_config)


def run_app(make_grid, app, out, overrides):
    server, client = (runpy.run_path(str(app / f"{side}_app.py"))["app"] for side in ("server", "client"))
    server(make_grid(client, nodes=1), context(defaults(app) | QUICK | overrides | {"out": str(out)}))
    return json.loads((out / "summary.json").read_text())


def load(source):
    names = {}
    exec(source, names)
    return names["app"]


@pytest.mark.parametrize("app", ["digits", "images", "sensors"])
def test_an_app_takes_every_key_and_changes_none(app):
    listed, run_file = defaults(CLIENTS / app), CLIENTS / app / "run.toml"
    assert list(listed) == run_config.listed(), "copy the table from the pyproject.toml of `flower-dasa init`"
    assert set(config.dotted(config.Settings())) <= set(listed)
    assert run_config.read(listed, run_file)[0] == config.override(config.load(run_file), {"folder": "."})


def test_run_config_takes_lists_as_text_and_names_mistakes():
    settings, options = run_config.read({"network.edges": "[[0, 1]]", "resume": True, "app.mine": 1}, None)
    assert (settings.network.edges, options.resume) == ([[0, 1]], True)
    assert run_config.read({"data.train": "{agent}.csv"}, None)[0].data.train == "{agent}.csv"
    for key, value in {
        "resume": "yes",
        "num-server-rounds": 0,
        "iterations": "many",
        "learning-rate": 0.1,
    }.items():
        with pytest.raises(InputError, match=key):
            run_config.read({key: value}, None)


def test_the_images_app(make_grid, tmp_path):
    noise = np.random.default_rng(0)
    for number in range(20):
        (folder := tmp_path / "images" / ("dark", "light")[number % 2]).mkdir(parents=True, exist_ok=True)
        pixels = noise.integers(0, 100, (28, 28), dtype=np.uint8) + np.uint8(150 * (number % 2))
        Image.fromarray(pixels).save(folder / f"{number}.png")
    own = {"data.train": str(tmp_path / "images"), "data.holdout": 0.2, "iterations": 50}
    assert run_app(make_grid, CLIENTS / "images", tmp_path / "out", own)["test_accuracy"] == 1


def test_the_sensors_app(make_grid, tmp_path):
    subprocess.run([sys.executable, CLIENTS / "sensors/make_logs.py", tmp_path, "1"], check=True)
    own = {"folder": str(tmp_path), "batch-size": 8}
    assert run_app(make_grid, CLIENTS / "sensors", tmp_path / "out", own)["test_accuracy"] > 0.85


def test_init_writes_a_run_file_that_trains_and_overwrites_nothing(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.delitem(sys.modules, "model", raising=False)
    init.command(tmp_path / '7 "odd" app')
    (app,) = tmp_path.iterdir()
    assert tomli.loads((app / "pyproject.toml").read_text())["project"]["name"] == "odd-app"
    assert train(settings=app / "run.toml", iterations=300, export="average").summary["test_accuracy"] > 0.85
    del sys.modules["model"]
    with pytest.raises(InputError, match="already exists"):
        init.command(app)


def test_the_strategy_example_runs_over_grpc(make_grid, capsys):
    (example,) = blocks("docs/flower.md", "python")
    assert len(example.splitlines()) < 30
    load(example)(make_grid(nodes=4), context(problem.SETTINGS))
    printed = [line.split() for line in capsys.readouterr().out.splitlines()]
    assert [float(line[1]) for line in printed[:2]] == pytest.approx([1 / 3, 0], abs=1e-9)
    assert [float(line[2]) for line in printed] == [0.2, 0.1, 0.05]


def quickstart_task():
    """The interface of the quickstart's task.py, on data that needs no download."""
    task = ModuleType("pytorchexample.task")

    def load_data(partition_id, num_partitions, batch_size):
        # Off centre, so that a model of standardized inputs would score no better than chance.
        x = 1 + 0.2 * torch.randn(200, 4, generator=torch.Generator().manual_seed(partition_id))
        x[1::2, 0] += 2
        rows = [{"img": row, "label": number % 2} for number, row in enumerate(x)]
        return DataLoader(rows[:160], batch_size, shuffle=True), DataLoader(rows[160:], batch_size)

    def test(net, loader, device):
        return 0.0, sum((net(rows["img"]).argmax(1) == rows["label"]).sum().item() for rows in loader) / 40

    def net():
        layer = nn.Linear(4, 2)
        nn.init.zeros_(layer.weight), nn.init.zeros_(layer.bias)
        return layer

    task.Net, task.load_data, task.test = net, load_data, test
    return task


def test_the_move_from_fedavg(make_grid, monkeypatch, capsys):
    monkeypatch.setitem(sys.modules, "pytorchexample", ModuleType("pytorchexample"))
    monkeypatch.setitem(sys.modules, "pytorchexample.task", quickstart_task())
    client, server = map(load, blocks("docs/from-fedavg.md", "python"))
    (table,) = blocks("docs/from-fedavg.md", "toml")
    grid = make_grid(client, nodes=0)
    for agent in range(2):
        grid.connect(agent, **{"num-partitions": 2})
    server(
        grid,
        context(flatten(tomli.loads(table)["tool"]["flwr"]["app"]["config"]) | QUICK | {"iterations": 150}),
    )
    accuracies = re.findall(r"'eval_acc': ([\d.]+)", capsys.readouterr().out)
    assert len(accuracies) == 3
    assert float(accuracies[-1]) > 0.85
