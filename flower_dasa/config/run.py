"""A whole run file."""

import os
from pathlib import Path
from typing import Annotated, Literal

from pydantic import Field

from flower_dasa.config.data import DataSettings
from flower_dasa.config.method import AlgorithmSettings, RegularizerSettings
from flower_dasa.config.model import ModelSettings
from flower_dasa.config.network import NetworkSettings, TlsSettings
from flower_dasa.config.section import BatchSize, Count, Positive, Section


def expanded(path: Path | str) -> Path:
    """With a leading ~ as the home folder. As in a shell, ~name stays if there is no such user."""
    return Path(os.path.expanduser(path))  # noqa: PTH111 (Path.expanduser would raise)


class ReportSettings(Section):
    every: Count | None = None
    rows: Count | Literal["all"] = 2048


class CheckpointSettings(Section):
    seconds: Positive = 300.0
    every: Count | None = None


class Settings(Section):
    iterations: Annotated[Count, Field(le=10**12)] = 10_000
    batch_size: BatchSize | Literal["auto"] = "auto"
    seed: Annotated[int, Field(ge=0, lt=2**32)] = 0
    dtype: Literal["float32", "float64"] = "float32"
    device: Annotated[str, Field(pattern=r"^(auto|cpu|cuda(:\d+)?)$")] = "auto"
    threads: Count | None = None
    export: Literal["sparse", "average"] = "sparse"
    onnx: bool = False

    data: DataSettings = DataSettings()
    model: ModelSettings = ModelSettings()
    algorithm: AlgorithmSettings = AlgorithmSettings()
    regularizer: RegularizerSettings = RegularizerSettings()
    network: NetworkSettings = NetworkSettings()
    tls: TlsSettings = TlsSettings()
    report: ReportSettings = ReportSettings()
    checkpoint: CheckpointSettings = CheckpointSettings()

    folder: str = "."
    """Where paths and modules are looked up: by default, the run file's folder."""

    @property
    def batch(self) -> BatchSize:
        """The size of a plain batch. Under "auto", a two-batch method chooses its small one itself."""
        return 1 if self.batch_size == "auto" else self.batch_size

    def path(self, name: str) -> Path:
        return Path(self.folder, expanded(name))

    @property
    def home(self) -> Path:
        return Path(self.folder).resolve()
