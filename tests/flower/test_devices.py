"""SuperNodes that are set up wrongly, die, come back, or send what they shouldn't."""

import json
import socket
import subprocess
import sys
import threading

import numpy as np
import pytest
from flwr.app import ArrayRecord, Message
from torch import nn

from flower_dasa import GossipStrategy, train
from flower_dasa.errors import DasaError, InputError, NeighbourError, RunError
from flower_dasa.flower import monitor, protocol, rounds, run
from flower_dasa.flower.device import Device
from flower_dasa.flower.protocol import Card, Order, Peer
from flower_dasa.flower.sandbox import free_port
from flower_dasa.gossip import tls
from flower_dasa.gossip.client import ask
from flower_dasa.gossip.server import Listener
from tests.flower.fleet import CLIENTS
from tests.flower.grid import unavailable
from tests.flower.problem import SETTINGS, assert_same, client, data, local, model


def summary(out):
    return json.loads((out / "summary.json").read_text())


def test_node_config_gives_a_device_its_data_address_and_batch(make_grid, tmp_path):
    grid, (x, y) = make_grid(client(data=None), nodes=0), data()
    shards, port = [(x[:20], y[:20]), (x[20:], y[20:])], free_port()
    for agent, (inputs, targets) in enumerate(shards):
        np.savez(tmp_path / f"own-{agent}.npz", x=inputs, y=targets)
        grid.connect(agent, **{"data.train": str(tmp_path / f"own-{agent}.npz"), "batch-size": 3})
    grid.configs[grid.node_of(1)] |= {"address": f"localhost:{port}", "bind": f"127.0.0.1:{port}"}
    result = GossipStrategy(SETTINGS).start(grid)
    expected = train(model(), shards, settings=SETTINGS, batch_size=3).state_dict
    assert_same(result.arrays.to_torch_state_dict(), expected)
    assert protocol.read(grid.sent[-1], Order).devices[1][1].address == f"localhost:{port}"
    assert (tmp_path / "state/agent-0/key.pem").stat().st_mode & 0o077 == 0
    for message in grid.sent + grid.received:
        assert (tmp_path / "state/agent-0/key.pem").read_text().splitlines()[1] not in str(message.content)


@pytest.mark.parametrize(
    ("config", "cause"),
    [
        ({"partition-id": "1"}, "needs partition-id"),
        ({"partition-id": 0}, "both have partition-id=0"),
        ({"address": "no-port"}, "is not an address"),
        ({"address": "pi..local:7000"}, "is not an address"),
        ({"algorithm.gamma": 0.1}, "cannot set algorithm.gamma"),
        ({"batch-size": 0}, "agent 1: batch-size"),
    ],
)
def test_bad_node_config_is_named(make_grid, config, cause):
    grid = make_grid(nodes=2)
    grid.configs[grid.node_of(1)] |= config
    with pytest.raises(InputError, match=cause):
        GossipStrategy(SETTINGS).start(grid)


def test_a_device_can_be_given_its_key_and_admit_an_operator(tmp_path):
    key, operator_key, (authority, authority_key) = tls.make_key(), tls.make_key(), tls.make_authority()
    given = {"tls.key": key, "tls.certificate": tls.self_signed("agent-0", key), "tls.authority": authority}
    for name, contents in given.items():
        (tmp_path / name).write_bytes(contents)
    device = Device({"partition-id": 0, **{name: str(tmp_path / name) for name in given}})
    certificate = tls.issue("operator", operator_key, authority, authority_key)
    operator = tls.Credentials(given["tls.certificate"], certificate, operator_key)
    with Listener("127.0.0.1:0", device.credentials(given["tls.certificate"])) as listener:
        listener.answer("status", lambda _: b"well")
        assert ask(f"127.0.0.1:{listener.port}", "status", b"", operator, "agent-0", 30) == b"well"


