"""Mixes some variables on another thread while the gradient is computed, and the rest afterwards."""

from concurrent.futures import Future, ThreadPoolExecutor

from flower_dasa.mixing.exchange import Exchange, Variables
from flower_dasa.mixing.power import Mixer

WORTHWHILE_BYTES = 2**20
"""For a smaller model, a second message in each iteration costs more than it hides."""


class Overlap:
    def __init__(self, mixer: Mixer, exchange: Exchange, worthwhile: bool) -> None:
        """All blocks must agree on `worthwhile`, since it decides what their messages hold."""
        self._mixer, self._exchange = mixer, exchange
        self._thread = ThreadPoolExecutor(1, "mixing") if worthwhile else None
        self._early: Future[Variables] | None = None

    def send(self, variables: Variables) -> None:
        if self._thread and not self._early:
            self._early = self._thread.submit(self._mixer.mix, variables, self._exchange)

    def mix(self, variables: Variables) -> Variables:
        if not self._early:
            return self._mixer.mix(variables, self._exchange)
        mixed, self._early = self._early.result(), None
        if rest := {name: x for name, x in variables.items() if name not in mixed}:
            mixed |= self._mixer.mix(rest, self._exchange)
        return {name: mixed[name] for name in variables}

    def settle(self) -> None:
        """Ends a step, which may have sent something and never asked for the mix."""
        if self._early:
            self.mix({})
