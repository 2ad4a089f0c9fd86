"""Single faults on the fake network. An iteration takes 0.05 to 0.075 s, and a link times out after 1 s."""

import json
from dataclasses import replace

import pytest
import torch

from flower_dasa.errors import DivergedError, InputError, NeighbourError, SplitError, StoppedError
from flower_dasa.runtime.job import Outcome
from tests.faults.fake_network import World
from tests.faults.schedules import GT, lasso_job, shards


class Fleet(World):
    def __init__(self, folder, agents=4, keys=None, absent=()):
        super().__init__(0)
        stochastic = {"iterations": 120, "batch-size": 2, "algorithm.gamma": 0.05, "report.every": 50}
        job = lasso_job(shards(agents, 0), GT, stochastic, keys or {})
        self.jobs = [replace(job, out=folder / str(agent), resume=True) for agent in range(agents)]
        for agent in set(range(agents)) - set(absent):
            self.launch(agent)

    def launch(self, agent):
        self.start(agent, self.jobs[agent])

    def when(self, agent, condition, action):
        """Acts as soon as `condition` holds of the agent's device."""
        ready = condition(self.latest[agent])
        self.after(0, action) if ready else self.after(0.001, lambda: self.when(agent, condition, action))


def model(ends):
    """The one model that all of `ends` finished with."""
    first, *rest = (end.state_dict["weight"] for end in ends.values())
    assert all(torch.equal(first, other) for other in rest)
    return first


@pytest.fixture
def unbroken(tmp_path):
    return lambda keys=None: model(Fleet(tmp_path / "unbroken", keys=keys).run())


def test_breaks_shorter_than_the_timeout_change_nothing(tmp_path, unbroken):
    fleet = Fleet(tmp_path)
    for start in (0.1, 2, 4, 6):
        fleet.after(start, lambda: fleet.isolate([1], 0.7))
    assert torch.equal(model(fleet.run()), unbroken())


def test_a_gradient_far_slower_than_the_timeout_changes_nothing(tmp_path, unbroken):
    fleet = Fleet(tmp_path)
    fleet.after(2, lambda: setattr(fleet.latest[2], "step_time", 20.0))
    fleet.after(30, lambda: setattr(fleet.latest[2], "step_time", 0.05))
    assert torch.equal(model(fleet.run()), unbroken())


def test_a_peer_that_is_alive_but_stuck_is_not_waited_for_for_ever(tmp_path):
    fleet = Fleet(tmp_path, 2, {"network.stall-timeout": 5.0})
    fleet.after(2, lambda: setattr(fleet.latest[1], "step_time", 500.0))
    fleet.after(20, lambda: fleet.crash(1))
    assert "stall-timeout" in str(fleet.run()[0])


@pytest.mark.parametrize(
    "keys",
    [
        {},
        {"network.compression": "auto"},
        {"network.topology": "one-peer"},
        {"network.acceleration": "chebyshev"},
    ],
    ids=str,
)
def test_a_fleet_stopped_device_by_device_resumes_to_the_same_bits(tmp_path, unbroken, keys):
    keys = keys | {"network.rounds": 2}
    fleet = Fleet(tmp_path, keys=keys)
    for agent in range(4):
        fleet.after(3 + 0.3 * agent, fleet.latest[agent].stop.set)
    (message,) = {str(end) for end in fleet.run().values()}
    assert message.startswith("stopped at iteration")
    assert torch.equal(model(Fleet(tmp_path, keys=keys).run()), unbroken(keys))


@pytest.mark.parametrize("moment", [0.3, 2.6, 5.05, 7.0])
def test_a_fleet_that_loses_power_resumes_to_the_same_bits(tmp_path, unbroken, moment):
    keys = {"checkpoint.seconds": 1.0}
    fleet = Fleet(tmp_path, keys=keys)
    fleet.after(moment, lambda: [fleet.crash(agent) for agent in range(4)])
    fleet.run()
    reached = max(device.mesh.lanes.upcoming or 0 for device in fleet.latest.values())
    resumed = Fleet(tmp_path, keys=keys)
    assert torch.equal(model(resumed.run()), unbroken())
    first = next(event for event in resumed.latest[0].events if event.kind == "progress")
    assert reached - first.details["iteration"] <= 2 * 20


def test_one_device_stops_and_the_rest_go_on(tmp_path):
    fleet = Fleet(tmp_path)
    fleet.after(2, fleet.latest[0].stop.set)
    ends = fleet.run()
    assert isinstance(ends.pop(0), StoppedError)
    assert model(ends) is not None
    assert (ends[1].summary["took_part"], ends[1].summary["absent"]) == ([1, 2, 3], [0])


@pytest.mark.parametrize("victim", [0, 2])
@pytest.mark.parametrize(
    "moment", [lambda device: device.answers, lambda device: device.stage == "exporting"]
)
def test_a_death_in_set_up_or_export_is_survived(tmp_path, victim, moment):
    fleet = Fleet(tmp_path, keys={"export": "sparse"})
    fleet.when(victim, moment, lambda: fleet.crash(victim))
    ends = fleet.run()
    assert ends.pop(victim) is None
    assert model(ends).abs().sum() > 0


def test_a_latecomer_adopts_the_agreed_scaling_and_ends_with_the_same_model(tmp_path):
    fleet = Fleet(tmp_path, keys={"network.min-agents": 3, "data.standardize": True}, absent=[0])
    fleet.after(4, lambda: fleet.launch(0))
    ends = fleet.run()
    assert model(ends) is not None
    assert ends[0].summary["took_part"] == [0, 1, 2, 3]
    assert ends[0].files["inference.json"] == ends[1].files["inference.json"]


