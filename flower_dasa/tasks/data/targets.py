"""What the model predicts: classes or numbers, agreed across the network."""

import json
import unicodedata
from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from pydantic import BaseModel, ConfigDict
from torch import nn

from flower_dasa.config import Settings
from flower_dasa.errors import InputError
from flower_dasa.tally import Reduce, Tally
from flower_dasa.tasks.data import scaling
from flower_dasa.tasks.data.rows import Array, Index, Rows, Shard, listed
from flower_dasa.tasks.data.scaling import Scaling
from flower_dasa.tasks.given import Given

FEW_CLASSES = 30
MAX_CLASSES = 50_000
Label = int | str


class Targets(BaseModel):
    model_config = ConfigDict(frozen=True)

    classes: tuple[Label, ...] | None = None
    weights: tuple[float, ...] | None = None
    shape: tuple[int, ...] = ()
    scaling: Scaling = Scaling()

    def encode(self, rows: Rows, picks: Index, dtype: str) -> Array:
        y = rows.y[picks]
        if (y.shape[1:] or (1,)) != (self.shape or (1,)):
            raise InputError(f"{rows.name}: each target has shape {y.shape[1:]}, but {self.shape} was agreed")
        if self.classes is None:
            _need_numbers(rows)
            return self.scaling.apply(y.reshape(-1, *self.shape), dtype)
        values, inverse = np.unique(y, return_inverse=True)
        known = {str(name): code for code, name in enumerate(self.classes)}
        codes = np.array([known.get(str(as_label(value)), -1) for value in values.tolist()], np.int64)[
            inverse
        ]
        if (codes < 0).any():
            row = picks[codes < 0].min()
            raise InputError(
                f"{rows.where(row)}: the class {as_label(rows.y[row].item())!r} is not one that the agents "
                f"agreed on from their training rows ({listed(self.classes)}). Correct it, or list every "
                "class in data.classes. With data.holdout, which takes the last rows, shuffle a sorted file."
            )
        return codes


def agree(
    shards: Sequence[Shard], settings: Settings, given: Given, reduce: Reduce, notices: list[str]
) -> Targets:
    data = settings.data
    survey = reduce("data.targets", lambda: _survey(shards))
    if len(survey["shapes"]) > 1:
        raise InputError(f"the agents' targets differ in shape: {', '.join(sorted(survey['shapes']))}")
    shape = tuple(json.loads(min(survey["shapes"])))
    task = _stated_task(settings, given) or _implied_task(survey, settings, given)
    if task == "classification" and shape:
        raise InputError(f"classification takes one class a row, but each target has shape {shape}")
    if task != "regression" and data.classes:
        return _classification(tuple(data.classes), shards, settings, reduce)
    if task != "regression":
        most = MAX_CLASSES if task or survey["integer"] else FEW_CLASSES
        found = reduce("data.classes", lambda: _labels(shards, most))
        too_many = found["too many"] or len(found["labels"]) > most
        if task and too_many:
            raise InputError(f"the target has over {most:,} classes, the limit: is it the right column?")
        if task or (not too_many and _look_like_classes(found["labels"])):
            classes = _ordered(found, keep_numbers=isinstance(given.model, nn.Module) and survey["integer"])
            if not task and not survey["integer"]:
                notices.append(
                    f'The targets {listed(classes)} are classes; data.task = "regression" fits numbers.'
                )
            return _classification(classes, shards, settings, reduce)
        notices.append('The targets are fitted as numbers; data.task = "classification" makes them classes.')
    elif shape and survey["integer"] and not _stated_task(settings, given):
        notices.append(
            f"Each target is {shape} whole numbers, fitted as numbers. A class is one value a row."
        )
    if data.classes or data.class_weights != "none":
        raise InputError(
            "data.classes and data.class-weights are for classification, and this is a regression"
        )
    for shard in shards:
        _need_numbers(shard.rows)
    shape = shape or (1,)
    if not data.standardize:
        return Targets(shape=shape, scaling=Scaling(shift=(0.0,) * shape[-1], scale=(1.0,) * shape[-1]))
    chunks = [rows.y[picks].reshape(-1, *shape) for rows, picks in shards]
    return Targets(shape=shape, scaling=scaling.agree("data.targets", lambda: iter(chunks), -1, reduce))


