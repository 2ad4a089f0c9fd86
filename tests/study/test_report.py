import base64
import json
import shutil
from html.parser import HTMLParser
from xml.etree import ElementTree

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from typer.testing import CliRunner

import flower_dasa
from flower_dasa import config, topology
from flower_dasa.cli import app
from flower_dasa.errors import InputError
from flower_dasa.study import compare, graphs, markup, report
from tests.study import tiny

MARKED_UP = '<img src=x alt="a"> & $\\oops$'


class Page(HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.text, self.elements = "", []
        self.feed(text)
        self.close()

    def handle_starttag(self, tag, attributes):
        self.elements.append((tag, dict(attributes)))

    def handle_data(self, data):
        self.text += data

    def pictures(self):
        """The text in each. Whatever the page refers to must be one."""
        assert not {"script", "link", "iframe", "a"} & {tag for tag, _ in self.elements}
        sources = [attributes["src"] for _, attributes in self.elements if "src" in attributes]
        assert all(source.startswith("data:image/svg+xml;base64,") for source in sources)
        trees = (ElementTree.fromstring(base64.b64decode(source.partition(",")[2])) for source in sources)
        return ["".join(tree.itertext()) for tree in trees]


def page_of(folder):
    return Page(report(folder).read_text(encoding="utf-8"))


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    home = tmp_path_factory.mktemp("report")
    x = np.random.default_rng(0).normal(size=(60, 3))
    rows = x, np.where(x[:, 0] > 0, MARKED_UP, "plain")
    keys = {"export": "sparse", "regularizer": {"strength": 0.05}}
    flower_dasa.train(data=rows, test=rows, settings=tiny.write(home), out=home / "run", **keys)
    return home / "run"


@pytest.fixture
def folder(finished, tmp_path):
    return shutil.copytree(finished, tmp_path / "<b>run")


def test_a_finished_run(folder):
    result = CliRunner().invoke(app, ["report", str(folder)])
    page = Page((folder / "report.html").read_text(encoding="utf-8"))
    assert result.output.strip() == str(folder / "report.html")
    assert "<b>run" in page.text
    assert MARKED_UP in page.text
    for name, weights in flower_dasa.load(folder).model.state_dict().items():
        assert f"{name}{weights.numel()}{(weights != 0).double().mean():.2%}" in page.text
    curves, graph = page.pictures()
    assert "test accuracy" in curves
    assert "3 edges" in graph


@pytest.mark.parametrize(("lines", "iteration"), [(0, 0), (2, 4)])
def test_a_run_that_is_writing_a_line(folder, lines, iteration):
    (folder / "summary.json").unlink()
    written = (folder / "metrics.jsonl").read_text().splitlines(keepends=True)
    (folder / "metrics.jsonl").write_text("".join(written[:lines]) + written[lines][:30])
    assert f"last report, at iteration {iteration}." in page_of(folder).text


def test_a_split_run_with_figures_that_are_not_finite(folder):
    summary = json.loads((folder / "summary.json").read_text())
    summary |= {"status": "split", "took_part": [0], "absent": [1, 2], "objective": None}
    (folder / "summary.json").write_text(json.dumps(summary))
    line = {"iteration": 13, "objective": None, "test_accuracy": None}
    with (folder / "metrics.jsonl").open("a") as file:
        print(json.dumps(line), file=file)
    text = page_of(folder).text
    assert "The graph split. This model is that of agents 0 alone" in text
    assert "Agents 1, 2 were absent" in text


@pytest.mark.parametrize(
    ("name", "contents", "message"),
    [
        ("summary.json", '{"version": 2}', "format 2"),
        ("summary.json", '{"version": 1}', "not as a run leaves them"),
        ("metrics.jsonl", "{}\noops\n", "metrics.jsonl, line 2"),
        ("resolved.toml", None, "holds no run"),
    ],
)
def test_a_damaged_folder_is_refused(folder, name, contents, message):
    (folder / name).write_text(contents) if contents else (folder / name).unlink()
    with pytest.raises(InputError, match=message):
        report(folder)


def test_the_report_does_not_replace_a_result(folder):
    with pytest.raises(InputError, match=r"\.html"):
        report(folder, folder / "model.pt")


def test_a_comparison_with_a_diverged_row(tmp_path):
    cases = {MARKED_UP: {}, "_wild": {"algorithm.gamma": 1e3}}
    compare(tiny.write(tmp_path), out=tmp_path / "out", methods=["dsgd"], cases=cases, seeds=2)
    page = Page((tmp_path / "out/report.html").read_text(encoding="utf-8"))
    assert MARKED_UP in page.text
    assert "_wild: training diverged" in page.text
    curves, _ = page.pictures()
    for words in (MARKED_UP, "_wild (2 diverged)", "samples", "bytes", "seconds"):
        assert words in curves
    assert (tmp_path / "out/curves-1.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize(
    ("name", "agents", "first_title", "corner"),
    [
        ("ring", 1, "0 edges", 1),
        ("star", 5, "4 edges", 1 / 5),
        ("one-peer", 8, "step 1 of 3: 4 edges", 1 / 2),
        ("complete", 256, "32,640 edges (4,000 drawn)", 2 / 256),
    ],
)
def test_graphs_are_drawn_with_their_weights(name, agents, first_title, corner):
    built = topology.build(config.parse({"network": {"topology": name, "agents": agents}}))
    figure = graphs.picture(agents, [np.column_stack(edges).tolist() for edges in built.period], [])
    assert figure.axes[0].get_title() == first_title
    matrix = np.asarray(figure.axes[len(built.period)].images[0].get_array())
    assert matrix[0, 0] == pytest.approx(corner)


@given(st.text("<>&\"'/=a; #"))
def test_text_stays_text(text):
    page = Page(markup.tag("p", text, title=text))
    assert (page.elements, page.text) == ([("p", {"title": text})], text)


def test_a_run_on_objects_is_not_said_to_be_on_the_run_files_data(folder):
    assert "3 agents train for 12 iterations." in page_of(folder).text
