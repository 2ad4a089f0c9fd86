import json
import shutil
import socket
import sys
from types import SimpleNamespace

import pytest

from flower_dasa import config
from flower_dasa.cli import doctor
from flower_dasa.engines import node
from flower_dasa.errors import InputError, RunError
from flower_dasa.fleet.doctor import computing, connections, probe
from flower_dasa.fleet.machine import Machine
from flower_dasa.gossip import addresses
from tests.fleet.fleets import generate, on_loopback

TORCH = {"version": "2", "gpu": False}
DATA = {"rows": 9, "shape": [2], "notices": []}
GRADIENT = {"weights": 10**6, "vector": 4 * 10**6, "seconds": 0.1, "device": "cpu", "peak": 3 * 10**8}


def fake_probe(monkeypatch, lines: list[dict], then: str = "") -> None:
    said = "".join(json.dumps(line) + "\n" for line in lines)
    code = (
        f"import os, resource; resource.setrlimit(resource.RLIMIT_CORE, (0, 0)); os.write(1, {said.encode()})"
    )
    monkeypatch.setattr(computing, "PROBE", [sys.executable, "-c", f"{code}; {then}"])


def findings(bundle, others=()) -> dict:
    machine = Machine.load(bundle / "run.toml", [])
    return {finding.subject: finding for finding in connections.examine(machine, list(others))}


def test_a_sound_device_passes_though_it_has_seen_one_class(tmp_path, capsys):
    (tmp_path / "log.csv").write_text("x,state\n" + "".join(f"{x % 7},idle\n" for x in range(40)))
    (tmp_path / "noisy.py").write_text(
        "from torch import nn\ndef build(shape, outputs):\n    print('hi')\n    return nn.Linear(1, 2)\n"
    )
    members = [device | {"data": str(tmp_path / "log.csv")} for device in on_loopback("a", "b")]
    out = generate(tmp_path, members, {"data": {"target": "state"}, "model": {"name": "noisy:build"}})
    capsys.readouterr()
    doctor.command(out / "b/run.toml", out=tmp_path / "not yet made")
    said = capsys.readouterr().out
    passed = [line.split()[1] for line in said.splitlines() if line.startswith("ok")]
    assert passed == ["platform", "torch", "data", "gradient", "memory", "disk", "certificate", "port"]
    for figure in ("40 training rows", "4 weights", "agent-1", "nothing listens"):
        assert figure in said


def test_the_probe_stops_at_missing_data():
    stages = probe.stages(config.parse({"data.train": "/no/such.csv"}), [0])
    assert "version" in next(stages)
    with pytest.raises(InputError, match=r"no file /no/such\.csv"):
        next(stages)


@pytest.mark.parametrize(
    ("lines", "then", "stage", "advice"),
    [
        ([], "os.kill(os.getpid(), 4)", "torch", "newer processor"),
        ([TORCH, DATA], "os.kill(os.getpid(), 9)", "gradient", "out of memory"),
        ([TORCH, {"error": "no file"}], "", "data", "able to read"),
    ],
)
def test_a_failed_probe_names_its_stage_and_the_remedy(monkeypatch, capsys, lines, then, stage, advice):
    fake_probe(monkeypatch, lines, then)
    with pytest.raises(RunError, match=f"failed: {stage}$"):
        doctor.command()
    assert advice in capsys.readouterr().out


def test_too_little_memory_and_disk_fail(monkeypatch):
    fake_probe(monkeypatch, [TORCH, DATA, GRADIENT])
    monkeypatch.setattr(computing.psutil, "virtual_memory", lambda: SimpleNamespace(available=31 * 10**7))
    monkeypatch.setattr(computing.shutil, "disk_usage", lambda _: SimpleNamespace(free=10**7))
    with pytest.raises(RunError, match="failed: memory, disk"):
        doctor.command()


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda own, other: (own / "own.key").chmod(0o644), "other users can read"),
        (lambda own, other: (own / "own.key").unlink(), "cannot read"),
        (lambda own, other: shutil.copy(other / "own.key", own), "does not belong"),
        (lambda own, other: shutil.copy(other / "trusted.pem", own), "not signed by"),
    ],
)
def test_bad_credentials_fail(tmp_path, spoil, message):
    own, other = (generate(tmp_path / name, on_loopback("a", "b")) / "a" for name in ("own", "other"))
    spoil(own, other)
    verdict, _, text, advice = findings(own)["certificate"]
    assert (verdict, message in text, bool(advice)) == ("FAIL", True, True)


def test_neighbours_are_told_apart(tmp_path):
    members = on_loopback("a", "friend", "stranger", "idle")
    ours, theirs = generate(tmp_path / "ours", members), generate(tmp_path / "theirs", members)
    said = {"version": 1, "agent": 1, "stage": "training", "links": {}, "waiting_for": []}
    with (
        node.listen(config.load(ours / "friend/run.toml"), 1) as friend,
        node.listen(config.load(theirs / "stranger/run.toml"), 2),
    ):
        friend.answer("status", lambda _: json.dumps(said).encode())
        found = findings(ours / "a", [1, 2, 3])
        assert findings(ours / "friend")["port"].text.endswith("training")
        assert findings(ours / "stranger")["port"].verdict == "FAIL"
    assert [found[name].verdict for name in ("friend", "stranger", "idle")] == ["ok", "FAIL", "note"]


def test_an_unknown_name_fails(tmp_path, monkeypatch):
    def unknown(*_):
        raise socket.gaierror(-2, "Name or service not known")

    bundle = generate(tmp_path, on_loopback("a", "b")) / "a"
    monkeypatch.setattr(connections.socket, "create_connection", unknown)
    assert "IP address" in findings(bundle, [1])["b"].advice


def test_a_missing_superlink_and_another_flower_fail(tmp_path, monkeypatch):
    *members, hub = on_loopback("a", "b", "hub")
    bundle = generate(tmp_path, members, superlink={"address": hub["address"]}) / "a"
    monkeypatch.setattr(connections.metadata, "version", lambda _: "1.99.0")
    found = findings(bundle)
    assert (found["flower"].verdict, found["superlink"].verdict) == ("FAIL", "FAIL")
    assert str(addresses.split(hub["address"])[1]) in found["superlink"].text
