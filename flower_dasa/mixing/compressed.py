"""Gossip on estimates, made of replicas that the neighbours hold and of coded differences from them.

    q_i = Q(x_i − r_i),   x̂_i = r_i + q_i,   r_i ← r_i + β·q_i,   x_i ← x_i + c·Σ_j w_ij (x̂_j − x̂_i)

Only q travels. What it leaves out stays in x − r and is sent later, and the mean of x is never changed.
"""

import hashlib

import torch
from torch import Tensor

from flower_dasa.gossip.frames import Payload, ProtocolError
from flower_dasa.gossip.lanes import Lane
from flower_dasa.mixing import parcels
from flower_dasa.mixing.codecs import choose
from flower_dasa.mixing.coder import Coder
from flower_dasa.mixing.exchange import Exchange, Variables
from flower_dasa.mixing.power import Mixer
from flower_dasa.tally import Reduce


class Compressed(Mixer):
    """Its memory is this block's replicas. Those of a neighbour's rows come again after a resume."""

    def __init__(self, rounds: int, rho: float, compression: str) -> None:
        super().__init__(rounds, 1 - choose(compression, tracker=False).step * (1 - rho))
        self._compression = compression
        self._theirs: dict[int, Variables] = {}
        self._origin: Variables = {}

    def prepare(self, start: Variables, agree: Reduce) -> None:
        """Keeps the rows that every agent starts from, which make replicas that need not be sent."""
        mine = {name: _fingerprints(x) for name, x in start.items() if x.dim() == 2}
        everyone = agree("origin", lambda: mine)
        common = [name for name, own in mine.items() if len(own) == 1 and everyone.get(name) == own]
        self._origin = {name: start[name][:1].clone() for name in common}

    def mix(self, variables: Variables, exchange: Exchange) -> Variables:
        coder = Coder(variables, exchange.trackers, self._compression)
        steps = {name: codec.step for name, codec in coder.codecs.items()}
        known = self._start(variables, exchange)
        new = {name: x.clone() for name, x in variables.items() if name not in self.memory}
        self.memory |= new
        for turn in range(self.rounds):
            codes = coder.encode(variables, self.memory)
            exchange.count_inside([*codes.values(), *(() if turn else new.values())])
            theirs = self._trade(coder, variables, codes, exchange, known and not turn)
            ours = coder.apply(codes, self.memory)
            variables = {
                name: torch.add(variables[name], mixed.sub_(ours[name]), alpha=steps[name], out=mixed)
                for name, mixed in exchange.average(ours, theirs, steps).items()
            }
        return variables

    def _start(self, variables: Variables, exchange: Exchange) -> bool:
        """Whether this is iteration 0 and the replicas, ours and the neighbours', can start at the origin."""
        if exchange.k:
            self._origin = {}
        if not self._origin.keys() >= variables.keys():
            return False
        for name in variables:
            self.memory[name] = self._origin[name].repeat(exchange.cut.size, 1)
            for peer, border in exchange.cut.borders.items():
                self._theirs.setdefault(peer, {})[name] = self._origin[name].repeat(border.theirs, 1)
        return True

    def _trade(
        self, coder: Coder, variables: Variables, codes: Variables, exchange: Exchange, known: bool
    ) -> dict[int, Variables]:
        """The estimates of the neighbours' rows. If `known`, every neighbour has our replicas as they are."""
        if not (borders := exchange.cut.borders):
            return {}
        for x in variables.values():
            parcels.check_ours(x, exchange.k)
        coded = parcels.pack(borders, list(codes.values()), exchange.k)

        def write(peer: int, lane: Lane) -> Payload:
            """A neighbour that may have missed a difference gets the replicas too, after the codes."""
            in_step = known or lane.in_step.issuperset(codes)
            lane.in_step.update(codes)
            if in_step:
                return coded[peer].payload
            whole = parcels.pack({peer: borders[peer]}, [self.memory[name] for name in codes], exchange.k)
            return b"".join([coded[peer].payload, whole[peer].payload])

        def read(peer: int, payload: Payload) -> Variables:
            count, replicas = borders[peer].theirs, self._theirs.setdefault(peer, {})
            end = count * coded[peer].rows.shape[1]
            if len(payload) > end:
                like = torch.cat([x[:0] for x in variables.values()], 1)
                whole = parcels.split(parcels.unpack(bytes(payload[end:]), count, like), variables)
                replicas |= {name: rows.clone() for name, rows in whole.items()}
            elif not replicas.keys() >= codes.keys():
                raise ProtocolError("a difference from a replica that it never sent")
            theirs = parcels.split(parcels.unpack(payload[:end], count, coded[peer].rows), codes)
            return {name: parcels.check_theirs(x) for name, x in coder.apply(theirs, replicas).items()}

        return exchange.trade(write, read)


def _fingerprints(x: Tensor) -> set[str]:
    """One, if all the rows are the same."""
    rows = x[:1] if x.equal(x[:1].expand_as(x)) else x
    return {hashlib.sha256(row.numpy(force=True).tobytes()).hexdigest() for row in rows}
