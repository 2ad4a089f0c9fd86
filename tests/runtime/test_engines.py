"""Real processes over gRPC, against the naive transcription, and how each engine fails."""

import json
import os
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import psutil
import pytest
import tomli_w
import torch

import flower_dasa
from flower_dasa import config
from flower_dasa.errors import DivergedError, NeighbourError, RunError, StoppedError
from flower_dasa.gossip.mesh import Mesh
from flower_dasa.gossip.server import Listener
from flower_dasa.gossip.wire import Wire
from flower_dasa.mixing import overlap
from flower_dasa.runtime.job import Job
from flower_dasa.tasks.given import Given
from tests.gossip.nodes import free_addresses, run_nodes
from tests.methods import naive

LASSO = naive.Lasso(agents=4)


def keys_for(name, m):
    return LASSO.keys(200, 2) | {"algorithm.name": name, "algorithm.gamma": 0.1, "network.rounds": m}


def expected(name, m):
    return naive.prox_dasa(LASSO, naive.ring(4, m), 200, batch=2, gamma=0.1, tracking=name.endswith("gt"))


def on_nodes(keys, agents=4):
    settings = config.parse(keys, {"network.peers": free_addresses(agents)})
    return run_nodes(dict.fromkeys(range(agents), Job(settings, Given(LASSO.model(), train=LASSO.data()))))


@pytest.mark.parametrize("m", [1, 3])
@pytest.mark.parametrize("name", ["prox-dasa", "prox-dasa-gt"])
def test_processes_and_nodes_follow_the_equations(name, m):
    ends = [flower_dasa.train(LASSO.model(), LASSO.data(), settings=keys_for(name, m), engine="processes")]
    ends += on_nodes(keys_for(name, m))
    assert not [end for end in ends if isinstance(end, Exception)]
    for end in ends:
        assert np.abs(naive.flat(end.state_dict) - expected(name, m)).max() < 1e-10
        variables = 3 if name.endswith("gt") else 2
        assert end.summary["bytes_sent"] == 200 * m * 2 * (64 + variables * 5 * 8)


@pytest.mark.parametrize(
    "keys",
    [
        *(
            {"algorithm.name": name}
            for name in ("page", "prox-gt-sa", "prox-gt-sr-o", "prox-gt-sr-e", "deepstorm")
        ),
        {"algorithm.name": "dsgd", "network.topology": "one-peer"},
        {"algorithm.name": "prox-dasa-gt", "network.acceleration": "chebyshev", "network.rounds": "auto"},
        {"network.topology": "star", "export": "sparse", "data.standardize": True},
        {"network.compression": "ternary", "network.topology": "one-peer"},
        {"algorithm.name": "prox-dasa-gt", "network.compression": "auto"},
    ],
    ids=str,
)
def test_every_method_and_mixer_does_on_the_wire_what_it_does_in_one_process(keys):
    keys = LASSO.keys(40) | keys
    local = flower_dasa.train(LASSO.model(), LASSO.data(), settings=keys)
    for end in on_nodes(keys):
        assert np.allclose(naive.flat(end.state_dict), naive.flat(local.state_dict), rtol=0, atol=1e-10)
        for name in ("bytes_sent", "gradient_evaluations", "objective", "gamma"):
            assert end.summary[name] == pytest.approx(local.summary[name])


@pytest.mark.parametrize("alike", [True, False])
def test_replicas_are_sent_whole_only_if_the_nodes_start_from_different_weights(alike):
    keys = LASSO.keys(300) | {"network.compression": "half", "network.peers": free_addresses(4)}
    models = [LASSO.model() for _ in range(4)]
    models[2].weight.data += 0 if alike else 0.5
    jobs = [Job(config.parse(keys), Given(model, train=LASSO.data())) for model in models]
    for end in run_nodes(dict(enumerate(jobs))):
        assert end.summary["bytes_sent"] == 2 * (300 * (64 + 2 * 5 * 2) + (0 if alike else 2 * 5 * 8))
        assert end.summary["consensus_error"] < 1e-6


@pytest.mark.parametrize(
    "keys",
    [
        {"algorithm.name": "prox-dasa"},
        {"algorithm.name": "prox-dasa-gt", "network.acceleration": "chebyshev", "network.rounds": 3},
        {"algorithm.name": "prox-dasa-gt", "network.compression": "auto"},
    ],
    ids=str,
)
def test_x_travelling_during_the_gradient_changes_nothing_but_a_header(keys, monkeypatch):
    monkeypatch.setattr(overlap, "WORTHWHILE_BYTES", 0)
    keys = LASSO.keys(40) | keys
    local = flower_dasa.train(LASSO.model(), LASSO.data(), settings=keys)
    for end in on_nodes(keys):
        assert np.allclose(naive.flat(end.state_dict), naive.flat(local.state_dict), rtol=0, atol=1e-10)
        headers = 40 * local.summary["rounds"] * 2 * 64
        assert end.summary["bytes_sent"] == local.summary["bytes_sent"] + headers


