"""The models and data that every contender gets. The data is random, since time does not depend on it."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

from flower_dasa.tasks import architectures

SAVED_ROWS = 1024


class Recurrent(nn.Module):
    def __init__(self, input_shape: tuple[int, ...], outputs: int) -> None:
        super().__init__()
        self.lstm, self.head = nn.LSTM(input_shape[1], 64, batch_first=True), nn.Linear(64, outputs)

    def forward(self, x: Tensor) -> Tensor:
        return self.head(self.lstm(x)[0][:, -1])


@dataclass(frozen=True)
class Case:
    build: Callable[[tuple[int, ...], int], nn.Module]
    shape: tuple[int, ...]
    classes: int
    batch: int

    def model(self) -> nn.Module:
        torch.manual_seed(0)
        return self.build(self.shape, self.classes)

    def data(self, rows: int = 2048) -> tuple[Tensor, Tensor]:
        """Each class is noise about its own centre, so that there is something to learn."""
        torch.manual_seed(0)
        y = torch.arange(rows) % self.classes
        return torch.randn(rows, *self.shape) + torch.randn(self.classes, *self.shape)[y], y

    def save(self, folder: Path) -> str:
        """The path of a new file of data."""
        np.savez(folder / "data.npz", **dict(zip("xy", self.data(SAVED_ROWS), strict=True)))
        return str(folder / "data.npz")


CASES = {
    "MLP, batch 4": Case(architectures.mlp, (123,), 2, 4),
    "LeNet, batch 1": Case(architectures.LeNet, (1, 28, 28), 10, 1),
    "LeNet, batch 32": Case(architectures.LeNet, (1, 28, 28), 10, 32),
    "1M-weight MLP": Case(lambda shape, outputs: architectures.mlp(shape, outputs, 1280), (784,), 10, 4),
    "ResNet18": Case(architectures.resnet18, (3, 32, 32), 10, 8),
    "LSTM": Case(Recurrent, (20, 16), 10, 4),
}
MLP, LENET_1, LENET_32 = list(CASES)[:3]
