"""Exact zeros, chosen on training data alone.

The agents' mean has none: each x is an average of past prox steps, and noise in z moves those off zero. So
the entries whose magnitude is under a threshold are set to zero. The threshold is the largest that gains
nearly all that any gains in the training objective, and that costs no class or output much. At a minimiser
no threshold gains anything, so nothing is removed from one.

Thresholds are compared on a sample, with no gradients, and the choice is then checked on all rows. They come
from a fixed ladder, so that rounding seldom changes the choice.
"""

import math
from collections.abc import Iterable

import torch
from torch import Tensor

from flower_dasa.export.measures import Assessment, Judge, Point
from flower_dasa.export.scores import TrainingSums, evaluating
from flower_dasa.tally import Tally

SAMPLE_ROWS = 4096
FORGONE_GAIN = 0.1
"""The share of the best gain in the objective that may be given up for more zeros."""
MOST_ACCURACY_LOST, MOST_RECALL_LOST, MOST_RMSE_ADDED = 0.002, 0.02, 0.01

RUNGS_PER_OCTAVE = 4
STRIDE = 8
FIRST_DEPTHS = (0, 1, 2, 3, 4, 5, 7, 10, 16)
"""Strides below the largest magnitude."""
RETREATS = (0, 1, 2, 4, 8, 16, 32, 64)
"""Rungs below the sample's choice, which are tried in turn on all rows."""


def sparsify(judge: Judge, mean: Assessment) -> Assessment | None:
    """None if the mean, which is feasible and was assessed on all rows, is best left as it is."""
    ladder = _Ladder(judge, mean.point)
    chosen = ladder.search()
    if chosen is None:
        return None
    for rung in ladder.distinct(chosen - retreat for retreat in RETREATS):
        pruned = judge.assess(f"export {rung}", mean.point._replace(x=ladder.prune(rung)))
        no_worse = pruned.measures["objective"] <= ladder.or_rounding(mean.measures["objective"])
        if no_worse and _harmless(mean.sums["train"], pruned.sums["train"]):
            return pruned
    return None


def _harmless(before: Tally, after: Tally) -> bool:
    """The objective alone would trade a rare class, or a small output, for a smaller Ψ."""
    if "unsure" in before:
        lost, rows = after["unsure"] - before["unsure"], before["rows"]
        return bool(lost.sum() <= MOST_ACCURACY_LOST * rows.sum() and (lost <= MOST_RECALL_LOST * rows).all())
    if "errors" in before:
        return bool((after["errors"] <= (1 + MOST_RMSE_ADDED) ** 2 * before["errors"]).all())
    return True


class _Ladder:
    """The thresholds 2^(rung/4), for every whole rung."""

    def __init__(self, judge: Judge, point: Point) -> None:
        self._judge, self._point = judge, point
        self._magnitudes = judge.regularizer.magnitudes(point.x.clone())
        self._removable = self._magnitudes[self._magnitudes.isfinite() & (point.x != 0)]

    def prune(self, rung: int | None) -> Tensor:
        if rung is None:
            return self._point.x
        return self._judge.feasible(self._point.x.masked_fill(self._magnitudes <= _threshold(rung), 0))

    def distinct(self, rungs: Iterable[int], known: Iterable[int] = ()) -> list[int]:
        """Those that remove something, and not the same as an earlier one or a known one does."""
        seen, kept = {0, *map(self._removed, known)}, []
        for rung in rungs:
            if (removed := self._removed(rung)) not in seen:
                seen.add(removed)
                kept.append(rung)
        return kept

    def search(self) -> int | None:
        """The sample's choice: among rungs far apart, and then by halving the stride around it."""
        if not len(self._removable):
            return None
        largest = max(float(self._removable.max()), torch.finfo(self._point.x.dtype).tiny)
        top = math.ceil(math.log2(largest) * RUNGS_PER_OCTAVE / STRIDE)
        rungs = self.distinct(STRIDE * (top - depth) for depth in FIRST_DEPTHS)
        tried = self._try("thresholds", [None, *rungs])
        stride = STRIDE
        while (chosen := self._choose(tried)) is not None and (stride := stride // 2):
            if near := self.distinct([chosen + stride, chosen - stride], known=rungs):
                rungs += near
                tried |= self._try(f"thresholds {stride}", [*near])
        return chosen

    def or_rounding(self, objective: float) -> float:
        """The highest objective that can't be told from this one."""
        return objective + 4 * torch.finfo(self._point.x.dtype).eps * abs(objective)

    def _removed(self, rung: int) -> int:
        return int((self._removable <= _threshold(rung)).count_nonzero())

    def _try(self, name: str, rungs: list[int | None]) -> dict[int | None, tuple[float, Tally]]:
        """Each rung's objective and sums on the sample, which is read once."""
        judge, task, limit = self._judge, self._judge.task, math.ceil(SAMPLE_ROWS / len(self._point.agents))

        def contribute() -> Tally:
            sums = {rung: TrainingSums(task, self._point.buffers, limit) for rung in rungs}
            with evaluating(task):
                for chunk in task.data.chunks(task.measured_rows, limit):
                    for rung in rungs:
                        sums[rung].add(self.prune(rung), *chunk)
            return {str(rung): sums[rung].tally() for rung in rungs}

        total = judge.reduce(name, contribute)
        return {
            rung: (judge.objective(self.prune(rung), total[str(rung)]), total[str(rung)]) for rung in rungs
        }

    def _choose(self, tried: dict[int | None, tuple[float, Tally]]) -> int | None:
        start, before = tried[None]
        allowed = {rung: objective for rung, (objective, sums) in tried.items() if _harmless(before, sums)}
        best = min(allowed.values())
        enough = self.or_rounding(best + FORGONE_GAIN * (start - best))
        good = [rung for rung, objective in allowed.items() if rung is not None and objective <= enough]
        return max(good, default=None)


def _threshold(rung: int) -> float:
    return float(2 ** (rung / RUNGS_PER_OCTAVE))
