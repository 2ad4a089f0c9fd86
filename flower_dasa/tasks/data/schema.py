"""All that the agents agreed about their data, which is all that inference needs."""

import math
from collections.abc import Mapping
from typing import Any, Literal

import numpy as np
import torch
from pydantic import BaseModel, ConfigDict, ValidationError

from flower_dasa.config.data import Reading
from flower_dasa.errors import InputError
from flower_dasa.tasks.data import raw as raw_rows
from flower_dasa.tasks.data.inputs import Inputs
from flower_dasa.tasks.data.rows import Array
from flower_dasa.tasks.data.targets import Label, Targets


class Schema(BaseModel):
    model_config = ConfigDict(frozen=True)

    version: Literal[1] = 1
    dtype: Literal["float32", "float64"]
    inputs: Inputs
    targets: Targets
    reading: Reading = Reading()
    first_index: int = 1
    """The number of a LIBSVM file's first feature."""

    @property
    def input_shape(self) -> tuple[int, ...]:
        return self.inputs.shape

    @property
    def input_dtype(self) -> torch.dtype:
        return torch.int64 if self.inputs.tokens else getattr(torch, self.dtype)

    @property
    def outputs(self) -> int:
        return len(self.classes) if self.classes else self.targets.shape[-1]

    @property
    def classes(self) -> tuple[Label, ...] | None:
        return self.targets.classes

    @property
    def class_weights(self) -> tuple[float, ...] | None:
        return self.targets.weights

    @property
    def target_scale(self) -> Array:
        """The user's units in one of the model's, for each output."""
        return np.array(self.targets.scaling.scale)

    def encode(self, raw: Any) -> torch.Tensor:
        """The model's input for raw rows: a file, an array, a data frame, or one dict or several."""
        x = raw_rows.read(raw, self.inputs, self.reading, self.first_index)
        return torch.from_numpy(np.ascontiguousarray(self.inputs.encode(x, self.dtype)))

    def decode(self, outputs: torch.Tensor) -> Array:
        """For each row of the model's output, its class, or its targets in the user's units."""
        values = outputs.numpy(force=True)
        if self.classes:
            return np.asarray(np.array(self.classes)[self.logits(values).argmax(1)])
        found, wanted = math.prod(values.shape[1:]), math.prod(self.targets.shape)
        if found != wanted and values.shape != self.targets.shape:
            raise InputError(
                f"the model gives {found} outputs for {wanted} targets, so only you know what they mean: "
                "use predictor.outputs(rows)"
            )
        targets = self.targets.scaling.undo(values.reshape(-1, *self.targets.shape))
        return targets[:, 0] if self.targets.shape == (1,) else targets

    def logits(self, outputs: Array) -> Array:
        """[row, class]. A ready-built model may have further outputs, which stand for no class."""
        if (found := math.prod(outputs.shape[1:])) < self.outputs:
            raise InputError(
                f"the model gives {found} outputs for {self.outputs} classes: give it one for each, or set "
                'data.task = "regression"'
            )
        return outputs.reshape(-1, found)[:, : self.outputs]

    def to_json(self) -> dict[str, Any]:
        return self.model_dump(mode="json", by_alias=True)

    @classmethod
    def from_json(cls, values: Mapping[str, Any]) -> "Schema":
        try:
            return cls.model_validate(values)
        except ValidationError as error:
            raise damaged("the saved schema", error) from None


def damaged(what: str, error: ValidationError) -> InputError:
    problem = error.errors()[0]
    parts = (f"{what} is damaged or from another release", ".".join(map(str, problem["loc"])), problem["msg"])
    return InputError(": ".join(filter(None, parts)))
