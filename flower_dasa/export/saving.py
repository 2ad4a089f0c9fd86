"""Writes the exported model, and what inference needs."""

import copy
import io
from collections.abc import Callable, Mapping
from importlib.util import find_spec
from pathlib import Path
from typing import Any, Literal

import torch
from pydantic import BaseModel
from torch import Tensor

from flower_dasa import files, plugins
from flower_dasa.config import Settings
from flower_dasa.config.model import ModelSettings
from flower_dasa.errors import InputError
from flower_dasa.export import compact
from flower_dasa.export.names import INFERENCE, MODEL, ONNX, SPARSE
from flower_dasa.tasks import models
from flower_dasa.tasks.task import Task


class Inference(BaseModel):
    version: Literal[1] = 1
    data: dict[str, Any]
    """The schema."""

    model: ModelSettings | None
    """None for a model that was handed over as an object."""

    seed: int
    folder: str | None
    """Where the run found the model's module, if it has one."""


def check(settings: Settings) -> None:
    """Finds out before training, and not after it, that the export lacks a package."""
    if settings.onnx and not (find_spec("onnx") and find_spec("onnxscript")):
        raise InputError("onnx = true needs an extra: pip install 'flower-dasa[onnx]'")


def inference(task: Task, settings: Settings) -> bytes:
    model = settings.model if task.named else None
    home = str(settings.home) if model and ":" in model.name else None
    saved = Inference(data=task.data.schema.to_json(), model=model, seed=settings.seed, folder=home)
    return saved.model_dump_json(by_alias=True).encode()


def save(
    folder: Path,
    task: Task,
    state_dict: Mapping[str, Tensor],
    settings: Settings,
    notify: Callable[[str], None],
) -> None:
    torch.save(state_dict, saved := io.BytesIO())
    files.write(folder / MODEL, saved.getvalue())
    files.write(folder / SPARSE, compact.pack(state_dict))
    files.write(folder / INFERENCE, inference(task, settings))
    if settings.onnx:
        try:
            graph = _to_onnx(task, state_dict)
        except Exception as error:
            # The training is not lost for the sake of one format.
            cause = plugins.describe(error.__cause__ or error)
            notify(f"{ONNX} was not written, as torch cannot export this model: {cause:.500}")
        else:
            files.write(folder / ONNX, graph)


def _to_onnx(task: Task, state_dict: Mapping[str, Tensor]) -> bytes:
    model = copy.deepcopy(task.flat.model).cpu().eval()
    model.load_state_dict(state_dict)
    program = torch.onnx.export(
        model,
        (models.blank_rows(task.data.schema),),
        input_names=["inputs"],
        output_names=["outputs"],
        dynamic_shapes=({0: "rows"},),
        dynamo=True,
        verbose=False,
    )
    assert program is not None
    return bytes(program.model_proto.SerializeToString())
