"""What a mesh needs of the world: a clock, and a way to wait for frames."""

import time
from collections.abc import Callable
from typing import Protocol, TypeVar

T = TypeVar("T")


class Driver(Protocol):
    """Feeds a mesh with frames and time."""

    def now(self) -> float:
        """A monotonic clock."""

    def until(self, step: Callable[[], T | None]) -> T:
        """Calls `step`, with the mesh to itself, now and after every frame and tick, until it answers."""

    def sleep(self, seconds: float) -> None: ...


class Solitude:
    """The `Driver` of a block that has no neighbours, and so never waits."""

    now = staticmethod(time.monotonic)
    sleep = staticmethod(time.sleep)

    def until(self, step: Callable[[], T | None]) -> T:
        result = step()
        assert result is not None
        return result
