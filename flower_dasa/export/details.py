"""What one overall score can hide: a class that is never found, an agent left behind, a trivial task."""

from typing import Any

import numpy as np

from flower_dasa.export.measures import Assessment, density
from flower_dasa.export.scores import score, score_name
from flower_dasa.tally import Tally
from flower_dasa.tasks.data import Schema
from flower_dasa.tasks.data.rows import Array
from flower_dasa.tasks.task import Task


def describe(task: Task, assessed: Assessment, target: str | list[str] | None) -> dict[str, Any]:
    """The summary's details of a point that was assessed on all rows. `target` names a table's outputs."""
    schema, sums = task.data.schema, assessed.sums
    scored = {name: sums[name] for name in ("train", "test") if "rows" in sums[name]}
    part = "recall" if schema.classes else "r2"
    columns = [target] if isinstance(target, str) else target or []
    names = schema.classes or (columns if len(columns) == schema.outputs else range(schema.outputs))
    details: dict[str, Any] = {}
    for name, total in scored.items():
        # The bare key is about the test set, if there is one.
        details[part] = details[f"{name}_{part}"] = dict(
            zip(map(str, names), _by_part(schema, total), strict=True)
        )
        constant = score(schema, _constant_error(schema, sums["train"], total))
        details[f"constant_{name}_{score_name(schema)}"] = constant
    layers = zip(task.shapes, task.flat.split(assessed.point.x), strict=True)
    details["density_by_layer"] = {name: {"weights": x.numel(), "density": density(x)} for name, x in layers}
    details["by_agent"] = [
        {"agent": int(agent), "rows": int(rows), "weight": weight, "train_loss": loss}
        | ({f"train_{score_name(schema)}": score(schema, error)} if scored else {})
        for agent, rows, weight, loss, error in sorted(np.concatenate(list(sums["agents"].values())).tolist())
    ]
    return details


def _by_part(schema: Schema, total: Tally) -> list[float | None]:
    """Each class's recall, or each output's R². None for a class with no rows, or a constant target."""
    if schema.classes:
        worst = total["rows"]
    else:
        worst = _squares_about(total["targets"] / total["rows"], total)
        worst = np.where(worst > 1e-12 * total["squares"], worst, 0)
    parts = zip(total["errors"].tolist(), worst.tolist(), strict=True)
    return [1 - errors / most if most else None for errors, most in parts]


def _constant_error(schema: Schema, train: Tally, total: Tally) -> float:
    """The mean error of always predicting the training rows' commonest class, or their mean."""
    if schema.classes:
        return float(1 - total["rows"][train["rows"].argmax()] / total["rows"].sum())
    return float(_squares_about(train["targets"] / train["rows"], total).sum() / total["rows"].sum())


def _squares_about(centre: Array, total: Tally) -> Array:
    return np.asarray(total["squares"] - 2 * centre * total["targets"] + total["rows"] * centre**2)
