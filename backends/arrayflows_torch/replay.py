"""Recording what torch dispatches, autograd's calls included, to replay it."""

import operator
from collections.abc import Sequence
from typing import Any

import torch
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import (
    TorchDispatchMode,
    _disable_current_modes,
    _get_current_dispatch_mode,
    _pop_mode,
    _push_mode,
)

from arrayflows.autodiff.node import Node
from arrayflows.autodiff.replay import Function, straight_line
from arrayflows.backend import Array

_VALUE_DEPENDENT = {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape}

_EXPORTS = (torch.Tensor.__array__, torch.Tensor.numpy, torch.Tensor.tolist)


class _Recorder(TorchDispatchMode):
    """Makes a node for each tensor that an operation returns."""

    def __init__(self, inputs: Sequence[Array]) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.nodes = {id(x): Node(x) for x in inputs}
        self.effects: list[Node] = []
        self.views: dict[int, tuple[Array, Array]] = {}  # each view, and its base
        self.reusable = True

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # or torch would spend seconds importing its compiler

    # The inherited pair also saves and restores flags that all threads share. Two
    # recordings that overlap would leave them set, which turns torch.compile off.

    def __enter__(self) -> None:
        _push_mode(self)

    def __exit__(self, *error: object) -> None:
        _pop_mode()

    def look_up(self, arg: Any) -> Any:
        if isinstance(arg, list | tuple):
            return [self.look_up(item) for item in arg]
        if not isinstance(arg, torch.Tensor):
            return arg
        # A tensor from elsewhere may hold values that went round through NumPy.
        self.reusable &= id(arg) in self.nodes
        return self.nodes.get(id(arg))

    def note(self, function: Function, args: Any, kwargs: Any, result: Any) -> Node:
        keywords = {key: self.look_up(arg) for key, arg in kwargs.items()}
        node = Node(result, True, "call", function, tuple(self.look_up(args)), keywords)
        if isinstance(result, torch.Tensor):
            self.nodes[id(result)] = node
        elif isinstance(result, list | tuple):
            for i, item in enumerate(result):
                self.nodes[id(item)] = Node(
                    item, True, "item", operator.getitem, (node, i)
                )
        return node

    def note_view(self, view: Any, source: Array) -> bool:
        """Take a view straight from its base, if both begin at the same entry."""
        _, base = self.views.get(id(source), (None, source))
        if not isinstance(view, torch.Tensor) or view.dtype != base.dtype:
            return False
        if view.data_ptr() != base.data_ptr():
            return False
        self.views[id(view)], layout = (view, base), (view.shape, view.stride())
        if layout == (base.shape, base.stride()):
            self.nodes[id(view)] = self.look_up(base)
        else:
            self.note(torch.as_strided, (base, *layout), {}, view)
        return True

    def __torch_dispatch__(
        self, function: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        result = function(*args, **(kwargs or {}))
        self.reusable &= _VALUE_DEPENDENT.isdisjoint(function.tags)
        if function.is_view and self.note_view(result, args[0]):
            return result
        node = self.note(function._op, args, kwargs or {}, result)
        if function._schema.is_mutable:
            self.effects.append(node)
        return result


class _Watch(TorchFunctionMode):
    """Notices values leaving torch, which the dispatcher does not see."""

    def __torch_function__(
        self, function: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        recorder = _get_current_dispatch_mode()
        if function in _EXPORTS and isinstance(recorder, _Recorder):
            recorder.reusable = False
        return function(*args, **(kwargs or {}))


def as_one_call(function: Function, *tensors: Array) -> Any:
    """Call a function that the dispatcher cannot see into, so that a replay has it."""
    recorder = _get_current_dispatch_mode()
    if not isinstance(recorder, _Recorder):
        return function(*tensors)
    with _disable_current_modes():
        result = function(*tensors)
    recorder.note(function, tensors, {}, result)
    return result


def record_dispatch(function: Function, arrays: Sequence[Any]) -> Function | None:
    """The recorder of `replaying` for tensors on the CPU."""
    # One tensor given twice must still be two inputs.
    arrays = [x if x is None else x.detach() for x in arrays]
    recorder = _Recorder([x for x in arrays if x is not None])
    inputs = recorder.look_up(arrays)
    with _Watch(), recorder:
        results = function(*arrays)
    outputs = recorder.look_up(results)
    return (
        straight_line(inputs, outputs, recorder.effects) if recorder.reusable else None
    )
