"""The strategy's behaviour as a Flower strategy, with nodes that are threads."""

import json
import runpy
import threading
from types import SimpleNamespace

import pytest
import torch
from flwr.app import ArrayRecord, ConfigRecord, Message, MetricRecord, RecordDict
from flwr.client.mod import secaggplus_mod
from flwr.clientapp.mod import LocalDpMod, adaptiveclipping_mod, fixedclipping_mod
from flwr.serverapp.strategy import DifferentialPrivacyServerSideFixedClipping, Result, Strategy
from torch import nn

from flower_dasa import GossipStrategy, train
from flower_dasa.errors import DivergedError, InputError, RunError, StoppedError
from flower_dasa.flower import protocol, simulation
from tests.flower.problem import SETTINGS, assert_same, client, data, local, model


def carries_arrays(message):
    return message.has_content() and bool(message.content.array_records)


@pytest.mark.parametrize("rounds", [1, 4])
def test_rounds_give_the_local_result_and_only_it_crosses_the_server(make_grid, tmp_path, rounds):
    grid, strategy = make_grid(), GossipStrategy(SETTINGS, out=tmp_path / "out")
    result = strategy.start(grid, num_rounds=rounds)
    assert isinstance(strategy, Strategy)
    assert isinstance(result, Result)
    assert_same(result.arrays.to_torch_state_dict(), local())
    assert_same(torch.load(tmp_path / "out/model.pt", weights_only=True), local())
    assert json.loads((tmp_path / "out/summary.json").read_text())["agents"] == 3
    assert [metrics.get("iteration", 30) for metrics in result.train_metrics_clientapp.values()] == [
        30 * (done + 1) // rounds for done in range(rounds)
    ]
    assert not any(map(carries_arrays, grid.sent))
    assert sum(map(carries_arrays, grid.received)) == 1


def test_initial_arrays_are_x0_and_their_frozen_weights_last_through_rounds(make_grid):
    def frozen_bias():
        net = model()
        net.bias.requires_grad_(False)
        return net

    start = frozen_bias()
    nn.init.constant_(start.weight, 3.0)
    nn.init.constant_(start.bias, 0.25)
    grid = make_grid(client(model=frozen_bias()))
    result = GossipStrategy(SETTINGS).start(grid, ArrayRecord(start.state_dict()), num_rounds=2)
    assert_same(result.arrays.to_torch_state_dict(), local(start=start))


def test_evaluation_on_the_server_and_on_the_nodes(make_grid):
    app, (x, y) = client(), data()

    def loss(arrays):
        net = model()
        net.load_state_dict(arrays.to_torch_state_dict())
        return nn.functional.mse_loss(net(x), y).item()

    @app.evaluate()
    def evaluate(message, context):
        agent, config = context.node_config["partition-id"], message.content["config"]
        metrics = {
            "loss": loss(message.content["arrays"]),
            "agent": agent,
            "num-examples": agent + 1,
            **config,
        }
        return Message(RecordDict({"metrics": MetricRecord(metrics)}), reply_to=message)

    result = GossipStrategy(SETTINGS).start(
        make_grid(app),
        ArrayRecord(model().state_dict()),
        num_rounds=2,
        evaluate_config=ConfigRecord({"extra": 7}),
        evaluate_fn=lambda _, arrays: MetricRecord({"loss": loss(arrays)}),
    )
    losses = [result.evaluate_metrics_serverapp[number]["loss"] for number in range(3)]
    assert losses[0] > losses[1] > losses[2]
    for number in (1, 2):
        expected = {"loss": losses[number], "agent": (0 + 2 + 6) / 6, "extra": 7, "server-round": number}
        assert dict(result.evaluate_metrics_clientapp[number]) == pytest.approx(expected)


def test_without_a_handler_the_nodes_score_their_test_data(make_grid):
    result = GossipStrategy(SETTINGS).start(make_grid(client(test=data())))
    net, (x, y) = model(), data()
    net.load_state_dict(result.arrays.to_torch_state_dict())
    assert result.evaluate_metrics_clientapp[1]["test_rmse"] == pytest.approx(
        (net(x) - y).square().mean().sqrt().item()
    )


def test_functions_of_the_context_give_each_agent_its_own_data_unscaled(make_grid):
    x, y = data()
    shards = [(5 * x[agent::3], y[agent::3]) for agent in range(3)]
    app = client(
        model=lambda context: nn.Linear(4, 1).double(),
        data=lambda context: shards[context.node_config["partition-id"]],
        loss=lambda context: nn.functional.l1_loss,
    )
    unsaid = {key: value for key, value in SETTINGS.items() if key != "data.standardize"}
    result = GossipStrategy(unsaid).start(make_grid(app), ArrayRecord(model().state_dict()))
    expected = train(model(), shards, loss=nn.functional.l1_loss, settings=SETTINGS).state_dict
    assert_same(result.arrays.to_torch_state_dict(), expected)


