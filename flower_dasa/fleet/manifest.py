"""`fleet.json`: what a bundle knows of its fleet, beyond the run file."""

from pathlib import Path
from typing import Literal

from pydantic import BaseModel, ValidationError

from flower_dasa.errors import InputError

FILE = "fleet.json"


class Manifest(BaseModel):
    version: Literal[1] = 1
    names: list[str] = []
    """The devices, in the order of their agents' numbers."""
    superlink: str | None = None
    flower: str = ""
    """The release of Flower that the units' command lines are for."""
    written: list[str] = []
    """In the operator's bundle alone: every bundle's files, by their path from the folder of bundles."""

    def name(self, agent: int) -> str:
        return self.names[agent] if 0 <= agent < len(self.names) else f"agent {agent}"


def read(folder: Path) -> Manifest:
    """An empty one if the folder is no bundle."""
    path = folder / FILE
    try:
        return Manifest.model_validate_json(path.read_bytes()) if path.exists() else Manifest()
    except (OSError, ValidationError) as error:
        raise InputError(f"{path} is unreadable, damaged or from another release") from error
