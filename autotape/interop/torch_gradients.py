"""Gradients from PyTorch, and whether they can be differentiated again.

PyTorch takes whatever has left its graph in a custom `backward` for a constant, which gives a wrong zero.
"""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import torch
from torch.autograd.graph import get_gradient_edge

from autotape.errors import GradientError
from autotape.graph.marks import chosen
from autotape.introspection.libraries import words

Tensors = Sequence[torch.Tensor]
_WAYS_OUT = words("numpy __array__ __dlpack__ item tolist __float__ data_ptr")


def gradients(results: Tensors, sources: Tensors, upstreams: Tensors, goes_on: bool) -> list[torch.Tensor]:
    """With zeros for the sources that are not used. If it `goes_on`, PyTorch records the work."""
    used = [y.requires_grad for y in results]
    if not any(used):
        return list(map(torch.zeros_like, sources))
    with torch.enable_grad():
        given = [g.clone() for g in chosen(upstreams, used)]  # a backward function may write into them
        return list(
            torch.autograd.grad(chosen(results, used), sources, given, True, goes_on, materialize_grads=True)
        )


def require_second_order(results: Tensors, sources: Tensors) -> None:
    results = [y for y in results if y.requires_grad]
    if not any(isinstance(node, torch.autograd.function.BackwardCFunction) for node in _nodes(results)):
        return
    generator = torch.Generator().manual_seed(0)
    upstreams = [(1 + torch.rand(y.shape, generator=generator)).to(y.dtype).requires_grad_() for y in results]
    edges = [list(map(get_gradient_edge, some)) for some in (results, sources)]
    with torch.enable_grad():
        given = [g.clone() for g in upstreams]
        # Given edges, and no tensors, `grad` leaves the mode in force.
        with _StaysInside():
            found = torch.autograd.grad(*edges, given, True, True, allow_unused=True)
    # A gradient is linear in its upstream, so its own gradient by that upstream must give it back.
    first = [g for g in found if g is not None]
    second = gradients(first, upstreams, [g.detach() for g in first], False)
    length, again = _inner(first, first), _inner(second, upstreams)
    if np.isfinite(length) and abs(length - again) > 1e-3 * length + 1e-12:
        raise _refusal()


def _inner(first: Tensors, second: Tensors) -> float:
    return sum(float((a.conj() * b).detach().real.double().sum()) for a, b in zip(first, second, strict=True))


def _nodes(results: Tensors) -> Iterator[object]:
    stack, seen = [y.grad_fn for y in results], {None}
    while stack:
        if (node := stack.pop()) not in seen:
            seen.add(node)
            stack += [following for following, _ in node.next_functions]
            yield node


class _StaysInside(torch.overrides.TorchFunctionMode):
    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if getattr(func, "__name__", "") in _WAYS_OUT and (
            args[0].is_floating_point() or args[0].is_complex()
        ):
            raise _refusal()
        return func(*args, **(kwargs or {}))


def _refusal() -> GradientError:
    return GradientError(
        "a backward function of PyTorch cannot be differentiated, since it is once_differentiable or leaves "
        "PyTorch. For higher derivatives and forward mode, write it with PyTorch's ops."
    )