def test_the_server_is_told_where_a_device_failed_but_not_its_data(make_grid, tmp_path, caplog):
    rows = [f"{row},{row % 7},{row % 3}.5" for row in range(40)]
    (tmp_path / "log.csv").write_text("\n".join(["a,b,y", *rows, "1,confidential,2", "1,2,3", ""]))
    from_file = SETTINGS | {"data.train": str(tmp_path / "log.csv"), "data.target": "y"}

    def loss(output, target):
        raise ValueError("confidential")

    for app, place in (
        (client(data=None), r"log.csv, row \d+"),
        (client(loss=loss), r"test_devices.py, line"),
    ):
        caplog.clear()
        with pytest.raises(DasaError, match=place) as told:
            GossipStrategy(from_file, overwrite=True).start(make_grid(app, nodes=1))
        assert "confidential" in caplog.text
        assert "confidential" not in str(told.value)


@pytest.mark.parametrize(
    ("code", "message"),
    [
        ("float('confidential')", r"ValueError \(.*rows_\d+.py, line 1"),
        ("None.confidential", r"AttributeError \(.*rows_\d+.py, line 1"),
        ("import flower_dasa; raise flower_dasa.InputError('confidential')", r"rows_\d+.py, line 1"),
        ("", "has no attribute 'load'"),
        ("import not_installed", "No module named 'not_installed'"),
    ],
)
def test_a_module_that_fails_to_load_does_not_quote_its_data(make_grid, tmp_path, monkeypatch, code, message):
    monkeypatch.setattr(sys, "path", list(sys.path))
    module = f"rows_{len(code)}"
    (tmp_path / f"{module}.py").write_text(code)
    settings = SETTINGS | {"data.train": f"{module}:load", "folder": str(tmp_path)}
    with pytest.raises(InputError, match=message) as told:
        GossipStrategy(settings).start(make_grid(client(data=None), nodes=1))
    assert "confidential" not in str(told.value)


def test_the_monitor_is_not_on_loopback_if_a_device_is_elsewhere(make_grid, monkeypatch):
    def listen(address, certificates):
        raise RunError(f"the monitor is at {address}")

    grid, routes = make_grid(nodes=0), {"here.invalid": "127.0.0.1", "there.invalid": "192.0.2.1"}
    for agent, host in enumerate(routes):
        grid.connect(agent, address=f"{host}:7000")
    monkeypatch.setattr(run, "facing", routes.get)
    monkeypatch.setattr(run, "Monitor", listen)
    with pytest.raises(RunError, match=r"at 192\.0\.2\.1:0"):
        GossipStrategy(SETTINGS).start(grid)


def test_a_replaced_run_is_removed_once_the_new_one_has_finished(make_grid, tmp_path):
    for _ in range(2):
        GossipStrategy(SETTINGS, out=tmp_path / "out", overwrite=True).start(make_grid(nodes=1))
    assert not (tmp_path / "out/replaced-run").exists()


def test_min_agents_above_the_fleets_size_means_all(make_grid):
    result = GossipStrategy(SETTINGS | {"network.min-agents": 5}).start(make_grid(nodes=2), num_rounds=2)
    assert_same(result.arrays.to_torch_state_dict(), local(2))


def test_a_port_in_use_is_named(make_grid):
    grid = make_grid(nodes=1)
    with socket.create_server(("127.0.0.1", 0)) as taken:
        grid.connect(1, address=f"127.0.0.1:{taken.getsockname()[1]}")
        with pytest.raises(RunError, match=r"agent 1: cannot listen .* in use"):
            GossipStrategy(SETTINGS).start(grid)


def test_a_node_that_never_comes_is_named_or_done_without(make_grid, tmp_path):
    settings = SETTINGS | {"network.agents": 3, "network.setup-timeout": 1.0}
    with pytest.raises(RunError, match=r"agents \[2\] have no SuperNode"):
        GossipStrategy(settings).start(make_grid(nodes=2))
    GossipStrategy(settings | {"network.min-agents": 2}, out=tmp_path / "out").start(make_grid(nodes=2))
    assert summary(tmp_path / "out")["absent"] == [2]


