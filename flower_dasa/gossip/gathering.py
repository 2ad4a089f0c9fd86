"""When enough of the network has come for a run to begin."""

from collections.abc import Callable

from flower_dasa.config.network import NetworkSettings
from flower_dasa.errors import NeighbourError
from flower_dasa.gossip.mesh import Mesh

FIRST_REMINDER, REMINDERS = 20.0, 300.0
"""Seconds until the user is told who is missing, and then between such notices."""


class Quorum:
    """Met when every block has been heard of, or `network.timeout` after `needed` agents have."""

    def __init__(
        self, mesh: Mesh, settings: NetworkSettings, needed: int, now: float, notify: Callable[[str], None]
    ) -> None:
        self._mesh, self._needed, self._notify = mesh, needed, notify
        self._patience = settings.patience
        self._deadline, self._remind_at = now + self._patience, now + FIRST_REMINDER

    def met(self, now: float) -> bool:
        mesh = self._mesh
        if mesh.roster.stages() != {"gathering"}:
            return True
        everyone = set(range(len(mesh.blocks)))
        failed = {block: failure for block, failure in mesh.roster.gone().items() if failure}
        come = mesh.roster.entries.keys() - failed.keys()
        if self._agents(everyone - failed.keys()) < self._needed or (
            failed and failed.keys() >= mesh.links.keys()
        ):
            block = min(failed)
            raise NeighbourError(f"{mesh.name(block)} cannot take part: {failed[block]}")
        if self._agents(come) >= self._needed:
            self._deadline = min(self._deadline, now + mesh.timeout)
            return come == everyone - failed.keys() or now >= self._deadline
        if now >= self._deadline:
            raise NeighbourError(self._explain(sorted(everyone - come)))
        if now >= self._remind_at:
            self._remind_at = now + REMINDERS
            self._notify(
                f"waiting for {self._names(sorted(everyone - come))}, for {self._deadline - now:.0f} s more"
            )
        return False

    def _agents(self, blocks: set[int]) -> int:
        return sum(len(self._mesh.blocks[block]) for block in blocks)

    def _names(self, blocks: list[int]) -> str:
        return ", ".join(map(self._mesh.name, blocks[:10])) + (" and more" if blocks[10:] else "")

    def _explain(self, missing: list[int]) -> str:
        mesh, names = self._mesh, self._names(missing)
        troubles = "".join(f"\n  {mesh.name(peer)}: {trouble}" for peer, trouble in mesh.troubles.items())
        return (
            f"timed out after {self._patience:g} s waiting for peers: {names} never came. Start every agent, "
            f"raise network.setup-timeout, or set network.min-agents to train without some.{troubles}"
        )
