"""Rewrites statements. The blocks of `if`, `for` and `while` become functions, which a hook runs or traces.

Jumps become assignments to one variable, and whatever follows a jump runs only if that is still zero.
"""

import ast
import itertools
from typing import Any

from autotape.frontend.rewriting.expressions import ExpressionRewriter, Scope, Unreadable
from autotape.frontend.rewriting.syntax import (
    always_jumps,
    assign,
    bound_names,
    define,
    holds,
    hook,
    in_scope,
    load,
    may_jump,
    parameters,
    signature,
    thunk,
)

CONTINUE, BREAK, RETURN = 1, 2, 3
JUMP, RESULT, BLOCK = "_jump_", "_result_", "_block_"
_CONTROL = (ast.If, ast.For, ast.While)
_numbers = itertools.count()


class Rewriter(ExpressionRewriter):
    has_blocks = has_jumps = False  # of the function at hand

    def visit_FunctionDef(self, node: ast.FunctionDef) -> ast.stmt:
        arguments, decorators = self.plain_signature(node.args), self.each(node.decorator_list)
        declared = [
            {name for each in in_scope(node.body) if isinstance(each, kind) for name in each.names}
            for kind in (ast.Global, ast.Nonlocal)
        ]
        given = {each.arg for each in parameters(arguments)}
        names = bound_names(node.body) - declared[0] - declared[1] - given
        outer, always_returns = (self.has_blocks, self.has_jumps), always_jumps(node.body)
        shared = {
            name for each in ast.walk(node) if isinstance(each, ast.Nonlocal) for name in each.names
        } & (names | given)
        self.has_blocks = not holds(node.body, ast.Yield, ast.YieldFrom)  # a generator cannot be cut up
        self.has_jumps = (
            self.has_blocks
            and holds(node.body, *_CONTROL)
            and holds(node.body, ast.Return, ast.Break, ast.Continue)
        )
        with self.inside(Scope(names | given, declared[0], declared[1])):
            body = self.statements(node.body)
        # Blocks need their names to be this function's, though it may not assign them itself.
        opening: list[ast.stmt] = [
            ast.AnnAssign(ast.Name(name, ast.Store()), ast.Constant(0), None, 1) for name in sorted(names)
        ]
        if self.has_jumps:
            opening += [
                assign(JUMP, ast.Constant(0)),
                ast.AnnAssign(ast.Name(RESULT, ast.Store()), ast.Constant(0), None, 1),
            ]
            body.append(ast.Return(hook("result", thunk(load(RESULT)), always_returns)))
        if shared:  # assigning them is no effect, if they are younger than the loop or the branch
            opening.append(
                ast.Expr(hook("own", thunk(ast.Tuple(list(map(load, sorted(shared))), ast.Load()))))
            )
        self.has_blocks, self.has_jumps = outer
        made = define(node.name, arguments, opening + body)
        made.decorator_list = [hook("decorator", each) for each in decorators]
        return made

    def statements(self, nodes: list[ast.stmt]) -> list[ast.stmt]:
        result: list[ast.stmt] = []
        for position, node in enumerate(nodes, 1):
            if self.has_jumps and isinstance(node, ast.If) and always_jumps(node.body) and nodes[position:]:
                node.orelse = [*node.orelse, *nodes[position:]]
                return result + self.visit(node)
            jumps, ends = (
                self.has_jumps and may_jump(node),
                isinstance(node, ast.Return | ast.Break | ast.Continue),
            )
            made = self.visit(node)
            result += made if isinstance(made, list) else [made]
            if jumps:
                return result if ends else result + self.unless_jumped(nodes[position:])
        return result or [ast.Pass()]

    def unless_jumped(self, nodes: list[ast.stmt]) -> list[ast.stmt]:
        if not nodes:
            return []
        rest = self.block(self.statements(nodes))
        made: list[ast.stmt] = [rest, ast.Expr(hook("unless_jumped", load(JUMP), load(rest.name)))]
        return [ast.copy_location(each, nodes[0]) for each in made]

    def block(self, body: list[ast.stmt], *names: str) -> ast.FunctionDef:
        """A function of these statements. Its closure holds all the variables that they may assign."""
        shared = {name for name in _assigned(body) if name in self.scopes[-1].local or name in (JUMP, RESULT)}
        opening: list[ast.stmt] = [ast.Nonlocal(sorted(shared))] if shared else []
        return define(f"{BLOCK}{next(_numbers)}", signature(*names), opening + body)

    def visit_If(self, node: ast.If) -> Any:
        test, arms = self.test(node.test), [self.statements(node.body), self.statements(node.orelse)]
        if not self.has_blocks:
            return ast.If(test, *arms)
        blocks = list(map(self.block, arms))
        return [*blocks, ast.Expr(hook("choose", test, *[load(each.name) for each in blocks]))]

    def visit_While(self, node: ast.While) -> Any:
        exit_kind = _exit_of(node)
        test, body = self.test(node.test), self.statements(node.body)
        if not self.has_blocks:
            return ast.While(test, body, self.statements(node.orelse))
        blocks = [self.block([ast.Return(test)]), self.block(body)]
        return self._loop("while_loop", node, blocks, *[load(each.name) for each in blocks], exit_kind)

    def visit_For(self, node: ast.For) -> Any:
        if not self.has_blocks:
            source = self.unpacked(node.target, self.visit(node.iter), many=True)
            return ast.For(
                self.visit(node.target), source, self.statements(node.body), self.statements(node.orelse)
            )
        exit_kind = _exit_of(node)
        source, item = self.iterable(node.iter), self.unpacked(node.target, load("_item_"))
        body = self.block(
            [ast.Assign([self.visit(node.target)], item), *self.statements(node.body)], "_item_"
        )
        return self._loop("for_loop", node, [body], source, load(body.name), exit_kind)

    def _loop(
        self, name: str, node: ast.For | ast.While, blocks: list[ast.FunctionDef], *arguments: object
    ) -> list[ast.stmt]:
        otherwise = [self.block(self.statements(node.orelse))] if node.orelse else []
        jump = thunk(load(JUMP)) if self.has_jumps else None
        call = hook(name, *arguments, jump, load(otherwise[0].name) if otherwise else None)
        return [*blocks, *otherwise, ast.Expr(call)]

    def visit_Return(self, node: ast.Return) -> Any:
        value = self.visit(node.value) if node.value else ast.Constant(None)
        return (
            [assign(RESULT, value), assign(JUMP, ast.Constant(RETURN))]
            if self.has_jumps
            else ast.Return(value)
        )

    def visit_Break(self, node: ast.Break) -> ast.stmt:
        return assign(JUMP, ast.Constant(BREAK)) if self.has_jumps else node

    def visit_Continue(self, node: ast.Continue) -> ast.stmt:
        return assign(JUMP, ast.Constant(CONTINUE)) if self.has_jumps else node

    def visit_Assert(self, node: ast.Assert) -> ast.stmt:
        message = [thunk(self.visit(node.msg))] if node.msg else []
        return ast.Expr(hook("check", self.test(node.test), *message)) if __debug__ else ast.Pass()

    def visit_Raise(self, node: ast.Raise) -> ast.stmt:
        return ast.Raise(
            node.exc and hook("raising", self.visit(node.exc)), node.cause and self.visit(node.cause)
        )

    def visit_Expr(self, node: ast.Expr) -> ast.stmt:
        if isinstance(node.value, ast.Call):
            return ast.Expr(ast.copy_location(self.visit_Call(node.value, "call_for_effect"), node.value))
        return ast.Expr(self.visit(node.value))

    def visit_Assign(self, node: ast.Assign) -> Any:
        value = self.visit(node.value)
        if len(node.targets) == 1:
            value = self.unpacked(node.targets[0], value)
            return ast.Assign(self.each(node.targets), value)
        values = [self.unpacked(target, load("_value_")) for target in node.targets]
        return [
            assign("_value_", value),
            *[ast.Assign([self.visit(t)], v) for t, v in zip(node.targets, values, strict=True)],
        ]

    def visit_AnnAssign(self, node: ast.AnnAssign) -> ast.stmt:
        return ast.Assign([self.visit(node.target)], self.visit(node.value)) if node.value else ast.Pass()

    def visit_AugAssign(self, node: ast.AugAssign) -> ast.stmt:
        name, target = type(node.op).__name__, node.target
        if isinstance(target, ast.Name) and self.kind_of(target.id) == "local":
            return assign(
                target.id, hook("in_place", name, hook("load", load(target.id)), self.visit(node.value))
            )
        return ast.Expr(hook("update", hook("opened", self.place(target)), name, self.visit(node.value)))

    def visit_Global(self, node: ast.Global | ast.Nonlocal) -> ast.stmt:
        return ast.Pass()  # hooks assign such names

    def visit_Nonlocal(self, node: ast.Nonlocal) -> ast.stmt:
        return self.visit_Global(node)

    def visit_With(self, node: ast.With) -> ast.stmt:
        items = [
            ast.withitem(
                hook("context", self.visit(each.context_expr)),
                each.optional_vars and self.visit(each.optional_vars),
            )
            for each in node.items
        ]
        return ast.With(items, self.statements(node.body))

    def visit_Try(self, node: ast.Try) -> ast.stmt:
        if self.has_jumps and any(map(may_jump, node.finalbody)):
            raise Unreadable("jumps out of a finally block", node.lineno)
        jumps = self.has_jumps and any(map(may_jump, node.body))
        body = [ast.Expr(hook("trying")), *self.statements(node.body)]
        for handler in node.handlers:
            handler.type = handler.type and self.visit(handler.type)
            handler.body = [ast.Expr(hook("caught")), *self.statements(handler.body)]
        otherwise = (self.unless_jumped if jumps else self.statements)(node.orelse) if node.orelse else []
        final = self.statements(node.finalbody) if node.finalbody else []
        return ast.Try(body, node.handlers, otherwise, final)

    def visit_Match(self, node: ast.Match) -> ast.stmt:
        for case in node.cases:
            if holds([case.pattern], ast.MatchClass, ast.Attribute):
                raise Unreadable("matches on a class or an attribute", case.pattern.lineno)
            case.guard, case.body = case.guard and self.test(case.guard), self.statements(case.body)
        return ast.Match(hook("key", self.visit(node.subject)), node.cases)

    def visit_ImportFrom(self, node: ast.ImportFrom) -> list[ast.stmt]:
        """What it binds is a read of the module's attribute."""
        names = [(each.asname or each.name, each.name) for each in node.names]
        reads = [
            assign(name, hook("imported", thunk(ast.Constant(0)), node.module or "", node.level, original))
            for name, original in names
        ]
        return [node, *reads]

    def generic_visit(self, node: Any) -> Any:
        if isinstance(node, ast.ClassDef | ast.AsyncFunctionDef | ast.AsyncFor | ast.AsyncWith | ast.TryStar):
            what = {ast.ClassDef: "defines a class", ast.TryStar: "has except*"}.get(
                type(node), "is asynchronous"
            )
            raise Unreadable(what, node.lineno)
        return super().generic_visit(node)


def _assigned(body: list[ast.stmt]) -> set[str]:
    """Also by the blocks within."""
    inner = [x for x in in_scope(body) if isinstance(x, ast.FunctionDef) and x.name.startswith(BLOCK)]
    return bound_names(body).union(*[x.body[0].names for x in inner if isinstance(x.body[0], ast.Nonlocal)])


def _exit_of(loop: ast.For | ast.While) -> int:
    """The furthest jump by which the body may leave the loop, or 0."""

    def breaks(node: ast.AST) -> bool:
        children = node.orelse if isinstance(node, ast.For | ast.While) else ast.iter_child_nodes(node)
        return isinstance(node, ast.Break) or (
            not isinstance(node, ast.FunctionDef) and any(map(breaks, children))
        )

    return RETURN if holds(loop.body, ast.Return) else BREAK * any(map(breaks, loop.body))