class Failing(torch.nn.Linear):
    calls = 0

    def forward(self, x):
        self.calls += 1
        if self.calls > 60:
            raise KeyError("no such sensor")
        return super().forward(x)


def test_a_model_that_fails_while_x_travels_is_named(monkeypatch):
    monkeypatch.setattr(overlap, "WORTHWHILE_BYTES", 0)
    settings = config.parse(LASSO.keys(500), {"network.peers": free_addresses(4)})
    given = {agent: Given(Failing(5, 1), train=LASSO.data()) for agent in range(4)}
    ends = run_nodes({agent: Job(settings, own) for agent, own in given.items()})
    assert all("no such sensor" in str(end) for end in ends)


def test_closing_the_links_releases_a_thread_that_waits_on_them():
    wire = Wire(Mesh([[0]], 0, [], 1, 1.0, lambda: 1), Listener("127.0.0.1:0"), [], "", {})
    with ThreadPoolExecutor(1) as thread:
        with wire:
            waiting = thread.submit(wire.until, lambda: None)
        assert isinstance(waiting.exception(10), StoppedError)


@pytest.mark.parametrize("engine", ["local", "processes"])
def test_an_exception_in_the_model_is_named(engine):
    with pytest.raises(RunError, match=r"the model or its loss failed.*: KeyError: 'no such sensor'"):
        flower_dasa.train(Failing(5, 1), LASSO.data(), settings=LASSO.keys(500), engine=engine)
    assert not psutil.Process().children()


@pytest.mark.parametrize(("iterations", "cause"), [(5000, "NaN"), (20, "objective rose")])
def test_divergence_is_named_locally_and_on_nodes(iterations, cause):
    keys = LASSO.keys(iterations) | {"algorithm.gamma": 100.0, "report.every": iterations}
    with pytest.raises(DivergedError, match=f"{cause}.*algorithm.gamma"):
        flower_dasa.train(LASSO.model(), LASSO.data(), settings=keys)
    assert all(isinstance(end, DivergedError) for end in on_nodes(keys))


def test_a_peer_that_never_comes_is_named():
    settings = config.parse(
        LASSO.keys(10), {"network.peers": free_addresses(4), "network.setup-timeout": 0.5}
    )
    (end,) = run_nodes({0: Job(settings, Given(LASSO.model(), train=LASSO.data()))})
    assert isinstance(end, NeighbourError)
    assert "agent 1, agent 2, agent 3 never came" in str(end)
    assert "Connection refused" in str(end)


def command(*arguments, **options):
    line = [sys.executable, "-m", "flower_dasa", *map(str, arguments)]
    return subprocess.Popen(line, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, **options)


def wait_for_training(process, out):
    deadline = time.monotonic() + 120
    while not (out / "metrics.jsonl").exists() or not (out / "metrics.jsonl").stat().st_size:
        assert process.poll() is None, process.stdout.read()
        assert time.monotonic() < deadline
        time.sleep(0.01)


def test_ctrl_c_stops_processes_at_a_checkpoint_and_they_resume_to_the_same_bits(tmp_path):
    keys = {"iterations": 1500, "network": {"agents": 2}}
    (tmp_path / "run.toml").write_text(tomli_w.dumps(keys))
    line = ("run", tmp_path / "run.toml", "--engine", "processes", "--out", out := tmp_path / "out")
    first = command(*line, start_new_session=True)
    wait_for_training(first, out)
    family = psutil.Process(first.pid).children(recursive=True)
    os.killpg(first.pid, signal.SIGINT)
    assert "stopped at iteration" in first.communicate(timeout=60)[0]
    assert first.returncode == 5
    assert not any(member.is_running() for member in family)
    resumed = flower_dasa.train(settings=keys, engine="processes", out=out, resume=True)
    unbroken = flower_dasa.train(settings=keys, engine="processes")
    assert all(torch.equal(resumed.state_dict[name], value) for name, value in unbroken.state_dict.items())


def test_node_commands_end_with_one_model(tmp_path):
    (tmp_path / "run.toml").write_text(
        tomli_w.dumps({"iterations": 100, "network": {"peers": free_addresses(2)}})
    )
    nodes = [command("node", "run.toml", "--agent", agent, cwd=tmp_path) for agent in range(2)]
    for node in nodes:
        printed = node.communicate(timeout=120)[0]
        assert node.returncode == 0, printed
        assert "ρ = 0, m = 1, γ = " in printed
    folders = [tmp_path / "runs" / f"run-agent-{agent}" for agent in range(2)]
    assert len({(folder / "model.pt").read_bytes() for folder in folders}) == 1
    assert json.loads((folders[1] / "summary.json").read_text())["took_part"] == [0, 1]
