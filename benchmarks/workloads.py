"""What is timed. A workload gives a function of a library, which gives the function to call, and its arrays.

The first array is a list of parameters, and the others are data. A workload's first argument is its size,
in which the work is linear.
"""

import math

import numpy as np

WORKLOADS = {}
rng = np.random.default_rng(0)


def workload(make):
    WORKLOADS[make.__name__] = make
    return make


def arrays_of(name, factor=1):
    """The function of a library, and the arrays, at `factor` times the usual size."""
    make = WORKLOADS[name]
    return make(make.__defaults__[0] * factor)


def normal(*shape, scale=1.0, dtype=np.float64):
    return (scale * rng.standard_normal(shape)).astype(dtype)


def layers(*shapes):
    return [normal(*s, scale=np.prod(s[:-1]) ** -0.5 if s[1:] else 0.3, dtype=np.float32) for s in shapes]


def gradient_of(loss, parameters, *data):
    return lambda xp: xp.value_and_grad(lambda *args: loss(xp, *args)), parameters, *data


# Losses and their gradients


@workload
def small_ops(steps=80):
    def loss(xp, parameters):
        state, gain = parameters
        for _ in range(steps):
            state = xp.sin(state * gain) + gain
        return state.sum()

    return gradient_of(loss, [normal(6), normal(6, scale=0.5)])


@workload
def poisson_regression(rows=1300, columns=19):
    def loss(xp, parameters, x, counts):
        weights, offset = parameters
        log_rate = x @ weights + offset
        return (xp.exp(log_rate) - counts * log_rate).sum() + xp.log(1 + weights**2).sum()

    data = normal(rows, columns, scale=0.2), rng.poisson(2, rows).astype(float)
    return gradient_of(loss, [normal(columns), normal(1)], *data)


@workload
def predator_prey(steps=600, sites=5):
    def loss(xp, parameters, counted):
        prey, predators, growth, appetite = parameters

        def step(logs, count):
            x = logs[0] + 0.01 * (growth - xp.exp(logs[1]))
            return (x, logs[1] + 0.01 * (appetite * xp.exp(x) - 1)), (x - count) ** 2

        return xp.scan(step, (prey, predators), counted)[1].sum()

    return gradient_of(loss, [0.5 + rng.random(sites) for _ in range(4)], normal(steps, sites))


@workload
def denoising(length=900_001):
    def loss(xp, parameters, noisy):
        (signal,) = parameters
        return ((signal - noisy) ** 2).sum() + xp.sqrt((signal[1:] - signal[:-1]) ** 2 + 0.01).sum()

    return gradient_of(loss, [normal(length)], normal(length))


@workload
def soft_clusters(points=4001, clusters=13, features=7):
    def loss(xp, parameters, x):
        centres, weights = parameters
        return -xp.logsumexp(weights - ((x[:, None] - centres) ** 2).sum(-1), 1).mean()

    return gradient_of(loss, [normal(clusters, features), normal(clusters)], normal(points, features))


@workload
def item_response(answers=50_000):
    def loss(xp, parameters, people, items, correct):
        ability, difficulty, sharpness = parameters
        logits = xp.exp(sharpness[items]) * (ability[people] - difficulty[items])
        return (xp.softplus(logits) - correct * logits).sum() + (ability**2).sum()

    data = rng.integers(2000, size=answers), rng.integers(200, size=answers), rng.random(answers).round()
    return gradient_of(loss, [normal(2000), normal(200), normal(200, scale=0.1)], *data)


@workload
def particles(pairs=700**2):
    def loss(xp, parameters):
        squares = ((parameters[0][:, None] - parameters[0]) ** 2).sum(-1) + 0.5
        sixth = 1 / squares**3
        return (sixth * sixth - sixth + 1 / xp.sqrt(squares)).sum()

    return gradient_of(loss, [normal(math.isqrt(pairs), 3, scale=4)])


