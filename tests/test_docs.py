"""The manual's examples run as they are printed, and its links lead somewhere."""

import re
import shlex
import sys
from pathlib import Path

import pytest
import tomli

import flower_dasa
from flower_dasa import cli, config

ROOT = Path(__file__).parents[1]
PAGES = {
    path.relative_to(ROOT).as_posix(): path.read_text("utf-8")
    for path in [ROOT / "README.md", *ROOT.glob("docs/*.md")]
}


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", PAGES[page], re.DOTALL)


@pytest.fixture(autouse=True)
def elsewhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))


@pytest.mark.parametrize("page", PAGES)
def test_links(page):
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)(?:#([^)]*))?\)", PAGES[page]):
        path = (ROOT / page).parent / target if target else ROOT / page
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text("utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", text.lower()).replace(" ", "-") for text in headings]


def test_every_run_file_is_valid():
    tables = [tomli.loads(text) for page in PAGES for text in blocks(page, "toml")]
    run_files = [table for table in tables if not table.keys() & {"devices", "superlink", "tool"}]
    assert len(list(map(config.parse, run_files))) >= 5


def test_every_key_is_documented():
    def keys(section):
        for field in type(section).model_fields.values():
            yield from keys(field.default) if hasattr(type(field.default), "model_fields") else [field.alias]

    manual = "\n".join(PAGES.values())
    assert [key for key in keys(config.Settings()) if not re.search(rf"[`.]{key}[` ]", manual)] == []


@pytest.mark.parametrize("page", ["README.md", "docs/simulating.md", "docs/export.md"])
def test_commands(page, monkeypatch):
    """Cut short, and with one seed."""
    lines = "".join(blocks(page, "sh")).replace("\\\n", "").splitlines()
    shorter = {
        "run": ["--set", "iterations=40"],
        "compare": ["--set", "iterations=40", "--seeds", "1"],
        "report": [],
        "init": [],
    }
    commands = [shlex.split(line, comments=True) for line in lines if line.startswith("flower-dasa ")]
    assert commands
    for words in commands:
        monkeypatch.setattr(sys, "argv", words + shorter[words[1]])
        with pytest.raises(SystemExit, match=r"^0$"):
            cli.main()


def test_the_readme_keeps_the_two_columns_that_matter():
    exec(*blocks("README.md", "python"), names := {})
    assert names["outcome"].state_dict["weight"].any(0).tolist() == [True] * 2 + [False] * 18


def test_simulating_from_python():
    exec(*blocks("docs/simulating.md", "python"), names := {})
    assert names["outcome"].summary["test_accuracy"] > 0.8
    assert len(names["comparison"].rows) == 4


def test_a_model_of_ones_own():
    Path("mine.py").write_text(*blocks("docs/models.md", "python"))
    Path("run.toml").write_text(*blocks("docs/models.md", "toml"))
    assert flower_dasa.train(settings="run.toml", iterations=300).summary["test_accuracy"] > 0.8
    del sys.modules["mine"]


def test_predicting():
    rows = "".join(
        f"{20 + i % 3},{400 + 10 * i + i % 7},{'occupied' if i > 20 else 'empty'}\n" for i in range(40)
    )
    Path("today.csv").write_text("Temperature,CO2,Room\n" + rows)
    flower_dasa.train(data={"train": "today.csv", "target": "Room"}, iterations=300, out="runs/office")
    exec(*blocks("docs/export.md", "python"), names := {})
    assert names["predictor"].predict({"Temperature": 21.5, "CO2": 740.0}).tolist() == ["occupied"]
