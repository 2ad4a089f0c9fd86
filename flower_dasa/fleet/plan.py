"""From a fleet file and its run file to each machine's settings, and the user's files that they need."""

import hashlib
import re
from collections.abc import Iterator
from itertools import accumulate
from pathlib import Path

from flower_dasa import config, topology
from flower_dasa.config import Settings
from flower_dasa.errors import InputError
from flower_dasa.fleet import description
from flower_dasa.fleet.description import Device
from flower_dasa.runtime import terms

FILE_KEYS = ("model.weights", "network.topology")
"""The keys that may name a file that every device needs. Data is not among them: it stays where it is."""


class Plan:
    def __init__(self, fleet_file: Path, out: Path) -> None:
        fleet = self.fleet = description.read(fleet_file)
        settings = config.load(fleet_file.parent / fleet.run)
        network = settings.network
        changes = {
            "network.agents": len(fleet.devices),
            "network.peers": [device.address for device in fleet.devices],
        }
        if not network.model_fields_set & {"topology", "edges", "matrix"}:
            changes["network.topology"] = "robust"
        if not fleet.superlink:
            # Devices are switched on one by one, and no one is at a terminal waiting for the error.
            changes["network.setup-timeout"] = network.setup_timeout or 0.9 * network.stall_timeout
        self.shared = config.override(settings, changes)
        self.graph = topology.build(self.shared)
        self.devices = [self._settings_of(device) for device in fleet.devices]
        self.included = dict(self._include(out.resolve()))
        """The user's files that go into every bundle, by their path from the run file."""

    def check(self) -> None:
        """Finds a misspelt method or model here, not on every device. It is apart because it needs torch."""
        from flower_dasa import algorithms
        from flower_dasa.tasks import task
        from flower_dasa.tasks.given import Given

        algorithms.check(self.shared)
        task.check(self.shared, Given())

    def run_name(self) -> str:
        """Differs whenever an old checkpoint or result would be another run's, so it is right to resume."""
        contents = {name: hashlib.sha256(data).digest() for name, data in self.included.items()}
        identity = repr([[*map(terms.kept, self.devices)], self.shared.export, sorted(contents.items())])
        return f"{self.fleet.label}-{hashlib.sha256(identity.encode()).hexdigest()[:8]}"

    def _settings_of(self, device: Device) -> Settings:
        for key, value in (("data", self.shared.data.train), ("test", self.shared.data.test)):
            if value and getattr(device, key) is None and self._is_local(value):
                raise InputError(
                    f"the run file's {value!r} is a file on this machine, and data is never copied: "
                    f"give each device its own `{key}` path"
                )
        own, data = device.own | ({"data.partition": "none"} if device.data else {}), self.shared.data
        if data.download and "root" not in data.model_fields_set and not self.fleet.superlink:
            # The usual root is beside the run file, where the service cannot write. It can in its home.
            own["data.root"] = "~/data"
        try:
            return config.override(self.shared, own)
        except InputError as error:
            raise InputError(f"{device.name}: {error}") from None

    def _is_local(self, source: str) -> bool:
        if Path(source).is_absolute() or _module(source):
            return False
        return bool(Path(source).suffix) or "{agent}" in source or self.shared.path(source).exists()

    def _include(self, out: Path) -> Iterator[tuple[str, bytes]]:
        home = self.shared.home
        for name in sorted({*self.fleet.include, *self._named_files()}):
            top = home / name
            if Path(name).is_absolute() or ".." in Path(name).parts or not top.exists():
                raise self._not_found(name)
            for path in sorted([top, *top.rglob("*")]):
                if path.resolve().is_relative_to(out):
                    raise InputError(f"cannot put {name!r} in the bundles: it holds the other devices' keys")
                if path.is_file() and "__pycache__" not in path.parts:
                    yield str(path.relative_to(home)), path.read_bytes()

    def _named_files(self) -> Iterator[str]:
        for settings in self.devices:
            for key, value in config.dotted(settings).items():
                if module := isinstance(value, str) and _module(value):
                    yield from self._imported(module)
                elif key in FILE_KEYS and not Path(value).is_absolute():
                    if self.shared.path(value).is_file():
                        yield value
                    elif key == "model.weights":
                        raise self._not_found(value)

    def _imported(self, module: str) -> list[str]:
        """The package or file that Python would import, if it is here. A plain folder may hold data."""
        for stem in accumulate(module.split("."), "{}/{}".format):
            for marker, name in ((f"{stem}/__init__.py", stem), (f"{stem}.py", f"{stem}.py")):
                if self.shared.path(marker).is_file():
                    return [name]
        return []

    def _not_found(self, name: str) -> InputError:
        home = self.shared.home
        return InputError(f"cannot put {name!r} in the bundles: it should be in {home} or below it")


def _module(value: str) -> str:
    """The module of `module:name`; empty for any other text."""
    found = re.fullmatch(r"(\w[\w.]*):\w+", value)
    return found[1] if found else ""
