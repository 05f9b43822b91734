"""A thin layer over llvmlite's IR builder, in which native code reads like NumPy code.

A `Lanes` is a scalar or a vector in a register; arithmetic on it emits instructions. No fast-math
flag is ever set, so a formula gives the same bits wherever it is emitted.
"""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, Self

import numpy as np
from llvmlite import ir

from autotape.kernels import Dtype

BOOL, BYTE, INT32, INT64 = (np.dtype(name) for name in ("bool", "uint8", "int32", "int64"))
FLOAT32, FLOAT64 = np.dtype("float32"), np.dtype("float64")
_I32 = ir.IntType(32)
ADDRESS = ir.IntType(8).as_pointer()


def llvm_type(dtype: Dtype, width: int = 0) -> Any:
    """`width` is the number of lanes, or 0 for a scalar."""
    if dtype.kind == "f":
        scalar = ir.FloatType() if dtype.itemsize == 4 else ir.DoubleType()
    else:
        scalar = ir.IntType(1 if dtype.kind == "b" else 8 * dtype.itemsize)
    return ir.VectorType(scalar, width) if width else scalar


def suffix(dtype: Dtype, width: int) -> str:
    bits = 1 if dtype.kind == "b" else 8 * dtype.itemsize
    return f"{f'v{width}' if width else ''}{'f' if dtype.kind == 'f' else 'i'}{bits}"


def _arithmetic(floating: str, signed: str, unsigned: str = "", flipped: bool = False) -> Any:
    def operator(self: Lanes, other: Any) -> Lanes:
        a, b = self.code.matched(other, self) if flipped else self.code.matched(self, other)
        name = floating if a.dtype.kind == "f" else unsigned if unsigned and a.dtype.kind != "i" else signed
        return a.like(getattr(a.code.builder, name)(a.ir, b.ir))

    return operator


def _comparison(symbol: str) -> Any:
    def operator(self: Lanes, other: Any) -> Lanes:
        a, b = self.code.matched(self, other)
        floating = "fcmp_unordered" if symbol == "!=" else "fcmp_ordered"
        name = {"f": floating, "i": "icmp_signed"}.get(a.dtype.kind, "icmp_unsigned")
        return Lanes(a.code, getattr(a.code.builder, name)(symbol, a.ir, b.ir), BOOL, a.width)

    return operator


