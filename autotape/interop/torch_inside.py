"""PyTorch's functions as ours."""

import inspect
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np
import torch

from autotape.core.convert import PYTHON_NUMBERS
from autotape.core.sharing import shared_view
from autotape.core.tensor import Array, Spec
from autotape.core.tree import Structure, flatten
from autotape.errors import ArgumentTypeError, GradientError, TraceError
from autotape.graph.marks import Marks, chosen
from autotape.interop.calls import as_ours
from autotape.interop.torch_gradients import gradients, require_second_order
from autotape.introspection.libraries import words
from autotape.transforms.opaque import Flat, Library, Pullback, filled_in

_WRITING = {
    f"__{name}__" for name in words("setitem iadd isub imul itruediv idiv ifloordiv imod ipow iand ior ixor")
}
_HARMLESS = words("requires_grad_ detach_ squeeze_ unsqueeze_ t_ transpose_")


def imported(f: Callable[..., Any]) -> Callable[..., Any]:
    kind: Any = f if isinstance(f, type) else getattr(f, "__self__", None)
    if torch.autograd.Function in getattr(kind, "__mro__", ()):
        made = as_ours(kind.apply, TORCH, _results)
        signature = inspect.signature(kind.forward)
        takes_context = kind.setup_context is torch.autograd.Function.setup_context
        parameters = list(signature.parameters.values())[takes_context:]
        vars(made).update(__signature__=signature.replace(parameters=parameters))
        made.__name__ = kind.__name__
        return made
    made = as_ours(f, TORCH, _results)
    if isinstance(f, torch.nn.Module):
        vars(made).update(__wrapped__=f.forward)
    return made


def _results(result: Any) -> tuple[list[torch.Tensor], Structure]:
    leaves, structure = flatten(result)
    for leaf in leaves:
        if not isinstance(leaf, torch.Tensor) and type(leaf) not in PYTHON_NUMBERS:
            raise ArgumentTypeError(
                f"the function given to from_torch returned a {type(leaf).__name__}. "
                "Return PyTorch's tensors, alone or in tuples, lists and dicts."
            )
    return [x if isinstance(x, torch.Tensor) else torch.from_numpy(np.array(x)) for x in leaves], structure


class Torch(Library):
    def varies(self, x: torch.Tensor) -> bool:
        return x.is_floating_point() or x.is_complex()

    def peek(self, x: torch.Tensor) -> Array:
        return (torch.zeros(x.shape, dtype=x.dtype) if x._is_zerotensor() else x).numpy(force=True)

    def vjp(self, f: Flat, inputs: Sequence[Any], wanted: Marks) -> tuple[Sequence[Any], Pullback]:
        is_nested = any(x.requires_grad for x in inputs)
        with torch.enable_grad():
            # Aliases, so that no source is an ancestor of another.
            sources = [
                x.view_as(x) if x.requires_grad else x.detach().requires_grad_()
                for x in chosen(inputs, wanted)
            ]
            results = f(*filled_in(inputs, sources, wanted))
        varying = list(filter(self.varies, results))

        def pullback(upstreams: Sequence[torch.Tensor]) -> list[torch.Tensor]:
            goes_on = is_nested or any(g.requires_grad for g in upstreams)
            if goes_on:
                require_second_order(varying, sources)
            return gradients(varying, sources, upstreams, goes_on)

        return results, pullback

    def run(self, f: Flat, arrays: Sequence[Array], is_repeat: bool) -> list[Array]:
        with torch.inference_mode(False), torch.no_grad():
            inputs = list(map(_as_torch, arrays))
            with _Writes(inputs, is_repeat) as writes:
                results = f(*inputs)
        # A buffer, such as a module's, may be filled again by the next call.
        return [shared_view(self.peek(y)) if writes.is_new(y) else self.peek(y).copy() for y in results]

    def specs(self, f: Flat, inputs: Sequence[Spec]) -> list[Spec]:
        state = torch.get_rng_state()
        with torch.random.fork_rng(devices=[]):
            found = super().specs(f, inputs)
            if not torch.equal(state, torch.get_rng_state()):
                raise TraceError("a function of PyTorch draws random numbers, which a trace cannot repeat.")
        return found


TORCH = Torch()


def _as_torch(array: Array) -> torch.Tensor:
    # PyTorch aligns a complex number to its whole size, and NumPy to that of one part.
    is_aligned = not any(step % array.itemsize for step in (array.ctypes.data, *array.strides))
    is_usable = is_aligned and array.flags.writeable and min(array.strides, default=0) >= 0
    return torch.from_numpy(array if is_usable else array.copy())


class _Writes(torch.overrides.TorchFunctionMode):
    """Stops a write into our memory before it happens, and in a repeated call into any older tensor."""

    def __init__(self, inputs: Sequence[torch.Tensor], is_repeat: bool) -> None:
        super().__init__()
        self._inputs, self._is_repeat, self._made = set(_addresses(inputs)), is_repeat, set[int]()

    def is_new(self, x: torch.Tensor) -> bool:
        return self._made.issuperset(_addresses([x]))

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name, kwargs = getattr(func, "__name__", ""), kwargs or {}
        is_in_place = name in _WRITING or (name[-1:] == "_" and name not in _HARMLESS and name[-2:] != "__")
        for x in filter(
            torch.is_tensor,
            flatten(args[:1] if is_in_place or kwargs.get("inplace") else kwargs.get("out"))[0],
        ):
            self._check(x)
        result = func(*args, **kwargs)
        if made := _addresses(result if isinstance(result, tuple | list) else [result]):
            self._made.update(set(made).difference(_addresses(flatten(args)[0]), _addresses(kwargs.values())))
        return result

    def _check(self, x: torch.Tensor) -> None:
        if not self._inputs.isdisjoint(_addresses([x])):
            raise GradientError("a function of PyTorch writes into its argument. Write into x.clone().")
        if self._is_repeat and not self.is_new(x) and x.untyped_storage().resizable():  # as NumPy's is not
            raise TraceError(
                "a function of PyTorch changes state, as batch normalisation does in training, and so cannot "
                "be run again for a trace, a batch, a check or a higher derivative. "
                "Call the module's eval() first."
            )


def _addresses(items: Iterable[object]) -> list[int]:
    dense = [x for x in items if isinstance(x, torch.Tensor) and x.layout is torch.strided and x.numel()]
    return [torch.func.debug_unwrap(x).untyped_storage().data_ptr() for x in dense if not x._is_zerotensor()]