@workload
def stencil(cells=513**2):
    side = math.isqrt(cells)

    def loss(xp, parameters, source):
        u, conductivity = parameters
        laplacian = u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2] - 4 * u[1:-1, 1:-1]
        return ((conductivity * laplacian + xp.tanh(u[1:-1, 1:-1]) - source) ** 2).mean()

    return gradient_of(loss, [normal(side, side), normal(side - 2, side - 2)], normal(side - 2, side - 2))


@workload
def hidden_markov(steps=500, states=10):
    def loss(xp, parameters, observations):
        transitions, means, start = parameters

        def step(belief, observed):
            belief = xp.logsumexp(belief[:, None] + transitions, 0) - 0.5 * (observed - means) ** 2
            return belief, belief

        return -xp.logsumexp(xp.scan(step, start, observations)[0], 0)

    return gradient_of(loss, [normal(states, states), normal(states), normal(states)], normal(steps))


def perceptron(xp, parameters, x, labels):
    *hidden, w, b = parameters
    for weight, bias in zip(hidden[::2], hidden[1::2], strict=True):
        x = xp.relu(xp.dense(x, weight, bias))
    return xp.cross_entropy(xp.dense(x, w, b), labels)


def perceptron_arrays(batch, *widths):
    shapes = [shape for i in range(len(widths) - 1) for shape in (widths[i : i + 2], (widths[i + 1],))]
    return layers(*shapes), normal(batch, widths[0], dtype=np.float32), rng.integers(widths[-1], size=batch)


@workload
def small_mlp(batch=77):
    return gradient_of(perceptron, *perceptron_arrays(batch, 45, 91, 33, 7))


@workload
def large_mlp(batch=300):
    return gradient_of(perceptron, *perceptron_arrays(batch, 600, 450, 450, 20))


@workload
def gru(steps=50, batch=24, width=80):
    def loss(xp, parameters, xs, start):
        of_input, of_state, bias = parameters

        def step(h, x):
            a, b = xp.dense(x, of_input, bias), h @ of_state
            reset, keep = (xp.sigmoid(a[:, i : i + width] + b[:, i : i + width]) for i in (0, width))
            h = keep * h + (1 - keep) * xp.tanh(a[:, 2 * width :] + reset * b[:, 2 * width :])
            return h, h

        return (xp.scan(step, start, xs)[1] ** 2).mean()

    arrays = normal(steps, batch, width, dtype=np.float32), np.zeros((batch, width), np.float32)
    return gradient_of(loss, layers((width, 3 * width), (width, 3 * width), (3 * width,)), *arrays)


