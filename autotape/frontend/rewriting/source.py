"""Finds the syntax tree of a function, and makes sure that it is the one that runs."""

import ast
import dis
import functools
import linecache
import sys
import warnings
from collections.abc import Iterator
from types import CodeType, FunctionType
from typing import NamedTuple

FunctionNode = ast.FunctionDef | ast.Lambda
_WITH_OPERAND = frozenset([*dis.hasconst, *dis.hasname, *dis.haslocal, *dis.hasfree])
_TELLING = (
    "BINARY",
    "COMPARE",
    "UNARY",
    "CONTAINS",
    "IS_OP",
    "POP_JUMP",
    "RETURN",
    "RAISE",
    "FOR_ITER",
    "BUILD",
)


class Definition(NamedTuple):
    node: FunctionNode
    owner: str | None  # the class around it, whose name mangles private ones


class _Parsed(NamedTuple):
    definitions: dict[int, list[Definition]]  # by their first line
    codes: dict[int, list[CodeType]]


def definition_of(function: FunctionType) -> Definition | None:
    """None if there is no source, or if it has been edited since the function was made."""
    code = function.__code__
    for _ in range(2):
        text = "".join(linecache.getlines(code.co_filename, function.__globals__))
        if not text and code.co_filename == "<string>" and "-c" in sys.orig_argv[:-1]:
            text = sys.orig_argv[sys.orig_argv.index("-c") + 1]
        if (file := _parsed(text)) and any(
            _matches(code, twin) for twin in file.codes.get(code.co_firstlineno, ())
        ):
            return _among(file.definitions.get(code.co_firstlineno, []), code)
        linecache.checkcache(code.co_filename)  # the module may have been loaded again
    return None


@functools.lru_cache(maxsize=16)
def _parsed(text: str) -> _Parsed | None:
    try:
        with warnings.catch_warnings(action="ignore"):  # Python has shown them already
            tree = ast.parse(text)
            module = compile(tree, "<source>", "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT, dont_inherit=True)
    except SyntaxError:
        return None
    file, stack = _Parsed({}, {}), list[tuple[ast.AST, str | None]]([(tree, None)])
    while stack:
        node, owner = stack.pop()
        if isinstance(node, FunctionNode):
            first = min([node.lineno, *[each.lineno for each in getattr(node, "decorator_list", ())]])
            file.definitions.setdefault(first, []).append(Definition(node, owner))
        stack += [
            (child, node.name if isinstance(node, ast.ClassDef) else owner)
            for child in ast.iter_child_nodes(node)
        ]
    for code in nested_codes(module):
        file.codes.setdefault(code.co_firstlineno, []).append(code)
    return file


def nested_codes(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from nested_codes(constant)


def _matches(code: CodeType, twin: CodeType) -> bool:
    if code.co_name != twin.co_name:
        return False
    if code == twin:
        return True
    ours = _operations(code)
    # pytest rewrites the asserts of a test file, which no one edits while it runs.
    return ours == _operations(twin) or any(isinstance(item, str) and item.startswith("@py") for item in ours)


def _operations(code: CodeType) -> list[object]:
    """What is the same however the file was compiled, as a whole or cell by cell."""
    found: list[object] = []
    for each in nested_codes(code):
        for instruction in dis.get_instructions(each):
            value = instruction.argval
            if instruction.opcode in dis.hasconst:
                found += [] if isinstance(value, CodeType) else [repr(value)]
            elif instruction.opcode in _WITH_OPERAND:
                found += value if type(value) is tuple else [value]
            elif instruction.opname.startswith(_TELLING):
                found.append(
                    (
                        instruction.opname,
                        None if "JUMP" in instruction.opname or "ITER" in instruction.opname else value,
                    )
                )
    return found


def _among(definitions: list[Definition], code: CodeType) -> Definition | None:
    named = [each for each in definitions if getattr(each.node, "name", "<lambda>") == code.co_name]
    if len(named) < 2:
        return named[0] if named else None
    # Of the lambdas on one line, it is the innermost whose body holds all its instructions.
    spans = [((a, c), (b, d)) for a, b, c, d in code.co_positions() if None not in (a, b, c, d) and (c or d)]
    bodies = [(each, each.node.body) for each in named if isinstance(each.node, ast.Lambda)]
    fitting = [
        (body.col_offset, each)
        for each, body in bodies
        if spans
        and all(
            (body.lineno, body.col_offset) <= a and b <= (body.end_lineno, body.end_col_offset)
            for a, b in spans
        )
    ]
    return max(fitting, key=lambda pair: pair[0])[1] if fitting else None
