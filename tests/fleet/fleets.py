"""Fleet files for tests, and the commands run in this process."""

from pathlib import Path

import tomli_w

from flower_dasa.cli import fleet
from tests.gossip.nodes import free_addresses


def devices(*names: str, **keys: object) -> list[dict]:
    return [{"name": name, "address": f"{name}.invalid", **keys} for name in names]


def on_loopback(*names: str) -> list[dict]:
    places = free_addresses(len(names))
    return [{"name": name, "address": address} for name, address in zip(names, places, strict=True)]


def generate(folder: Path, members: list[dict], run: dict | None = None, **keys: object) -> Path:
    """The folder of bundles."""
    folder.mkdir(exist_ok=True)
    (folder / "run.toml").write_text(tomli_w.dumps(run or {}))
    (folder / "fleet.toml").write_text(tomli_w.dumps({"devices": members, **keys}))
    fleet.command(folder / "fleet.toml")
    return folder / "bundles"


def contents(folder: Path) -> dict[str, bytes]:
    return {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def setting(bundle: Path, name: str) -> list[str]:
    """The values of one setting of a bundle's unit."""
    (unit,) = bundle.glob("*.service")
    return [line.partition("=")[2] for line in unit.read_text().splitlines() if line.startswith(f"{name}=")]
