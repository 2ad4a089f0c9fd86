"""Raw rows for prediction, read as the training rows were."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from flower_dasa.config.data import Reading
from flower_dasa.errors import InputError
from flower_dasa.tasks.data import files, images, libsvm, npz
from flower_dasa.tasks.data.inputs import Inputs
from flower_dasa.tasks.data.rows import Array, as_array, first_unfit, listed

NAME = "the input"


def read(raw: Any, inputs: Inputs, reading: Reading, first_index: int) -> Array:
    """Samples that `inputs` can encode. Where it has a window, consecutive rows become every whole window."""
    try:
        x, windowed = (
            _table(raw, inputs, reading) if inputs.columns else _array(raw, inputs, reading, first_index)
        )
    except OSError as error:
        raise InputError(f"cannot read {raw}: {error.strerror or error}") from error
    inputs.check(NAME, x)
    if inputs.window is None:
        return x
    if windowed or len(x) < inputs.window:
        if (windowed or len(x)) != inputs.window:
            raise InputError(f"a prediction takes {inputs.window} consecutive rows, not {windowed or len(x)}")
        return x.reshape(-1, inputs.window, *inputs.row_shape)
    return np.moveaxis(np.lib.stride_tricks.sliding_window_view(x, inputs.window, axis=0), -1, 1)


def _array(raw: Any, inputs: Inputs, reading: Reading, first_index: int) -> tuple[Array, int]:
    """The rows, and the length of the windows that they came in, if they did."""
    shape = inputs.row_shape
    if isinstance(raw, str | Path):
        path = Path(raw)
        if path.is_dir() or path.suffix.lower() in images.SUFFIXES:
            raw = images.read(images.listing(path) if path.is_dir() else [path], reading.image_size)
        elif files.format_of(path, reading) == "libsvm":
            raw = libsvm.read(path, None).dense(range(first_index, first_index + shape[0]), "float64", []).x
        else:
            (raw,) = npz.read(path, "x")
    x = as_array(NAME, images.pixels(raw) if hasattr(raw, "getbands") else raw)
    if x.shape == shape or (shape == (1,) and x.ndim <= 1):
        x = x.reshape(-1, *shape)
    if (row := first_unfit(x)) is not None:
        raise InputError(f"{NAME}, row {row} holds NaN, infinity or too large a number")
    return _unwindowed(x, inputs)


def _table(raw: Any, inputs: Inputs, reading: Reading) -> tuple[Array, int]:
    from flower_dasa.tasks.data.tables import columns, table

    if isinstance(raw, str | Path):
        return columns.matrix(files.table(Path(raw), reading, whole=True), inputs.columns), 0
    if hasattr(raw, "to_dict") and not files.is_table(raw):
        # One row of a data frame, whose values go by name and not by position.
        raw = raw.to_dict()
    windowed = 0

    has_dicts = isinstance(raw, list | tuple) and raw and all(isinstance(row, Mapping) for row in raw)
    if not (has_dicts or isinstance(raw, Mapping) or files.is_table(raw)):
        names = [column.name for column in inputs.columns]
        cells, windowed = _unwindowed(np.atleast_2d(np.asarray(raw, object)), inputs)
        if cells.shape[1:] != inputs.row_shape:
            raise InputError(
                f"{NAME} has shape {cells.shape}, but a row holds {len(names)} values: {listed(names, 30)}"
            )
        raw = dict(zip(names, cells.T.tolist(), strict=True))

    return columns.matrix(table.from_object(NAME, raw, reading), inputs.columns), windowed


def _unwindowed(x: Array, inputs: Inputs) -> tuple[Array, int]:
    if inputs.window and x.shape[2:] == inputs.row_shape:
        return x.reshape(-1, *inputs.row_shape), x.shape[1]
    return x, 0
