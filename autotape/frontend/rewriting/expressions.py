"""Rewrites expressions, so that all that they read, call or decide goes through a hook."""

import ast
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

from autotape.frontend.rewriting.syntax import bound_names, holds, hook, load, parameters, thunk

# These bind or suspend the function that they are in, and so cannot move into a lambda.
_PINNED = (ast.NamedExpr, ast.Yield, ast.YieldFrom)
_NEED_THE_FRAME = ("locals", "eval", "exec", "globals", "breakpoint")
_WRAPPING = ("enumerate", "zip", "reversed")


class Unreadable(Exception):
    """The function uses something that cannot be rewritten. The arguments are that, and its line."""


class Term(ast.IfExp):
    """A term of a sum that counts only if its test holds."""


class Scope(NamedTuple):
    local: set[str]
    declared_global: set[str]
    declared_nonlocal: set[str]
    is_comprehension: bool = False


class ExpressionRewriter(ast.NodeTransformer):
    def __init__(self, free: tuple[str, ...], first_parameter: str | None, owner: str | None) -> None:
        self.free, self.first_parameter, self.owner = free, first_parameter, owner
        self.scopes: list[Scope] = []

    def visit(self, node: Any) -> Any:
        result = super().visit(node)
        for part in result if isinstance(result, list) else [result]:
            if isinstance(node, ast.expr | ast.stmt) and not hasattr(part, "lineno"):
                ast.copy_location(part, node)
        return result

    def each(self, nodes: list[Any]) -> list[Any]:
        return list(map(self.visit, nodes))

    @contextmanager
    def inside(self, scope: Scope) -> Iterator[None]:
        self.scopes.append(scope)
        yield
        self.scopes.pop()

    def kind_of(self, name: str) -> str:
        """ "local", "enclosing" (in what is rewritten), "free" (outside that), or "global"."""
        is_own = True
        for scope in reversed(self.scopes):
            if name in scope.declared_global:
                return "global"
            if name in scope.local:
                return "local" if is_own else "enclosing"
            is_own &= scope.is_comprehension
        return "free" if name in self.free else "global"

    def mangled(self, name: str) -> str:
        is_private = self.owner and name.startswith("__") and not name.endswith("__")
        return f"_{str(self.owner).lstrip('_')}{name}" if is_private else name

    def place(self, node: Any) -> ast.expr:
        """An expression for a `Target`, whose `value` can be read, assigned and deleted."""
        if isinstance(node, ast.Attribute):
            return hook("attribute", self.visit(node.value), self.mangled(node.attr))
        if isinstance(node, ast.Subscript):
            return hook("item", self.visit(node.value), self.visit(node.slice))
        if self.kind_of(node.id) == "global":
            return hook("global_name", thunk(ast.Constant(0)), self.mangled(node.id))
        return hook("cell", thunk(load(node.id)))

    def visit_Name(self, node: ast.Name) -> ast.expr:
        kind, is_read = self.kind_of(node.id), isinstance(node.ctx, ast.Load)
        if is_read and kind in ("local", "enclosing"):
            return hook("load", node)
        return node if kind == "local" else ast.Attribute(self.place(node), "value", node.ctx)

    def visit_Attribute(self, node: ast.Attribute | ast.Subscript) -> ast.expr:
        return ast.Attribute(self.place(node), "value", node.ctx)

    def visit_Subscript(self, node: ast.Subscript) -> ast.expr:
        return self.visit_Attribute(node)

    def visit_Slice(self, node: ast.Slice) -> ast.expr:
        return hook("slice", *[part and self.visit(part) for part in (node.lower, node.upper, node.step)])

    def visit_Starred(self, node: ast.Starred) -> ast.expr:
        value = self.visit(node.value)
        return ast.Starred(hook("iterate", value) if isinstance(node.ctx, ast.Load) else value, node.ctx)

    def visit_List(self, node: Any) -> Any:
        is_target = not isinstance(getattr(node, "ctx", ast.Load()), ast.Load)
        return self.generic_visit(node) if is_target else hook("fresh", self.generic_visit(node))

    def visit_Set(self, node: ast.Set) -> Any:
        return self.visit_List(node)

    def visit_Dict(self, node: ast.Dict) -> ast.expr:
        pairs = zip(node.keys, self.each(node.values), strict=True)
        values = [value if key else hook("mapping", value) for key, value in pairs]
        return hook("fresh", ast.Dict([key and hook("key", self.visit(key)) for key in node.keys], values))

    def visit_NamedExpr(self, node: ast.NamedExpr) -> ast.expr:
        if self.kind_of(node.target.id) != "local":
            raise Unreadable("has := on a name that is not local", node.lineno)
        return ast.NamedExpr(node.target, self.visit(node.value))

    def visit_Await(self, node: ast.Await) -> ast.expr:
        raise Unreadable("awaits", node.lineno)

    def visit_YieldFrom(self, node: ast.YieldFrom) -> ast.expr:
        return ast.YieldFrom(hook("iterate", self.visit(node.value)))

    def visit_Call(self, node: ast.Call, name: str = "call") -> ast.expr:
        called = (
            node.func.id
            if isinstance(node.func, ast.Name) and self.kind_of(node.func.id) == "global"
            else None
        )
        if called in _NEED_THE_FRAME or (called in ("vars", "dir") and not node.args):
            raise Unreadable(f"calls {called}()", node.lineno)
        if called == "super" and not node.args and self.first_parameter:
            return hook("call", self.visit(node.func), load("__class__"), load(self.first_parameter))
        arguments = node.args
        if (
            called in ("sum", "min", "max")
            and arguments
            and isinstance(first := arguments[0], ast.GeneratorExp)
        ):
            *outer, last = first.generators
            if (
                called == "sum"
                and len(arguments) == 1
                and not node.keywords
                and last.ifs
                and not holds([first], *_PINNED)
            ):
                test = ast.BoolOp(ast.And(), last.ifs) if len(last.ifs) > 1 else last.ifs[0]
                generators = [*outer, ast.comprehension(last.target, last.iter, [], last.is_async)]
                term = ast.copy_location(Term(ast.copy_location(test, first), first.elt, first.elt), first)
                terms = self.visit(ast.copy_location(ast.ListComp(term, generators), first))
                return hook(name, self.visit(node.func), hook("terms", terms))
            arguments = [ast.copy_location(ast.ListComp(first.elt, first.generators), first), *arguments[1:]]
        return hook(name, self.visit(node.func), *self.each(arguments), keywords=self._keywords(node))

    def _keywords(self, node: ast.Call) -> list[ast.keyword]:
        return [
            ast.keyword(
                each.arg, self.visit(each.value) if each.arg else hook("mapping", self.visit(each.value))
            )
            for each in node.keywords
        ]

    def visit_Term(self, node: Term) -> ast.expr:
        return hook("term", self.test(node.test), thunk(self.visit(node.body)))

    def iterable(self, node: ast.expr) -> ast.expr:
        """What a loop runs over.

        There, `enumerate` and its like keep the sequences that they wrap in sight.
        """
        if not (isinstance(node, ast.Call) and isinstance(node.func, ast.Name) and node.func.id in _WRAPPING):
            return self.visit(node)
        if not all(each.arg for each in node.keywords):
            return self.visit(node)
        keywords = [ast.keyword(each.arg, self.visit(each.value)) for each in node.keywords]
        return hook(
            "wrap_sequences", self.visit(node.func), *map(self.iterable, node.args), keywords=keywords
        )

    # Operators

    def visit_BinOp(self, node: ast.BinOp) -> ast.expr:
        return hook("binary", type(node.op).__name__, self.visit(node.left), self.visit(node.right))

    def visit_UnaryOp(self, node: ast.UnaryOp) -> ast.expr:
        if isinstance(node.op, ast.Not):
            return hook("negate", self.test(node.operand))
        if isinstance(node.operand, ast.Constant):
            return node
        return hook("unary", type(node.op).__name__, self.visit(node.operand))

    def visit_Compare(self, node: ast.Compare) -> ast.expr:
        names, operands = (
            tuple(type(op).__name__ for op in node.ops),
            self.each([node.left, *node.comparators]),
        )
        if len(names) == 1:
            return hook("binary", names[0], *operands)
        if holds(node.comparators[1:], *_PINNED):
            raise Unreadable("has := in a chain of comparisons", node.lineno)
        return hook("compare", names, *operands[:2], *map(thunk, operands[2:]))

    def test(self, node: ast.expr) -> ast.expr:
        """An expression of which only the truth matters."""
        if isinstance(node, ast.BoolOp):
            return ast.copy_location(self._joined(node, list(map(self.test, node.values))), node)
        return ast.copy_location(hook("truth", self.visit(node)), node)

    def visit_BoolOp(self, node: ast.BoolOp) -> ast.expr:
        return self._joined(node, self.each(node.values))

    def _joined(self, node: ast.BoolOp, values: list[ast.expr]) -> ast.expr:
        if holds(values[1:], *_PINNED):
            return ast.BoolOp(node.op, [hook("concrete", value) for value in values])
        return hook("both" if isinstance(node.op, ast.And) else "either", values[0], *map(thunk, values[1:]))

    def visit_IfExp(self, node: ast.IfExp) -> ast.expr:
        test, arms = self.test(node.test), self.each([node.body, node.orelse])
        return ast.IfExp(test, *arms) if holds(arms, *_PINNED) else hook("choose", test, *map(thunk, arms))

    def visit_JoinedStr(self, node: ast.JoinedStr) -> ast.expr:
        return hook("join_text", *self.each(node.values))

    def visit_FormattedValue(self, node: ast.FormattedValue) -> ast.expr:
        spec = self.visit(node.format_spec) if node.format_spec else ""
        return hook("format_field", self.visit(node.value), node.conversion, spec)

    # Scopes

    def plain_signature(self, arguments: ast.arguments) -> ast.arguments:
        for parameter in parameters(arguments):
            parameter.annotation = None
        arguments.defaults = self.each(arguments.defaults)
        arguments.kw_defaults = [default and self.visit(default) for default in arguments.kw_defaults]
        return arguments

    def visit_Lambda(self, node: ast.Lambda) -> ast.expr:
        arguments = self.plain_signature(node.args)
        names = {each.arg for each in parameters(arguments)} | bound_names([node.body])
        with self.inside(Scope(names, set(), set())):
            return ast.Lambda(arguments, self.visit(node.body))

    def unpacked(self, target: ast.expr, value: ast.expr, many: bool = False) -> ast.expr:
        """The value, or with `many` each of its items, in a form that Python can unpack into the target."""
        pattern = _pattern(target)
        if many:
            return hook("iterate", value) if pattern is None else hook("unpack_each", value, pattern)
        return value if pattern is None else hook("unpack", value, pattern)

    def visit_ListComp(self, node: ast.ListComp) -> ast.expr:
        """A simple one is a loop, which need not be unrolled."""
        (generator, *others), closes = node.generators, (ast.Lambda, ast.GeneratorExp, *_PINNED)
        names = generator.target.elts if isinstance(generator.target, ast.Tuple) else [generator.target]
        identifiers = [name.id for name in names if isinstance(name, ast.Name)]
        if (
            others
            or generator.ifs
            or len(set(identifiers)) < len(names)
            or any(isinstance(x, closes) for x in ast.walk(node.elt))
        ):
            return self.visit_GeneratorExp(node)
        source = self.iterable(generator.iter)
        with self.inside(Scope(set(identifiers), set(), set(), True)):
            element = thunk(self.visit(node.elt), *identifiers)
        return hook("collect", source, element, _pattern(generator.target))

    def visit_GeneratorExp(self, node: Any) -> ast.expr:
        first, names = (
            self.visit(node.generators[0].iter),
            bound_names([each.target for each in node.generators]),
        )
        with self.inside(Scope(names, set(), set(), True)):
            for position, each in enumerate(node.generators):
                if each.is_async:
                    raise Unreadable("awaits", node.lineno)
                each.iter = self.unpacked(
                    each.target, self.visit(each.iter) if position else first, many=True
                )
                each.target, each.ifs = self.visit(each.target), list(map(self.test, each.ifs))
            if isinstance(node, ast.DictComp):
                node.key, node.value = hook("key", self.visit(node.key)), self.visit(node.value)
            else:
                node.elt = self.visit(node.elt)
        return hook("fresh", node)

    def visit_SetComp(self, node: ast.SetComp) -> ast.expr:
        return self.visit_GeneratorExp(node)

    def visit_DictComp(self, node: ast.DictComp) -> ast.expr:
        return self.visit_GeneratorExp(node)


def _pattern(target: ast.expr) -> Any:
    """None for one name, `...` for a starred one, and else a tuple of patterns."""
    if isinstance(target, ast.Tuple | ast.List):
        return tuple(map(_pattern, target.elts))
    return ... if isinstance(target, ast.Starred) else None
