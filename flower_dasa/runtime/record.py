"""What a block must remember to go on: capturing it for a checkpoint or a neighbour, and putting it back."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from typing import Any

import torch
from torch import Tensor

from flower_dasa.errors import NeighbourError
from flower_dasa.gossip.roster import digest
from flower_dasa.method import State
from flower_dasa.runtime import terms
from flower_dasa.runtime.block import Block
from flower_dasa.runtime.checkpoints import Checkpoint
from flower_dasa.tally import Tally


@dataclass
class History:
    start: dict[str, float]
    """This block's share of the loss at x⁰, and Ψ(x⁰)."""
    metrics: list[dict[str, Any]] = field(default_factory=list)
    steps: int = 0
    seconds: float = 0.0
    """In those steps alone."""
    setup_seconds: float = 0.0


def capture(block: Block, history: History, k: int) -> Checkpoint:
    """The block as it is before iteration k."""
    network, mesh = block.network, block.network.mesh
    seen, present = network.do(lambda: (set(mesh.roster.entries), mesh.roster.view("up").members))
    return {
        "iteration": k,
        "terms": terms.kept(block.settings, block.given),
        "agents": block.agents,
        "extent": list(block.task.data.extent),
        "answers": network.answers,
        "seen": {mesh.blocks[other][0] for other in seen | network.seen},
        "present": sum(len(mesh.blocks[other]) for other in present),
        "history": asdict(history),
        "evaluations": block.task.evaluations,
        "bytes_sent": block.exchange.bytes_sent,
        "state": _arrays(vars(block.state)),
        "buffers": _arrays(block.task.buffers),
        "mixer": _arrays(block.mixer.memory),
        "epochs": {str(mesh.blocks[peer][0]): lane.epoch for peer, lane in network.lanes.items()},
        "flows": {str(_claim(epoch, k)): _arrays(flows) for epoch, flows in block.exchange.flows.items()},
    }


def recall(block: Block, checkpoint: Checkpoint) -> History:
    """Puts back what stays true even if the rest of the network has moved on."""
    block.task.evaluations, block.exchange.bytes_sent = checkpoint["evaluations"], checkpoint["bytes_sent"]
    for name, buffer in _tensors(checkpoint["buffers"], block).items():
        block.task.buffers[name].copy_(buffer)
    blocks = block.network.mesh.blocks
    block.network.seen = {other for other, agents in enumerate(blocks) if agents[0] in checkpoint["seen"]}
    return History(**checkpoint["history"])


def restore(block: Block, checkpoint: Checkpoint) -> dict[int, int]:
    """Puts back the method's state. Returns the epoch that each link can continue."""
    # A counter that a method keeps on the CPU stays there: reading it on a GPU would stall every step.
    homes = {name: tensor.device for name, tensor in vars(block.state).items()}
    saved = _tensors(checkpoint["state"], block)
    block.state = State(**{name: tensor.to(homes.get(name)) for name, tensor in saved.items()})
    block.mixer.memory = _tensors(checkpoint["mixer"], block)
    block.exchange.flows = {
        int(epoch): _tensors(flows, block) for epoch, flows in checkpoint["flows"].items()
    }
    mesh, epochs = block.network.mesh, checkpoint["epochs"]
    agents = {peer: str(mesh.blocks[peer][0]) for peer in mesh.links}
    return {
        peer: _claim(epochs[agent], checkpoint["iteration"])
        for peer, agent in agents.items()
        if agent in epochs
    }


def _claim(epoch: int, k: int) -> int:
    """The name under which an epoch goes on. It differs unless both ends saved their flows at the same k."""
    return digest((epoch, k)) or 1


def share(block: Block) -> Tally:
    """What a neighbour that is behind starts from. Taken in mid-step it is still a fine place to start."""
    return _arrays({name: getattr(block.state, name)[0] for name in block.algorithm.shared})


def adopt(block: Block, shared: Tally) -> None:
    if any(
        getattr(shared.get(name), "shape", None) != block.task.x0.shape for name in block.algorithm.shared
    ):
        raise NeighbourError("a neighbour sent a state that does not fit this model")
    rows = _tensors(shared, block)
    block.state = block.algorithm.init(block.spread(rows["x"]))
    for name in block.algorithm.shared:
        setattr(block.state, name, block.spread(rows[name]))


def _arrays(tensors: Mapping[str, Tensor]) -> dict[str, Any]:
    return {name: tensor.cpu().numpy() for name, tensor in tensors.items()}


def _tensors(arrays: Mapping[str, Any], block: Block) -> dict[str, Tensor]:
    return {name: torch.tensor(array, device=block.task.device) for name, array in arrays.items()}
