"""Makes the rewritten form of a function."""

import ast
import copy
from types import CellType, CodeType, FunctionType

from autotape.errors import Line, NotCompilableError
from autotape.frontend.rewriting.expressions import Unreadable
from autotape.frontend.rewriting.source import definition_of, nested_codes
from autotape.frontend.rewriting.statements import BLOCK, Rewriter
from autotape.frontend.rewriting.syntax import HOOKS, define, parameters, signature
from autotape.introspection.environment import ORIGINALS

_MOST_FUNCTIONS = 4096
_rewritten: dict[tuple[CodeType, str], CodeType | str | None] = {}  # or why there is none; None for no source


def is_rewritten(function: FunctionType) -> bool:
    """True of what rewritten code defines."""
    return function.__code__ in ORIGINALS


def rewritten(function: FunctionType, hooks: CellType) -> FunctionType | None:
    """A function with the same globals and closure, and no defaults yet. None if it has no source."""
    original = function.__code__
    if (key := (original, original.co_filename)) not in _rewritten:
        if len(_rewritten) >= _MOST_FUNCTIONS:
            _rewritten.clear()
        _rewritten[key] = _rewrite(function)
    code = _rewritten.get(key)
    if not isinstance(code, CodeType):
        if code is None:
            return None
        raise NotCompilableError(code)
    cells = dict(zip(original.co_freevars, function.__closure__ or (), strict=True)) | {HOOKS: hooks}
    return FunctionType(
        code, function.__globals__, function.__name__, None, tuple([cells[name] for name in code.co_freevars])
    )


def _rewrite(function: FunctionType) -> CodeType | str | None:
    original, definition = function.__code__, definition_of(function)
    if definition is None:
        return None
    node = copy.deepcopy(definition.node)
    node.args.defaults, node.args.kw_defaults = [], [None] * len(node.args.kw_defaults)
    if isinstance(node, ast.FunctionDef):
        node.decorator_list, node.name = [], "_function_"
    first = next((each.arg for each in parameters(node.args)), None)
    try:
        made = Rewriter(original.co_freevars, first, definition.owner).visit(node)
    except Unreadable as error:
        what, number = error.args
        return f"the code at {Line(original.co_filename, number)} {what}, which cannot be traced."
    maker = define(
        "_maker_",
        signature(HOOKS, *original.co_freevars),
        [made if isinstance(made, ast.stmt) else ast.Expr(made)],
    )
    tree = ast.fix_missing_locations(ast.Module([ast.copy_location(maker, node)], []))
    _, _, code, *_ = nested_codes(compile(tree, original.co_filename, "exec", dont_inherit=True))
    code = _renamed(code, original.co_name, original.co_qualname)
    for each in nested_codes(code):
        ORIGINALS[each] = [
            x
            for x in nested_codes(original)
            if (x.co_name, x.co_firstlineno) == (each.co_name, each.co_firstlineno)
        ] or [original]
    return code


def _renamed(code: CodeType, name: str, qualified: str) -> CodeType:
    """In a traceback, a block has the name of its function.

    A further constant keeps it from equalling the original.
    """

    def inner(each: CodeType) -> CodeType:
        if each.co_name.startswith(BLOCK):
            return _renamed(each, name, qualified)
        return _renamed(each, each.co_name, f"{qualified}.<locals>.{each.co_name}")

    constants = tuple([inner(x) if isinstance(x, CodeType) else x for x in code.co_consts])
    return code.replace(co_name=name, co_qualname=qualified, co_consts=(*constants, HOOKS))
