"""Random programs over tensors, as source text that a failure can print."""

import math

import numpy as np

import autotape as at

SIZES = [1, 2, 3, 3, 4, 5, 7, 8, 17, 33]
LARGE_SIZES = [3, 16, 67, 130, 257]
# Numbers of elements at which kernels, the tracer or the compiler change their ways.
THRESHOLDS = [2**12, 2**14, 2**15, 2**16, 2**17, 2**18]
SMOOTH = [
    "np.tanh({})",
    "np.sin({})",
    "at.nn.sigmoid({})",
    "at.nn.softplus({})",
    "np.exp(-abs({}))",
    "np.log1p(abs({}))",
    "np.sqrt(abs({}) + 1)",
    "(abs({}) + 1) ** -1.5",
    "np.arctan({})",
]
EXACT = ["-{}", "abs({})", "{} ** 2", "{} ** 3", "{} * 0", "{} + 0", "{} / 4", "2 - {}", "at.nn.relu({})"]
BINARY = ["{} + {}", "{} - {}", "{} * {}", "{} / (1 + {} ** 2)"]
COMPLEX = [
    "{} + 1j * {}",
    "{} * np.exp(1j * {}.real)",
    "{}.conj() * {}",
    "{} / (2j + {}.real)",
    "np.sqrt(1 + abs({}) ** 2 + 1j * {}.real)",
    "np.log(2 + np.cos({}.imag) + 1j * {}.real)",
    "np.cosh(1j * {}.real + np.tanh({}.real))",
    "{}.real * {}.imag",
]
# A rounding error could flip these, so they take only values that were computed exactly.
CHOOSING = ["np.maximum({}, {})", "np.minimum({}, {})", "np.where({0} > {1}, {0}, 2 * {1})", "({} <= {}) * 1"]


