"""One round under W_k: agent i gains w_ij(x_j − x_i) from each edge whose other end takes part.

A tracker's network-wide sum would be wrong for good if one end of an edge mixed and the other did not. So
each block keeps the flow that every link has added to its trackers in that link's current epoch, and takes it
back when the epoch ends. The two ends then need not agree on what was lost.
"""

import math
import warnings
from collections.abc import Collection, Mapping
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor

from flower_dasa.errors import DivergedError
from flower_dasa.gossip.frames import Kind, Message, wire_size
from flower_dasa.gossip.lanes import Lane
from flower_dasa.gossip.network import Network
from flower_dasa.mixing.codecs import Codec
from flower_dasa.mixing.cut import Border, Cut, always_linked
from flower_dasa.topology import Topology

Variables = dict[str, Tensor]

# Tensors over received bytes are only ever read.
warnings.filterwarnings("ignore", "The given buffer is not writable", module=__name__)


class Coded(NamedTuple):
    """By variable: how the replicas that are being exchanged have just changed, and the gossip step c."""

    codecs: Mapping[str, Codec]
    codes: Variables
    steps: Mapping[str, float]
    first: bool
    """Whether the replicas are new, so that every neighbour needs them whole."""


class Exchange:
    def __init__(
        self, topology: Topology, network: Network, like: Tensor, trackers: Collection[str], replicated: bool
    ) -> None:
        """Replicas must hear every difference, so if `replicated`, a resting edge still carries one."""
        self.trackers = trackers
        self.bytes_sent = 0
        """By all the agents here, as if each had a link of its own to each neighbour."""
        self.flows: dict[int, Variables] = {}
        """By epoch and tracker."""
        period = always_linked(topology.period) if replicated else topology.period
        self._cuts = [
            Cut(edges, network.mesh.blocks, network.mesh.me, topology.size, like) for edges in period
        ]
        self._network = network
        self._replicas: dict[tuple[int, str], Tensor] = {}
        self._payloads: dict[tuple[int, bool], memoryview] = {}
        self._k = self._turn = 0

    def begin(self, k: int, variables: Variables) -> None:
        """Starts iteration k, taking the flows of epochs that have ended back out of the trackers."""
        self._k, self._turn = k, 0
        if self.flows:
            for epoch in self.flows.keys() - {lane.epoch for lane in self._network.lanes.values()}:
                for name, flow in self.flows.pop(epoch).items():
                    variables[name].sub_(flow)

    def __call__(self, variables: Variables, gain: float = 1.0, coded: Coded | None = None) -> Variables:
        """W times each variable, in new tensors. `gain` is how much of this round reaches the mix's end."""
        cut = self._cuts[self._k % len(self._cuts)]
        if cut.inner_edges:
            sent = coded.codes if coded and not coded.first else variables
            self.bytes_sent += cut.inner_edges * wire_size(sum([x.nbytes // len(x) for x in sent.values()]))
        if not cut.borders:
            return {name: cut.inside.times(x) for name, x in variables.items()}
        compose = {
            peer: partial(self._compose, border, variables, coded) for peer, border in cut.borders.items()
        }
        self._payloads.clear()
        messages = self._network.exchange(self._k, self._turn, compose)
        self._turn += 1
        mixed = {name: cut.inside.times(x) for name, x in variables.items()}
        for peer, border in cut.borders.items():
            theirs = self._read(peer, messages[peer], border, variables, coded) if peer in messages else None
            for name, x in variables.items():
                if theirs is None:
                    border.weight.add_to(mixed[name], x)
                    continue
                border.add_inflow(mixed[name], theirs[name])
                if name in self.trackers and self._network.tolerant:
                    self._record(peer, border, name, x, theirs[name], coded.steps[name] if coded else gain)
        return mixed

    def _record(
        self, peer: int, border: Border, name: str, ours: Tensor, theirs: Tensor, gain: float
    ) -> None:
        flows = self.flows.setdefault(self._network.lanes[peer].epoch, {})
        if name not in flows:
            flows[name] = torch.zeros_like(ours)
        border.add_inflow(flows[name], theirs, gain)
        border.weight.add_to(flows[name], ours, -gain)

    def _compose(self, border: Border, variables: Variables, coded: Coded | None, lane: Lane) -> Message:
        # A neighbour that may have missed a difference gets the replicas whole.
        codes = coded.codes if coded and lane.in_step.issuperset(variables) else None
        lane.in_step.update(variables)
        # A device sends the same bytes to every neighbour.
        key = id(border.ours), bool(codes)
        if key not in self._payloads:
            values = _side_by_side(border, variables)
            if not _is_finite(values):
                raise DivergedError(
                    f"training diverged at iteration {self._k}: the state is not finite (NaN)"
                )
            self._payloads[key] = (
                (_side_by_side(border, codes) if codes else values).numpy(force=True).data.cast("B")
            )
        payload = self._payloads[key]
        self.bytes_sent += border.edges * wire_size(len(payload) // border.rows)
        return Message(Kind.DIFFERENCES if codes else Kind.VALUES, self._k, self._turn, payload)

    def _read(
        self, peer: int, message: Message, border: Border, variables: Variables, coded: Coded | None
    ) -> Variables | None:
        """The neighbour's rows. If they are not what they should be, its link is dropped."""
        differences = message.kind == Kind.DIFFERENCES
        known = coded is not None and all((peer, name) in self._replicas for name in variables)
        like = coded.codes if coded and differences else variables
        widths, first = [x.shape[1] for x in like.values()], next(iter(like.values()))
        if len(message.payload) != border.theirs * sum(widths) * first.itemsize or (
            differences and not known
        ):
            self._network.reject(peer, "it sent tensors of the wrong shape")
            return None
        values = torch.frombuffer(message.payload, dtype=first.dtype).to(first.device)
        theirs = dict(zip(like, values.view(border.theirs, -1).split_with_sizes(widths, 1), strict=True))
        if coded:
            for name, rows in theirs.items():
                if differences:
                    coded.codecs[name].add(rows, self._replicas[peer, name])
                else:
                    self._replicas[peer, name] = rows.clone()
            theirs = {name: self._replicas[peer, name] for name in theirs}
        if not all(map(_is_finite, theirs.values() if coded else [values])):
            self._network.reject(peer, "it sent numbers that are not finite")
            return None
        return theirs


def _side_by_side(border: Border, variables: Variables) -> Tensor:
    """A row for each agent whose values cross the border."""
    return torch.cat([border.select(x) for x in variables.values()], 1)


def _is_finite(x: Tensor) -> bool:
    """By the squared norm, which is one pass, and which overflows only for values that no run survives."""
    values = x.view(-1) if x.dim() > 1 else x
    return math.isfinite(values.dot(values).item())
