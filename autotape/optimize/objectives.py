"""What goes into a user's objective or model, and what comes out."""

from collections.abc import Callable
from typing import Any

import numpy as np

from autotape.core.convert import is_array_like
from autotape.core.tensor import Tensor
from autotape.core.tree import tree_map
from autotape.errors import ArgumentError, ArgumentTypeError
from autotape.introspection.libraries import title_of
from autotape.ops.numpy.creation import asarray
from autotape.transforms.boundary import as_tensors


def is_numeric_array(value: Any) -> bool:
    """Tables, dates and strings are not, and reach the user's function as they are."""
    if not is_array_like(value) or hasattr(value, "columns"):
        return False
    return getattr(getattr(value, "dtype", None), "kind", "O") in "biufc"


def as_data(tree: Any) -> Any:
    return tree_map(lambda leaf: as_tensors(leaf) if is_numeric_array(leaf) else leaf, tree)


def as_real(result: Any, title: str) -> Tensor:
    if result is None:
        raise ArgumentTypeError(f"{title} returned None, but must return real numbers")
    tensor = asarray(result)
    if tensor.dtype.kind == "c":
        raise ArgumentTypeError(f"{title} returned complex numbers. Return their two parts or their size.")
    return tensor if tensor.dtype.kind == "f" else tensor.astype(float)


def check_meaning(
    f: object, tables: list[object], ours: Callable[[], Tensor], scipys: Callable[[], Any]
) -> None:
    """Beside a tensor, a table gives a tensor, whose `std`, say, is NumPy's and not the table's."""
    with np.errstate(all="ignore"):
        found = ours().numpy()
        try:
            expected = np.asarray(scipys(), float)
            agree = np.allclose(found.squeeze(), expected.squeeze(), rtol=1e-4, equal_nan=True)
        except Exception:  # it is written for tensors alone
            return
    if not agree:
        raise ArgumentError(
            f"{title_of(f)} gives other values for tensors than for arrays, since it relies on the rules of "
            f"a {type(tables[0]).__name__}. Convert that with np.asarray, and write ddof= or np.nansum."
        )
