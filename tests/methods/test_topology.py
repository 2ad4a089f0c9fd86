"""Graphs against networkx and closed forms, and the checks of a user's W."""

import itertools
import math
import subprocess
import sys
from functools import reduce

import networkx as nx
import numpy as np
import pytest

from flower_dasa import InputError, config, topology
from flower_dasa.errors import SplitError
from flower_dasa.topology.named import BUILT_IN


def build(live=None, seed=0, **network):
    return topology.build(config.parse({"network": network, "seed": seed}), live)


def matrix(n, edges):
    w = np.zeros((n, n))
    w[edges.i, edges.j] = w[edges.j, edges.i] = edges.w
    return w + np.diag(1 - w.sum(axis=1))


def graph(built):
    return nx.from_numpy_array(np.triu(matrix(built.size, built.period[0]), 1))


@pytest.mark.parametrize("name", BUILT_IN)
def test_every_size_gives_a_valid_w_and_its_rho(name):
    for n in (*range(1, 19), 33, 260):
        built = build(topology=name, agents=n)
        period = [matrix(n, edges) for edges in built.period]
        assert all((edges.i < edges.j).all() for edges in built.period)
        assert min(w.min() for w in period) >= 0
        assert built.rho == pytest.approx(np.linalg.norm(reduce(np.matmul, period) - 1 / n, 2), abs=1e-7)
        assert built.rho < 1


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("auto", nx.cycle_graph(12)),
        ("ring", nx.cycle_graph(7)),
        ("path", nx.path_graph(5)),
        ("star", nx.star_graph(5)),
        ("complete", nx.complete_graph(5)),
        ("torus", nx.grid_2d_graph(3, 4, periodic=True)),
        ("hypercube", nx.hypercube_graph(4)),
        ("exponential", nx.circulant_graph(12, [1, 2, 4, 8])),
    ],
)
def test_a_named_graph_is_networkxs_with_metropolis_weights(name, expected):
    got = graph(build(topology=name, agents=len(expected)))
    assert nx.is_isomorphic(got, expected)
    assert all(w == 1 / (1 + max(got.degree[i], got.degree[j])) for i, j, w in got.edges.data("weight"))


def test_the_posters_ring():
    ring = build(topology="ring", agents=6)
    assert ring.rho == pytest.approx(2 / 3)
    assert (ring.auto_rounds(chebyshev=False), ring.auto_rounds(chebyshev=True)) == (3, 2)
    assert build(topology="complete").auto_rounds(chebyshev=False) == 1


def test_ten_thousand_agents():
    n = 10_240
    gap = 2 / 3 * (1 - math.cos(2 * math.pi / n))
    assert 1 - build(topology="ring", agents=n).rho == pytest.approx(gap, rel=1e-3)
    auto = build(agents=n)
    assert 2 * len(auto.period[0].i) / n <= math.log2(n) + 2
    assert auto.rho < 0.9


def test_one_peer_is_matchings_that_average_exactly():
    built = build(topology="one-peer", agents=16)
    assert all(sorted([*edges.i, *edges.j]) == list(range(16)) for edges in built.period)
    assert (len(built.period), built.rho, built.auto_rounds(chebyshev=False)) == (4, 0, 4)


def test_robust_outlives_any_three_losses():
    for n in range(4, 41):
        assert nx.node_connectivity(graph(build(topology="robust", agents=n))) >= min(4, n - 1), n


@pytest.mark.parametrize("name", ["random-regular", "erdos-renyi"])
def test_a_random_graph_is_a_function_of_the_seed(name):
    first, again, other = (set(graph(build(seed=seed, topology=name, agents=20)).edges) for seed in (0, 0, 1))
    assert first == again != other


@pytest.mark.parametrize(("n", "degree"), [(10, 3), (64, 60), (9, 8)])
def test_random_regular_has_its_degree(n, degree):
    built = build(topology="random-regular", agents=n, degree=degree)
    assert set(dict(graph(built).degree).values()) == {degree}


def test_an_edge_cannot_imply_more_agents_than_the_limit():
    with pytest.raises(InputError, match=r"network\.edges: should be less than 100000"):
        build(edges=[[0, 1], [1, 2 * 10**13]])


