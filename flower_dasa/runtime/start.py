"""Agreeing with the other blocks on where the run starts: at the beginning, or from which checkpoint."""

from collections.abc import Callable
from typing import NamedTuple

from flower_dasa.errors import InputError
from flower_dasa.gossip.hello import differences
from flower_dasa.gossip.network import Network
from flower_dasa.runtime import terms
from flower_dasa.runtime.checkpoints import Checkpoint, Checkpoints
from flower_dasa.runtime.job import Job
from flower_dasa.tally import Tally


class Saved:
    """This block's sound checkpoints. One that belongs to other settings is refused."""

    def __init__(self, job: Job, agents: list[int], notify: Callable[[str], None]) -> None:
        self.store = Checkpoints(job.out, agents[0]) if job.out else None
        self.sound: list[int] = []
        self.newest: Checkpoint | None = None
        self.damaged = False
        if not (self.store and job.resume):
            return
        for iteration in self.store.iterations():
            if checkpoint := self.store.load(iteration):
                self.sound.append(iteration)
                self.newest = checkpoint
            else:
                self.damaged = True
                notify(f"{self.store.path(iteration)} is damaged, and is passed over")
        if self.newest:
            now, then = terms.kept(job.settings, job.given), self.newest["terms"]
            if job.revise:
                now, then = terms.unrevisable(now), terms.unrevisable(then)
            if problem := differences(now, then, "now", "in the checkpoint"):
                raise InputError(
                    f"cannot resume {job.out}: {problem}. Give the settings that it began with; or, to train "
                    "on from a finished model, start a new run with model.weights."
                )
            if self.newest["agents"] != agents:
                raise InputError(
                    f"cannot resume {job.out}: it was run with {len(self.newest['agents'])} agent(s) in this "
                    f"process, not {len(agents)}. Resume it on the same engine, with as many processes."
                )


class Origin(NamedTuple):
    iteration: int
    members: frozenset[int]
    """The blocks that start together."""
    checkpoint: Checkpoint | None
    behind: bool
    """Whether the others are somewhere that this block cannot get to by itself."""


class Start:
    """Waits for the network only when set-up first needs it, so that a local mistake is reported at once."""

    def __init__(self, job: Job, saved: Saved, network: Network, notify: Callable[[str], None]) -> None:
        self._job, self._saved, self._network, self._notify = job, saved, network, notify
        self._origin: Origin | None = None

    def agree(self, name: str, contribute: Callable[[], Tally], /) -> Tally:
        self.origin()
        return self._network.agree(name, contribute)

    def origin(self) -> Origin:
        self._origin = self._origin or self._gather()
        return self._origin

    def _gather(self) -> Origin:
        saved, network, mesh = self._saved, self._network, self._network.mesh
        everyone = sum(map(len, mesh.blocks))
        needed = self._job.settings.network.min_agents or (saved.newest or {}).get("present") or everyone
        brought = {"incarnation": {mesh.incarnation}, "checkpoints": set(saved.sound)}
        needed = min(needed, everyone) if network.tolerant else everyone
        gathered = network.gather(needed, {str(mesh.me): brought}, self._notify)
        held = [entry["checkpoints"] for entry in gathered.values()]
        iteration = _most_held(held) if network.tolerant else _held_by_all(held)
        if saved.store and saved.damaged and not iteration:
            raise InputError(
                f"every checkpoint in {saved.store.folder} is damaged: start again with --overwrite"
            )
        mesh.lanes.last = max(mesh.lanes.last, iteration)
        on_time = mesh.incarnation in gathered.get(str(mesh.me), {}).get("incarnation", ())
        checkpoint = None
        if on_time and saved.store and iteration in saved.sound:
            checkpoint = saved.newest if iteration == saved.sound[-1] else saved.store.load(iteration)
        if checkpoint:
            network.remember(checkpoint["answers"])
        behind = not on_time or (iteration > 0 and not checkpoint)
        return Origin(iteration, frozenset(map(int, gathered)), checkpoint, behind)


def _most_held(held: list[set[int]]) -> int:
    """Of the two latest checkpoints anywhere, the one that more blocks have. The rest will catch up."""
    latest = sorted(set().union(*held))[-2:]
    return max(latest, key=lambda iteration: (sum(iteration in own for own in held), iteration), default=0)


def _held_by_all(held: list[set[int]]) -> int:
    common = set.intersection(*held)
    if not common and any(len(own) > 1 for own in held):
        raise InputError("cannot resume: the processes of this run have no sound checkpoint in common")
    return max(common, default=0)
