"""What `flower-dasa run` does, for Python callers."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from flower_dasa import config, engines
from flower_dasa.config import Settings
from flower_dasa.errors import InputError
from flower_dasa.runtime import output
from flower_dasa.runtime.events import Watcher, ignore
from flower_dasa.runtime.job import Job, Outcome
from flower_dasa.tasks.given import Given, settings_for

if TYPE_CHECKING:
    from torch import Tensor, nn


def train(
    model: nn.Module | Callable[..., nn.Module] | Mapping[str, Any] | None = None,
    data: Any = None,
    *,
    loss: Callable[[Tensor, Tensor], Tensor] | None = None,
    test: Any = None,
    settings: Settings | Mapping[str, Any] | Path | str | None = None,
    engine: str = "local",
    out: Path | str | None = None,
    resume: bool = False,
    overwrite: bool = False,
    watch: Watcher | None = None,
    **keys: Any,
) -> Outcome:
    """Trains, and returns the exported `state_dict` with the summary and metrics.

    By default the weights expect standardized inputs. `Outcome.predict` takes raw ones.

    Args:
        model: A module, which is left as it is, or a function of (input_shape, outputs).
        data: An (x, y) pair or a `Dataset` to partition, or a list with one, or a stream, for each agent.
        loss: A function of (output, target) that gives the batch's mean.
        test: An (x, y) pair or a `Dataset`.
        settings: A run file, or its keys as a mapping, nested or dotted.
        engine: "local", "processes" or "flower".
        out: The output folder. Without one, nothing is written.
        resume: Continue from the checkpoints in `out`.
        overwrite: Replace the run in `out`.
        watch: Called with each `Event`.
        keys: Further keys of the run file, such as `batch_size=4, algorithm={"name": "page"}`. A dict
            given as `model` or `data` is that table.
    """
    if isinstance(model, Mapping):
        keys["model"], model = model, None
    if isinstance(data, Mapping):
        keys["data"], data = data, None
    chosen = settings_for(data, settings, keys)
    run, folder = engines.find(engine), config.expanded(out) if out else None
    if folder:
        output.prepare(folder, resume, overwrite)
    elif resume:
        raise InputError("resume needs the output folder of the run: pass `out`")
    job = Job(chosen, Given(model, loss, data, test), folder, resume, want_model=True)
    with engines.stop_on_signal() as stop:
        return replace(run(job, watch or ignore, stop), model=model)
