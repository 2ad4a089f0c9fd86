"""Gossip on estimates, made of replicas that the neighbours hold and of coded differences from them.

    q_i = Q(x_i − r_i),   x̂_i = r_i + q_i,   r_i ← r_i + β·q_i,   x_i ← x_i + c·Σ_j w_ij (x̂_j − x̂_i)

Only q travels. What it leaves out stays in x − r and is sent later, and the mean of x is never changed.
"""

import hashlib
import math

from torch import Tensor

from flower_dasa.gossip.frames import Payload, ProtocolError
from flower_dasa.gossip.lanes import Lane
from flower_dasa.mixing import parcels
from flower_dasa.mixing.bundles import Bundle, bundle_up
from flower_dasa.mixing.codecs import choose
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
        bundles = bundle_up(variables, exchange.trackers, self._compression)
        joined = {key: bundle.join(variables) for key, bundle in bundles.items()}
        known = self._start(bundles, exchange)
        new = {key: x.clone() for key, x in joined.items() if key not in self.memory}
        self.memory |= new
        for turn in range(self.rounds):
            codes = {key: bundles[key].encode(x, self.memory[key]) for key, x in joined.items()}
            exchange.count_inside([*codes.values(), *(() if turn else new.values())])
            theirs = self._trade(bundles, joined, codes, exchange, known and not turn)
            ours = {key: bundle.apply(codes[key], self.memory[key]) for key, bundle in bundles.items()}
            mixed = exchange.average(ours, theirs, lambda key: bundles[key].codec.step)
            for key, x in joined.items():
                x.add_(mixed[key].sub_(ours[key]), alpha=bundles[key].codec.step)
        mixed = {name: x for key, bundle in bundles.items() for name, x in bundle.part(joined[key])}
        return {name: mixed[name] for name in variables}

    def _start(self, bundles: dict[str, Bundle], exchange: Exchange) -> bool:
        """Whether this is iteration 0 and the replicas, ours and the neighbours', can start at the origin."""
        if exchange.k:
            self._origin = {}
        if not all(name in self._origin for bundle in bundles.values() for name in bundle.names):
            return False
        for key, bundle in bundles.items():
            row = bundle.join(self._origin)
            self.memory[key] = row.repeat(exchange.cut.size, 1)
            for peer, border in exchange.cut.borders.items():
                self._theirs.setdefault(peer, {})[key] = row.repeat(border.theirs, 1)
        return True

    def _trade(
        self, bundles: dict[str, Bundle], joined: Variables, codes: Variables, exchange: Exchange, known: bool
    ) -> dict[int, Variables]:
        """The estimates of the neighbours' rows. If `known`, every neighbour has our replicas as they are."""
        if not (borders := exchange.cut.borders):
            return {}
        if not _is_finite(joined):
            raise parcels.diverged(exchange.k)
        coded = parcels.pack(borders, list(codes.values()), exchange.k)

        def whole(peer: int) -> parcels.Parcel:
            return parcels.pack({peer: borders[peer]}, [self.memory[key] for key in codes], exchange.k)[peer]

        def write(peer: int, lane: Lane) -> Payload:
            """A neighbour that may have missed a difference gets the replicas too, after the codes."""
            in_step = known or lane.in_step.issuperset(codes)
            lane.in_step.update(codes)
            return coded[peer].payload if in_step else b"".join([coded[peer].payload, whole(peer).payload])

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


def _fingerprints(x: Tensor) -> set[str]:
    """One, if all the rows are the same."""
    rows = x[:1] if x.equal(x[:1].expand_as(x)) else x
    return {hashlib.sha256(row.numpy(force=True).tobytes()).hexdigest() for row in rows}
