"""A run's name changes with what it depends on, so that an old result never passes for a new one."""

import glob
import hashlib
import json
import pickle
import re
from collections.abc import Collection, Iterator
from functools import cache
from importlib.metadata import version
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import cloudpickle
from torch import Tensor

from flower_dasa.config import Settings, dotted
from flower_dasa.errors import InputError
from flower_dasa.runtime import terms
from flower_dasa.tasks.data import images
from flower_dasa.tasks.data.built_in import BUILT_IN
from flower_dasa.tasks.given import Given


class Namer:
    """Names runs by their settings, the files and modules that those name, and the caller's objects."""

    def __init__(self, given: Given, engine: str) -> None:
        self._common = [version("flower-dasa"), engine, _objects(given)]
        self._given, self._contents = given, cache(_contents)

    def __call__(self, settings: Settings, varied: Collection[str] = ()) -> str:
        """Keys that only say how a run is carried out, such as `threads`, count if they are `varied`."""
        kept = terms.kept(settings, self._given)
        files = [self._contents(path) for key in kept for path in _named_files(key, kept[key], settings)]
        others: list[Any] = [settings.export, settings.report.model_dump(), settings.data.root]
        counted = (*kept, "export", "report.every", "report.rows", "data.root")
        changed = _off_default(settings)
        others += sorted((key, changed[key]) for key in varied if key in changed and key not in counted)
        everything = [self._common, kept, files, others]
        digest = hashlib.sha256(json.dumps(everything, sort_keys=True, default=str).encode()).hexdigest()
        method = re.sub(r"[^A-Za-z0-9]+", "-", settings.algorithm.name)[:40]
        return f"{method}-seed{settings.seed}-{digest[:12]}"


def _off_default(settings: Settings) -> dict[str, Any]:
    defaults = dotted(Settings())
    return {key: value for key, value in dotted(settings).items() if value != defaults.get(key)}


def _named_files(key: str, value: Any, settings: Settings) -> Iterator[Path]:
    if not isinstance(value, str) or value in BUILT_IN:
        return
    module, colon, _ = value.partition(":")
    stem, is_module = module.replace(".", "/"), colon and not settings.path(value).exists()
    for name in (f"{stem}.py", f"{stem}/__init__.py") if is_module else (value,):
        pattern = glob.escape(str(settings.path(name))).replace("{agent}", "*")
        for path in map(Path, sorted(glob.glob(pattern))):  # noqa: PTH207 (the pattern is absolute)
            if path.is_file() or key in ("data.train", "data.test"):
                yield path


def _contents(path: Path) -> str:
    """A digest of a file's bytes, or of the names and sizes in a folder of images."""
    digest = hashlib.sha256()
    try:
        if path.is_dir():
            for file in images.listing(path):
                digest.update(repr((str(file.relative_to(path)), file.stat().st_size)).encode())
        elif path.is_file():
            with path.open("rb") as stream:
                while chunk := stream.read(2**20):
                    digest.update(chunk)
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from error
    return digest.hexdigest()


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    def reducer_override(self, value: Any) -> Any:
        # A tensor's own pickle holds its address.
        if isinstance(value, Tensor):
            return tuple, ((value.numpy(force=True), value.requires_grad),)
        reduced = super().reducer_override(value)
        # A class that is pickled by value, as those of a script are, is made with a random tracking id.
        if isinstance(value, type) and reduced is not NotImplemented and len(reduced) > 2:
            return tuple, ((value.__qualname__, value.__bases__),), reduced[2]
        return reduced


def _objects(given: Given) -> str:
    digest = hashlib.sha256()
    try:
        _Pickler(SimpleNamespace(write=digest.update), protocol=4).dump(list(vars(given).values()))
    except (TypeError, pickle.PicklingError) as error:
        raise InputError(
            f"the model, loss and data serve every run, so they must be picklable ({error}): "
            "give a function that makes them"
        ) from error
    return digest.hexdigest()
