"""Runs a function of fixed tensors again without Python, autograd or vmap in the way.

On a small model those take far longer than the arithmetic. A tape records the kernels that one call reaches,
and replays them into the memory that they wrote the first time. Views and constants then cost nothing: they
are still there. It needs no compiler, and takes about as long to make as three calls.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple, TypeVar

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode

T = TypeVar("T")
Operator = Any
Rewrite = Callable[..., Any]
"""Given (operator, *arguments), the same result by other operators; or None to leave it be."""


class _Call(NamedTuple):
    operator: Operator
    arguments: tuple[Any, ...]
    keywords: dict[str, Any]
    results: list[Tensor | None]

    @property
    def name(self) -> str:
        return str(self.operator.overloadpacket.__name__)

    def written(self) -> list[Tensor]:
        """The arguments that it changes in place."""
        given = dict(zip((a.name for a in self.operator._schema.arguments), self.arguments, strict=False))
        names = [a.name for a in self.operator._schema.arguments if a.alias_info and a.alias_info.is_write]
        return list(_tensors([(given | self.keywords).get(name) for name in names]))


class _Recorder(TorchDispatchMode):
    def __init__(self, rewrite: Rewrite | None) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.calls: list[_Call] = []
        self._rewrite = rewrite

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # or torch would import its compiler, for seconds, only to switch it off

    def __torch_dispatch__(self, func: Operator, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape} & set(func.tags) and (
            func is not torch.ops.aten.index.Tensor
            or any(index.dtype == torch.bool for index in _tensors(args[1]))
        ):
            raise RuntimeError(f"what follows {func} depends on the data")
        if self._rewrite and not kwargs:
            with _Recorder(None) as inner:
                result = self._rewrite(func, *args)
            self.calls += inner.calls
            if result is not None:
                return result
        arguments = _aliases(args)
        result = func(*args, **(kwargs or {}))
        if torch.Tag.inplace_view not in func.tags:
            results = _aliases(list(result) if isinstance(result, tuple | list) else [result])
            self.calls.append(_Call(func, arguments, kwargs or {}, results))
        return result


def record(
    function: Callable[[], T], inputs: Sequence[Tensor], rewrite: Rewrite | None
) -> tuple[Callable[[], None], T]:
    """What redoes `function` on the present contents of `inputs`, and its result, which that rewrites.

    Raises if the work that it does depends on those contents.
    """
    with _Recorder(rewrite) as recorder:
        result = function()
    rewritten = _memory([call.written() for call in recorder.calls])
    varying, steps = _memory(inputs) | rewritten, []
    for call in recorder.calls:
        read, made = _memory([call.arguments, list(call.keywords.values())]), _memory(call.results)
        reads_values = not call.name.startswith("new_") and not call.name.endswith("_like")
        if call.written():
            steps.append(_in_place(call))
        elif "empty" in call.name or not made - read:
            continue
        elif (reads_values and read & varying) or made & rewritten or _is_random(call.operator):
            varying |= made
            steps.append(_into_results(call))

    def replay() -> None:
        for step in steps:
            step()

    return replay, result


def _in_place(call: _Call) -> Callable[[], object]:
    name, (first, *rest) = call.name, call.arguments
    if name in ("add_", "copy_", "mul_", "zero_"):
        return partial(getattr(first, name), *rest, **call.keywords)
    return partial(call.operator, *call.arguments, **call.keywords)


def _into_results(call: _Call) -> Callable[[], object]:
    """torch's Python bindings are several times quicker to call than its operators, so one is tried first."""
    operator, arguments, keywords, results = call
    name = call.name
    if name in ("clone", "contiguous", "reshape", "_to_copy") and results[0] is not None:
        return partial(results[0].view(arguments[0].shape).copy_, arguments[0])
    candidates: list[Callable[[], object]] = []
    if all(result is not None for result in results):
        out = results[0] if len(results) == 1 else tuple(results)
        bindings = (getattr(module, name, None) for module in (torch._C._VariableFunctions, torch._C._nn))
        candidates += [partial(binding, *arguments, **keywords, out=out) for binding in bindings if binding]
        for overload in map(partial(getattr, operator.overloadpacket), operator.overloadpacket.overloads()):
            outs = [a.name for a in overload._schema.arguments if a.is_out]
            if len(outs) == len(results) and _signature(overload) == _signature(operator):
                candidates.append(
                    partial(overload, *arguments, **keywords, **dict(zip(outs, results, strict=True)))
                )
    for candidate in candidates:
        with suppress(TypeError, RuntimeError):
            candidate()
            return candidate

    def compute_and_copy() -> None:
        fresh = operator(*arguments, **keywords)
        for old, new in zip(results, fresh if isinstance(fresh, tuple | list) else [fresh], strict=True):
            if old is not None:
                old.copy_(new)

    return compute_and_copy


def _signature(operator: Operator) -> list[tuple[str, str]]:
    return [(a.name, str(a.type)) for a in operator._schema.arguments if not a.is_out]


def _is_random(operator: Operator) -> bool:
    return torch.Tag.nondeterministic_seeded in operator.tags


def _aliases(value: Any) -> Any:
    """The same memory, in tensors that autograd does not know and whose shapes nothing will change."""
    if isinstance(value, tuple | list):
        return type(value)(map(_aliases, value))
    if isinstance(value, Tensor):
        return value.new_empty(0).set_(
            value.untyped_storage(), value.storage_offset(), value.shape, value.stride()
        )
    return value


def _tensors(value: Any) -> Iterator[Tensor]:
    if isinstance(value, Tensor):
        yield value
    elif isinstance(value, tuple | list):
        for inner in value:
            yield from _tensors(inner)


def _memory(value: Any) -> set[int]:
    return {tensor.untyped_storage().data_ptr() for tensor in _tensors(value)}
