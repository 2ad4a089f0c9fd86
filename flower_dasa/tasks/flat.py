"""A model as a function of one flat vector of its trainable parameters."""

import copy
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from flower_dasa.errors import InputError


class FlatModel:
    """Tied parameters appear in the vector once. Frozen ones and constant buffers stay in the model.

    It does the job of `torch.func.functional_call`, which on a small model outlasts the gradient.
    """

    def __init__(self, model: nn.Module, changing: Sequence[str] = ()) -> None:
        """`changing` names the buffers that each agent has its own copy of."""
        trainable = {name: tensor for name, tensor in model.named_parameters() if tensor.requires_grad}
        if not trainable:
            raise InputError("the model has no trainable parameters")
        self.model = model
        self.shapes = {name: tensor.shape for name, tensor in trainable.items()}
        self.start = torch.cat([tensor.detach().flatten() for tensor in trainable.values()])
        self.buffers = {name: model.get_buffer(name) for name in changing}
        self._sizes = [shape.numel() for shape in self.shapes.values()]
        self._own = [*trainable.values(), *self.buffers.values()]
        number = {id(tensor): index for index, tensor in enumerate(self._own)}
        self._slots: list[tuple[dict[str, Any], str, int]] = [
            (table, key, number[id(tensor)])
            for module in model.modules()
            for table in (module._parameters, module._buffers)
            for key, tensor in table.items()
            if id(tensor) in number
        ]

    def twin(self) -> "FlatModel":
        """One that another thread can call meanwhile. The two share their tensors."""
        shared = (self.start, *self.model.parameters(), *self.model.buffers())
        return copy.deepcopy(self, {id(tensor): tensor for tensor in shared})

    def split(self, x: Tensor) -> list[Tensor]:
        """Views of x[..., d], one for each parameter."""
        pieces, lead = x.split_with_sizes(self._sizes, -1), x.shape[:-1]
        return [piece.view(lead + shape) for piece, shape in zip(pieces, self.shapes.values(), strict=True)]

    def __call__(self, parameters: Sequence[Tensor], buffers: Sequence[Tensor], inputs: Tensor) -> Tensor:
        """The model's outputs. In training mode it updates `buffers` in place."""
        tensors = [*parameters, *buffers]
        self._install(tensors)
        try:
            outputs = self.model(inputs)
            for table, key, index in self._slots:
                if table[key] is not tensors[index]:  # The model assigned a new tensor to a buffer.
                    tensors[index].copy_(table[key].detach())
        finally:
            self._install(self._own)
        if not isinstance(outputs, Tensor):
            raise InputError(f"the model must return one tensor, but returned a {type(outputs).__name__}")
        return outputs

    def state_dict(self, x: Tensor, buffers: Mapping[str, Tensor]) -> dict[str, Tensor]:
        tensors = [*self.split(x), *(buffers[name] for name in self.buffers)]
        # Copies, or each view would be saved with the whole of x behind it.
        self._install([tensor.detach().to("cpu", copy=True) for tensor in tensors])
        try:
            state = self.model.state_dict()
        finally:
            self._install(self._own)
        state.update({name: value.cpu() for name, value in state.items() if isinstance(value, Tensor)})
        return state

    def _install(self, tensors: Sequence[Tensor]) -> None:
        for table, key, index in self._slots:
            table[key] = tensors[index]
