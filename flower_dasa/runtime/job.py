"""What a block is asked to do, where it sits in the network, and what comes of it."""

import time
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from flower_dasa.config import Settings
from flower_dasa.export.names import INFERENCE
from flower_dasa.tasks.given import Given

if TYPE_CHECKING:
    from torch import Tensor

    from flower_dasa.export.predictor import Predictor
    from flower_dasa.gossip.server import Listener
    from flower_dasa.tasks.models import Recipe


@dataclass(frozen=True)
class Job:
    settings: Settings
    given: Given = field(default_factory=Given)
    out: Path | None = None
    """The output folder. Without one, nothing is written."""
    resume: bool = False
    until: int | None = None
    """Stop with a checkpoint at this iteration, as a Flower round does."""
    conclude: bool = False
    """At `until`, export the model and end the run."""
    want_model: bool = False
    """Return the agents' mean at `until`."""
    revise: bool = False
    """The graph and the step sizes may differ from the checkpoint's."""
    reset: bool = False
    """On resuming, set every agent's x to `given.initial`."""
    began: float = field(default_factory=time.time)
    """When set-up began."""

    @property
    def last(self) -> int:
        return min(self.until or self.settings.iterations, self.settings.iterations)


@dataclass(frozen=True)
class Seat:
    listener: "Listener"
    blocks: list[list[int]]
    """The agents of each block. W is built over those that are listed."""
    block: int
    addresses: list[str]
    secret: str = field(default="", repr=False)
    tolerant: bool = True
    """Whether to train on without a lost block. Otherwise a lost link fails the run."""
    writes: bool = True
    """Whether this block writes the results. Of blocks that share a folder, one does."""


@dataclass(frozen=True)
class Outcome:
    iteration: int
    finished: bool
    state_dict: "dict[str, Tensor] | None" = field(repr=False)
    """The exported model; before the end, the agents' mean if it was asked for."""
    summary: dict[str, Any]
    metrics: list[dict[str, Any]] = field(repr=False)
    files: dict[str, bytes] = field(default_factory=dict, repr=False)
    """The output folder's files, checkpoints aside. With no folder, only what inference needs."""
    model: "Recipe | None" = field(default=None, repr=False)
    """The model that the caller gave, if any."""

    def predict(self, rows: Any) -> Any:
        """The exported model's classes or targets for raw rows, which are scaled as in training."""
        return self.predictor.predict(rows)

    @cached_property
    def predictor(self) -> "Predictor":
        from flower_dasa.export import predictor, saving

        saved = saving.Inference.model_validate_json(self.files[INFERENCE])
        return predictor.assemble(saved, self.state_dict or {}, self.model, Path(saved.folder or "."))