def test_a_subclass_chooses_each_rounds_graph_and_settings(make_grid):
    class Changing(GossipStrategy):
        def round_settings(self, server_round, result):
            return {"network.topology": "complete", "algorithm.gamma": 0.1} if server_round == 2 else {}

    metrics = Changing(SETTINGS).start(make_grid(), num_rounds=3).train_metrics_clientapp
    assert [metrics[number]["rho"] for number in (1, 2, 3)] == pytest.approx([2 / 3, 0, 2 / 3], abs=1e-9)
    assert [metrics[number]["gamma"] for number in (1, 2, 3)] == [0.2, 0.1, 0.2]
    assert metrics[2]["consensus_error"] < 1e-25 < metrics[1]["consensus_error"]


def test_a_subclass_stops_early_with_an_exported_model(make_grid, tmp_path):
    class Impatient(GossipStrategy):
        def should_stop(self, server_round, result):
            return server_round == 2

    constant = {"algorithm.schedule": "constant"}
    result = Impatient(SETTINGS | constant, out=tmp_path / "out").start(make_grid(), num_rounds=3)
    shorter = local(**constant, iterations=20)
    assert_same(result.arrays.to_torch_state_dict(), shorter)
    assert_same(torch.load(tmp_path / "out/model.pt", weights_only=True), shorter)
    assert list(result.train_metrics_clientapp) == [1, 2]
    assert json.loads((tmp_path / "out/summary.json").read_text())["iterations"] == 20


def test_the_run_file_beside_the_server_app_is_read(tmp_path):
    (tmp_path / "run.toml").write_text("iterations = 7\nseed = 1")
    (tmp_path / "server_app.py").write_text("strategy = GossipStrategy.from_context(context)")
    given = {"GossipStrategy": GossipStrategy, "context": SimpleNamespace(run_config={"seed": 2})}
    settings = runpy.run_path(str(tmp_path / "server_app.py"), given)["strategy"].settings
    assert (settings.iterations, settings.seed) == (7, 2)


@pytest.mark.parametrize("change", [{"seed": 1}, {"iterations": 31}, {"learning-rate": 0.1}])
def test_a_change_that_cannot_be_applied_is_refused(make_grid, change):
    class Changing(GossipStrategy):
        def round_settings(self, server_round, result):
            return change if server_round == 2 else {}

    with pytest.raises(InputError, match=next(iter(change))):
        Changing(SETTINGS).start(make_grid(), num_rounds=2)


class Overwriting(GossipStrategy):
    """Sets every weight to 2 after one round. In the next, the step is too small to move them."""

    after = 1

    def round_settings(self, server_round, result):
        return {"algorithm.gamma": 1e-12} if server_round == self.after + 1 else {}

    def aggregate_train(self, server_round, replies):
        arrays, metrics = super().aggregate_train(server_round, replies)
        if server_round == self.after:
            state = arrays.to_torch_state_dict()
            arrays = ArrayRecord({name: torch.full_like(value, 2) for name, value in state.items()})
        return arrays, metrics


def test_changed_arrays_are_applied(make_grid):
    seen = {}
    Overwriting(SETTINGS | {"iterations": 90, "algorithm.schedule": "constant"}).start(
        make_grid(), num_rounds=3, evaluate_fn=seen.__setitem__
    )
    assert_same(seen[2].to_torch_state_dict(), seen[1].to_torch_state_dict())
    assert seen[2]["weight"].numpy() == pytest.approx(2)


def test_arrays_changed_too_late_or_behind_the_strategys_back_are_refused(make_grid, tmp_path):
    class Smuggling(GossipStrategy):
        def configure_train(self, server_round, arrays, config, grid):
            for message in super().configure_train(server_round, arrays, config, grid):
                message.content["arrays"] = ArrayRecord(model().state_dict())
                yield message

    with pytest.raises(InputError, match="no round was left"):
        Overwriting(SETTINGS, out=tmp_path / "late").start(make_grid())
    with pytest.raises(InputError, match="a message's arrays were changed"):
        Smuggling(SETTINGS).start(make_grid())


def test_a_round_that_times_out_fails_and_stops_the_nodes(make_grid, tmp_path):
    with pytest.raises(RunError, match="did not end within its timeout"):
        GossipStrategy(SETTINGS | {"iterations": 10**9}, out=tmp_path / "out").start(make_grid(), timeout=1)
    assert not (tmp_path / "out/summary.json").exists()


def test_mods_and_the_users_own_handlers_run(make_grid):
    seen = []

    def mod(message, context, call_next):
        seen.append(message.metadata.message_type)
        return call_next(message, context)

    app = client(mods=[mod])
    app.train()(lambda message, context: Message(RecordDict({"mine": ConfigRecord()}), reply_to=message))
    grid = make_grid(app, nodes=2)
    GossipStrategy(SETTINGS).start(grid)
    (reply,) = grid.send_and_receive([Message(RecordDict(), grid.node_of(0), "train")], timeout=60)
    assert "mine" in reply.content
    assert seen == ["query.gossip"] * 2 + ["train.gossip"] * 2 + ["train"]


