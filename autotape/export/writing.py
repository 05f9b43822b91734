"""Turns a built graph into ONNX's messages, and writes those. Nothing else here imports `onnx`."""

import contextlib
import os
import secrets
from collections.abc import Sequence
from typing import Any

import numpy as np
from onnx import helper, numpy_helper

from autotape.core.holds import patiently
from autotape.errors import UnsupportedError
from autotape.export.builder import Builder, Operator, Wire, as_text
from autotape.sizes.symbolic import Size, symbol

OPSET, _IR_VERSION = 20, 9  # the first with Gelu
MOST_BYTES = 2**31 - 2**24  # protobuf's limit, less room for the operators


def serialised(root: Builder, title: str, axis_names: Sequence[str]) -> bytes:
    if (total := sum(array.nbytes for array in root.arrays())) > MOST_BYTES:
        raise UnsupportedError(
            f"{title} has {total / 2**30:.2f} GiB of weights, and an ONNX file holds less than 2 GiB. Export "
            "it in parts, or pass the largest weights as arguments."
        )
    model = helper.make_model(
        _graph(root, as_text(title), axis_names),
        opset_imports=[helper.make_opsetid("", OPSET)],
        ir_version=_IR_VERSION,
        producer_name="autotape",
    )
    return model.SerializeToString()


def _graph(b: Builder, title: str, axis_names: Sequence[str]) -> Any:
    def described(x: Wire) -> Any:
        shape = [_dimension(size, axis_names) for size in x.shape]
        return helper.make_tensor_value_info(x.name, helper.np_dtype_to_tensor_dtype(x.dtype), shape)

    nodes = [_node(operator, axis_names) for operator in b.operators]
    graph = helper.make_graph(nodes, title, list(map(described, b.inputs)), list(map(described, b.outputs)))
    for name, array in b.initializers.items():
        graph.initializer.append(numpy_helper.from_array(array, name))
    return graph


def _dimension(size: Any, axis_names: Sequence[str]) -> int | str | None:
    if type(size) is not Size:
        return int(size)
    return as_text(axis_names[size.arguments[0]]) if size.function is symbol else None


def _node(operator: Operator, axis_names: Sequence[str]) -> Any:
    def converted(item: Any) -> Any:
        if isinstance(item, Builder):
            return _graph(item, "body", axis_names)
        if isinstance(item, np.dtype):
            return helper.np_dtype_to_tensor_dtype(item)
        return numpy_helper.from_array(item) if isinstance(item, np.ndarray) else item

    attributes = {key: converted(item) for key, item in operator.attributes.items()}
    name = operator.title or operator.outputs[0]
    return helper.make_node(operator.kind, operator.inputs, operator.outputs, name, **attributes)


def write(path: str, content: bytes) -> None:
    """The file appears whole or not at all."""
    target = os.path.realpath(path)
    temporary = os.path.join(os.path.dirname(target), f".{secrets.token_hex(8)}.partial")
    try:
        with open(temporary, "xb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        patiently(lambda: os.replace(temporary, target))
    except OSError as error:
        raise OSError(error.errno, error.strerror, path) from None
    finally:
        with contextlib.suppress(OSError):
            os.remove(temporary)
