"""Normalisations and activations that ONNX has an operator for."""

import numpy as np

from autotape.core.tensor import Shape
from autotape.export.builder import FLOAT32, Wire
from autotape.export.rules.windows import channels_first, channels_last
from autotape.export.scope import Scope, composite_rule, rule
from autotape.graph.ir import Node
from autotape.nn import activations, batch_normalisation, normalisation, rectifiers
from autotape.ops.nn.activations import approximate_gelu
from autotape.sizes.symbolic import has_sizes


def _are_single(*wires: Wire) -> bool:
    """These operators keep their settings in float32, and most have no other kernel."""
    return all(x.dtype == FLOAT32 for x in wires)


@rule(approximate_gelu)
def _approximate_gelu(b: Scope, node: Node, x: Wire) -> Wire | None:
    return b("Gelu", x, approximate="tanh") if _are_single(x) else None


@composite_rule(activations._gated)
def _gelu(b: Scope, node: Node, x: Wire, *, gate: str) -> Wire | None:
    if not _are_single(x) or gate == "sigmoid":
        return None
    return b("Gelu", x, approximate="tanh" if gate == "tanh" else "none")


@composite_rule(rectifiers._rectified)
def _rectified(b: Scope, node: Node, x: Wire, factor: Wire, *, saturates: bool) -> Wire | None:
    if not _are_single(x):
        return None
    if factor.constant is None:
        return None if saturates else b("PRelu", x, factor)
    return b("Elu" if saturates else "LeakyRelu", x, alpha=float(factor.constant))


@composite_rule(normalisation._normalise)
def _normalised(
    b: Scope, node: Node, x: Wire, eps: Wire, *parameters: Wire, axes: Shape, centred: bool
) -> Wire | None:
    if not _are_single(x, *parameters) or eps.constant is None:
        return None
    if axes == tuple(range(-len(axes), 0)) and centred:
        given = [p if p.shape else b.expanded(p, x.shape[axes[0] :]) for p in parameters]
        return b("LayerNormalization", x, *given, axis=axes[0], epsilon=float(eps.constant))
    if centred and axes == (-3, -1) and not has_sizes(groups := x.shape[2]):  # group norm's four axes
        fixed = [b.constant(np.full(groups, n, FLOAT32)) for n in (1, 0)]
        by_group = b(
            "InstanceNormalization", b.transposed(x, (0, 2, 1, 3)), *fixed, epsilon=float(eps.constant)
        )
        result = b("Mul", b.transposed(by_group, (0, 2, 1, 3)), parameters[0])
        return b("Add", result, parameters[1]) if len(parameters) > 1 else result
    return None


@composite_rule(batch_normalisation._standardised)
def _batch_norm(b: Scope, node: Node, x: Wire, mean: Wire, bias: Wire, *factors: Wire) -> Wire | None:
    """The variance is part of the factor already, which a runtime computes once."""
    if not _are_single(x) or len(factors) > 1:
        return None
    one = b.constant(np.ones((), FLOAT32))
    given = [p if p.shape else b.expanded(p, x.shape[-1:]) for p in (factors[0], bias, mean, one)]
    return channels_last(b, b("BatchNormalization", channels_first(b, x), *given, epsilon=0.0), len(x.shape))
