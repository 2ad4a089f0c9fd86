"""Opens whatever the run file names or the caller hands over."""

import inspect
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import zip_longest
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

import numpy as np
from torch import Tensor
from torch.utils.data import DataLoader, IterableDataset, Subset, TensorDataset

from flower_dasa import plugins
from flower_dasa.config import Settings
from flower_dasa.errors import DasaError, InputError
from flower_dasa.tasks.data import files, images, libsvm, npz, samples
from flower_dasa.tasks.data.built_in import BUILT_IN
from flower_dasa.tasks.data.lazy import Lazy
from flower_dasa.tasks.data.rows import Rows, from_arrays
from flower_dasa.tasks.data.stream import Stream
from flower_dasa.tasks.given import Given, is_pair, is_shards

if TYPE_CHECKING:
    from flower_dasa.tasks.data.tables.table import Table

Source: TypeAlias = "Rows | Table | libsvm.Sparse | Lazy | Stream"


class Found(NamedTuple):
    sources: list[Source]
    """One for each agent of the block, or one that is common to all."""

    common: bool


def find(
    settings: Settings, given: Given, agents: Sequence[int], limits: Sequence[int] | None
) -> tuple[Found, Found | None]:
    """The training data, cut to `limits`, and the test data if there is any."""
    data = settings.data
    train = data.train if given.train is None else given.train
    test = data.test if given.test is None else given.test
    if isinstance(train, str) and train in BUILT_IN:
        train, own_test = BUILT_IN[train](settings)
        test = own_test if test is None and not data.holdout else test
    if isinstance(test, str) and test in BUILT_IN:
        _, test = BUILT_IN[test](settings)
    if test is not None and data.holdout:
        raise InputError("data.test and data.holdout are two ways to get a test set: choose one")
    found = _find("data.train", train, settings, agents, limits)
    for source, limit in zip(found.sources, limits or (), strict=False):
        if len(source) < limit and not isinstance(source, Stream):
            raise InputError(f"{source.name} has {len(source):,} rows, but had {limit:,} when the run began")
    return found, None if test is None else _find("data.test", test, settings, agents, None)


def _find(
    key: str, what: Any, settings: Settings, agents: Sequence[int], limits: Sequence[int] | None
) -> Found:
    n, name = settings.network.size, key

    def each(part: Callable[[int], Any]) -> Found:
        pairs = zip_longest(agents, limits or ())
        return Found(
            [_open(f"{name} of agent {agent}", part(agent), settings, limit) for agent, limit in pairs], False
        )

    if isinstance(what, str) and re.fullmatch(r"[\w.]+:\w+", what) and not settings.path(what).exists():
        name, what = what, plugins.find(key, what, {}, settings.home)
    if isinstance(what, type) or (callable(what) and not hasattr(what, "__len__")):
        function, count = what, _arguments(what)
        if count:
            return each(lambda agent: _call(name, function, *(agent, n)[:count]))
        what = _call(name, function)
        if _is_stream(what):
            return each(lambda agent: what if agent == agents[0] else _call(name, function))
    if isinstance(what, str | Path) and "{agent}" in str(what):
        return each(lambda agent: str(what).replace("{agent}", str(agent)))
    if hasattr(what, "load_partition"):
        partitioners = _call(name, lambda: list(getattr(what, "partitioners", {"": what}).values()))
        if counts := {part.num_partitions for part in partitioners} - {n}:
            raise InputError(f"{name} has {min(counts)} partitions, but network.agents is {n}")
        return each(lambda agent: _call(name, what.load_partition, agent))
    if is_shards(what):
        if len(what) != n:
            raise InputError(
                f"{name} is a list of {len(what)}, but should have one entry for each of {n} agents"
            )
        return each(what.__getitem__)
    if _is_stream(what) and len(agents) > 1 and key == "data.train":
        raise InputError(
            f"{name} is one stream, which cannot be partitioned: give a list with one for each agent"
        )
    source = _open(name, what, settings, limits[0] if limits else None)
    return Found([source], not isinstance(source, Stream) or key == "data.test")


def _open(name: str, what: Any, settings: Settings, limit: int | None) -> Source:
    reading = settings.data.reading
    if isinstance(what, DataLoader):
        chosen = getattr(what.sampler, "indices", None)
        what = what.dataset if chosen is None else Subset(what.dataset, chosen)
    if type(what) is TensorDataset:
        what = what.tensors
    if isinstance(what, Rows):
        return what
    if isinstance(what, str | Path):
        return _open_path(settings.path(str(what)), settings, limit)
    if is_pair(what):
        return from_arrays(name, *what).head(limit)
    if _is_stream(what):
        return Stream(name, what, settings.data)
    if hasattr(what, "with_format") and hasattr(what, "features"):
        what = _hugging_face(what, samples.target_key(settings.data))
    if files.is_table(what) or type(what) is dict:
        from flower_dasa.tasks.data.tables.table import from_object

        return from_object(name, what, reading, limit)
    if (
        hasattr(what, "__getitem__")
        and hasattr(what, "__len__")
        and not isinstance(what, Mapping | np.ndarray | Tensor)
    ):
        return Lazy(name, what, settings, limit)
    raise InputError(
        f"{name} should be an (x, y) pair, a table, a Dataset or an iterable, not {type(what).__name__}"
    )


def _open_path(path: Path, settings: Settings, limit: int | None) -> Source:
    reading = settings.data.reading
    try:
        if path.is_dir():
            return Lazy(str(path), images.Folder(path, reading.image_size), settings, limit)
        if not path.is_file():
            hint = "" if path.suffix else f", and the built-in data sets are {', '.join(BUILT_IN)}"
            raise InputError(f"there is no file {path}{hint}")
        match files.format_of(path, reading):
            case "npz":
                return from_arrays(str(path), *npz.read(path, "x", "y")).head(limit)
            case "libsvm":
                return libsvm.read(path, limit)
            case _:
                return files.table(path, reading, limit)
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror or error}") from error


def _hugging_face(dataset: Any, target: str) -> Any:
    """Its Arrow table with the classes named, if it holds scalars and has no transform; else itself."""
    if dataset.format["type"] == "custom" or any(field.type.num_fields for field in dataset.data.schema):
        return dataset
    table = dataset.with_format("arrow")[:]
    if names := getattr(dataset.features.get(target), "names", None):
        labels = [
            names[label] if label is not None and label >= 0 else None for label in table[target].to_pylist()
        ]
        return table.drop_columns(target).append_column(target, [labels])
    return table


def _is_stream(what: Any) -> bool:
    what = what.dataset if isinstance(what, DataLoader) else what
    return isinstance(what, IterableDataset) or (
        isinstance(what, Iterable) and not hasattr(what, "__getitem__")
    )


def _arguments(function: Callable[..., Any]) -> int:
    """How many of (agent, agents) the function takes."""
    parameters = inspect.signature(function).parameters.values()
    plain = [part for part in parameters if part.kind in (part.POSITIONAL_ONLY, part.POSITIONAL_OR_KEYWORD)]
    return sum(
        part.default is part.empty or part.name == name
        for part, name in zip(plain, ("agent", "agents"), strict=False)
    )


def _call(name: str, function: Callable[..., Any], *arguments: int) -> Any:
    try:
        return function(*arguments)
    except DasaError:
        raise
    except Exception as error:
        raise InputError(f"{name}: {plugins.describe(error)}") from error
