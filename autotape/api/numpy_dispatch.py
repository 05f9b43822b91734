"""NumPy's dispatch protocols (NEP 13 and NEP 18): `np.f(tensor)` becomes `at.f(tensor)`."""

from collections.abc import Callable
from types import MethodType
from typing import Any

import numpy as np

from autotape.api.lazy import LAZY_MODULES, load_lazy_modules
from autotape.api.scipy_dispatch import counterpart
from autotape.core.convert import peek, values
from autotape.core.tensor import Tensor, wrap
from autotape.core.tree import flatten, tree_map
from autotape.core.views import overwrite
from autotape.errors import UnsupportedError
from autotape.introspection.libraries import title_of
from autotape.introspection.purity import module_of
from autotape.ops.declare import FUNCTIONS

# No gradient can flow through what these return, so they may see a recorded tensor's values.
_COMPARING = frozenset({"allclose", "isclose", "array_equal", "array_equiv", "array_repr", "array2string"})
# These look at shapes and dtypes alone.
_DESCRIBING = frozenset(
    {"shape", "ndim", "size", "result_type", "can_cast", "iscomplexobj", "isrealobj", "common_type"}
)
_names: dict[Any, str] = {}


def _name_of(function: Any) -> str:
    """Its key in FUNCTIONS, such as `sum`, `linalg.solve` or `special.erf`."""
    if function not in _names:
        name, module = function.__name__, getattr(function, "__module__", None) or ""
        if getattr(np, name, None) is not function:
            name = f"{'special' if isinstance(function, np.ufunc) else module.removeprefix('numpy.')}.{name}"
        if (module := name.partition(".")[0]) in LAZY_MODULES and module != name:
            load_lazy_modules(module)
        _names[function] = name
    return _names[function]


def array_ufunc(self: Tensor, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
    if method == "__call__" and not options and (function := FUNCTIONS.get(_names.get(ufunc, ""))):
        return function(*inputs)
    name = _name_of(ufunc) if method == "__call__" else f"{_name_of(ufunc)}.{method}"
    function = FUNCTIONS.get(name)
    if function is None:
        return _on_plain_values(getattr(ufunc, method), name, inputs, options)
    if len(options.get("out", ())) == 1:
        (options["out"],) = options["out"]
    return function(*inputs, **options)


def array_function(
    self: Tensor, function: Any, types: object, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> Any:
    if not types:  # it comes from rewritten code, which also sends what NumPy would not
        if found := counterpart(function):
            return found(*args, **kwargs)
        if (
            isinstance(function, type | MethodType)
            or not hasattr(function, "__name__")
            or not module_of(function).startswith("numpy")
        ):
            return _on_plain_values(
                function, title_of(function), args, kwargs, module_of(function).partition("._")[0]
            )
    name = _name_of(function)
    if name in FUNCTIONS:
        return FUNCTIONS[name](*args, **kwargs)
    if name in ("shape", "size") and len(args) == 1 and not kwargs:  # sizes may know their placement
        return args[0].shape if name == "shape" else args[0].size
    if name in _DESCRIBING:
        args, kwargs = _replace_tensors(
            lambda t: np.broadcast_to(np.zeros((), t.dtype), t.shape), args, kwargs
        )
    elif name in _COMPARING:
        args, kwargs = _replace_tensors(lambda t: peek(t, f"np.{name}"), args, kwargs)
    else:
        return _on_plain_values(function, name, args, kwargs)
    return function(*args, **kwargs)


def _on_plain_values(
    function: Any, name: str, args: tuple[Any, ...], kwargs: dict[str, Any], module: str = "np"
) -> Any:
    title = f"{'scipy' if name.startswith('special.') else module}.{name}"
    action = f"Passing it to {title}, which autotape cannot differentiate (see at.define_op),"
    if any(isinstance(leaf, Tensor) for leaf in flatten(kwargs.get("out"))[0]):
        raise UnsupportedError(
            f"{title} cannot write into a tensor. Assign its result: t[...] = {title}(...)"
        )

    def read_only(tensor: Tensor) -> Any:
        view = values(tensor, action, False).view()
        view.flags.writeable = False
        return view

    if name.endswith(".at") and isinstance(target := args[0], Tensor):
        args, kwargs = _replace_tensors(read_only, args, kwargs)
        written = args[0].copy()  # ufunc.at ignores the read-only flag
        function(written, *args[1:])
        return overwrite(target, wrap(written))
    args, kwargs = _replace_tensors(read_only, args, kwargs)
    return function(*args, **kwargs)


def _replace_tensors(replace: Callable[[Tensor], Any], *trees: Any) -> Any:
    return tree_map(lambda leaf: replace(leaf) if isinstance(leaf, Tensor) else leaf, trees)