class Lanes:
    __slots__ = ("code", "dtype", "ir", "width")

    def __init__(self, code: Code, value: Any, dtype: Dtype, width: int = 0) -> None:
        self.code, self.ir, self.dtype, self.width = code, value, dtype, width

    __add__, __radd__ = _arithmetic("fadd", "add"), _arithmetic("fadd", "add", flipped=True)
    __sub__, __rsub__ = _arithmetic("fsub", "sub"), _arithmetic("fsub", "sub", flipped=True)
    __mul__, __rmul__ = _arithmetic("fmul", "mul"), _arithmetic("fmul", "mul", flipped=True)
    __truediv__, __rtruediv__ = _arithmetic("fdiv", ""), _arithmetic("fdiv", "", flipped=True)
    __floordiv__ = _arithmetic("", "sdiv", "udiv")  # rounds towards zero, as C does
    __mod__ = _arithmetic("frem", "srem", "urem")
    __and__, __or__, __xor__ = _arithmetic("", "and_"), _arithmetic("", "or_"), _arithmetic("", "xor")
    __lshift__, __rshift__ = _arithmetic("", "shl"), _arithmetic("", "ashr", "lshr")
    __lt__, __le__, __gt__, __ge__ = _comparison("<"), _comparison("<="), _comparison(">"), _comparison(">=")
    __eq__, __ne__ = _comparison("=="), _comparison("!=")
    __hash__ = object.__hash__

    def __bool__(self) -> bool:
        raise TypeError("a value of generated code cannot steer the generator")

    def __neg__(self) -> Lanes:
        return self.like(self.code.builder.fneg(self.ir)) if self.dtype.kind == "f" else self.full(0) - self

    def __invert__(self) -> Lanes:
        return self ^ (True if self.dtype.kind == "b" else -1)

    def __abs__(self) -> Lanes:
        if self.dtype.kind == "f":
            return self.intrinsic("fabs")
        return (self < 0).select(-self, self) if self.dtype.kind == "i" else self

    def like(self, value: Any) -> Lanes:
        return Lanes(self.code, value, self.dtype, self.width)

    def full(self, number: Any) -> Lanes:
        return self.code.constant(number, self.dtype, self.width)

    def select(self, if_true: Any, if_false: Any) -> Lanes:
        a, b = self.code.matched(if_true, if_false)
        a, b = a.spread(self.width), b.spread(self.width)
        return a.like(self.code.builder.select(self.ir, a.ir, b.ir))

    def intrinsic(self, name: str, *others: Any) -> Lanes:
        """An LLVM intrinsic whose arguments and result are all of one type."""
        values = self.code.matched(self, *others)
        first = values[0]
        full_name = f"llvm.{name}.{suffix(first.dtype, first.width)}"
        return first.like(self.code.call(full_name, first.ir.type, *[value.ir for value in values]))

    def times_plus(self, factor: Any, addend: Any) -> Lanes:
        """self * factor + addend, rounded once where the CPU can."""
        return self.intrinsic("fmuladd", factor, addend) if self.dtype.kind == "f" else self * factor + addend

    def at_most(self, bound: Any) -> Lanes:
        """The lesser of the two. A NaN in `self` stays."""
        return (self > bound).select(bound, self)

    def at_least(self, bound: Any) -> Lanes:
        return (self < bound).select(bound, self)

    def spread(self, width: int) -> Lanes:
        """A scalar copied into every lane. A vector stays as it is."""
        if self.width or not width:
            return self
        builder, kind = self.code.builder, llvm_type(self.dtype, width)
        first = builder.insert_element(ir.Constant(kind, ir.Undefined), self.ir, _I32(0))
        spread = builder.shuffle_vector(first, first, ir.Constant(ir.VectorType(_I32, width), None))
        return Lanes(self.code, spread, self.dtype, width)

    def shuffle(self, order: Sequence[int], other: Lanes | None = None) -> Lanes:
        """The lanes that `order` picks from this vector followed by `other`."""
        picks = ir.Constant(ir.VectorType(_I32, len(order)), list(order))
        value = self.code.builder.shuffle_vector(self.ir, (self if other is None else other).ir, picks)
        return Lanes(self.code, value, self.dtype, len(order))

    def lane(self, position: Lanes | int) -> Lanes:
        if not self.width:
            return self
        place = self.code.integer(position).ir
        return Lanes(self.code, self.code.builder.extract_element(self.ir, place), self.dtype)

    def with_lane(self, position: Lanes | int, value: Lanes) -> Lanes:
        return self.like(self.code.builder.insert_element(self.ir, value.ir, self.code.integer(position).ir))

    def fold(self, combine: Callable[[Lanes, Lanes], Lanes]) -> Lanes:
        """The lanes combined into a scalar, by halves."""
        value = self
        while value.width > 1:
            half = value.width // 2
            value = combine(value.shuffle(range(half)), value.shuffle(range(half, 2 * half)))
        return value.lane(0)

    def any(self) -> Lanes:
        if not self.width:
            return self
        name = f"llvm.vector.reduce.or.{suffix(BOOL, self.width)}"
        return Lanes(self.code, self.code.call(name, ir.IntType(1), self.ir), BOOL)

    def view(self, dtype: Any) -> Lanes:
        dtype = np.dtype(dtype)
        return Lanes(
            self.code, self.code.builder.bitcast(self.ir, llvm_type(dtype, self.width)), dtype, self.width
        )

    def astype(self, dtype: Any) -> Lanes:
        dtype, source = np.dtype(dtype), self.dtype
        if dtype == source:
            return self
        if dtype.kind == "b":
            return self != 0
        if source.kind == "f" and dtype.kind != "f":
            return self._to_integer(dtype)
        wider = source.kind == "b" or dtype.itemsize > source.itemsize
        if source.kind == "f":
            name = "fpext" if wider else "fptrunc"
        elif dtype.kind == "f":
            name = "sitofp" if source.kind == "i" else "uitofp"
        else:
            name = "trunc" if not wider else "sext" if source.kind == "i" else "zext"
        return self._converted(name, dtype)

    def _converted(self, instruction: str, dtype: Dtype) -> Lanes:
        value = getattr(self.code.builder, instruction)(self.ir, llvm_type(dtype, self.width))
        return Lanes(self.code, value, dtype, self.width)

    def _to_integer(self, dtype: Dtype) -> Lanes:
        # Out of range the conversion is undefined, to LLVM as to NumPy; give the least integer, as x86 does.
        wide = INT32 if dtype.itemsize < 4 or dtype == INT32 else INT64
        limit = 2.0 ** (8 * wide.itemsize - 1)
        signed = (abs(self) < limit).select(self, -limit)._converted("fptosi", wide).astype(dtype)
        if dtype != np.uint64:
            return signed
        large = (self >= limit) & (self < 2 * limit)
        return large.select(large.select(self, 0.0)._converted("fptoui", dtype), signed)


