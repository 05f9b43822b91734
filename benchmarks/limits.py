"""The least time in which this machine could do a workload's matrix products, or move its data."""

import functools
import math
import timeit

import numpy as np
import optree
from libraries import Autotape
from workloads import arrays_of

import autotape as at
from autotape.compiler.program import optimise


def _best_seconds(f, *arguments):
    return min(timeit.repeat(functools.partial(at.function(f), *arguments), number=1, repeat=300))


@functools.cache
def flops_per_second():
    """In float32, on a product that stays in cache."""
    x = at.ones((768, 768), np.float32)
    return 2 * 768**3 / _best_seconds(np.matmul, x, x)


@functools.cache
def bytes_per_second(nbytes):
    """Of reading an array and writing another, in whichever cache holds so many bytes."""
    x = at.ones(nbytes // 16)
    return nbytes / _best_seconds(np.negative, x)


def product_work(graph):
    """In float32 operations, of which one in float64 counts as two."""
    total = 0
    for node in graph.nodes:
        result = node.outputs[0]
        if node.op.name == "matmul":
            total += result.size * node.inputs[0].shape[-1] * result.dtype.itemsize / 2
        elif layer := node.attributes.get("layer"):
            direct = math.prod(layer.result) * math.prod(layer.filters[:3]) * result.dtype.itemsize / 2
            total += direct * 16 / 36 if node.op.name == "nn.winograd" else direct
        elif node.op.name == "scan":
            total += node.attributes["length"] * product_work(node.attributes["body"])
    return total


def limit_of(workload):
    """The seconds, and what sets them."""
    build, *arrays = arrays_of(workload)
    graph = optimise(at.function(build(Autotape(False))).trace(*optree.tree_map(at.tensor, arrays)))
    nbytes = sum(value.size * value.dtype.itemsize for value in (*graph.inputs, *graph.outputs))
    # Below a megabyte, the probe would time the call and not the memory.
    memory = nbytes / bytes_per_second(2 ** max(nbytes.bit_length() - 1, 20))
    return max((product_work(graph) / flops_per_second(), "products"), (memory, "memory"))
