"""Sparse models trained across devices by gossip, with no central aggregator.

Names load when they are first used, so that importing the package costs neither torch nor Flower.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from flower_dasa.api import train as train
    from flower_dasa.config import Settings as Settings
    from flower_dasa.errors import DasaError as DasaError
    from flower_dasa.errors import InputError as InputError
    from flower_dasa.export.compact import load_sparse as load_sparse
    from flower_dasa.export.predictor import load as load
    from flower_dasa.flower.client import GossipClientApp as GossipClientApp
    from flower_dasa.flower.strategy import GossipStrategy as GossipStrategy
    from flower_dasa.method import Agents as Agents
    from flower_dasa.method import Algorithm as Algorithm
    from flower_dasa.method import State as State
    from flower_dasa.optim import PAGE as PAGE
    from flower_dasa.runtime.job import Outcome as Outcome
    from flower_dasa.study import compare as compare
    from flower_dasa.study import report as report

_HOMES = {
    "train": "api",
    "Outcome": "runtime.job",
    "compare": "study",
    "report": "study",
    "load": "export.predictor",
    "load_sparse": "export.compact",
    "Settings": "config",
    "GossipStrategy": "flower.strategy",
    "GossipClientApp": "flower.client",
    "PAGE": "optim",
    "Algorithm": "method",
    "Agents": "method",
    "State": "method",
    "DasaError": "errors",
    "InputError": "errors",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
