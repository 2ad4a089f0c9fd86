import numpy as np
import pytest
import torch
from numpy.polynomial.chebyshev import Chebyshev

from flower_dasa import config, mixing, topology
from flower_dasa.errors import InputError
from flower_dasa.gossip.driver import Solitude
from flower_dasa.gossip.frames import ProtocolError
from flower_dasa.gossip.mesh import Mesh
from flower_dasa.gossip.network import Network
from flower_dasa.mixing import parcels
from flower_dasa.mixing.codecs import choose
from flower_dasa.mixing.coder import Coder
from flower_dasa.mixing.exchange import Exchange

CODECS = ["half", "8-bit", "4-bit", "ternary", "auto", "sparse"]


def mixer_of(like, **keys):
    """A function that mixes once, and its exchange."""
    settings = config.parse({"network": {"agents": len(like), "topology": "ring"} | keys})
    graph = topology.build(settings)
    mesh = Mesh([list(range(len(like)))], 0, [], 1, 1.0, lambda: 1)
    exchange = Exchange(graph, Network(mesh, Solitude(), settings.network, False, None), like[0], (), False)
    mixer = mixing.build(settings.network, graph)
    return lambda x: mixer.mix({"x": x}, exchange)["x"], exchange


def matrix(n, **keys):
    identity = torch.eye(n, dtype=torch.float64)
    return mixer_of(identity, **keys)[0](identity).numpy()


def ring(n):
    return (np.eye(n) + np.roll(np.eye(n), 1, 0) + np.roll(np.eye(n), -1, 0)) / 3


def disagreement(mix):
    return np.linalg.norm(mix - 1 / len(mix), 2)


@pytest.mark.parametrize("n", [6, 100])
@pytest.mark.parametrize("m", [1, 3])
def test_rounds_are_powers_of_w_by_dense_and_sparse_products(n, m):
    assert np.allclose(matrix(n, rounds=m), np.linalg.matrix_power(ring(n), m), atol=1e-14)


@pytest.mark.parametrize("m", [1, 2, 5, 9, 20])
def test_chebyshev_is_its_polynomial_meets_its_bound_and_beats_powers(m):
    rho = (1 + 2 * np.cos(2 * np.pi / 32)) / 3
    values, vectors = np.linalg.eigh(ring(32))
    t = Chebyshev.basis(m)
    mix = matrix(32, rounds=m, acceleration="chebyshev")
    assert np.allclose(mix, vectors * (t(values / rho) / t(1 / rho)) @ vectors.T, atol=1e-10)
    assert disagreement(mix) <= 2 * (1 - np.sqrt(1 - rho)) ** m
    assert m == 1 or disagreement(mix) < disagreement(matrix(32, rounds=m))


def test_automatic_rounds_follow_the_poster():
    assert np.allclose(matrix(6, rounds="auto"), np.linalg.matrix_power(ring(6), 3))
    chebyshev = {"acceleration": "chebyshev"}
    assert np.allclose(matrix(6, rounds="auto", **chebyshev), matrix(6, rounds=2, **chebyshev))
    assert np.allclose(matrix(5, topology="complete", rounds=4, **chebyshev), 1 / 5)


@pytest.mark.parametrize("keys", [{"compression": "half"}, {"topology": "one-peer"}])
def test_chebyshev_refuses_what_it_would_diverge_on(keys):
    with pytest.raises(InputError, match="chebyshev"):
        matrix(8, acceleration="chebyshev", **keys)


@pytest.mark.parametrize("d", [1, 255, 1030])
@pytest.mark.parametrize("scale", [0.0, 1e-20, 1.0, 1e12])
@pytest.mark.parametrize("name", CODECS)
def test_coding_the_remainder_again_and_again_recovers_any_difference(name, scale, d):
    x = scale * torch.randn(3, d, generator=torch.Generator().manual_seed(d), dtype=torch.float64) ** 3
    codec, replica, errors = choose(name, tracker=False), torch.zeros_like(x), []
    for _ in range(120):
        replica += codec.decode(codec.encode(x - replica), d)
        errors.append((x - replica).norm())
    assert errors[0] <= x.norm()
    assert errors[-1] <= 1e-3 * x.norm()


@pytest.mark.parametrize(("name", "fewer"), list(zip(CODECS, [1.9, 3.8, 7.5, 18, 32, 50], strict=True)))
def test_compressed_gossip_keeps_the_mean_and_agrees_on_fewer_bytes(name, fewer):
    x = start = torch.randn(6, 8000, generator=torch.Generator().manual_seed(0))
    mix, exchange = mixer_of(x, compression=name)
    for _ in range(400):
        before, x = exchange.bytes_sent, mix(x)
    assert torch.allclose(x, start.mean(0).expand_as(x), atol=2e-3)
    assert exchange.bytes_sent - before <= 2 * start.nbytes / fewer


@pytest.mark.parametrize("name", CODECS)
@pytest.mark.parametrize(("topology", "n"), [("ring", 2), ("hypercube", 16), ("one-peer", 8)])
def test_compressed_gossip_recovers_from_a_large_and_uneven_disagreement(topology, n, name):
    """As when a partition heals. A code that lags too much for its gossip step oscillates here."""
    x = start = torch.randn(n, 576, generator=torch.Generator().manual_seed(0)) ** 3
    mix, exchange = mixer_of(x, compression=name, topology=topology)
    for k in range(500):
        exchange.begin(k, {})
        x = mix(x)
    assert (x - start.mean(0)).norm() <= 1e-3 * start.norm()


@pytest.mark.parametrize(("n", "d"), [(70, 2**14), (8, 2**18)])
def test_a_block_too_large_for_one_slab_is_mixed_by_w(n, d):
    x = torch.randn(n, d, generator=torch.Generator().manual_seed(0), dtype=torch.float64)
    assert np.allclose(mixer_of(x)[0](x).numpy(), ring(n) @ x.numpy(), atol=1e-14)


@pytest.mark.parametrize("keys", [{}, {"acceleration": "chebyshev", "rounds": 3}, {"compression": "auto"}])
def test_a_mixer_leaves_its_arguments_as_they_were(keys):
    x = torch.randn(6, 300, generator=torch.Generator().manual_seed(0))
    mix, given = mixer_of(x, **keys)[0], x.clone()
    assert not mix(given).equal(x)
    assert given.equal(x)


@pytest.mark.parametrize("name", CODECS)
def test_variables_that_share_a_call_or_go_by_slabs_are_coded_as_each_row_is_alone(name):
    generator = torch.Generator().manual_seed(0)
    widths = {"x": 9000, "u": 9000, "w": 1, "z": 9000}
    variables = {key: torch.randn(20, width, generator=generator) for key, width in widths.items()}
    replicas = {key: torch.zeros_like(x) for key, x in variables.items()}
    coder = Coder(variables, {"u"}, name)
    codes = coder.encode(variables, replicas)
    assert list(codes) == list(variables)
    for key, estimate in coder.apply(codes, replicas).items():
        codec = choose(name, tracker=key == "u")
        alone = torch.cat(
            [codec.decode(codec.encode(row.clone()), widths[key]) for row in variables[key].split(1)]
        )
        assert estimate.equal(alone.float())
        assert replicas[key].equal(alone.float() * codec.uptake)


def test_values_that_no_run_survives_are_refused_like_infinity():
    with pytest.raises(ProtocolError, match="not finite"):
        parcels.unpack(np.float32([1, 3e38]).tobytes(), 1, torch.zeros(1, 2))
