"""What a Python caller hands over as objects, where a run file would give names."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from flower_dasa import config
from flower_dasa.config import Settings

if TYPE_CHECKING:
    from torch import Tensor, nn


@dataclass(frozen=True)
class Given:
    """Each field that is set takes the place of the run file's choice."""

    model: nn.Module | Callable[..., nn.Module] | None = None
    """A module, which is copied and left as it is, or a function of (input_shape, outputs)."""

    loss: Callable[[Tensor, Tensor], Tensor] | None = None

    train: Any = None
    """An (x, y) pair or a `Dataset`, to partition; or a list with one of those, or a stream, an agent."""

    test: Any = None

    initial: Mapping[str, Tensor] | None = None
    """x⁰, as a `state_dict`."""


def is_pair(data: Any) -> bool:
    if isinstance(data, list):
        # Arrays and tensors, told without importing torch.
        return len(data) == 2 and all(hasattr(type(part), "__dlpack__") for part in data)
    return isinstance(data, tuple) and len(data) == 2


def is_shards(data: Any) -> bool:
    """Whether `data` has an entry for each agent."""
    return isinstance(data, list) and not is_pair(data)


def settings_for(
    data: Any, settings: Settings | Mapping[str, Any] | Path | str | None, keys: Mapping[str, Any]
) -> Settings:
    """A caller's settings with `keys` applied. Unless they count the agents, a list of shards does."""
    if isinstance(settings, str | Path):
        settings = config.load(config.expanded(settings))
    if isinstance(settings, Settings):
        chosen = config.override(settings, keys)
    else:
        chosen = config.parse(settings or {}, keys)
    if is_shards(data) and chosen.network.agents is None:
        return config.override(chosen, {"network.agents": len(data)})
    return chosen