def test_w_is_rebuilt_over_the_live_nodes_and_a_restarted_node_rejoins(make_grid):
    grid = make_grid(nodes=4)

    def between_rounds(server_round, arrays):
        if server_round == 1:
            grid.disconnect(1)
        if server_round == 2:
            grid.connect(1)

    class Counting(GossipStrategy):
        def aggregate_train(self, server_round, replies):
            present.append(protocol.read(replies[0], protocol.Answer).took_part)
            return super().aggregate_train(server_round, replies)

    present = []
    result = Counting(SETTINGS | {"iterations": 60}).start(grid, num_rounds=3, evaluate_fn=between_rounds)
    assert present == [[0, 1, 2, 3], [0, 2, 3], [0, 1, 2, 3]]
    # The second eigenvalue of a Metropolis path of n is (1 + 2 cos(π/n)) / 3.
    expected = [(1 + 2 * np.cos(np.pi / n)) / 3 for n in (4, 3, 4)]
    assert [metrics["rho"] for metrics in result.train_metrics_clientapp.values()] == pytest.approx(expected)


def test_a_node_that_restarts_during_a_round_is_ordered_back_in(make_grid, tmp_path):
    grid, notices = make_grid(), []
    app, first = grid.handle, grid.node_of(2)

    def handle(message, context):
        if message.metadata.message_type == protocol.TRAIN and context.node_id == first:
            grid.disconnect(2)
            grid.connect(2)
            return unavailable(message)
        return app(message, context)

    grid.handle = handle
    result = GossipStrategy(SETTINGS, watch=notices.append).start(grid)
    assert_same(result.arrays.to_torch_state_dict(), local())
    assert "agent 2 is back" in str(notices)


def test_a_node_whose_message_flower_never_reports_lost_is_ordered_back_in(make_grid, monkeypatch):
    monkeypatch.setattr(rounds, "SILENCE", 1.0)
    grid, first, ended = make_grid(nodes=2), threading.Lock(), threading.Event()
    app = grid.handle

    def handle(message, context):
        training = message.metadata.message_type == protocol.TRAIN
        if training and context.node_config["partition-id"] == 1 and first.acquire(blocking=False):
            line = monitor.Line(
                protocol.read(message, Order).monitor, Device(context.node_config).credentials()
            )
            line.ask("news", monitor.News(sender=context.node_id, events=[], last=False))
            ended.wait(600)
            return unavailable(message)
        return app(message, context)

    grid.handle = handle
    try:
        assert_same(GossipStrategy(SETTINGS).start(grid).arrays.to_torch_state_dict(), local(2))
    finally:
        ended.set()


@pytest.mark.parametrize("rounds_made", [1, 2])
def test_another_agent_sends_the_model_if_the_first_is_lost(make_grid, rounds_made):
    grid, seen = make_grid(), {}
    app = grid.handle

    def handle(message, context):
        reply = app(message, context)
        if message.metadata.message_type == protocol.TRAIN and context.node_config["partition-id"] == 0:
            grid.disconnect(0)
            return unavailable(message)
        return reply

    grid.handle = handle
    GossipStrategy(SETTINGS).start(grid, num_rounds=rounds_made, evaluate_fn=seen.__setitem__)
    assert [list(arrays) for arrays in seen.values()] == [["weight", "bias"]] * rounds_made


def test_devices_train_without_the_monitor(make_grid, monkeypatch):
    def unreachable(*_, **__):
        raise NeighbourError("no route")

    monkeypatch.setattr(monitor.Line, "ask", unreachable)
    assert_same(GossipStrategy(SETTINGS).start(make_grid()).arrays.to_torch_state_dict(), local())


