import csv
import signal
import sys

import numpy as np
import pytest
import torch
from typer.testing import CliRunner

import flower_dasa
from flower_dasa import config
from flower_dasa.cli import app
from flower_dasa.errors import DivergedError, InputError, StoppedError
from flower_dasa.study import Comparison, compare, plots
from flower_dasa.study.identity import Namer
from flower_dasa.tasks.given import Given
from tests.study import tiny


class Watch:
    def __init__(self):
        self.notices, self.reports, self.trained = [], [], 0

    def __call__(self, event):
        self.trained += event.kind == "plan"
        self.notices += [event.details["text"]] if event.kind == "notice" else []
        self.reports += [event.details["iteration"]] if event.kind == "report" else []


def run(settings, folder, **keys):
    watch = keys.pop("watch", None) or Watch()
    return compare(settings, out=folder / "out", watch=watch, **{"seeds": 1, "plots": False} | keys), watch


def read_csv(path):
    with path.open(newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


def test_the_table_has_the_mean_and_spread_of_separate_runs(tmp_path):
    settings = tiny.write(tmp_path)
    comparison, _ = run(settings, tmp_path, methods=["prox-dasa", "dsgd"], seeds=3)
    alone = [flower_dasa.train(settings=settings, seed=s, algorithm={"name": "dsgd"}) for s in range(3)]
    objectives = [outcome.summary["objective"] for outcome in alone]
    row = read_csv(tmp_path / "out/table.csv")[1]
    assert (row["method"], row["finished"]) == ("dsgd", "3")
    assert float(row["objective"]) == pytest.approx(np.mean(objectives))
    assert float(row["objective_std"]) == pytest.approx(np.std(objectives, ddof=1))
    assert [float(row["objective"]) for row in read_csv(tmp_path / "out/runs.csv")[3:]] == objectives

    figure = next(plots.of_comparison(comparison))
    x, y = figure.axes[0].lines[1].get_data()
    assert list(x) == [0, 4, 8, 12]
    assert y == pytest.approx(np.mean([[line["objective"] for line in o.metrics] for o in alone], 0))


def test_a_larger_grid_trains_only_what_is_new(tmp_path):
    settings = tiny.write(tmp_path)
    run(settings, tmp_path, methods=["dsgd"])
    comparison, watch = run(settings, tmp_path, methods=["prox-dasa", "dsgd"], seeds=2)
    assert watch.trained == 3
    assert [len(row.finished) for row in comparison.rows] == [2, 2]
    assert run(settings, tmp_path, methods=["dsgd"], overwrite=True)[1].trained == 1


def test_a_stopped_comparison_continues_to_the_same_result(tmp_path):
    settings = tiny.write(tmp_path)

    def interrupt(event):
        if event.kind == "report" and event.details["iteration"] == 4:
            signal.raise_signal(signal.SIGINT)

    with pytest.raises(StoppedError, match="repeat the command"):
        run(settings, tmp_path, seeds=2, watch=interrupt)
    assert Comparison.read(tmp_path / "out").rows[0].troubles == "2 unfinished"
    comparison, watch = run(settings, tmp_path, seeds=2)
    assert watch.reports[0] > 0
    whole = flower_dasa.train(settings=settings)
    assert comparison.rows[0].runs[0].summary["objective"] == whole.summary["objective"]


@pytest.mark.parametrize("change", ["setting", "data", "plug-in"])
def test_old_results_are_not_mixed_with_new(tmp_path, change, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    module = tmp_path / f"loss_{change.replace('-', '_')}.py"
    module.write_text("def loss(a, b): return (a - b).square().mean()\n")
    settings = config.override(tiny.write(tmp_path), {"model.loss": f"{module.stem}:loss"})
    before, _ = run(settings, tmp_path)
    if change == "setting":
        settings = config.override(settings, {"regularizer.strength": 0.01})
    elif change == "data":
        tiny.write(tmp_path, seed=1)
    else:
        module.write_text(module.read_text().replace("square", "abs"))
    after, watch = run(settings, tmp_path)
    assert watch.trained == 1
    assert "also holds 1 runs of other settings" in watch.notices[0]
    assert after.rows[0].runs[0].folder != before.rows[0].runs[0].folder


def test_a_callers_objects_are_known_by_their_contents(tmp_path):
    settings = tiny.write(tmp_path)

    def trained(shift):
        torch.manual_seed(0)
        x = torch.randn(30, 3)
        return run(settings, tmp_path, model=torch.nn.Linear(3, 1), data=(x, x[:, 0] + shift))[1].trained

    assert [trained(0), trained(0), trained(1)] == [1, 0, 1]
    with pytest.raises(InputError, match="picklable"):
        run(settings, tmp_path, data=(row for row in []))


def test_a_diverged_run_is_a_row_and_is_not_repeated(tmp_path):
    settings, keys = tiny.write(tmp_path), {"methods": ["dsgd"], "vary": {"algorithm.gamma": [1e3, 0.1]}}
    comparison, _ = run(settings, tmp_path, **keys)
    assert [row.troubles for row in comparison.rows] == ["1 diverged", ""]
    row = read_csv(tmp_path / "out/table.csv")[0]
    assert (row["finished"], row["objective"]) == ("0", "")
    assert run(settings, tmp_path, **keys)[1].trained == 0


def test_a_key_that_a_method_does_not_use_costs_it_no_runs_or_rows(tmp_path):
    keys = {"methods": ["prox-dasa", "dsgd"], "vary": {"algorithm.alpha": [0.1, 0.2]}}
    assert run(tiny.write(tmp_path), tmp_path, **keys)[1].trained == 3
    assert [row["algorithm.alpha"] for row in read_csv(tmp_path / "out/table.csv")] == ["0.1", "–", "0.2"]


def test_labels_are_not_formulas(tmp_path):
    labels = ["=1+1", "@SUM(A1)", " +1", "-1+A1", "-0.5", 'a,"b"\nc']
    run(tiny.write(tmp_path), tmp_path, cases={label: {} for label in labels})
    for name in ("table.csv", "runs.csv"):
        written = [row["case"] for row in read_csv(tmp_path / "out" / name)]
        assert written == ["'=1+1", "'@SUM(A1)", "' +1", "'-1+A1", "-0.5", 'a,"b"\nc']


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"methods": ["dsgd", "deepstrom"]}, "deepstorm"),
        ({"methods": ["dsgd"], "vary": {"algorithm.alpha": [0.1]}}, "algorithm.alpha"),
        ({"vary": {"network.topology": ["ring", "tours"]}}, "network.topology = tours"),
        ({"vary": {"model.name": ["linear", "mpl"]}}, "model.name = mpl"),
        ({"plots": True}, r"flower-dasa\[plots\]"),
    ],
)
def test_mistakes_are_found_before_any_training(tmp_path, keys, message, monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib", None)
    with pytest.raises(InputError, match=message):
        run(tiny.write(tmp_path), tmp_path, **keys)
    assert not (tmp_path / "out").exists()


def test_a_single_runs_folder_is_left_alone(tmp_path):
    settings = tiny.write(tmp_path)
    flower_dasa.train(settings=settings, out=tmp_path / "out")
    with pytest.raises(InputError, match="holds a single run"):
        run(settings, tmp_path)


def test_the_command(tmp_path, monkeypatch):
    tiny.write(tmp_path)
    monkeypatch.chdir(tmp_path)
    command = ["compare", "run.toml", "--methods", "dsgd", "--seeds", "2", "--no-plots"]
    result = CliRunner().invoke(
        app, [*command, "--case", "[bold]calm:", "--case", "wild: algorithm.gamma=1e3"]
    )
    assert result.exit_code == 0, result.output
    calm, wild = result.output.splitlines()[-3:-1]
    assert calm.split()[:2] == ["dsgd", "[bold]calm"]
    assert "±" in calm
    assert wild.endswith("0 (2 diverged)")
    assert (tmp_path / "runs/run-compare/table.csv").exists()
    assert isinstance(
        CliRunner().invoke(app, [*command, "--set", "algorithm.gamma=1e3"]).exception, DivergedError
    )


def test_a_key_that_does_not_change_the_result_makes_runs_only_where_it_is_varied(tmp_path):
    settings = tiny.write(tmp_path)
    run(settings, tmp_path)
    assert run(config.override(settings, {"threads": 1}), tmp_path)[1].trained == 0
    comparison, watch = run(settings, tmp_path, vary={"network.stall_timeout": [3600.0, 10.0, 20.0]})
    assert watch.trained == 2
    assert len({row.runs[0].folder for row in comparison.rows}) == 3


def test_a_scripts_class_is_known_by_its_code():
    def name(scale):
        class Net(torch.nn.Module):
            def forward(self, x):
                return scale * x

        return Namer(Given(Net()), "local")(config.parse())

    assert name(1) == name(1) != name(2)


@pytest.mark.parametrize("changed", ["elsewhere/0.png", "package/__init__.py"])
def test_linked_class_folders_and_packages_are_part_of_a_runs_name(tmp_path, changed):
    for path in map(tmp_path.joinpath, ("elsewhere/0.png", "photos/dog/0.png", "package/__init__.py")):
        path.parent.mkdir(parents=True)
        path.touch()
    (tmp_path / "photos/cat").symlink_to(tmp_path / "elsewhere")
    settings = config.parse({"folder": tmp_path, "data.train": "photos", "model.name": "package:build"})
    before = Namer(Given(), "local")(settings)
    (tmp_path / changed).write_text("changed")
    assert Namer(Given(), "local")(settings) != before


def test_train_and_compare_read_their_arguments_alike(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.chdir(tmp_path)
    x = np.random.default_rng(0).normal(size=(32, 3))
    keys, pair = {"iterations": 4, "model.name": "linear", "algorithm.gamma": 0.1}, [x, x[:, 0]]
    assert flower_dasa.train(data=pair, settings=keys, out="~/one").summary["agents"] == 8
    comparison = compare(keys, data=[tuple(pair)] * 3, out="~/many", seeds=1, plots=False)
    assert comparison.rows[0].runs[0].summary["agents"] == 3
    assert flower_dasa.report("~/one", "~/page.html") == tmp_path / "page.html"
    assert {path.name for path in tmp_path.iterdir()} >= {"one", "many"}
    assert not (tmp_path / "~").exists()
