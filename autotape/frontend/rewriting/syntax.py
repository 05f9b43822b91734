"""Questions about syntax trees, and short ways to write them."""

import ast
from collections.abc import Iterable, Iterator, Sequence

HOOKS = "_at_"  # the name under which rewritten code finds hooks.py
_SCOPES = (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda, ast.ClassDef)
COMPREHENSIONS = (ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp)


def in_scope(nodes: Iterable[ast.AST]) -> Iterator[ast.AST]:
    """The nodes and all below them, but not the insides of functions, nor the targets of comprehensions."""
    stack = list(nodes)
    while stack:
        yield (node := stack.pop())
        if isinstance(node, ast.comprehension):
            stack += [node.iter, *node.ifs]
        elif not isinstance(node, _SCOPES):
            stack += ast.iter_child_nodes(node)


def holds(nodes: Iterable[ast.AST], *kinds: type) -> bool:
    return any(isinstance(node, kinds) for node in in_scope(nodes))


def bound_names(nodes: Iterable[ast.AST]) -> set[str]:
    names = set()
    for node in in_scope(nodes):
        if isinstance(node, ast.Name) and not isinstance(node.ctx, ast.Load):
            names.add(node.id)
        elif isinstance(node, ast.alias):
            names.add(node.asname or node.name.partition(".")[0])
        elif (
            isinstance(node, ast.FunctionDef | ast.ExceptHandler | ast.MatchAs | ast.MatchStar) and node.name
        ):
            names.add(node.name)
        elif isinstance(node, ast.MatchMapping) and node.rest:
            names.add(node.rest)
    return names


def parameters(arguments: ast.arguments) -> list[ast.arg]:
    listed = [
        *arguments.posonlyargs,
        *arguments.args,
        arguments.vararg,
        *arguments.kwonlyargs,
        arguments.kwarg,
    ]
    return [each for each in listed if each]


def may_jump(node: ast.AST, leaves_loop: bool = True) -> bool:
    """Whether the statement may return, or break or continue a loop around it."""
    if isinstance(node, ast.Return | ast.Break | ast.Continue):
        return leaves_loop or isinstance(node, ast.Return)
    if isinstance(node, ast.For | ast.While):
        return any(may_jump(x, False) for x in node.body) or any(
            may_jump(x, leaves_loop) for x in node.orelse
        )
    if isinstance(node, (*_SCOPES, ast.expr)):
        return False
    return any(may_jump(child, leaves_loop) for child in ast.iter_child_nodes(node))


def always_jumps(nodes: Sequence[ast.stmt]) -> bool:
    """Whether no path runs past the last of these statements."""
    last = nodes[-1] if nodes else None
    if isinstance(last, ast.If):
        return always_jumps(last.body) and always_jumps(last.orelse)
    return isinstance(last, ast.Return | ast.Raise | ast.Break | ast.Continue)


def hook(name: str, *arguments: object, keywords: Sequence[ast.keyword] = ()) -> ast.Call:
    """A call of a hook. Arguments that are no nodes are constants."""
    nodes = [x if isinstance(x, ast.expr) else ast.Constant(x) for x in arguments]  # type: ignore[arg-type]
    return ast.Call(ast.Attribute(load(HOOKS), name, ast.Load()), nodes, list(keywords))


def load(name: str) -> ast.Name:
    return ast.Name(name, ast.Load())


def assign(name: str, value: ast.expr) -> ast.Assign:
    return ast.Assign([ast.Name(name, ast.Store())], value)


def signature(*names: str) -> ast.arguments:
    return ast.arguments([], [ast.arg(name) for name in names], None, [], [], None, [])


def thunk(body: ast.expr, *names: str) -> ast.Lambda:
    return ast.Lambda(signature(*names), body)


def define(name: str, arguments: ast.arguments, body: list[ast.stmt]) -> ast.FunctionDef:
    node = ast.parse("def _(): pass").body[0]
    assert isinstance(node, ast.FunctionDef)
    node.name, node.args, node.body = name, arguments, body or [ast.Pass()]
    del node.lineno, node.end_lineno, node.col_offset, node.end_col_offset
    return node