def test_a_latecomer_that_does_not_fit_is_refused_and_the_rest_go_on(tmp_path):
    fleet = Fleet(tmp_path, keys={"network.min-agents": 3}, absent=[0])
    given = replace(fleet.jobs[0].given, model=lambda *_: torch.nn.Linear(4, 1))
    fleet.after(4, lambda: fleet.start(0, replace(fleet.jobs[0], given=given)))
    ends = fleet.run()
    assert isinstance(ends[0], InputError)
    assert "models differ" in str(ends[0])
    assert ends[1].summary["absent"] == [0]


def test_a_break_during_set_up_does_not_give_two_scalings(tmp_path):
    fleet = Fleet(tmp_path, keys={"data.standardize": True})
    fleet.when(0, lambda device: device.answers, lambda: fleet.isolate([0], 3))
    ends = fleet.run()
    assert ends[0].summary["took_part"] == [0, 1, 2, 3]
    assert len({end.files["inference.json"] for end in ends.values()}) == 1


def test_groups_that_were_set_up_apart_never_mix(tmp_path):
    fleet = Fleet(tmp_path, keys={"network.min-agents": 2, "data.standardize": True})
    fleet.isolate([0, 1], 4)
    ends = fleet.run()
    assert any(isinstance(end, SplitError) for end in ends.values())
    for agent in ends:
        summary = json.loads((tmp_path / str(agent) / "summary.json").read_text())
        assert summary["took_part"] == ([0, 1] if agent < 2 else [2, 3])
    assert any("set up apart" in event.details.get("text", "") for event in fleet.latest[0].events)


def test_without_enough_agents_everyone_names_who_is_missing(tmp_path):
    for end in Fleet(tmp_path, absent=[3]).run(limit=25).values():
        assert isinstance(end, NeighbourError)
        assert "agent 3 never came" in str(end)


def test_a_device_that_produces_nan_stops_alone(tmp_path):
    fleet = Fleet(tmp_path)
    fleet.after(3, lambda: fleet.latest[1].block.state.v.fill_(float("nan")))
    ends = fleet.run()
    assert isinstance(ends.pop(1), DivergedError)
    assert model(ends).isfinite().all()


@pytest.mark.parametrize("poison", [lambda payload: b"\xff" * len(payload), lambda payload: payload[:-8]])
@pytest.mark.parametrize("compression", ["none", "auto"])
def test_tensors_that_are_not_finite_or_of_the_wrong_shape_are_not_mixed(tmp_path, compression, poison):
    fleet = Fleet(tmp_path, keys={"network.compression": compression})

    def corrupt():
        exchange = fleet.latest[1].block.exchange
        trade = exchange.trade
        exchange.trade = lambda write, read: trade(lambda *args: poison(write(*args)), read)
        fleet.after(0.5, lambda: delattr(exchange, "trade"))

    fleet.after(3, corrupt)
    assert model(fleet.run()).isfinite().all()
    assert any("it sent" in event.details.get("text", "") for event in fleet.latest[0].events)


def test_an_isolated_device_does_not_race_ahead_and_drag_the_rest_along(tmp_path):
    fleet = Fleet(tmp_path, keys={"iterations": 200})
    fleet.latest[0].step_time = 0.001
    fleet.after(2, lambda: fleet.isolate([0], 6))
    ends = fleet.run()
    assert ends[1].summary["took_part"] == [0, 1, 2, 3]
    assert fleet.latest[2].block.task.evaluations >= 2 * 195


@pytest.mark.parametrize(
    ("graph", "dead", "cut"), [("path", [1], []), ("ring", [], [0, 1]), ("star", [0], [])]
)
def test_a_split_graph_is_never_called_agreed(tmp_path, graph, dead, cut):
    fleet = Fleet(tmp_path, keys={"network.topology": graph})
    fleet.after(3, lambda: ([fleet.crash(agent) for agent in dead], fleet.isolate(cut, 500)))
    for agent, end in fleet.run().items():
        if agent not in dead:
            assert isinstance(end, SplitError)
            assert json.loads((tmp_path / str(agent) / "summary.json").read_text())["status"] == "split"


def test_a_device_that_transforms_its_gradients_sends_no_exact_one(tmp_path):
    fleet = Fleet(tmp_path, 2, {"algorithm.clip": 5.0, "algorithm.noise": 0.01, "export": "sparse"})
    sent, send = [], fleet.latest[1].mesh.links[0].send
    fleet.latest[1].mesh.links[0].send = lambda message: (sent.append(bytes(message.payload)), send(message))
    assert "stationarity" not in fleet.run()[0].summary
    assert any(b'"loss"' in payload for payload in sent)
    assert not any(b'"gradient"' in payload for payload in sent)


def test_a_device_can_take_a_larger_batch(tmp_path):
    fleet = Fleet(
        tmp_path,
        keys={"algorithm.gamma": "auto", "algorithm.alpha": 0.1, "algorithm.schedule": "cosine"},
        absent=[3],
    )
    job = fleet.jobs[3]
    fleet.start(3, replace(job, settings=job.settings.model_copy(update={"batch_size": 10})))
    ends = fleet.run()
    assert all(isinstance(end, Outcome) for end in ends.values())
    assert len({end.summary["gamma"] for end in ends.values()}) == 1
    assert ends[0].summary["gradient_evaluations"] == 120 * (2 + 2 + 2 + 10) / 4