class Writer:
    """Writes a function line by line, and runs each line eagerly to learn the shapes."""

    def __init__(self, random, scope, indent="    ", most=150_000):
        self.random, self.scope, self.indent, self.most = random, scope, indent, most
        self.lines = []
        self.names = []
        self.exact = set()

    def pick(self, exact=False, rank=0):
        fitting = [n for n in self.names if self.scope[n].ndim >= rank and (not exact or n in self.exact)]
        return fitting[-1 - min(int(self.random.expovariate(0.5)), len(fitting) - 1)]

    def shape(self, name):
        return self.scope[name].shape

    def axis(self, name):
        return self.random.randrange(len(self.shape(name)))

    def grow(self, count):
        kinds = [getattr(self, name) for name in dir(self) if name.startswith("make_")]
        kinds += [self.make_binary] * 4 + [self.make_unary, self.make_view, self.make_reduction] * 2
        if len(self.indent) > 8:
            kinds = [kind for kind in kinds if kind.__name__ not in ("make_scan", "make_cond", "make_while")]
        for _ in range(6 * count):
            name = f"v{len(self.indent)}_{len(self.names)}"
            try:
                text, exact = self.random.choice(kinds)(name)
                with np.errstate(all="ignore"):
                    exec(text, self.scope)
            except (ValueError, IndexError, TypeError):  # the shapes do not fit
                continue
            if self.scope[name].size <= self.most:
                self.lines += text.splitlines()
                self.names.append(name)
                if (
                    exact
                    and self.scope[name].size
                    and np.all(abs(np.nan_to_num(self.scope[name].numpy(), posinf=0, neginf=0)) < 64)
                ):
                    self.exact.add(name)
                if not (count := count - 1):
                    break

    def make_unary(self, out):
        x, form = self.pick(), self.random.choice(SMOOTH + EXACT)
        if "abs(" in form or "relu" in form:
            x = self.pick(exact=True)
        if self.scope[x].dtype.kind == "c" and form in SMOOTH:  # off the real line they have poles
            x = f"{x}.real"
        return f"{out} = {form.format(x)}", x in self.exact and form in EXACT and "**" not in form

    def make_binary(self, out):
        form = self.random.choice(BINARY + CHOOSING)
        x, y = self.pick(form in CHOOSING), self.pick(form in CHOOSING)
        exact = {x, y} <= self.exact and form not in BINARY[2:]
        form = form.replace("{} ** 2", "{}.real ** 2")
        if self.random.random() < 0.3 and self.shape(x):
            x = f"{x}[..., None]" if self.random.random() < 0.5 else f"{x}[:, None]"
        self.require_room(eval(x, self.scope).shape, self.shape(y))
        return f"{out} = {form.format(x, y)}", exact

    def require_room(self, *shapes):
        """A line runs before its size is known, and an outer product of long axes would fill the memory."""
        if math.prod(np.broadcast_shapes(*shapes)) > 4 * self.most:
            raise ValueError

    def make_constant(self, out):
        """A broadcast constant, which the tracer folds only while it is small."""
        x = self.pick()
        shape, dtype = self.shape(x), f"{x}.dtype"
        row = f"(np.arange({math.prod(shape[-1:])}) % 5).reshape({shape[-1:]}).astype({dtype})"
        constant = self.random.choice(
            [
                f"at.broadcast_to(np.array(1.5, {dtype}), {shape})",
                f"at.broadcast_to({row}, {shape})",
                f"at.asarray(np.broadcast_to({row}, {shape}))",
                f"at.ones_like({x})",
            ]
        )
        form = self.random.choice(["{}", "(-{} / 4)", "{}.mean()", "{}.max(-1, keepdims=True)", "{}.T.T"])
        return f"{out} = {x} {self.random.choice('+*')} {form.format(constant)}", False

    def make_complex(self, out):
        x, y = self.pick(), self.pick()
        self.require_room(self.shape(x), self.shape(y))
        return f"{out} = {self.random.choice(COMPLEX).format(x, y)}", False

    def make_transform(self, out):
        x, name = self.pick(rank=1), self.random.choice(["fft", "ifft", "rfft", "irfft"])
        size = self.random.choice([None, None, *SIZES])
        return f"{out} = np.fft.{name}({x}, {size}, {self.axis(x)}, 'ortho')", False

    def make_part_write(self, out):
        x, y, part = self.pick(rank=1), self.pick(), self.random.choice(["real", "imag"])
        return (
            f"{out} = {x} * 1j\n{out}.{part}[{self.slices(self.shape(x))}] += {y}.real.sum() / 64",
            False,
        )

    def make_cast(self, out):
        x, dtype = self.pick(), self.random.choice(["np.float32", "np.float64"])
        if self.scope[x].dtype.kind == "c":
            return f"{out} = {x}.astype(np.result_type({dtype}, 1j))", False
        if x in self.exact and self.random.random() < 0.4:
            return (
                f"{out} = at.where(abs({x}) < 100, {x}, "
                f"0).astype(np.{self.random.choice(['int32', 'int64', 'int8'])})",
                True,
            )
        return f"{out} = {x}.astype({dtype})", x in self.exact

    def slices(self, shape):
        def one(size):
            edge = self.random.randint(0, size)
            return self.random.choice(
                [
                    ":",
                    "1:",
                    ":-1",
                    "1:-1",
                    "::-1",
                    "::2",
                    "1::3",
                    "-2::-1",
                    f"{edge}:",
                    f":{edge}",
                    "0",
                    "-1",
                    "None, :",
                ]
            )

        return ", ".join(map(one, shape)) + ", ..."

    def make_view(self, out):
        x = self.pick(rank=1)
        shape, order = self.shape(x), self.random.sample(range(len(self.shape(x))), len(self.shape(x)))
        forms = [f"{x}[{self.slices(shape)}]"] * 4 + [
            f"{x}.transpose({order})",
            f"{x}.reshape({[shape[axis] for axis in order]})",
            f"{x}.reshape({math.prod(shape)})",
            f"{x}.reshape(2, -1)",
            f"np.broadcast_to({x}, {(self.random.choice(SIZES), *shape)})",
        ]
        return f"{out} = {self.random.choice(forms)}.copy()", x in self.exact

    def make_stencil(self, out):
        x = self.pick(rank=1)
        lead = ":, " * self.axis(x)
        return f"{out} = {x}[{lead}2:] - 2 * {x}[{lead}1:-1] + {x}[{lead}:-2] ** 2", False

    def make_reduction(self, out):
        name = self.random.choice(
            ["sum", "sum", "mean", "max", "min", "logsumexp", "prod", "var", "argmax", "any"]
        )
        choosing = name in ("max", "min", "argmax", "any")
        x = self.pick(choosing, rank=1)
        axes = tuple(axis for axis in range(len(self.shape(x))) if self.random.random() < 0.6)
        given = f"np.cos({x}.real / 64)" if name == "prod" else x
        options = f"axis={self.axis(x) if name == 'argmax' else axes}, keepdims={self.random.random() < 0.5}"
        return f"{out} = at.{name}({given}, {options}) * 1", choosing

    def make_softmax(self, out):
        x = self.pick(rank=1)
        return f"{out} = at.nn.{self.random.choice(['softmax', 'log_softmax'])}({x}, {self.axis(x)})", False

    def make_product(self, out):
        x, y = self.pick(rank=1), self.pick(rank=1)
        size, columns = self.shape(x)[-1], self.random.choice(SIZES)
        shape, other = self.shape(x), self.shape(y)
        forms = [
            (f"{x} @ {y}", [(*shape[:-1], 1), (*other[:-2], 1, *other[1:][-1:])]),
            (f"{x} @ {x}.mT", [(*shape[:-1], *shape[-2:-1])]),
            (f"{x}.mT @ {x}", [(*shape[:-2], size, size)]),
            (
                f"{x} @ np.cos(np.arange({size * columns})).reshape({size}, {columns})",
                [(*shape[:-1], columns)],
            ),
        ]
        form, result = self.random.choice(forms)
        self.require_room(*result)
        return f"{out} = ({form}) / {max(size, 1)}", False

    def make_join(self, out):
        x, y = self.pick(rank=1), self.pick(rank=1)
        parts = self.random.choice([f"{x}, {y}", f"{x}, 2 * {x}, {x}"])
        return f"{out} = np.{self.random.choice(['stack', 'concatenate'])}([{parts}], {self.axis(x)})", {
            x,
            y,
        } <= self.exact

    def index(self, x):
        axis = self.axis(x)
        size, count = self.shape(x)[axis], self.random.choice(SIZES)
        places = f"np.array({[self.random.randrange(-size, size) for _ in range(count)]})"
        return ":, " * axis + self.random.choice(
            [places, f"({places} + one) % {size}", "one - 2", f"{places}, one - 1"]
        )

    def make_gather(self, out):
        x = self.pick(rank=1)
        return f"{out} = {x}[{self.index(x)}]", x in self.exact

    def make_write(self, out):
        x, y = self.pick(rank=1), self.pick()
        place = self.random.choice([self.slices(self.shape(x)), self.index(x)])
        value = self.random.choice([y, f"{y}.sum()", f"{x}[{place}] * 2", "1.5"])
        return f"{out} = {x} * 1.0\n{out}[{place}] {self.random.choice(['=', '+='])} {value}", False

    def make_assignment(self, out):
        x = self.pick()
        return (
            f"state.assign_add(at.stop_gradient(np.tanh({x}.real).sum()) / 4096)\n{out} = {x} * state",
            False,
        )

    def body(self, name, arguments):
        """A nested function that ends in values like its arguments, which are `name: example`."""
        inner = Writer(self.random, {**self.scope, **arguments}, self.indent + "    ", self.most)
        inner.names, inner.exact = [*self.names, *arguments], set(self.exact)
        inner.grow(self.random.randint(1, 4))
        last, (carry, example) = inner.names[-1], next(iter(arguments.items()))
        change = (
            last if inner.shape(last) == example.shape else f"{last}.sum() / {max(inner.scope[last].size, 1)}"
        )
        unit = "(0.6 + 0.8j)" if example.dtype.kind == "c" else "1"
        result = f"({carry} / 2 + np.tanh(({change}).real) * {unit}).astype({carry}.dtype)"
        lines = [f"def {name}({', '.join(arguments)}):", *[f"    {line}" for line in inner.lines]]
        return "\n".join(lines), result, last

    def make_scan(self, out):
        x, xs = self.pick(), self.pick(rank=1)
        if len(self.scope[xs]) > 17:
            raise ValueError
        row = at.zeros(self.shape(xs)[1:], self.scope[xs].dtype)
        head, result, last = self.body(f"{out}_step", {f"{out}_c": self.scope[x] * 1.0, f"{out}_x": row})
        reverse, part = self.random.random() < 0.3, self.random.randrange(2)
        call = f"at.scan({out}_step, {x} * 1.0, {xs}, reverse={reverse})[{part}]"
        return f"{head}\n    return {result}, {last}\n{out} = {call}", False

    def make_cond(self, out):
        x, test = self.pick(), self.pick(exact=True)
        head, result, _ = self.body(f"{out}_yes", {f"{out}_c": self.scope[x] * 1.0})
        return (
            f"{head}\n    return {result}\n{out} = at.cond(({test} > 0).sum() % 2 == 0, {out}_yes, lambda c: "
            f"c * 3, {x} * 1.0)",
            False,
        )

    def make_while(self, out):
        x = self.pick()
        head, result, _ = self.body(f"{out}_step", {f"{out}_c": self.scope[x] * 1.0})
        test = f"lambda s: s[0] < {self.random.randrange(4)} * one"
        loop = f"{test}, lambda s: (s[0] + 1, {out}_step(s[1])), (0, {x} * 1.0)"
        return f"{head}\n    return {result}\n{out} = at.while_loop({loop})[1]", False


