"""JAX's functions as ours."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from autotape.core.convert import is_array_like
from autotape.core.tensor import Array, Shaped, Spec
from autotape.errors import ArgumentError
from autotape.graph.ir import specs_of
from autotape.graph.marks import Marks, chosen
from autotape.interop.calls import as_ours
from autotape.transforms.opaque import Flat, Library, Pullback, filled_in


def imported(f: Callable[..., Any]) -> Callable[..., Any]:
    return as_ours(f, JAX, _results, _is_array)


def _is_array(leaf: object) -> bool:
    is_key = isinstance(leaf, jax.Array) and jnp.issubdtype(leaf.dtype, jax.dtypes.prng_key)
    return is_array_like(leaf) and not is_key


def _results(result: Any) -> tuple[list[jax.Array], Any]:
    leaves, structure = jax.tree.flatten(result)
    return list(map(jnp.asarray, leaves)), structure


class Jax(Library):
    def varies(self, x: jax.Array) -> bool:
        return bool(jnp.issubdtype(x.dtype, jnp.inexact))

    def peek(self, x: jax.Array) -> Array | None:
        return None if isinstance(x, jax.core.Tracer) else np.asarray(x)

    def vjp(self, f: Flat, inputs: Sequence[Any], wanted: Marks) -> tuple[Sequence[Any], Pullback]:
        def varying(*moving: jax.Array) -> tuple[list[jax.Array], Sequence[jax.Array]]:
            results = f(*filled_in(inputs, moving, wanted))
            return list(filter(self.varies, results)), results

        _, pullback, results = jax.vjp(varying, *chosen(inputs, wanted), has_aux=True)
        return results, lambda upstreams: conjugates(pullback(conjugates(upstreams)))

    def run(self, f: Flat, arrays: Sequence[Array], is_repeat: bool) -> list[Array]:
        with _precision_of(arrays):
            inputs = list(map(_as_jax, arrays))
            given = {x.unsafe_buffer_pointer() for x in inputs}
            # An input may share our memory, which its owner is free to change.
            return [np.array(y) if y.unsafe_buffer_pointer() in given else np.asarray(y) for y in f(*inputs)]

    def specs(self, f: Flat, inputs: Sequence[Spec]) -> list[Spec]:
        try:
            with _precision_of(inputs):
                return specs_of(
                    jax.eval_shape(lambda *xs: f(*xs), *[jax.ShapeDtypeStruct(*x) for x in inputs])
                )
        except (jax.errors.JAXTypeError, jax.errors.JAXIndexError):  # it needs values
            return super().specs(f, inputs)


JAX = Jax()


def conjugates(arrays: Sequence[Any]) -> list[Any]:
    """JAX's complex gradients are the conjugates of ours."""
    return [x.conj() if x.dtype.kind == "c" else x for x in arrays]


def _precision_of(inputs: Sequence[Shaped]) -> AbstractContextManager[object]:
    """By default JAX would round float64 to float32."""
    return jax.enable_x64(jax.config.jax_enable_x64 or any(x.dtype.char in "dD" for x in inputs))


def _as_jax(array: Array) -> jax.Array:
    made = jax.device_put(array)
    if made.dtype != array.dtype and not np.array_equal(made, array):
        raise ArgumentError(
            f"JAX would cut these {array.dtype} values to {made.dtype}. "
            "Call jax.config.update('jax_enable_x64', True) first."
        )
    return made
