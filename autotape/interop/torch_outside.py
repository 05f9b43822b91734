"""Our functions as PyTorch's."""

import functools
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from autotape.core.dispatch import EAGER, interpreting
from autotape.core.interpreter import Interpreter, Reader
from autotape.core.tensor import Array, Tensor
from autotape.core.tree import flatten
from autotape.errors import ArgumentTypeError
from autotape.graph.marks import Marks, chosen, spread
from autotape.interop.calls import FlatCall, lent, our_results
from autotape.interop.torch_inside import TORCH
from autotape.introspection.libraries import title_of
from autotape.transforms.forward import jvp
from autotape.transforms.function import function
from autotape.transforms.observers import Rehearsal
from autotape.transforms.opaque import (
    TENSORS,
    Flat,
    Kept,
    filled_in,
    gradient_function,
    require_same,
    sampled,
)
from autotape.transforms.vmap import vmap


def exported(f: Callable[..., Any]) -> Callable[..., Any]:
    compiled = function(f)

    def run(*args: Any, **kwargs: Any) -> Any:
        arguments = flatten((args, kwargs))
        flat = FlatCall(compiled, arguments, torch.is_tensor, our_results)
        results = _Call(title_of(f), flat)(*filter(torch.is_tensor, arguments[0]))
        return flat.structure.unflatten(results)

    @functools.wraps(f, updated=())
    def call(*args: Any, **kwargs: Any) -> Any:
        return (torch.compiler.disable(run) if torch.compiler.is_compiling() else run)(*args, **kwargs)

    return call


@dataclass(eq=False)
class _Call:
    """A repeat, for a derivative, has a `reader` of the Variables as the first run saw them."""

    title: str
    function: Flat
    reader: Reader | None = None
    shortcut: Flat | None = None  # gives the same results, from the tape of the forward pass
    wanted: Marks = ()
    kept: Kept | None = None

    def __call__(self, *inputs: torch.Tensor) -> tuple[torch.Tensor, ...]:
        is_taped = self.reader is None and torch.is_grad_enabled()
        self.wanted = [is_taped and x.requires_grad for x in inputs]
        return _Function.apply(self, *inputs)

    def run(self, inputs: Sequence[torch.Tensor]) -> list[Array]:
        link: Interpreter = EAGER if self.reader is None else Rehearsal(EAGER, self.reader, (0, 1))
        self.reader = self.reader or EAGER.freeze()
        with interpreting(EAGER if self.shortcut else link):
            tensors = list(map(_as_ours, inputs))
            if any(self.wanted):
                results, pullback = TENSORS.vjp(self.function, tensors, self.wanted)
                self.kept = Kept(self.wanted, pullback)
            else:
                results = (self.shortcut or self.function)(*tensors)
        return [y._data for y in results]

    def repeat(self, f: Flat) -> "_Call":
        return _Call(self.title, f, self.reader)


def _as_ours(x: torch.Tensor) -> Tensor:
    if x.device.type != "cpu" or x.dtype is torch.bfloat16 or x.layout is not torch.strided:
        raise ArgumentTypeError(
            f"to_torch takes dense tensors on the CPU in one of NumPy's dtypes, but got {x.type()} on "
            f"{x.device}. Convert it with .cpu(), .float() or .to_dense()."
        )
    return lent(x.numpy(force=True))


def _handed_over(arrays: list[Array]) -> tuple[torch.Tensor, ...]:
    """PyTorch may write into a result, so one that anything else can see is copied. It empties the list."""
    results = []
    while arrays:
        array = arrays.pop(0)
        is_alone = sys.getrefcount(array) == _ALONE and array.flags.owndata and array.flags.writeable
        results.append(torch.from_numpy(array if is_alone else array.copy()))
    return tuple(results)


def _references_to_a_local() -> int:
    array = np.empty(1)
    return sys.getrefcount(array)


_ALONE = _references_to_a_local()


class _Function(torch.autograd.Function):
    @staticmethod
    def forward(call: _Call, *inputs: torch.Tensor) -> tuple[torch.Tensor, ...]:
        return _handed_over(call.run(inputs))

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: tuple[torch.Tensor, ...]) -> None:
        ctx.call, ctx.varies = inputs[0], list(map(TORCH.varies, output))
        ctx.samples = [sampled(y.detach()).clone() for y in chosen(output, ctx.varies)]
        ctx.save_for_backward(*inputs[1:])
        ctx.save_for_forward(*inputs[1:])

    @staticmethod
    def backward(ctx: Any, *upstreams: torch.Tensor) -> tuple[torch.Tensor | None, ...]:
        call, wanted, inputs = ctx.call, ctx.needs_input_grad[1:], ctx.saved_tensors
        given = chosen(upstreams, ctx.varies)
        gradient = call.repeat(gradient_function(call.title, TENSORS, call.function, wanted))
        gradient.shortcut = call.kept and call.kept.shortcut(wanted)
        return None, *spread(gradient(*inputs, *given, *ctx.samples), wanted)

    @staticmethod
    def jvp(ctx: Any, _: None, *tangents: torch.Tensor | None) -> tuple[torch.Tensor | None, ...]:
        f, inputs = ctx.call.function, ctx.saved_tensors
        moving = [t is not None and TORCH.varies(t) for t in tangents]
        title, count = ctx.call.title, len(inputs) + sum(moving)

        def pushed(*tensors: Tensor) -> Sequence[Tensor]:
            def varying(*given: Tensor) -> list[Tensor]:
                return list(filter(TENSORS.varies, f(*filled_in(primals, given, moving))))

            primals = tensors[: len(moving)]
            results, found = jvp(varying, chosen(primals, moving), list(tensors[len(moving) : count]))
            require_same(title, TENSORS, results, tensors[count:])
            return found

        found = ctx.call.repeat(pushed)(*inputs, *chosen(tangents, moving), *ctx.samples)
        return tuple(spread(found, ctx.varies))

    @staticmethod
    def vmap(info: Any, in_dims: Any, call: _Call, *inputs: torch.Tensor) -> tuple[Any, int]:
        batched = _Call(call.title, vmap(call.function, in_dims[1:]), call.reader)
        results = batched(*inputs)
        call.reader = batched.reader
        return results, 0
