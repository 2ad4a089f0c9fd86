"""A run file as one machine of a fleet holds it."""

from dataclasses import dataclass
from pathlib import Path

from flower_dasa import config
from flower_dasa.config import Settings
from flower_dasa.config.loading import read_toml
from flower_dasa.engines import node
from flower_dasa.errors import InputError
from flower_dasa.fleet import manifest
from flower_dasa.fleet.manifest import Manifest
from flower_dasa.gossip import tls


@dataclass(frozen=True)
class Machine:
    settings: Settings
    fleet: Manifest
    stated_agent: int | None = None

    @classmethod
    def load(cls, run_file: Path | None, overrides: list[str], agent: int | None = None) -> "Machine":
        if run_file and "devices" in read_toml(run_file):
            raise InputError(
                f"{run_file} is a fleet file: give bundles/operator/run.toml, which `fleet` writes"
            )
        settings = config.load(run_file, overrides)
        if agent is not None and not 0 <= agent < settings.network.size:
            raise InputError(f"--agent must be from 0 to {settings.network.size - 1}, not {agent}")
        return cls(settings, manifest.read(run_file.parent) if run_file else Manifest(), agent)

    def credentials(self) -> tls.Credentials | None:
        return node.credentials(self.settings, self.stated_agent or 0)

    @property
    def agent(self) -> int | None:
        """As stated, or as its certificate has it. None on the operator's machine, and in a simulation."""
        certificate = self.settings.tls.certificate
        if self.stated_agent is not None or not certificate or "{agent}" in certificate:
            return self.stated_agent
        try:
            name = tls.name_of(self.settings.path(certificate).read_bytes())
        except (OSError, InputError):
            return None
        return {tls.agent_name(agent): agent for agent in range(self.settings.network.size)}.get(name)
