"""Gossip on estimates, made of replicas that the neighbours hold and of coded differences from them.

    q_i = Q(x_i − r_i),   x̂_i = r_i + q_i,   r_i ← r_i + β·q_i,   x_i ← x_i + c·Σ_j w_ij (x̂_j − x̂_i)

Only q travels. What it leaves out stays in x − r and is sent later, and the mean of x is never changed.
"""

import math

from flower_dasa.gossip.frames import Payload, ProtocolError
from flower_dasa.gossip.lanes import Lane
from flower_dasa.mixing import parcels
from flower_dasa.mixing.bundles import Bundle, bundle_up
from flower_dasa.mixing.codecs import choose
from flower_dasa.mixing.exchange import Exchange, Variables
from flower_dasa.mixing.power import Mixer


class Compressed(Mixer):
    """Its memory is this block's replicas. Those of a neighbour's rows come again after a resume."""

    def __init__(self, rounds: int, rho: float, compression: str) -> None:
        super().__init__(rounds, 1 - choose(compression, tracker=False).step * (1 - rho))
        self._compression = compression
        self._theirs: dict[int, Variables] = {}

    def mix(self, variables: Variables, exchange: Exchange) -> Variables:
        bundles = bundle_up(variables, exchange.trackers, self._compression)
        joined = {key: bundle.join(variables) for key, bundle in bundles.items()}
        new = {key: x.clone() for key, x in joined.items() if key not in self.memory}
        self.memory |= new
        for turn in range(self.rounds):
            codes = {key: bundles[key].encode(x, self.memory[key]) for key, x in joined.items()}
            exchange.count_inside([*codes.values(), *(() if turn else new.values())])
            theirs = self._trade(bundles, joined, codes, exchange) if exchange.cut.borders else {}
            ours = {key: bundle.apply(codes[key], self.memory[key]) for key, bundle in bundles.items()}
            mixed = exchange.average(ours, theirs, lambda key: bundles[key].codec.step)
            for key, x in joined.items():
                x.add_(mixed[key].sub_(ours[key]), alpha=bundles[key].codec.step)
        mixed = {name: x for key, bundle in bundles.items() for name, x in bundle.part(joined[key])}
        return {name: mixed[name] for name in variables}

    def _trade(
        self, bundles: dict[str, Bundle], joined: Variables, codes: Variables, exchange: Exchange
    ) -> dict[int, Variables]:
        """The estimates of the neighbours' rows."""
        if not _is_finite(joined):
            raise parcels.diverged(exchange.k)
        borders = exchange.cut.borders
        coded = parcels.pack(borders, list(codes.values()), exchange.k)

        def whole(peer: int) -> parcels.Parcel:
            return parcels.pack({peer: borders[peer]}, [self.memory[key] for key in codes], exchange.k)[peer]

        def write(peer: int, lane: Lane) -> Payload:
            """A neighbour that may have missed a difference gets the replicas too, after the codes."""
            if lane.in_step.issuperset(codes):
                return coded[peer].payload
            lane.in_step.update(codes)
            return b"".join([coded[peer].payload, whole(peer).payload])

        def read(peer: int, payload: Payload) -> Variables:
            border, replicas = borders[peer], self._theirs.setdefault(peer, {})
            end = border.theirs * coded[peer].array.shape[1]
            if len(payload) > end:
                sent = parcels.split(parcels.unpack(bytes(payload[end:]), border, whole(peer)), joined)
                replicas |= {key: rows.clone() for key, rows in sent.items()}
            elif not replicas.keys() >= codes.keys():
                raise ProtocolError("a difference from a replica that it never sent")
            theirs = parcels.split(parcels.unpack(payload[:end], border, coded[peer]), codes)
            estimates = {key: bundles[key].apply(code, replicas[key]) for key, code in theirs.items()}
            if not _is_finite(estimates):
                raise ProtocolError("a difference that is not finite")
            return estimates

        return exchange.trade(write, read)


def _is_finite(variables: Variables) -> bool:
    return all(math.isfinite(x.sum().item()) for x in variables.values())
