"""Our functions as JAX's."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from autotape.core.dispatch import EAGER, interpreting
from autotape.core.tensor import Array, Shaped, Spec, Tensor
from autotape.core.tree import flatten
from autotape.errors import TraceError
from autotape.graph.marks import chosen, spread
from autotape.interop.calls import FlatCall, lent, our_results
from autotape.interop.jax_inside import JAX, conjugates
from autotape.introspection.environment import Environment
from autotape.introspection.libraries import title_of
from autotape.transforms.function import eval_shape, function
from autotape.transforms.observers import Rehearsal
from autotape.transforms.opaque import TENSORS, Flat, gradient_function, sampled


def exported(f: Callable[..., Any]) -> Callable[..., Any]:
    compiled = function(f)

    @functools.wraps(f, updated=())
    def call(*args: Any, **kwargs: Any) -> Any:
        arguments = jax.tree.flatten((args, kwargs))
        flat = FlatCall(compiled, arguments, _is_array, our_results)

        traced = list[Environment]()

        def run(*tensors: Tensor) -> list[Tensor]:
            # JAX runs it only after the whole trace, by when a loop's variable has moved on.
            if traced and not (traced[0].may_assign or traced[0].is_current()):
                raise TraceError(
                    f"something that {title_of(f)} reads changed while JAX traced. Pass it as an argument."
                )
            traced.clear()
            return flat(*tensors)

        def specs(*inputs: jax.Array) -> list[Spec]:
            shapes = FlatCall(functools.partial(eval_shape, f), arguments, _is_array, _result_specs)
            found = shapes(*[Spec(x.shape, x.dtype) for x in inputs])
            flat.structure, traced[:] = shapes.structure, [Environment(f)]
            return found

        results = _differentiable(title_of(f), run, specs, False)(*filter(_is_array, arguments[0]))
        return flat.structure.unflatten(results)

    return call


def _is_array(leaf: object) -> bool:
    return isinstance(leaf, jax.Array)


def _result_specs(result: Any) -> tuple[list[Spec], Any]:
    leaves, structure = flatten(result)
    return [x if type(x) is Spec else Spec((), np.result_type(x)) for x in leaves], structure


def _differentiable(title: str, f: Flat, specs: Callable[..., Sequence[Shaped]], is_repeat: bool) -> Flat:
    """A repeat, for a gradient, assigns no Variable."""

    def on_arrays(*arrays: Any) -> list[Array]:
        with interpreting(Rehearsal(EAGER, EAGER.freeze(), (0, 1)) if is_repeat else EAGER):
            results = [y._data for y in f(*[lent(np.asarray(x)) for x in arrays])]
        return [np.asarray(y, jax.dtypes.canonicalize_dtype(y.dtype)) for y in results]

    def values(*inputs: jax.Array) -> list[jax.Array]:
        if not any(isinstance(x, jax.core.Tracer) for x in inputs):
            return list(map(jnp.asarray, on_arrays(*inputs)))
        shapes = [
            jax.ShapeDtypeStruct(x.shape, jax.dtypes.canonicalize_dtype(x.dtype)) for x in specs(*inputs)
        ]
        return jax.pure_callback(on_arrays, shapes, *inputs, vmap_method="sequential")

    def forward(*primals: Any) -> tuple[Sequence[jax.Array], Any]:
        inputs = [x.value for x in primals]
        results = made(*inputs)
        samples = [sampled(jax.lax.stop_gradient(y)) for y in filter(JAX.varies, results)]
        # Residuals hold nothing but arrays, so the marks travel as their structure.
        return results, (
            inputs,
            samples,
            [() if x.perturbed and JAX.varies(x.value) else None for x in primals],
        )

    def backward(residuals: Any, upstreams: Sequence[Any]) -> tuple[jax.Array | None, ...]:
        inputs, samples, marks = residuals
        wanted = [mark is not None for mark in marks]
        given = [g if _is_array(g) else jnp.zeros(g.shape, g.dtype) for g in upstreams if JAX.varies(g)]
        gradient = _differentiable(
            title, gradient_function(title, TENSORS, f, wanted), lambda *_: chosen(inputs, wanted), True
        )
        return tuple(spread(conjugates(gradient(*inputs, *conjugates(given), *samples)), wanted))

    made = jax.custom_vjp(values)
    made.defvjp(forward, backward, symbolic_zeros=True)
    return made
