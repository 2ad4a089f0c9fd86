"""Predictions from raw rows, by the model in an output folder."""

from collections.abc import Mapping
from dataclasses import dataclass
from importlib.machinery import PathFinder
from pathlib import Path
from typing import Any

import torch
from pydantic import ValidationError
from torch import Tensor, nn

from flower_dasa.config import Settings, expanded
from flower_dasa.errors import InputError
from flower_dasa.export.compact import load_sparse
from flower_dasa.export.names import INFERENCE, MODEL, SPARSE
from flower_dasa.export.saving import Inference
from flower_dasa.tasks import models
from flower_dasa.tasks.data import Schema
from flower_dasa.tasks.data.rows import Array
from flower_dasa.tasks.data.schema import damaged
from flower_dasa.tasks.task import BlameModel

CHUNK_VALUES = 2**18
"""About how many input values the model is given at a time."""


@dataclass(frozen=True)
class Predictor:
    model: nn.Module
    """On the CPU and in evaluation mode. It takes `schema.encode(rows)`."""

    schema: Schema

    def predict(self, rows: Any) -> Array:
        """Each row's class, by its original name, or its targets in the user's units.

        `rows` is a file like those of training, an array, a data frame, or one dict or several.
        """
        return self.schema.decode(self.outputs(rows))

    def outputs(self, rows: Any) -> Tensor:
        """What the model itself gives, such as a logit for each of `schema.classes`."""
        inputs = self.schema.encode(rows)
        chunks = inputs.split(max(1, CHUNK_VALUES // inputs.shape[1:].numel()))
        with BlameModel(), torch.no_grad():
            return torch.cat([self.model(chunk.clone()) for chunk in chunks])


def load(folder: Path | str, model: models.Recipe | None = None) -> Predictor:
    """The model of a finished run. The folder needs `inference.json`, and `model.pt` or the sparse file.

    A model that the run file named is built again, which imports its module. One that was given as an object
    is given here too, and is left as it is.
    """
    folder = expanded(folder)
    folder = folder.parent if folder.name in (MODEL, SPARSE) and folder.is_file() else folder
    saved = _read(folder / INFERENCE)
    dense = (folder / MODEL).exists() or not (folder / SPARSE).exists()
    weights = models.read_weights(folder / MODEL) if dense else load_sparse(folder / SPARSE)
    return assemble(saved, weights, model, folder)


def assemble(
    saved: Inference, weights: Mapping[str, Tensor], model: models.Recipe | None, folder: Path
) -> Predictor:
    schema = Schema.from_json(saved.data)
    settings = Settings(seed=saved.seed, dtype=schema.dtype)
    if model is None:
        if saved.model is None:
            raise InputError(f"the model of {folder} was given as an object: call load(folder, model)")
        beside = PathFinder.find_spec(saved.model.name.replace(":", ".").partition(".")[0], [str(folder)])
        home = saved.folder if saved.folder and not beside else str(folder)
        settings = settings.model_copy(update={"model": saved.model, "folder": home})
    built = models.build(settings, schema, model)
    models.load_weights(built, weights, str(folder))
    return Predictor(built.eval(), schema)


def _read(path: Path) -> Inference:
    try:
        return Inference.model_validate_json(path.read_bytes())
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}. Is this a finished run's folder?") from error
    except ValidationError as error:
        raise damaged(str(path), error) from None
