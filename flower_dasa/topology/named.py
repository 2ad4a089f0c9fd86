"""The graphs that have names. Each takes any n from 1, and gives a period of Metropolis-weighted graphs."""

import math
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from flower_dasa import randomness
from flower_dasa.topology.graph import Edges, components, limit_edges, metropolis

LARGEST_AUTO_RING = 12
DRAWS = 20


def auto(n: int) -> list[Edges]:
    """A ring while that mixes well; then with chords that grow about fourfold, of degree about log₂ n."""
    lengths = 1 if n <= LARGEST_AUTO_RING else math.ceil(math.log2(n) / 2)
    return _circulant(n, (round(n ** (power / lengths)) for power in range(lengths)))


def ring(n: int) -> list[Edges]:
    return _circulant(n, [1])


def robust(n: int) -> list[Edges]:
    """A ring with chords of length √n: degree 4, and still connected after any three losses."""
    return _circulant(n, [1, round(math.sqrt(n))])


def exponential(n: int) -> list[Edges]:
    return _circulant(n, _powers_of_two(n))


def path(n: int) -> list[Edges]:
    return [metropolis(n, np.arange(n - 1), np.arange(1, n))]


def star(n: int) -> list[Edges]:
    return [metropolis(n, 0, np.arange(n))]


def complete(n: int) -> list[Edges]:
    limit_edges(n * (n - 1) / 2)
    return [metropolis(n, *np.triu_indices(n, 1))]


def torus(n: int) -> list[Edges]:
    """The squarest grid that n allows, wrapped around. For a prime n that is a ring."""
    rows = max(divisor for divisor in range(1, math.isqrt(n) + 1) if n % divisor == 0)
    grid = np.arange(n).reshape(rows, -1)
    return [metropolis(n, grid, [np.roll(grid, 1, axis=0), np.roll(grid, 1, axis=1)])]


def hypercube(n: int) -> list[Edges]:
    """Agents whose numbers differ in one bit. Unless n is a power of two, some corners are missing."""
    return [_flips(n, _powers_of_two(n))]


def one_peer(n: int) -> list[Edges]:
    """The hypercube, one dimension an exchange. If n is a power of two, a period averages exactly."""
    return [_flips(n, [bit]) for bit in _powers_of_two(n)]


def random_regular(n: int, seed: int, degree: int) -> list[Edges]:
    """Where n agents cannot all have `degree` neighbours, they have one more, or all the others."""
    import networkx

    degree = min(degree + n * degree % 2, n - 1)
    limit_edges(n * degree / 2)

    def draw(bits: int) -> Any:
        # networkx pairs agents at random and starts again at a dead end, which a dense graph rarely avoids.
        if 4 * degree > 3 * n:
            return networkx.complement(networkx.random_regular_graph(n - 1 - degree, n, bits))
        return networkx.random_regular_graph(degree, n, bits)

    return _first_connected(n, seed, draw)


def erdos_renyi(n: int, seed: int, edge_probability: float | None = None) -> list[Edges]:
    """The default probability is twice the least that connects a large graph."""
    import networkx

    probability = edge_probability or min(1.0, 2 * math.log(n + 1) / n)
    limit_edges(probability * n * (n - 1) / 2)
    return _first_connected(n, seed, lambda draw: networkx.fast_gnp_random_graph(n, probability, draw))


BUILT_IN: dict[str, Callable[..., list[Edges]]] = {
    "auto": auto,
    "ring": ring,
    "path": path,
    "star": star,
    "torus": torus,
    "complete": complete,
    "hypercube": hypercube,
    "exponential": exponential,
    "robust": robust,
    "random-regular": random_regular,
    "erdos-renyi": erdos_renyi,
    "one-peer": one_peer,
}


def _powers_of_two(n: int) -> list[int]:
    return [2**power for power in range(max(1, (n - 1).bit_length()))]


def _circulant(n: int, lengths: Iterable[int]) -> list[Edges]:
    agents = np.arange(n)
    return [metropolis(n, agents, [(agents + length) % n for length in lengths])]


def _flips(n: int, bits: list[int]) -> Edges:
    agents = np.arange(n)
    return metropolis(n, agents, [agents & ~bit for bit in bits])


def _first_connected(n: int, seed: int, draw: Callable[[int], Any]) -> list[Edges]:
    """Or else the last one drawn, which the checks then refuse."""
    for bits in randomness.bits(seed, "graph", np.arange(DRAWS)).tolist():
        period = [metropolis(n, *np.reshape(list(draw(bits).edges), (-1, 2)).T)]
        if not components(n, period).any():
            break
    return period
