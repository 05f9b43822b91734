"""Users' scalar functions, compiled by numba: as a loop over arrays, and as a formula for fused loops."""

import itertools
import types as python_types
from collections.abc import Callable, Sequence
from typing import Any

import numba
import numpy as np
from numba.core import errors
from numba.np.numpy_support import as_dtype, from_dtype

from autotape.errors import ArgumentTypeError
from autotape.kernels import Array, Dtype
from autotape.kernels.codegen.builder import BYTE, Lanes, llvm_type
from autotape.kernels.codegen.calls import each_lane
from autotape.kernels.runtime import loader
from autotape.kernels.runtime.building import BUILDING

_jit = numba.njit(error_model="numpy", nogil=True, boundscheck=True)
_serial = itertools.count()


class ScalarCode:
    """A function of numbers. Its attributes follow its inputs as further positional arguments."""

    def __init__(self, name: str, body: Callable[..., Any]) -> None:
        self.name = name
        self._body = _jit(_positional(getattr(body, "py_func", body)))
        self._loops: dict[Any, Any] = {}
        self._formulas: dict[Any, Any] = {}

    def __call__(self, inputs: Sequence[Array], attributes: Sequence[Any]) -> Any:
        shape = np.broadcast_shapes(*[x.shape for x in inputs])
        flat = [np.require(np.broadcast_to(x, shape), _supported(x.dtype), "C").reshape(-1) for x in inputs]
        dtypes, several = self.result_dtypes([x.dtype for x in inputs], attributes)
        outputs = [np.empty(shape, dtype) for dtype in dtypes]
        key = (len(inputs), len(attributes), len(outputs), several)
        if key not in self._loops:
            self._loops[key] = self._loop(*key)
        loop, arguments = self._loops[key], (*flat, *attributes, *[out.reshape(-1) for out in outputs])
        if (kinds := (key, *[x.dtype for x in flat], *map(type, attributes))) not in self._loops:
            with BUILDING:
                self._loops[kinds] = loop.compile(tuple(map(numba.typeof, arguments)))
        loop(*arguments)
        return tuple(outputs) if several else outputs[0]

    def result_dtypes(self, inputs: Sequence[Dtype], attributes: Sequence[Any]) -> tuple[list[Dtype], bool]:
        """Also whether the function returns a tuple. Constants in its code do not widen float32."""
        inputs = list(map(_supported, inputs))
        try:
            kinds = (*map(from_dtype, inputs), *map(numba.typeof, attributes))
            if kinds not in self._body.overloads:
                with BUILDING:
                    self._body.compile(kinds)
            returned = self._body.overloads[kinds].signature.return_type
            several = isinstance(returned, numba.types.BaseTuple)
            dtypes = [as_dtype(numba.types.unliteral(kind)) for kind in (returned if several else [returned])]
        except (errors.NumbaError, errors.UnsupportedBytecodeError, ValueError) as error:
            raise ArgumentTypeError(
                f"numba cannot compile the op {self.name!r} as a function from numbers to numbers. "
                "Use only what numba supports, such as the math module, or drop elementwise=True."
            ) from error
        if floating := [np.finfo(dtype).dtype for dtype in inputs if dtype.kind in "fc"]:
            dtypes = [np.result_type(*floating, d.type(0).item()) if d.kind in "fc" else d for d in dtypes]
        return dtypes, several

    def draws(self) -> bool:
        """Whether it takes numbers from one of numba's generators, in any form compiled so far."""
        return any("_random_state" in code for code in self._body.inspect_llvm().values())

    def formulas(self, inputs: Sequence[Dtype], attributes: Sequence[Any]) -> list[Any] | None:
        """For each output, a function that emits a call to it. None if it can raise, as loops cannot."""
        key = (*inputs, repr(attributes))
        if key not in self._formulas:
            dtypes, several = self.result_dtypes(inputs, attributes)
            kinds = (*map(from_dtype, inputs), *map(numba.typeof, attributes))
            # numba keeps each exception that compiled code may raise as a pickle.
            plain = "picklebuf" not in self._body.inspect_llvm(kinds).partition("@_ZN7cpython")[0]
            picks = [f"[{i}]" if several else "" for i in range(len(dtypes))]
            made = [
                self._formula(inputs, attributes, *pair) for pair in zip(dtypes, picks, strict=True) if plain
            ]
            self._formulas[key] = made or None
        return self._formulas[key]

    def _formula(self, inputs: Sequence[Dtype], attributes: Sequence[Any], dtype: Dtype, pick: str) -> Any:
        xs = ", ".join(f"x{i}" for i in range(len(inputs)))
        options = {f"a{i}": value for i, value in enumerate(attributes)}
        function = eval(
            f"lambda {xs}: body({', '.join([xs, *options])}){pick}", {"body": self._body, **options}
        )
        # Booleans cross the call as bytes.
        passed, returned = ([BYTE if d.kind == "b" else d for d in some] for some in (inputs, [dtype]))
        native = numba.cfunc(from_dtype(returned[0])(*map(from_dtype, passed)), error_model="numpy")(function)
        loader.export(symbol := f"autotape_user_{next(_serial)}", native.address)

        def call(*numbers: Lanes) -> Lanes:
            code = numbers[0].code
            arguments = [x.astype(kind).ir for x, kind in zip(numbers, passed, strict=True)]
            result = code.call(symbol, llvm_type(returned[0]), *arguments)
            return Lanes(code, result, returned[0]).astype(dtype)

        def emit(*arguments: Lanes) -> Lanes:
            return each_lane(call, dtype, *arguments)

        emit.__dict__["native"] = native  # which owns the code
        return emit

    def _loop(self, inputs: int, attributes: int, outputs: int, several: bool) -> Any:
        xs, options, ys = (
            [f"{c}{i}" for i in range(n)] for c, n in zip("xay", (inputs, attributes, outputs), strict=True)
        )
        targets = "".join(f"{y}[i], " for y in ys) if several else "y0[i]"
        call = f"body({', '.join([f'{x}[i]' for x in xs] + options)})"
        scope = {"body": self._body}
        exec(
            f"def loop({', '.join(xs + options + ys)}):\n for i in range(y0.size): {targets} = {call}", scope
        )
        return _jit(scope["loop"])


def _supported(dtype: Dtype) -> Dtype:
    return np.dtype(np.float32) if dtype == np.float16 else dtype


def _positional(function: Any) -> Any:
    if not isinstance(function, python_types.FunctionType):
        raise ArgumentTypeError(
            f"elementwise=True needs a Python function for numba to compile, not a {type(function).__name__}"
        )
    code = function.__code__
    code = code.replace(co_argcount=code.co_argcount + code.co_kwonlyargcount, co_kwonlyargcount=0)
    return python_types.FunctionType(
        code, function.__globals__, function.__name__, None, function.__closure__
    )