def test_a_users_graph_in_every_form(tmp_path):
    edges, w = [[0, 1], [2, 1]], np.array([[2, 1, 0], [1, 1, 1], [0, 1, 2]]) / 3
    (tmp_path / "edges.csv").write_text("0,1\n1,2\n")
    np.savetxt(tmp_path / "w.txt", w)
    forms = [
        {"network.topology": str(tmp_path / name), "network.agents": 3} for name in ("edges.csv", "w.txt")
    ]
    forms += [{"network.edges": edges}, {"network.matrix": w.tolist()}]
    forms += [{"network.topology": "networkx:path_graph", "network.agents": 3}]
    forms += map(topology.as_settings, (edges, w, nx.path_graph("abc")))
    for keys in forms:
        np.testing.assert_allclose(matrix(3, *topology.build(config.parse(keys)).period), w)


def test_the_dead_get_no_edges():
    assert set(graph(build([0, 2, 3], topology="ring", agents=5)).edges) == set(
        itertools.combinations([0, 2, 3], 2)
    )
    with pytest.raises(SplitError, match="1 of the 3 agents lost"):
        build([0, 2], edges=[[0, 1], [1, 2]])


@pytest.mark.parametrize(
    ("network", "message"),
    [
        ({"matrix": [[1.5, -0.5], [-0.5, 1.5]]}, "non-negative"),
        ({"matrix": [[0.5, 0.5], [0.4, 0.6]]}, "symmetric"),
        ({"matrix": [[0.5, 0.4], [0.4, 0.5]]}, "stochastic, but row 0"),
        ({"matrix": np.eye(3).tolist()}, "not connected"),
        ({"matrix": np.eye(2).tolist()}, "not connected"),
        ({"matrix": [[0.0, 1.0], [1.0, 0.0]]}, "ρ < 1"),
        ({"matrix": [[0, 0.5, 0, 0.5], [0.5, 0, 0.5, 0]] * 2}, "ρ < 1"),
        ({"matrix": [[0.5, 0.5], [0.5, 0.5]], "agents": 3}, "should be 3×3"),
        ({"matrix": [[1.0], [0.5, 0.5]]}, "network.matrix"),
        ({"edges": [[0, 1], [2, 3]]}, "from agent 0 to agent 2"),
        ({"edges": [[0, 5]], "agents": 2}, "no agent 5"),
        ({"edges": [[0, 1, 2]]}, "two agents"),
        ({"edges": [[0, 1]], "topology": "ring"}, "set only one"),
        ({"topology": "rign"}, "Did you mean 'ring'"),
        ({"topology": "absent.txt"}, "cannot read"),
        ({"topology": "complete", "agents": 10_000}, "over the limit"),
        ({"topology": "erdos-renyi", "edge-probability": 1e-6}, "not connected"),
    ],
)
def test_a_bad_graph_is_refused_with_its_fault(network, message):
    with pytest.raises(InputError, match=message):
        build(**network)


def test_a_small_graph_needs_neither_scipy_nor_networkx():
    program = """
import sys
from flower_dasa import config, topology
for name in ("ring", "auto", "robust"):
    topology.build(config.parse({"network": {"topology": name, "agents": 100}}))
sys.exit(bool({"scipy", "networkx"} & sys.modules.keys()))
"""
    subprocess.run([sys.executable, "-c", program], check=True, timeout=120)


@pytest.mark.parametrize(
    "text",
    [
        "0 1 {}\n1 2 {}\n",
        "source,target\n0,1\n1,2\n",
        '\nMy graph\n"a";"b"\n0;1\n\n1;2',
        "0 1 0\n1 0 1\n0 1 0",
    ],
)
def test_a_graph_file_as_people_save_it(text, tmp_path):
    (tmp_path / "graph.txt").write_text(text)
    (edges,) = build(topology=str(tmp_path / "graph.txt"), agents=3).period
    assert np.allclose(matrix(3, edges), np.array([[2, 1, 0], [1, 1, 1], [0, 1, 2]]) / 3)
