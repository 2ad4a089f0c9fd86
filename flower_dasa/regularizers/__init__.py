"""Ψ: the convex, non-smooth part of the objective, which all agents share."""

import torch
from torch import Tensor

from flower_dasa import options
from flower_dasa.config import Settings
from flower_dasa.config.method import DEFAULT_STRENGTH
from flower_dasa.errors import InputError
from flower_dasa.regularizers.base import Constraint, Regularizer, Shapes
from flower_dasa.regularizers.constraints import Ball, Box, KeepZeros, NonNegative, Unconstrained
from flower_dasa.regularizers.exempt import Restricted, without
from flower_dasa.regularizers.penalties import L1, ElasticNet, GroupLasso

__all__ = ["Constraint", "Regularizer", "Shapes", "build", "choose"]

BUILT_IN = {
    "l1": L1,
    "elastic-net": ElasticNet,
    "group-lasso": GroupLasso,
    "box": Box,
    "non-negative": NonNegative,
    "l2-ball": Ball,
    "keep-zeros": KeepZeros,
    "none": Unconstrained,
}


def choose(settings: Settings) -> options.Choice:
    """The regularizer that the settings name, once it is known to use every key that they give."""
    table = settings.regularizer
    choice = options.Choice.find("regularizer.name", table.name, BUILT_IN, settings.home)
    keys = options.given(table, but={"exempt"})
    # A resolved run file spells the default out, and these two names switch a file's penalty off.
    if table.strength in (DEFAULT_STRENGTH, 0) or table.name in ("none", "keep-zeros"):
        del keys["strength"]
    options.refuse_unused("regularizer", table, keys, choice)
    return choice


def build(settings: Settings, shapes: Shapes, x0: Tensor) -> Regularizer:
    table = settings.regularizer
    covered = without(shapes, table.exempt)
    if table.name == "keep-zeros" and x0.all():
        raise InputError(
            "regularizer.name: there are no zeros to keep. Name a sparse model in model.weights."
        )
    parts = dict(zip(shapes, x0.split([shape.numel() for shape in shapes.values()]), strict=True))
    start = torch.cat([parts[name] for name in covered])
    regularizer = choose(settings).make(shapes=covered, start=start, **options.given(table, but={"exempt"}))
    if not isinstance(regularizer, Regularizer):
        raise InputError(f"regularizer.name: {table.name!r} should be a flower_dasa.regularizers.Regularizer")
    return Restricted(regularizer, shapes, covered) if table.exempt else regularizer