def _survey(shards: Sequence[Shard]) -> Tally:
    def count(test: Callable[[Rows, Array], Any]) -> int:
        return sum(bool(test(rows, rows.y[picks])) for rows, picks in shards)

    return {
        "shapes": {json.dumps(rows.y.shape[1:]) for rows, _ in shards},
        "text": count(lambda rows, y: y.dtype.kind == "U"),
        "fractional": count(lambda rows, y: y.dtype.kind == "f" and (y % 1).any()),
        "float": count(lambda rows, y: rows.typed and y.dtype.kind == "f"),
        "integer": count(lambda rows, y: rows.typed and y.dtype.kind in "iu"),
    }


def _stated_task(settings: Settings, given: Given) -> str | None:
    if given.loss is None:
        by_loss = {"cross-entropy": "classification", "mse": "regression"}.get(settings.model.loss)
    elif isinstance(given.loss, nn.CrossEntropyLoss | nn.NLLLoss):
        by_loss = "classification"
    else:
        by_loss = "regression" if isinstance(given.loss, nn.MSELoss | nn.L1Loss | nn.HuberLoss) else None
    task = settings.data.task
    if task != "auto" and by_loss not in (None, task):
        raise InputError(f"data.task is {task!r}, but the loss is one for {by_loss}")
    return by_loss or (task if task != "auto" else "classification" if settings.data.classes else None)


def _implied_task(survey: Tally, settings: Settings, given: Given) -> str | None:
    """None for whole numbers, which could be either."""
    if survey["text"]:
        return "classification"
    as_given = given.loss is not None or settings.model.loss != "auto" or not settings.data.standardize
    if survey["fractional"] or survey["shapes"] != {"[]"} or (survey["float"] and as_given):
        return "regression"
    return None


def as_label(value: Any) -> Label:
    return int(value) if not isinstance(value, str) and value % 1 == 0 else str(value)


def _labels(shards: Sequence[Shard], most: int) -> Tally:
    labels = {
        as_label(value) for rows, picks in shards for value in np.unique(rows.y[picks])[: most + 1].tolist()
    }
    return {
        "labels": set() if len(labels) > most else {json.dumps(label) for label in labels},
        "too many": int(len(labels) > most),
        "orders": {json.dumps(rows.classes) for rows, _ in shards},
    }


def _look_like_classes(labels: set[str]) -> bool:
    numbers = [int(label) for label in labels]
    return len(numbers) <= FEW_CLASSES or (min(numbers) in (0, 1) and max(numbers) < 1.25 * len(numbers))


def _ordered(found: Tally, keep_numbers: bool) -> tuple[Label, ...]:
    labels = [json.loads(label) for label in found["labels"]]
    if len(labels) < 2:
        raise InputError(f"every training row has the same class, {labels[0]!r}: there is nothing to learn")
    if len(found["orders"]) == 1 and (order := json.loads(min(found["orders"]))):
        return tuple(order)
    if all(isinstance(label, int) for label in labels):
        # A model that is already built has its outputs numbered, whichever of them the data happens to hold.
        numbered = keep_numbers and min(labels) >= 0 and max(labels) < MAX_CLASSES
        return tuple(range(max(labels) + 1) if numbered else sorted(labels))
    names = sorted(set(map(str, labels)))
    spellings: dict[str, str] = {}
    for name in names:
        if (
            other := spellings.setdefault(unicodedata.normalize("NFKC", name).casefold().rstrip("."), name)
        ) != name:
            raise InputError(
                f"the classes {other!r} and {name!r} look like one class spelled in two ways. Correct the "
                "data, or list every class in data.classes."
            )
    return tuple(names)


def _classification(
    classes: tuple[Label, ...], shards: Sequence[Shard], settings: Settings, reduce: Reduce
) -> Targets:
    if repeated := [name for name, count in Counter(classes).items() if count > 1]:
        raise InputError(f"data.classes lists {listed(repeated)} more than once")
    targets = Targets(classes=classes)
    if settings.data.class_weights == "none":
        return targets

    def count() -> Tally:
        codes = np.concatenate([targets.encode(rows, picks, settings.dtype) for rows, picks in shards])
        return {"counts": np.bincount(codes, minlength=len(classes))}

    counts = reduce("data.class-counts", count)["counts"]
    balanced = counts.sum() / (np.count_nonzero(counts) * np.maximum(counts, 1))
    return Targets(classes=classes, weights=np.where(counts > 0, balanced, 1).tolist())


def _need_numbers(rows: Rows) -> None:
    if rows.y.dtype.kind == "U":
        raise InputError(
            f"{rows.name}: regression needs numbers, but the target is text ({rows.y.flat[0]!s})"
        )