class Pointer:
    """The address of elements of one dtype. Adding an integer moves it by that many elements."""

    __slots__ = ("code", "dtype", "ir")

    def __init__(self, code: Code, value: Any, dtype: Dtype) -> None:
        self.code, self.dtype = code, dtype
        self.ir = code.builder.bitcast(value, llvm_type(self._stored).as_pointer())

    @property
    def _stored(self) -> Dtype:
        return BYTE if self.dtype.kind == "b" else self.dtype

    def __add__(self, offset: Lanes | int) -> Pointer:
        if isinstance(offset, int) and offset == 0:
            return self
        return Pointer(self.code, self.code.builder.gep(self.ir, [self.code.integer(offset).ir]), self.dtype)

    def __getitem__(self, offset: Lanes | int) -> Lanes:
        return (self + offset).load()

    def __setitem__(self, offset: Lanes | int, value: Any) -> None:
        (self + offset).store(value if isinstance(value, Lanes) else self.code.constant(value, self.dtype))

    def view(self, dtype: Dtype) -> Pointer:
        return Pointer(self.code, self.ir, dtype)

    def only_if(self, condition: Lanes, otherwise: Pointer) -> Pointer:
        return Pointer(self.code, self.code.builder.select(condition.ir, self.ir, otherwise.ir), self.dtype)

    def as_integer(self) -> Lanes:
        return Lanes(self.code, self.code.builder.ptrtoint(self.ir, llvm_type(INT64)), INT64)

    def load(self, width: int = 0, mask: Lanes | None = None) -> Lanes:
        """Consecutive elements. Lanes that `mask` excludes are zero, and their memory is not touched."""
        if mask is not None and not width:
            return self.load(1, mask.spread(1)).lane(0)
        kind = llvm_type(self._stored, width)
        address = self.code.builder.bitcast(self.ir, kind.as_pointer())
        if mask is None:
            return self._loaded(self.code.builder.load(address, align=self.dtype.itemsize), width)
        return self._masked_read(f"load.{suffix(self._stored, width)}.p0", address, width, mask)

    def gather(self, offsets: Lanes, mask: Lanes | None = None) -> Lanes:
        width = offsets.width
        name = f"gather.{suffix(self._stored, width)}.v{width}p0"
        return self._masked_read(name, self._addresses(offsets), width, mask)

    def store(self, value: Lanes, mask: Lanes | None = None) -> None:
        stored = value.astype(self._stored)
        if mask is not None:
            stored = stored.spread(mask.width or 1)
        address = self.code.builder.bitcast(self.ir, stored.ir.type.as_pointer())
        if mask is None:
            self.code.builder.store(stored.ir, address, align=self.dtype.itemsize)
        else:
            self._masked_write(f"store.{suffix(self._stored, stored.width)}.p0", stored, address, mask)

    def scatter(self, offsets: Lanes, value: Lanes, mask: Lanes | None = None) -> None:
        """Where offsets repeat, the last lane wins."""
        width = offsets.width
        name = f"scatter.{suffix(self._stored, width)}.v{width}p0"
        self._masked_write(name, value.astype(self._stored).spread(width), self._addresses(offsets), mask)

    def prefetch(self) -> None:
        address = self.code.builder.bitcast(self.ir, ADDRESS)
        self.code.call("llvm.prefetch.p0", ir.VoidType(), address, _I32(0), _I32(3), _I32(1))

    def fetch_ahead(self) -> None:
        """For a loop that runs through memory in order. The CPU's own prefetcher stops at each page's end."""
        (self + 2048 // self.dtype.itemsize).prefetch()

    def _addresses(self, offsets: Lanes) -> Any:
        addresses = self.code.builder.gep(self.ir, [offsets.ir], source_etype=llvm_type(self._stored))
        addresses.type = ir.VectorType(self.ir.type, offsets.width)  # llvmlite assumes a scalar index
        return addresses

    def _loaded(self, value: Any, width: int) -> Lanes:
        return Lanes(self.code, value, self._stored, width).astype(self.dtype)

    def _mask(self, mask: Lanes | None, width: int) -> Any:
        return (self.code.constant(True, BOOL, width) if mask is None else mask.spread(width)).ir

    def _masked_read(self, name: str, address: Any, width: int, mask: Lanes | None) -> Lanes:
        kind = llvm_type(self._stored, width)
        arguments = address, _I32(self.dtype.itemsize), self._mask(mask, width), ir.Constant(kind, None)
        return self._loaded(self.code.call(f"llvm.masked.{name}", kind, *arguments), width)

    def _masked_write(self, name: str, value: Lanes, address: Any, mask: Lanes | None) -> None:
        arguments = value.ir, address, _I32(self.dtype.itemsize), self._mask(mask, value.width)
        self.code.call(f"llvm.masked.{name}", ir.VoidType(), *arguments)


class Cell:
    """A variable of the generated code."""

    def __init__(self, initial: Lanes) -> None:
        self._model = initial
        self._slot = initial.code.reserve(initial.ir.type)
        self.value = initial

    @property
    def value(self) -> Lanes:
        return self._model.like(self._model.code.builder.load(self._slot))

    @value.setter
    def value(self, new: Any) -> None:
        code = self._model.code
        code.builder.store(code.matched(new, self._model)[0].ir, self._slot)


class Code:
    """One function that is being written."""

    def __init__(self, builder: Any) -> None:
        self.builder = builder
        self.module = builder.module
        self.inlines = True  # false where code size matters more than the cost of a call

    @classmethod
    def define(cls, module: Any, name: str, returns: Any, *arguments: Any, internal: bool = False) -> Self:
        function = ir.Function(module, ir.FunctionType(returns, arguments), name)
        function.attributes.add("nounwind")
        if internal:
            function.linkage = "internal"
        return cls(ir.IRBuilder(function.append_basic_block()))

    @classmethod
    def entry(cls, module: Any, name: str, internal: bool = False) -> tuple[Self, Pointer, Lanes]:
        """A function as the runtime calls it: from a block of 64-bit arguments and a chunk, to a status."""
        word = llvm_type(INT64)
        code = cls.define(module, name, word, ADDRESS, word, internal=internal)
        block, chunk = code.builder.function.args
        return code, Pointer(code, block, INT64), Lanes(code, chunk, INT64)

    def finish(self, status: Lanes | int = 0) -> None:
        self.builder.ret(self.integer(status).ir)

    def constant(self, number: Any, dtype: Dtype, width: int = 0) -> Lanes:
        if dtype.kind == "f":
            with np.errstate(over="ignore"):
                number = float(dtype.type(number))
        scalar = ir.Constant(llvm_type(dtype), number if dtype.kind == "f" else int(number))
        if not width:
            return Lanes(self, scalar, dtype)
        splat = ir.FormattedConstant(scalar.type, f"splat ({scalar})")
        splat.type = llvm_type(dtype, width)  # given at once, llvmlite would spell out every lane
        return Lanes(self, splat, dtype, width)

    def integer(self, value: Lanes | int) -> Lanes:
        return value if isinstance(value, Lanes) else self.constant(value, INT64)

    def ramp(self, width: int, step: int = 1, dtype: Dtype = INT64) -> Lanes:
        return Lanes(
            self, ir.Constant(llvm_type(dtype, width), [i * step for i in range(width)]), dtype, width
        )

    def first_lanes(self, count: Lanes | int, width: int) -> Lanes:
        """The mask of the lanes below `count`, which is not negative."""
        if isinstance(count, int):
            return Lanes(
                self, ir.Constant(llvm_type(BOOL, width), [i < count for i in range(width)]), BOOL, width
            )
        return self.ramp(width, dtype=INT32) < count.at_most(width).astype(INT32)

    def matched(self, *values: Any) -> list[Lanes]:
        """The values at one width, with Python numbers in the dtype of the others."""
        given = [value for value in values if isinstance(value, Lanes)]
        width = max(value.width for value in given)
        return [
            v.spread(width) if isinstance(v, Lanes) else self.constant(v, given[0].dtype, width)
            for v in values
        ]

    def pointer(self, address: Lanes, dtype: Dtype) -> Pointer:
        return Pointer(self, self.builder.inttoptr(address.ir, ADDRESS), dtype)

    def reserve(self, kind: Any) -> Any:
        """Stack space, set aside at the function's start so that loops do not repeat it."""
        block = self.builder.block
        self.builder.position_at_start(self.builder.function.entry_basic_block)
        slot = self.builder.alloca(kind)
        self.builder.position_at_end(block)
        return slot

    def scratch(self, dtype: Dtype, size: int) -> Pointer:
        slot = self.reserve(ir.ArrayType(llvm_type(BYTE if dtype.kind == "b" else dtype), size))
        slot.align = 64
        return Pointer(self, slot, dtype)

    def call(self, name: str, returns: Any, *arguments: Any) -> Any:
        function = self.module.globals.get(name) or ir.Function(
            self.module, ir.FunctionType(returns, [argument.type for argument in arguments]), name
        )
        return self.builder.call(function, arguments)

    def copy(self, target: Pointer, source: Pointer, nbytes: Lanes | int) -> None:
        addresses = [x.view(BYTE).ir for x in (target, source)]
        self.call(
            "llvm.memcpy.p0.p0.i64", ir.VoidType(), *addresses, self.integer(nbytes).ir, ir.IntType(1)(0)
        )

    def nanoseconds(self) -> Lanes:
        """The clock of `time.perf_counter`, which needs no GIL."""
        if sys.version_info < (3, 13):
            return Lanes(self, self.call("_PyTime_GetPerfCounter", llvm_type(INT64)), INT64)
        moment = self.scratch(INT64, 1)
        self.call("PyTime_PerfCounterRaw", llvm_type(INT32), moment.ir)
        return moment[0]

    def when(self, condition: Lanes, likely: bool | None = None) -> Any:
        return self.builder.if_then(condition.ir, likely)

    def either(self, condition: Lanes, likely: bool | None = None) -> Any:
        """Gives two context managers, for the code to run if the condition holds and if it does not."""
        return self.builder.if_else(condition.ir, likely)

    @contextmanager
    def repeat(self, keep_going: Callable[[], Lanes]) -> Iterator[None]:
        head, body, end = (self.builder.append_basic_block() for _ in range(3))
        self.builder.branch(head)
        self.builder.position_at_end(head)
        self.builder.cbranch(keep_going().ir, body, end)
        self.builder.position_at_end(body)
        yield
        # numba's optimiser would unroll a tile's loop, and run out of registers for the addresses.
        as_written = self.module.add_metadata([ir.MetaDataString(self.module, "llvm.loop.unroll.disable")])
        loop = ir.MDValue(self.module, [], str(len(self.module.metadata)))
        loop.operands = (loop, as_written)
        self.builder.branch(head).set_metadata("llvm.loop", loop)
        self.builder.position_at_end(end)

    @contextmanager
    def loop(self, start: Lanes | int, stop: Lanes | int, step: Lanes | int = 1) -> Iterator[Lanes]:
        if type(start) is int and type(stop) is int and type(step) is int and start < stop <= start + step:
            yield self.integer(start)
            return
        counter = Cell(self.integer(start))
        with self.repeat(lambda: counter.value < stop):
            position = counter.value
            yield position
            counter.value = position.like(
                self.builder.add(position.ir, self.matched(position, step)[1].ir, flags=["nsw"])
            )

    def vector_loop(
        self, start: Lanes | int, stop: Lanes | int, width: int, body: Callable[[Lanes, Lanes | None], None]
    ) -> None:
        """Emit `body(position, mask)` for whole vectors, with no mask, and again for what is left over."""
        count = stop - start
        left = count % width
        if not isinstance(count, int) or count >= width:
            with self.loop(start, stop - left, width) as position:
                body(position, None)
        if isinstance(left, Lanes):
            with self.when(left > 0):
                body(stop - left, self.first_lanes(left, width))
        elif left:
            body(self.integer(stop - left), self.first_lanes(left, width))


def new_module() -> Any:
    return ir.Module("autotape")
