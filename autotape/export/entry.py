"""The public function."""

import functools
import os
from collections.abc import Callable
from typing import Any

from autotape.core.dispatch import is_tracing
from autotape.errors import ArgumentTypeError, MissingExtraError, TraceError, put_user_first
from autotape.export.arguments import Arguments
from autotape.export.model import model_of
from autotape.introspection.libraries import title_of
from autotape.transforms.function import Function


def export_onnx(
    path: str | os.PathLike[str], f: Callable[..., Any], *args: Any, dynamic_axes: Any = None
) -> None:
    """Writes a module or a function as an ONNX model, by tracing it on `args`. It needs the extra `onnx`.

    The arrays among `args` become inputs, and Variables become weights. `dynamic_axes` has one entry for each
    argument: None, or a dict such as `{0: "batch"}` of the axes whose size may vary. Axes with one name have
    one size.

    Limit: the function must have no effects, so call `.eval()` on a model with dropout or batch norm.
    """
    if not isinstance(path, str | os.PathLike) or not callable(f):
        raise ArgumentTypeError(
            "export_onnx takes a path and then a module or a function, but got "
            f"{type(path).__name__} and {type(f).__name__}"
        )
    if is_tracing():
        raise TraceError("export_onnx cannot be traced. Call it outside the compiled function.")
    try:
        from autotape.export import writing
    except ImportError as error:
        raise MissingExtraError(
            "export_onnx needs the extra `onnx`, as in pip install 'autotape[onnx]'."
        ) from error
    f = _uncompiled(f)
    try:
        arguments = Arguments(f, args, dynamic_axes)
        content = writing.serialised(model_of(f, arguments), title_of(f), arguments.axis_names)
    except Exception as error:
        put_user_first(error)
        raise
    writing.write(os.fsdecode(path), content)


def _uncompiled(f: Callable[..., Any]) -> Callable[..., Any]:
    if isinstance(f, functools.partial) and isinstance(f.func, Function):  # as a compiled method is
        return functools.partial(f.func.py_func, *f.args, **f.keywords)
    return f.py_func if isinstance(f, Function) else f