@workload
def convolutional(batch=30, side=32):
    def loss(xp, parameters, x, labels):
        for w, b in (parameters[:2], parameters[2:4]):
            x = xp.pool(xp.relu(xp.convolve(x, w, b)))
        return xp.cross_entropy(xp.dense(x.reshape(len(x), -1), *parameters[4:]), labels)

    parameters = layers((5, 5, 3, 24), (24,), (3, 3, 24, 56), (56,), (side**2 // 16 * 56, 10), (10,))
    return gradient_of(
        loss, parameters, normal(batch, side, side, 3, dtype=np.float32), rng.integers(10, size=batch)
    )


@workload
def transformer_block(batch=6, length=100, width=96, heads=3):
    def loss(xp, parameters, x):
        scale, bias, q, k, v, mix, up, down = parameters
        normalised = xp.layer_norm(x, scale, bias)
        split = [(normalised @ w).reshape(*x.shape[:2], heads, -1).swapaxes(1, 2) for w in (q, k, v)]
        x = x + xp.attend(*split).swapaxes(1, 2).reshape(x.shape) @ mix
        return ((x + xp.gelu(xp.layer_norm(x, scale, bias) @ up) @ down) ** 2).mean()

    parameters = layers((width,), (width,), *[(width, width)] * 4, (width, 4 * width), (4 * width, width))
    return gradient_of(loss, parameters, normal(batch, length, width, dtype=np.float32))


# Transforms


@workload
def per_example_gradients(batch=128):
    def build(xp):
        return xp.vmap(xp.grad(lambda *args: perceptron(xp, *args)), (None, 0, 0))

    return build, *perceptron_arrays(batch, 64, 128, 10)


@workload
def tall_jacobian(rows=10_000):
    def build(xp):
        def model(p, t):
            waves = p[0] * xp.exp(-p[1] * t) + p[2] * xp.sin(p[3] * t + p[4])
            return waves + p[5] / (1 + p[6] * t * t) + p[7] * xp.tanh(p[8] * t) + p[9]

        return lambda parameters, t: xp.jacobian(model)(parameters[0], t)

    return build, [rng.random(10)], np.linspace(0, 1, rows)


@workload
def hessian(rows=500):
    def build(xp):
        return lambda parameters, x: xp.hessian(lambda w: xp.softplus(x @ w).sum() + w @ w)(parameters[0])

    return build, [normal(100)], normal(rows, 100, scale=0.1)


@workload
def hessian_vector(length=10**6):
    def chain(x):
        return (100 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2).sum()

    return lambda xp: lambda parameters, v: xp.hvp(chain, parameters[0], v), [normal(length)], normal(length)


# Complex values


@workload
def split_step(steps=200, points=1024):
    """A pulse in a nonlinear fibre, by its launch amplitudes."""
    t = np.linspace(-20, 20, points)
    dispersion = np.exp(-0.005j * (2 * np.pi * np.fft.fftfreq(points, t[1] - t[0])) ** 2)

    def loss(xp, parameters, dispersion, lengths):
        def step(field, length):
            field = field * xp.exp(1j * length * (field.real**2 + field.imag**2))
            return xp.fft.ifft(xp.fft.fft(field) * dispersion), length

        field = xp.scan(step, parameters[0] * (1 + 0j), lengths)[0]
        return ((field.real**2 + field.imag**2) ** 2).sum()

    return gradient_of(loss, [1 / np.cosh(t)], dispersion, np.full(steps, 0.01))


@workload
def multislice(slices=16, side=128):
    """A wave through the slices of a specimen, by their phases."""
    squares = np.fft.fftfreq(side) ** 2

    def loss(xp, parameters, wave, propagator, image):
        def step(wave, phase):
            return xp.fft.ifft2(xp.fft.fft2(wave * xp.exp(1j * phase)) * propagator), phase[0, 0]

        wave = xp.scan(step, wave, parameters[0])[0]
        return ((wave.real**2 + wave.imag**2 - image) ** 2).sum()

    data = (
        np.ones((side, side), complex),
        np.exp(-20j * (squares[:, None] + squares)),
        rng.random((side, side)),
    )
    return gradient_of(loss, [normal(slices, side, side, scale=0.1)], *data)


@workload
def thin_film(layers=40, wavelengths=400):
    """The reflectance of a coating, by the thicknesses of its layers."""

    def loss(xp, parameters, indices, wavenumbers):
        def step(fields, layer):
            (e, h), index = fields, layer[1]
            phase = index * layer[0].real * wavenumbers
            cos, sin = xp.cos(phase), xp.sin(phase)
            return (cos * e + 1j * sin / index * h, 1j * index * sin * e + cos * h), index

        start = wavenumbers * 0j + 1, wavenumbers * 0j + 1.5
        e, h = xp.scan(step, start, xp.stack([parameters[0] * (1 + 0j), indices], 1))[0]
        return (abs((e - h) / (e + h)) ** 2).mean()

    indices = np.resize([2.3 - 0.01j, 1.4 - 0.001j], layers)
    return gradient_of(
        loss, [rng.uniform(0.05, 0.15, layers)], indices, 2 * np.pi / np.linspace(0.4, 0.8, wavelengths)
    )
