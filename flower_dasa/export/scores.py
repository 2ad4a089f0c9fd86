"""A block's sums over its rows, at one point, and the scores that follow from the whole network's."""

import math
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager

import numpy as np
import torch
from torch import Tensor, nn

from flower_dasa.tally import Tally, merge
from flower_dasa.tasks.architectures import LeNet
from flower_dasa.tasks.data import Schema
from flower_dasa.tasks.data.rows import Array
from flower_dasa.tasks.seeding import all_seeded
from flower_dasa.tasks.task import BlameModel, Task

MARGIN = 1e-3
"""A row whose class leads by less than this is right by chance, as when all the weights have died away."""


@contextmanager
def evaluating(task: Task) -> Iterator[None]:
    """The model in evaluation mode. If it draws random numbers even then, they are the same every time."""
    model = task.flat.model
    with ExitStack() as stack:
        stack.enter_context(all_seeded(0, task.device))
        stack.callback(model.train)
        if any(isinstance(layer, nn.RNNBase) for layer in model.modules()):
            # cuDNN gives a recurrent layer's gradient in training mode alone.
            stack.enter_context(torch.backends.cudnn.flags(enabled=False))
        model.eval()
        yield


def _outputs(task: Task, x: Tensor, buffers: Mapping[str, Tensor], inputs: Tensor) -> Tensor:
    parameters = task.flat.split(x)
    if type(task.flat.model) is LeNet:
        # A third faster on a CPU. A user's model may take views that this layout doesn't allow.
        parameters = [p.to(memory_format=torch.channels_last) if p.ndim == 4 else p for p in parameters]
    own = [buffers[name].clone() for name in task.buffers]
    return task.flat(parameters, own, inputs.to(task.device, copy=True))


class TrainingSums:
    """Adds up the chunks of `task.data.chunks(..., limit)`."""

    def __init__(self, task: Task, buffers: Mapping[str, Tensor], limit: int | None) -> None:
        self._task, self._buffers = task, buffers
        self._sizes = np.minimum(task.data.sizes, limit or max(task.data.sizes))
        self._shares = task.data.weights / self._sizes
        self._losses, self._errors = np.zeros((2, len(self._sizes)))
        self._parts: Tally = {}

    def add(self, x: Tensor, inputs: Tensor, targets: Tensor, owner: Tensor) -> None:
        """If x requires a gradient, it gains that of these rows' share in Σ weight·F_i."""
        task, owners = self._task, owner.numpy()
        with BlameModel(), torch.set_grad_enabled(x.requires_grad):
            outputs = _outputs(task, x, self._buffers, inputs)
            losses = task.criterion.rows(outputs, targets.to(task.device), owner.to(task.device))
            if x.requires_grad:
                # Given weights of its own, `backward` would import SymPy: 33 MB and a third of a second.
                (losses @ losses.new_tensor(self._shares[owners])).backward(inputs=[x])
        errors, parts = _compare(task.data.schema, outputs, targets)
        self._losses += np.bincount(owners, _numbers(losses), len(self._sizes))
        self._errors += np.bincount(owners, errors, len(self._sizes))
        self._parts = merge(self._parts, parts)

    def tally(self) -> Tally:
        return {
            "loss": float(self._losses @ self._shares),
            "weight": sum(self._task.data.weights),
        } | self._parts

    def by_agent(self) -> Array:
        """For each agent here: its number, rows, weight, mean loss and mean error."""
        data, means = self._task.data, np.stack([self._losses, self._errors]) / self._sizes
        return np.column_stack([data.agents, data.sizes, data.weights, *means])


def test_sums(task: Task, x: Tensor, buffers: Mapping[str, Tensor], limit: int | None) -> Tally:
    """Empty if there is no test set here."""
    total: Tally = {}
    for inputs, targets in task.data.test_chunks(task.measured_rows, limit):
        with BlameModel(), torch.no_grad():
            outputs = _outputs(task, x, buffers, inputs)
            loss = _numbers(task.criterion(outputs, targets.to(task.device)))
        sums = {"loss": float(loss) * len(targets), "weight": len(targets)}
        total = merge(total, sums | _compare(task.data.schema, outputs, targets)[1])
    return {name: value * task.data.test_copies for name, value in total.items()}


def _compare(schema: Schema, outputs: Tensor, targets: Tensor) -> tuple[Array, Tally]:
    """Each row's error (a miss, or a square in the user's units), and sums for each class or output."""
    found, wanted = _numbers(outputs), targets.numpy()
    if schema.classes:
        count = len(schema.classes)
        found = schema.logits(found.reshape(len(wanted), -1))
        missed = found.argmax(1) != wanted
        unsure = missed | ((found > found.max(1, keepdims=True) - MARGIN).sum(1) > 1)
        counted = {"rows": wanted, "errors": wanted[missed], "unsure": wanted[unsure]}
        return missed, {name: np.bincount(rows, minlength=count) for name, rows in counted.items()}
    if found.size != wanted.size:  # Only the user's own loss knows what such outputs mean.
        return np.zeros(len(wanted)), {}
    wanted = wanted.reshape(len(wanted), -1, schema.outputs) * schema.target_scale
    with np.errstate(over="ignore"):
        errors = np.square(found.reshape(wanted.shape) * schema.target_scale - wanted)
    summed = {"rows": np.ones_like(wanted), "errors": errors, "targets": wanted, "squares": np.square(wanted)}
    return errors.mean((1, 2)), {name: values.sum((0, 1)) for name, values in summed.items()}


def _numbers(values: Tensor) -> Array:
    """NaN counts as infinitely bad: a threshold that leads to one is passed over, and doesn't end the run."""
    return values.detach().double().nan_to_num(math.inf, math.inf, -math.inf).cpu().numpy()


def score_name(schema: Schema) -> str:
    return "accuracy" if schema.classes else "rmse"


def score(schema: Schema, mean_error: float) -> float:
    return float(1 - mean_error if schema.classes else math.sqrt(max(mean_error, 0)))


def overall(schema: Schema, prefix: str, total: Tally) -> dict[str, float]:
    """The loss, and the accuracy or RMSE, given the network's training or test sums."""
    scores = {"loss": total["loss"] / total["weight"]} if total else {}
    if "rows" in total:
        scores[score_name(schema)] = score(schema, total["errors"].sum() / total["rows"].sum())
    return {f"{prefix}_{name}": value for name, value in scores.items()}
