"""A user's graphs: edge lists, mixing matrices and networkx graphs, from settings, files or code."""

import re
from itertools import dropwhile
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from flower_dasa.errors import InputError
from flower_dasa.topology.graph import Edges, Indices, limit_edges, metropolis

MAX_FILE_BYTES = 64 * 2**20
FORMS = "an edge list (two agents' numbers a line, with no weights) or a square matrix"
TOLERANCE = 1e-6
"""Wide enough for a matrix made in float32. W is made exactly symmetric and stochastic afterwards."""

Table = NDArray[np.float64]


def read(path: Path) -> Table:
    """An edge list or W. A header is passed over, and an adjacency matrix becomes its edges."""
    try:
        if path.stat().st_size > MAX_FILE_BYTES:
            raise ValueError(f"it is over the limit of {MAX_FILE_BYTES // 2**20} MiB")
        # networkx ends each edge with its attributes, "{}".
        lines = re.sub(r"[,;]|\{\}", " ", path.read_text(encoding="utf-8-sig")).splitlines()
        table = np.loadtxt(
            list(dropwhile(re.compile(r"\s*([^\W\d]|[\"#]|$)").match, lines)) or lines, ndmin=2
        )
    except (OSError, ValueError) as error:
        raise InputError(f"network.topology: cannot read {path} as {FORMS}: {error}") from error
    adjacency = len(table) > 2 and np.array_equal(table, table.T) and np.isin(table, (0, 1)).all()
    return np.argwhere(np.triu(table, 1)).astype(np.float64) if adjacency else table


def tables(graphs: Any, key: str) -> list[Table]:
    """One graph, or a periodic sequence of them, each as an array of edges or a matrix."""
    try:
        first = graphs[0] if isinstance(graphs, list | tuple | np.ndarray) and len(graphs) else 0
        several = hasattr(first, "edges") or np.ndim(first) == 2
        return [_table(graph) for graph in (graphs if several else [graphs])]
    except (TypeError, ValueError) as error:
        raise InputError(f"{key}: expected an edge list, a matrix or a networkx graph: {error}") from error


def is_edge_list(table: Table) -> bool:
    # The only 2×2 mixing matrices of whole numbers are the identity and the swap, and neither mixes.
    return table.shape[1] == 2 and bool((table == table.round()).all())


def weigh(table: Table, n: int, live: Indices, key: str) -> Edges:
    """W over the `live` of n agents, who are numbered by their position in `live`."""
    # Where the key says which it is, nothing is guessed.
    if key == "network.matrix" or (key != "network.edges" and not is_edge_list(table)):
        check_matrix(table, n, key)
        upper = np.triu((table + table.T)[np.ix_(live, live)] / 2, 1)
        i, j = np.nonzero(upper > 0)
        return Edges(i, j, upper[i, j])
    if not is_edge_list(table):
        raise InputError(f"{key}: each edge should name two agents, as in [[0, 1], [1, 2]]")
    limit_edges(len(table))
    strangers = table[(table < 0) | (table >= n)]
    if strangers.size:
        raise InputError(
            f"{key}: there is no agent {strangers[0]:.0f}: network.agents is {n}, counted from 0"
        )
    return metropolis(len(live), *np.searchsorted(live, table[np.isin(table, live).all(axis=1)]).T)


def check_matrix(w: Table, n: int, key: str) -> None:
    if w.shape != (n, n):
        other = f". A graph is {FORMS}" * (len(w) != w.shape[1])
        raise InputError(
            f"{key}: W is {len(w)}×{w.shape[1]}, but network.agents is {n}, so it should be {n}×{n}{other}"
        )
    for i, j in np.argwhere(w < -TOLERANCE)[:1]:
        raise InputError(f"{key}: W must be non-negative, but W[{i}][{j}] = {w[i, j]:g}")
    for i, j in np.argwhere(abs(w - w.T) > TOLERANCE)[:1]:
        raise InputError(
            f"{key}: W must be symmetric, but W[{i}][{j}] = {w[i, j]:g} and W[{j}][{i}] = {w[j, i]:g}"
        )
    for i in np.flatnonzero(abs(w.sum(axis=1) - 1) > TOLERANCE)[:1]:
        raise InputError(f"{key}: W must be stochastic, but row {i} sums to {w[i].sum():.8g}")


def _table(graph: Any) -> Table:
    if hasattr(graph, "edges"):
        graph = _edge_list(graph)
    table = np.asarray(graph, dtype=np.float64)
    if table.size == 0:
        return np.empty((0, 2))
    if table.ndim != 2 or not np.isfinite(table).all():
        raise ValueError("it should have rows of finite numbers")
    return table


def _edge_list(graph: Any) -> list[tuple[int, int]]:
    """A networkx graph's edges. Nodes that are not called 0 … n−1 are numbered in their order."""
    if graph.is_directed():
        raise ValueError("W must be symmetric, so the graph must be undirected")
    numbered = set(graph) == set(range(len(graph)))
    number = {node: node if numbered else position for position, node in enumerate(graph)}
    return [(number[start], number[end]) for start, end in graph.edges()]
