"""Draws the source of functions with branches, loops, early exits, writes and outside state."""

import itertools
import linecache
import math
import textwrap
import types

import numpy as np
from hypothesis import strategies as st

_numbers = itertools.count()
_TEMPLATE = """\
def helper(p, q, w):
    if p > q + 0.211:
        w[1] = np.sin(p)
        return p * GAIN
    return math.cos(q) - state.rate

def f(x):
    a, b, c, k = x[0], 0.5, np.tanh(x[1]), 1
    u, v, kept = np.zeros(4), x.copy(), [x[2]]
{body}
    return a + 2 * b + 3 * c + k + u @ WEIGHTS + np.sin(v).sum() + kept[-1]
"""


class _Writer:
    """All values stay bounded, and tests lie off the values that ties would give."""

    def __init__(self, draw):
        self.draw, self.positions, self.loops, self.steps = draw, [], 0, 1

    def pick(self, *choices):
        choice = choices[self.draw(st.integers(0, len(choices) - 1))]
        return choice() if callable(choice) else choice

    def index(self):
        known = [f"{i} % 4" for i in self.positions] + [f"({i} * 3 + 1) % 4" for i in self.positions[-1:]]
        return self.pick("0", "2", "-1", "k % 4", "int(1.9 + 1.7 * math.sin(a + 0.3))", "x.argmax()", *known)

    def array(self, depth=1):
        if not depth:
            return self.pick("x", "u", "v", "state.table", "state.memory", "WEIGHTS", "v[::-1]")
        return self.pick(
            lambda: self.array(0),
            lambda: f"np.sin({self.array(0)} + {self.number(1)})",
            lambda: f"np.tanh({self.array(0)} * {self.array(0)})",
            lambda: f"np.array([{self.number(0)}, 1.0, {self.number(0)}, 0.5])",
            lambda: f"np.array([np.cos(t * {self.number(0)}) for t in {self.array(0)}])",
        )

    def number(self, depth=2):
        if not depth:
            known = [f"({i} / 300)" for i in self.positions]
            element = lambda: f"{self.array(0)}[{self.index()}]"  # noqa: E731
            return self.pick(
                "a", "b", "c", element, "0.7", "GAIN", "state.rate", "settings['bias']", "kept[-1]", *known
            )
        inner = lambda: self.number(depth - 1)  # noqa: E731
        return self.pick(
            lambda: self.number(0),
            lambda: f"math.sin({inner()} + {inner()})",
            lambda: f"np.tanh({inner()} * {inner()})",
            lambda: f"(0.5 * {inner()} - 0.3 * float({inner()}))",
            lambda: f"({inner()} if {self.test(0)} else {inner()})",
            lambda: f"{self.pick('min', 'max')}({inner()}, {inner()} - 0.173)",
            lambda: f"np.cos(sum({self.array(0)}))",
            lambda: f"np.sin(helper({inner()}, {inner()}, {self.pick('u', 'v')}))",
            lambda: f"np.sin((m := {self.array(0)} + 0.1)[m > 0.317].sum())" if depth == 2 else inner(),
        )

    def test(self, depth=1):
        if depth:
            joined = lambda: f"({self.test(0)} {self.pick('and', 'or', 'and not')} {self.test(0)})"  # noqa: E731
            return self.pick(lambda: self.test(0), joined)
        return self.pick(
            lambda: f"{self.number(0)} {self.pick('<', '>=')} {self.number(0)} + 0.137",
            lambda: f"-0.413 < {self.number(0)} < 0.611",
            "k % 2",
            "state.flag",
            "state.calls % 3 == 1",
            *[f"{i} % 3 == 1" for i in self.positions[-1:]],
        )

    def simple(self):
        name, target = self.pick("a", "b", "c"), self.pick("u", "v")
        return self.pick(
            lambda: f"{name} = {self.number()}",
            lambda: f"{name} = 0.5 * {name} + 0.4 * {self.number()}",
            lambda: f"{name} *= np.cos({self.number(1)})",
            lambda: f"a, b = b, {self.number(1)}",
            "k = (k + 1) % 7",
            lambda: f"{target}[{self.index()}] = {self.number()}",
            lambda: f"{target}[{self.index()}] *= np.sin({self.number(1)})",
            lambda: f"{target}[1:3] = 0.5 * {self.array()}[:2]",
            lambda: f"{target} *= np.cos({self.array()})",
            lambda: f"{target} = 0.9 * {self.array()}",
            lambda: f"{target}[{target} > 0.291] *= 0.5",
            lambda: f"row = {target}[1:]; row[0] = {self.number(1)}",
            "u, v = v, u",
            lambda: f"kept.append({self.number(1)})",
            lambda: f"state.memory[{self.index()}] = {self.number(1)}",
            lambda: f"state.rate = 0.5 * np.sin({self.number(1)})",
            "state.calls += 1",
            lambda: f"log.append({self.number(0)})",
            lambda: f"{name} = 0.5 * {name} + 0.1 * rng.normal()",
        )

    def statement(self, depth):
        if not depth:
            return self.simple()
        exits = [lambda: f"if {self.test()}:\n    return {self.number(1)} + u.sum()"]
        exits += [lambda: f"if {self.test()}:\n    {self.pick('break', 'continue')}"] * (2 * bool(self.loops))
        return self.pick(
            self.simple, lambda: self.branch(depth), lambda: self.loop(depth), self.simple, *exits
        )

    def block(self, depth, most=3):
        lines = [self.statement(depth) for _ in range(self.draw(st.integers(1, most)))]
        return textwrap.indent("\n".join(lines), "    ")

    def branch(self, depth):
        text = f"if {self.test()}:\n{self.block(depth - 1)}"
        return text + self.pick(
            "", lambda: f"\nelse:\n{self.block(depth - 1)}", lambda: f"\nel{self.branch(1)}"
        )

    def loop(self, depth):
        i, count = f"i{len(self.positions)}", self.pick(3, *[n for n in (12, 150) if self.steps * n < 500])
        head = self.pick(
            f"for {i} in range({count}):",
            f"for {i} in range({count}, 0, -2):",
            f"for {i} in range(k, {count}):",
            lambda: f"for {i}, c in enumerate({self.array(0)}):",
            f"for {i}, b in zip(range({count}), SERIES):",
            lambda: f"{i} = 0\nwhile {i} < {count} and ({self.test(0)} or {i} < 2):\n    {i} += 1",
            f"{i} = 0\nwhile {i} < {count}:\n    {i} += 1",
        )
        self.positions.append(i)
        self.loops, self.steps = self.loops + 1, self.steps * count
        body = self.block(depth - 1)
        self.positions.pop()
        self.loops, self.steps = self.loops - 1, self.steps // count
        return f"{head}\n{body}" + self.pick("", "", lambda: f"\nelse:\n{self.block(0, 1)}")


@st.composite
def sources(draw):
    return _TEMPLATE.format(body=_Writer(draw).block(3, most=4))


def loaded(source):
    """The program's globals, with its state as it is at first."""
    name = f"<program {next(_numbers)}>"
    linecache.cache[name] = len(source), None, source.splitlines(keepends=True), name
    state = types.SimpleNamespace(
        rate=0.3, flag=True, calls=0, table=np.cos(np.arange(4.0)), memory=np.zeros(4)
    )
    scope = {"np": np, "math": math, "state": state, "settings": {"bias": -0.2}, "GAIN": 0.8, "log": []}
    scope |= {
        "WEIGHTS": np.linspace(-1, 0.9, 4),
        "SERIES": np.sin(np.arange(200.0)),
        "rng": np.random.default_rng(0),
    }
    exec(compile(source, name, "exec"), scope)
    return scope
