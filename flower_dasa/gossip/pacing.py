"""Holds a cut-off minority to half its earlier speed, or it would race ahead and drag the rest."""

import statistics
from collections import deque

from flower_dasa.gossip.driver import Driver


class Pacer:
    def __init__(self, driver: Driver) -> None:
        self._driver, self._began = driver, driver.now()
        self._durations: deque[float] = deque(maxlen=101)

    def end_iteration(self, outnumbered: bool) -> None:
        took = self._driver.now() - self._began
        if not outnumbered:
            self._durations.append(took)
        elif len(self._durations) >= 20:  # or the median could be the very wait that ended in the cut
            self._driver.sleep(max(0.0, 2 * statistics.median(self._durations) - took))
        self._began = self._driver.now()
