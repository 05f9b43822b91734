"""Vector registers and raw addresses as numba types, so that a kernel's loops say what the CPU does."""

import operator
from collections.abc import Callable
from typing import Any, TypeVar

import numba
from llvmlite import ir
from numba import extending, types
from numba.np.numpy_support import as_dtype, from_dtype

from autotape.kernels import Dtype
from autotape.kernels.codegen import emitted
from autotape.kernels.codegen.builder import INT64, Code, Lanes, Pointer, llvm_type, new_module

F = TypeVar("F", bound=Callable[..., Any])
# In a kernel's signature: the address of elements of the kernel's dtype, and that of 64-bit integers.
Data = Any
Integers = Any
OPTIONS = {"error_model": "numpy", "_nrt": False, "boundscheck": False, "debug": False}


class VectorType(types.Type):  # type: ignore[misc]
    def __init__(self, element: Dtype, width: int) -> None:
        self.element, self.width = element, width
        super().__init__(f"vector_{element}_{width}")


class AddressType(types.Type):  # type: ignore[misc]
    def __init__(self, element: Dtype) -> None:
        self.element = element
        super().__init__(f"address_{element}")


def _llvm_type(kind: Any) -> Any:
    if isinstance(kind, AddressType):
        return llvm_type(kind.element).as_pointer()
    return llvm_type(kind.element, kind.width) if isinstance(kind, VectorType) else llvm_type(as_dtype(kind))


class _Model(extending.models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: Any, kind: Any) -> None:
        super().__init__(manager, kind, _llvm_type(kind))


extending.register_model(VectorType)(_Model)
extending.register_model(AddressType)(_Model)


def _emit(function: Callable[..., Any], builder: Any, kinds: Any, values: Any) -> Any:
    code = Code(builder)
    arguments: list[Any] = []
    for kind, value in zip(map(types.unliteral, kinds), values, strict=True):
        if isinstance(kind, AddressType):
            arguments.append(Pointer(code, value, kind.element))
        elif isinstance(kind, VectorType):
            arguments.append(Lanes(code, value, kind.element, kind.width))
        else:
            arguments.append(Lanes(code, value, as_dtype(kind)))
    return function(*arguments)


def _result_type(function: Callable[..., Any], kinds: Any) -> Any:
    """Found by emitting the function once into a module that is thrown away."""
    builder = Code.define(
        new_module(), "trial", ir.VoidType(), *[_llvm_type(types.unliteral(k)) for k in kinds]
    ).builder
    result = _emit(function, builder, kinds, builder.function.args)
    if result is None:
        return types.none
    if isinstance(result, Pointer):
        return AddressType(result.dtype)
    return VectorType(result.dtype, result.width) if result.width else from_dtype(result.dtype)


def lifted(function: Callable[..., Any]) -> Any:
    """Make a function that emits code on `Lanes` and `Pointer` callable from numba."""

    def typer(context: Any, *kinds: Any) -> Any:
        def lower(context: Any, builder: Any, signature: Any, packed: Any) -> Any:
            values = [builder.extract_value(packed[0], i) for i in range(len(kinds))]
            result = _emit(function, builder, kinds, values)
            return context.get_dummy_value() if result is None else result.ir

        kinds = tuple(map(types.unliteral, kinds))
        return _result_type(function, kinds)(types.StarArgTuple.from_types(kinds)), lower

    typer.__name__ = function.__name__
    return extending.intrinsic(typer)


def helper(function: F) -> F:
    """A numba function that kernels call."""
    return numba.njit(no_cpython_wrapper=True, no_cfunc_wrapper=True, forceinline=True, **OPTIONS)(function)


def _overload(symbol: Any, function: Callable[..., Any], *patterns: tuple[Any, ...]) -> None:
    def check(*kinds: Any) -> Any:
        fits = any(all(map(isinstance, kinds, pattern)) for pattern in patterns)
        return _result_type(function, kinds) if fits else None

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        result = _emit(function, builder, signature.args, values)
        return context.get_dummy_value() if result is None else result.ir

    typer = (lambda a, b: check(a, b)) if len(patterns[0]) == 2 else (lambda a, b, c: check(a, b, c))
    extending.type_callable(symbol)(lambda _: typer)
    for pattern in patterns:
        extending.lower_builtin(symbol, *pattern)(lower)


def _in_vector_dtype(symbol: Any) -> Callable[[Lanes, Lanes], Any]:
    def emit(a: Lanes, b: Lanes) -> Any:
        dtype = a.dtype if a.width else b.dtype
        return symbol(a.astype(dtype), b.astype(dtype))

    return emit


_MIXED = (VectorType, VectorType), (VectorType, types.Number), (types.Number, VectorType)
for _symbol in (operator.add, operator.sub, operator.mul, operator.truediv):
    _overload(_symbol, _in_vector_dtype(_symbol), *_MIXED)
_overload(operator.add, operator.add, (AddressType, types.Integer))
_overload(operator.getitem, operator.getitem, (AddressType, types.Integer))
_overload(operator.setitem, operator.setitem, (AddressType, types.Integer, types.Number))


filled, load, store = lifted(emitted.filled), lifted(emitted.load), lifted(emitted.store)


@lifted
def lanes(address: Pointer) -> Lanes:
    return address.code.integer(emitted.lanes(address))


@lifted
def scratch(model: Pointer) -> Pointer:
    """Room on the stack for 64 such elements."""
    return model.code.scratch(model.dtype, 64)


@lifted
def lane_sum(vector: Lanes) -> Lanes:
    return vector.fold(operator.add)


@lifted
def share_start(chunk: Lanes, chunks: Lanes, total: Lanes) -> Lanes:
    """Where a chunk's share of `total` items starts. Zero chunks means one."""
    return chunk * total // chunks.at_least(1)


def compile_kernel(function: Callable[..., Any], dtype: Dtype) -> list[str]:
    """The kernel's LLVM module from numba, and one with the `entry` that unpacks its arguments."""
    by_annotation = {"Data": AddressType(dtype), "Integers": AddressType(INT64), "int": types.int64}
    kinds = [
        by_annotation[name] for parameter, name in function.__annotations__.items() if parameter != "return"
    ]
    compiled = numba.cfunc(types.void(*kinds), **OPTIONS)(function)
    code, block, chunk = Code.entry(module := new_module(), "entry")
    arguments = [
        code.pointer(block[i], kind.element).ir if isinstance(kind, AddressType) else block[i].ir
        for i, kind in enumerate(kinds[1:])
    ]
    code.call(compiled.native_name, ir.VoidType(), chunk.ir, *arguments)
    code.finish()
    return [str(module), compiled.inspect_llvm()]
