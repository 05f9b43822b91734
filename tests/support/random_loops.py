"""Random programs in the style of numba's kernels: nested loops that read and write arrays in place."""

import linecache
import random

import numpy as np

ROWS, COLUMNS, LENGTH = 18, 20, 20
_HEAD = """
def program(x, w):
    a, b = x.copy(), 0.5 * x[::-1].copy()
    u, v, tiny = x[0].copy(), x[1] * w, x[2, :3].copy()
    s, t = x[3, 3] * 1.0, x[4, 4] * 1.0
"""
_TAIL = """
    total = tiny[1] * s + tiny.sum() + t
    return np.sum(np.sin(a) * x) + np.sum(b * w) + np.sum(u * w) + np.sum(np.cos(v)) + total
"""


class _Writer:
    def __init__(self, seed):
        self.random, self.counters, self.names, self.steps = random.Random(seed), [], 0, 1

    def pick(self, *choices):
        choice = self.random.choice(choices)
        return choice() if callable(choice) else choice

    def index(self):
        """From -1 to 17."""
        if not self.counters or self.random.random() < 0.15:
            return str(self.random.randrange(-1, 17))
        i, j = self.pick(*self.counters, self.counters[-1]), self.pick(*self.counters)
        return self.pick(
            i, i, i, i, f"{i} - 1", f"{i} + 1", f"({i} * 5 + {j}) % 17", f"16 - {i}", f"{i} // 2"
        )

    def element(self):
        i, j, matrix = self.index(), self.index(), self.pick("a", "b")
        return self.pick(
            *[f"{matrix}[{i}, {j}]"] * 3,
            f"u[{i}]",
            f"v[{i}]",
            f"{matrix}[{i}][{j}]",
            f"{matrix}.T[{i}, {j}]",
            f"tiny[({i}) % 3]",
            f"{matrix}[:, {j}][{i}]",
        )

    def row(self):
        return self.pick("u", "v", "w", f"a[{self.index()}]", f"b[{self.index()}]", f"x[{self.index()}]")

    def part(self):
        i, j = self.index(), self.index()
        return self.pick(f":{i}", f"{i}:", f"{i}:{j}", f"{i}::2", f"{i}::-1", f"{i}:{j}:-3", "2:19", "3:6")

    def number(self, depth=2):
        if not depth:
            return self.pick(
                self.element, self.element, "s", "t", "0.3", f"x[{self.index()}, {self.index()}]"
            )
        p, q, part = self.number(depth - 1), self.number(depth - 1), self.part()
        return self.pick(
            f"({p} * {q})",
            f"({p} + {q})",
            f"({p} - {q})",
            f"({p} / (2 + np.cos({q})))",
            p,
            p,
            f"np.sqrt(1 + {p} ** 2)",
            f"({p} if {self.test()} else {q})",
            f"np.mean({self.row()} * {self.row()})",
            f"np.sum({self.row()}[{part}] * {self.row()}[{part}]) / 9",
        )

    def test(self):
        return self.pick(
            f"{self.element()} > 0.123", "s < 0.21", f"({self.index()}) % 3 == 0", f"w[{self.index()}] > 0"
        )

    def statement(self, depth):
        value, part, row = f"np.sin({self.number()})", self.part(), self.pick("u", "v", f"a[{self.index()}]")
        simple = [
            *[f"{self.element()} = {value}", f"{self.element()} {self.pick('+=', '-=')} 0.1 * {value}"] * 3,
            f"{self.pick('s', 't')} {self.pick('=', '+= 0.01 *')} {value}",
            f"t += 0.01 * {value}",
            f"{row}[{part}] {self.pick('=', '+= 0.1 *', '*=')} np.sin({self.row()}[{part}] + {value})",
            f"{row}[:] = 0.5 * np.sin({self.row()} + {self.row()})",
            f"b[:, {self.index()}] *= 0.9",
            f"{self.pick('a', 'b')}[1:-1, 1:] = 0.5 * np.sin(a[2:, :-1] + b[1:-1, 1:])",
            self.pick(
                "a, b = b, a", "u, v = v, u", f"tiny = np.sin(tiny + {value})", f"u = np.sin(v * {value})"
            ),
        ]
        kind = self.random.random()
        if not depth or kind < 0.4 * bool(self.counters):
            return [self.pick(*simple)]
        if (kind < 0.6 and self.counters) or self.steps > 30:
            return [
                f"if {self.test()}:",
                *self.block(depth - 1),
                *self.pick([], ["else:", *self.block(depth - 1)]),
            ]
        self.names += 1
        name, outer = f"i{self.names}", self.pick(*self.counters or ["9"])
        head = self.pick(
            *[[f"for {name} in range(1, 17):"]] * 3,
            [f"for {name} in range(16, 0, -1):"],
            [f"for {name} in range({outer}):"],
            [f"{name} = 0", f"while {name} < 14 and ({name} < 3 or {self.test()}):", f"    {name} += 1"],
        )
        self.counters.append(name)
        self.steps *= 16
        body = self.block(depth - 1) + self.pick(
            [], [], [], [], [f"    if {self.test()} and {name} > 4:", "        break"]
        )
        self.steps //= 16
        self.counters.pop()
        return head + body

    def block(self, depth):
        return [f"    {line}" for _ in range(self.pick(1, 1, 2, 3)) for line in self.statement(depth)]


def loop_program(seed):
    """A function of `x` and `w`, and its source."""
    source, name, scope = _HEAD + "\n".join(_Writer(seed).block(3)) + _TAIL, f"<loops {seed}>", {"np": np}
    linecache.cache[name] = len(source), None, source.splitlines(True), name
    exec(compile(source, name, "exec"), scope)
    return scope["program"], source


def arguments(seed):
    rng = np.random.default_rng(seed)
    return rng.uniform(-1, 1, (ROWS, COLUMNS)), rng.uniform(-1, 1, LENGTH)
