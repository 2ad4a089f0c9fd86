"""One round under W_k: agent i gains w_ij(x_j − x_i) from each edge whose other end takes part.

A tracker's network-wide sum would be wrong for good if one end of an edge mixed and the other did not. So
each block keeps the flow that every link has added to its trackers in that link's current epoch, and takes it
back when the epoch ends. The two ends then need not agree on what was lost.
"""

from collections.abc import Callable, Collection, Iterable, Mapping
from typing import TypeVar

import torch
from torch import Tensor

from flower_dasa.gossip.frames import Payload, ProtocolError, wire_size
from flower_dasa.gossip.lanes import Lane
from flower_dasa.gossip.network import Network
from flower_dasa.mixing import parcels
from flower_dasa.mixing.cut import Cut, always_linked
from flower_dasa.topology import Topology

T = TypeVar("T")
Variables = dict[str, Tensor]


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
        self._repaired = trackers if network.tolerant else ()
        self.begin(0, {})

    def begin(self, k: int, variables: Variables) -> None:
        """Starts iteration k, taking the flows of epochs that have ended back out of the trackers."""
        self.k, self.cut, self._turn = k, self._cuts[k % len(self._cuts)], 0
        if self.flows:
            for epoch in self.flows.keys() - {lane.epoch for lane in self._network.lanes.values()}:
                for name, flow in self.flows.pop(epoch).items():
                    variables[name].sub_(flow)

    def __call__(self, variables: Variables, gain: float = 1.0) -> Variables:
        """W times each variable, in new tensors. `gain` is how much of this round reaches the mix's end."""
        borders, parts = self.cut.borders, list(variables.values())
        self.count_inside(parts)
        if not borders:
            return {name: self.cut.inside.times(x) for name, x in variables.items()}
        ours = parcels.pack(borders, parts, self.k)
        theirs = self.trade(
            lambda peer, _: ours[peer].payload,
            lambda peer, payload: parcels.unpack(payload, borders[peer].theirs, ours[peer].rows),
        )
        if self.cut.size == 1 and not self._repaired:
            # A device's variables are mixed as one, in far fewer calls.
            return parcels.split(self._times(ours[min(ours)].rows, theirs), variables)
        apart = {peer: parcels.split(rows, variables) for peer, rows in theirs.items()}
        return self.average(variables, apart, dict.fromkeys(variables, gain))

    def count_inside(self, parts: Iterable[Tensor]) -> None:
        """Counts a message of these on each edge within the block."""
        if edges := self.cut.inner_edges:
            self.bytes_sent += edges * wire_size(sum([part.nbytes for part in parts]) // self.cut.size)

    def trade(self, write: Callable[[int, Lane], Payload], read: Callable[[int, Payload], T]) -> dict[int, T]:
        """What is `read` from each neighbour that takes part. A `ProtocolError` there drops its link."""
        borders, found = self.cut.borders, {}

        def counted(peer: int, lane: Lane) -> Payload:
            payload, border = write(peer, lane), borders[peer]
            self.bytes_sent += border.edges * wire_size(len(payload) // border.rows)
            return payload

        for peer, payload in self._network.exchange(self.k, self._turn, borders, counted).items():
            try:
                found[peer] = read(peer, payload)
            except ProtocolError as error:
                self._network.reject(peer, f"it sent {error}")
        self._turn += 1
        return found

    def average(
        self, ours: Variables, theirs: Mapping[int, Variables], gains: Mapping[str, float]
    ) -> Variables:
        """W times each variable, given the neighbours' rows of it."""
        mixed = {}
        for name, x in ours.items():
            rows = {peer: variables[name] for peer, variables in theirs.items()}
            mixed[name] = self._times(x, rows)
            if name in self._repaired:
                self._record(name, x, rows, gains[name])
        return mixed

    def _times(self, ours: Tensor, theirs: Mapping[int, Tensor]) -> Tensor:
        mixed = self.cut.inside.times(ours)
        for peer, border in self.cut.borders.items():
            if peer in theirs:
                border.add_inflow(mixed, theirs[peer])
            else:
                border.weight.add_to(mixed, ours)
        return mixed

    def _record(self, name: str, ours: Tensor, theirs: Mapping[int, Tensor], gain: float) -> None:
        for peer, rows in theirs.items():
            border, flows = self.cut.borders[peer], self.flows.setdefault(self._network.lanes[peer].epoch, {})
            if name not in flows:
                flows[name] = torch.zeros_like(ours)
            border.add_inflow(flows[name], rows, gain)
            border.weight.add_to(flows[name], ours, -gain)