def sizes_past(random, threshold):
    """Three sides, whose product is just above the threshold."""
    sizes = random.choice([[1, 1], [1, 3], [2, 5], [1, 257], [17, 33]])
    return random.sample([*sizes, threshold // math.prod(sizes) + 1], 3)


def draw_inputs(random, threshold=None):
    sizes = random.choices(
        LARGE_SIZES if random.random() < 0.15 else SIZES + [0] * (random.random() < 0.15), k=3
    )
    sizes = sizes_past(random, threshold) if threshold else sizes
    numbers, special = np.random.default_rng(random.getrandbits(32)), random.random() < 0.2
    dtypes = random.choice([["f8"], ["f8"], ["f4"], ["f4", "f8"], ["f8", "c16"], ["f4", "c8"]])
    arrays = []
    for position in range(3):
        shape = [size if random.random() < 0.85 else 1 for size in sizes[random.randrange(3) :]]
        if not threshold:
            shape = shape[1:] if math.prod(shape) > 100_000 else shape
        elif position == 2:  # the one that the first lines are most likely to use
            shape = sizes
        elif random.random() < 0.3:
            shape = []
        array = np.array(numbers.integers(-12, 12, shape) / 4 + 0.125, random.choice(dtypes))
        if array.dtype.kind == "c":
            array.imag = numbers.integers(-12, 12, shape) / 4
        if special and array.size:
            array.flat[random.randrange(array.size)] = random.choice([np.nan, np.inf, -np.inf, 0])
        arrays.append(np.asfortranarray(array) if random.random() < 0.1 else array)
    return arrays


def draw_program(random, threshold=None):
    """The source of `program(a, b, c, one, state)`, which returns a list of tensors, and three arrays.

    With a threshold, `c` has more elements than that, and the program ends in a mean of that many.
    """
    arrays = draw_inputs(random, threshold)
    scope = {"np": np, "at": at, "one": at.tensor(1), "state": at.Variable(np.float32(1))}
    writer = Writer(random, scope | dict(zip("abc", map(at.tensor, arrays), strict=True)))
    writer.most = max(writer.most, 3 * (threshold or 0))
    writer.names, writer.exact = list("abc"), {n for n in "abc" if writer.scope[n].dtype.kind == "f"}
    writer.grow(random.randint(2, 12))
    results = [writer.names[-1], *random.sample(writer.names, 2)]
    if threshold:  # the gradient of a mean starts from a broadcast constant
        large = [name for name in writer.names if writer.scope[name].size > threshold]
        results.append(f"np.mean({random.choice(large)} + {random.choice('ab')}.sum())")
    lines = ["def program(a, b, c, one, state):", *writer.lines, f"return [{', '.join(results)}]"]
    return "\n    ".join(lines), arrays