def test_the_monitor_admits_only_the_rounds_devices():
    keys = [tls.make_key(), tls.make_key()]
    member, stranger = (tls.Credentials(b"", tls.self_signed("agent-0", key), key) for key in keys)
    service, news = (
        monitor.Monitor("127.0.0.1:0", [member.certificate.decode()]),
        monitor.News(sender=0, events=[], last=True),
    )
    with service.listener:
        assert monitor.Line(service.contact, member).ask("news", news) == b""
        for outsider in (stranger, None):
            with pytest.raises(NeighbourError):
                monitor.Line(service.contact, outsider).ask("news", news)


def test_a_new_run_takes_over_from_devices_that_a_lost_superlink_left_training(
    make_grid, tmp_path, monkeypatch
):
    go_on, settings = threading.Event(), SETTINGS | {"iterations": 150}

    def slow_loss(output, target):
        go_on.wait(0.05)
        return nn.functional.mse_loss(output, target)

    def lose_superlink(event):
        if event.kind == "progress":
            monkeypatch.setattr(rounds.os, "getppid", lambda: -1)
            raise SystemExit

    def hurry(event):
        if event.kind == "progress":
            resumed_at.append(event.details["iteration"])
            go_on.set()

    grid, resumed_at = make_grid(client(loss=slow_loss), nodes=2), []
    with pytest.raises(SystemExit):
        GossipStrategy(settings, out=tmp_path / "out", watch=lose_superlink).start(grid)
    result = GossipStrategy(settings, out=tmp_path / "out", resume=True, watch=hurry).start(grid)
    assert resumed_at[0] > 0
    assert_same(result.arrays.to_torch_state_dict(), local(2, iterations=150))


def tampering(grid, kind, change):
    app = grid.handle

    def handle(message, context):
        reply = app(message, context)
        if message.metadata.message_type == kind and context.node_config["partition-id"] == 0:
            change(reply)
        return reply

    grid.handle = handle
    return grid


@pytest.mark.parametrize(
    "certificate", [tls.self_signed("agent-1", tls.make_key()), tls.make_authority()[0], b"?"]
)
def test_a_certificate_that_is_not_the_agents_alone_is_refused(make_grid, certificate):
    def change(reply: Message):
        card = protocol.read(reply, Card)
        peer = Peer(address=card.peer.address, certificate=certificate.decode())
        reply.content[protocol.ACTION] = protocol.record(card.model_copy(update={"peer": peer}))

    with pytest.raises(RunError, match="not agent 0's alone"):
        GossipStrategy(SETTINGS).start(tampering(make_grid(nodes=2), protocol.QUERY, change))


@pytest.mark.parametrize("name", ["../model.pt", "model.onnx/../../x", "client_app.py"])
def test_only_a_results_files_are_written(make_grid, tmp_path, name):
    def change(reply: Message):
        reply.content["files"] = ArrayRecord({**reply.content["files"], **protocol.pack_files({name: b"x"})})

    with pytest.raises(RunError, match="no part of a result"):
        GossipStrategy(SETTINGS, out=tmp_path / "out").start(
            tampering(make_grid(nodes=1), protocol.TRAIN, change)
        )
    assert not (tmp_path / "out/model.pt").exists()


def test_a_query_and_the_server_app_do_not_load_torch(tmp_path):
    script = f"""
import sys
sys.path[:0] = [{str(CLIENTS / "digits")!r}, {str(CLIENTS.parent)!r}]
import client_app, server_app
from flwr.app import Message
from flower_dasa.flower import protocol
from tests.flower.grid import ThreadGrid
with ThreadGrid(client_app.app, 1, {str(tmp_path)!r}) as grid:
    question = Message(protocol.content(protocol.Question(peers=[])), grid.node_of(0), protocol.QUERY)
    assert protocol.read(grid.send_and_receive([question], timeout=60)[0], protocol.Card).peer
assert "torch" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", script], check=True)