@pytest.mark.parametrize(
    "mod", [LocalDpMod(1, 1, 1, 1e-5), fixedclipping_mod, adaptiveclipping_mod, secaggplus_mod]
)
def test_privacy_mods_are_refused(mod):
    with pytest.raises(InputError, match="would protect nothing"):
        client(mods=[mod])


def test_privacy_wrappers_are_refused(make_grid):
    wrapper = DifferentialPrivacyServerSideFixedClipping(GossipStrategy(SETTINGS), 1.0, 1.0, 3)
    grid = make_grid()
    with pytest.raises(InputError, match="would protect nothing"):
        wrapper.start(grid, ArrayRecord(model().state_dict()))
    assert not grid.sent


def test_a_result_is_kept_unless_asked(make_grid, tmp_path):
    grid, out = make_grid(nodes=2), tmp_path / "out"
    first = GossipStrategy(SETTINGS, out=out).start(grid).arrays.to_torch_state_dict()
    with pytest.raises(InputError, match="already holds a run"):
        GossipStrategy(SETTINGS, out=out).start(grid)
    assert_same(
        GossipStrategy(SETTINGS, out=out, resume=True).start(grid).arrays.to_torch_state_dict(), first
    )
    again = GossipStrategy(SETTINGS | {"seed": 1}, out=out, overwrite=True).start(grid)
    assert_same(again.arrays.to_torch_state_dict(), local(2, seed=1))


class Broken(nn.Linear):
    def forward(self, x):
        raise ZeroDivisionError("my own mistake")


@pytest.fixture
def actors(monkeypatch):
    """Makes the threads pass for the actors of a simulation."""

    def pretend(count):
        monkeypatch.setattr(simulation, "in_actor", lambda: True)
        monkeypatch.setattr(simulation, "count_actors", lambda: count)
        monkeypatch.setattr(simulation, "actor_host", lambda: "127.0.0.1")

    return pretend


@pytest.mark.parametrize("simulated", [False, True])
@pytest.mark.parametrize(
    ("options", "keys", "kind", "cause"),
    [
        ({"model": Broken(4, 1)}, {}, (InputError, RunError), r"ZeroDivisionError.*test_strategy.py, line"),
        ({"data": None}, {"data.train": "missing-{agent}.npz"}, InputError, "missing-"),
        (
            {"data": lambda context: 1 / context.node_config["partition-id"] and data()},
            {},
            RunError,
            "ZeroDivision",
        ),
        ({}, {"algorithm.gamma": 1e4}, DivergedError, "diverged"),
        ({}, {"network.topology": "rnig"}, InputError, "rnig"),
    ],
)
def test_a_blocks_error_ends_the_run_with_its_cause(make_grid, actors, simulated, options, keys, kind, cause):
    if simulated:
        actors(2)
    with pytest.raises(kind, match=cause):
        GossipStrategy(SETTINGS | keys).start(make_grid(client(**options), nodes=2))


@pytest.mark.parametrize(("nodes", "count", "blocks"), [(7, 1, 1), (7, 2, 2), (2, 5, 2)])
def test_a_simulation_has_no_more_blocks_than_actors(make_grid, actors, nodes, count, blocks):
    actors(count)
    grid = make_grid(nodes=nodes, workers=count)
    result = GossipStrategy(SETTINGS).start(grid, num_rounds=2)
    assert sum(message.metadata.message_type == protocol.TRAIN for message in grid.sent) == 2 * blocks
    assert_same(result.arrays.to_torch_state_dict(), local(nodes))


def test_a_simulation_goes_on_with_the_actors_that_really_start(make_grid, actors, monkeypatch):
    actors(4)
    monkeypatch.setattr(simulation, "PATIENCE", 0.5)
    result = GossipStrategy(SETTINGS).start(make_grid(nodes=5, workers=2))
    assert_same(result.arrays.to_torch_state_dict(), local(5))


@pytest.mark.parametrize("simulated", [False, True])
def test_a_stopped_run_resumes_to_the_same_result(make_grid, actors, tmp_path, simulated):
    if simulated:
        actors(2)
    stop, go_on, settings = threading.Event(), threading.Event(), SETTINGS | {"iterations": 150}

    def slow_loss(output, target):
        go_on.wait(0.05)
        return nn.functional.mse_loss(output, target)

    def watch(event):
        if event.kind == "progress":
            stop.set()

    grid = make_grid(client(loss=slow_loss), nodes=2)
    with pytest.raises(StoppedError, match="stopped at iteration"):
        GossipStrategy(settings, out=tmp_path / "out", watch=watch, stop=stop).start(grid)
    go_on.set()
    result = GossipStrategy(settings, out=tmp_path / "out", resume=True).start(grid)
    assert_same(result.arrays.to_torch_state_dict(), local(2, iterations=150))
