"""Functions of PyTorch and JAX inside autotape, and ours inside them. Each library loads at its first use."""

from collections.abc import Callable
from typing import Any

__all__ = ["from_jax", "from_torch", "to_jax", "to_torch"]


def from_torch(f: Callable[..., Any]) -> Callable[..., Any]:
    """`f`, a function or module of PyTorch's tensors, as a function of ours. Its derivatives are PyTorch's.

    Arguments and results may be trees. What `f` captures, such as a module's parameters, is constant.
    """
    from autotape.interop import torch_inside

    return torch_inside.imported(f)


def to_torch(f: Callable[..., Any]) -> Callable[..., Any]:
    """`f`, compiled by `at.function`, as a function of PyTorch's tensors. Its derivatives are ours.

    Arguments and results may be trees. What `f` captures, such as Variables, is constant.
    """
    from autotape.interop import torch_outside

    return torch_outside.exported(f)


def from_jax(f: Callable[..., Any]) -> Callable[..., Any]:
    """`f`, a function of JAX's arrays, as a function of our tensors. Its derivatives are JAX's.

    Arguments and results may be trees. float64 stays float64, whatever JAX's settings are.
    """
    from autotape.interop import jax_inside

    return jax_inside.imported(f)


def to_jax(f: Callable[..., Any]) -> Callable[..., Any]:
    """`f`, compiled by `at.function`, as a function of JAX's arrays. Its derivatives are ours.

    It works under `jax.jit`, `jax.vmap` and `jax.grad`. Arguments and results may be trees.
    """
    from autotape.interop import jax_outside

    return jax_outside.exported(f)
