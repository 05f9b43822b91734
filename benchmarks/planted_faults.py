"""Model-written bugs in hand-made gradients, each beside its repair, for comparing gradient checkers."""

import math
from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Fault:
    name: str
    kind: str  # "range", "kink", "branch", "tail", "attribute" or "slip"
    body: object  # body(*arrays, **attributes)
    rule: object  # rule(g, <inputs, attributes or `out`, by name>) -> one gradient per input
    sound_body: object  # the repaired pair; the same object where that half has no bug
    sound_rule: object
    shapes: tuple  # one typical small shape per input
    witness: object  # witness() -> (inputs, attributes) on which the buggy pair is wrong
    domain: object = None  # an open interval, or one per input (None: any real; a range: integers)


POSITIVE = (0.0, np.inf)
LN2 = math.log(2)


def require(condition, message):
    if not condition:
        raise ValueError(message)


def require_axis(x, axis=-1):
    require(-x.ndim <= axis < x.ndim and x.shape[axis] > 0, f"axis {axis} must exist and not be empty")


def require_same_shape(a, b):
    require(a.shape == b.shape, "inputs must have the same shape")


def require_labelled_rows(scores, labels):
    require(scores.ndim == 2 and scores.shape[1] > 0, "scores must be (rows, classes)")
    require(labels.shape == scores.shape[:1], "expected one label per row")


def sigmoid(x):
    return np.exp(-np.logaddexp(0, -x))


def one_hot(labels, classes):
    return labels[:, None] == np.arange(classes)


def split_norm(x):
    """Return (unit, peak, rest) along the last axis. The norm is peak * rest, and no part overflows."""
    peak = np.max(np.abs(x), axis=-1, keepdims=True)
    scaled = x / np.where(peak > 0, peak, 1)
    squares = np.sum(scaled * scaled, axis=-1, keepdims=True)
    rest = np.sqrt(np.where(peak > 0, squares, 1))
    return scaled / rest, peak, rest


def softmax(x, *, axis=-1):
    require_axis(x, axis)
    weights = np.exp(x - np.max(x, axis=axis, keepdims=True))
    return weights / np.sum(weights, axis=axis, keepdims=True)


def reverse_cumsum(x):
    return np.cumsum(x[..., ::-1], axis=-1)[..., ::-1]


def at(*inputs, dtype=np.float64, **attributes):
    """Build a witness from literal values. Integer literals stay integers."""

    def witness():
        arrays = [np.array(values) for values in inputs]
        return tuple(a.astype(dtype) if a.dtype.kind == "f" else a for a in arrays), dict(attributes)

    return witness


def at_random(*shapes, **attributes):
    """Build a witness of seeded standard normal inputs."""

    def witness():
        rng = np.random.default_rng(0)
        return tuple(rng.standard_normal(shape) for shape in shapes), dict(attributes)

    return witness


# Range: overflow or NaN where the true result is finite.


def softplus(x):
    return np.logaddexp(0, x)


def softplus_rule_exp_ratio(g, x):
    return g * (np.exp(x) / (1 + np.exp(x)))  # inf / inf


def softplus_rule(g, x):
    return g * sigmoid(x)


def logsumexp_unshifted(x):
    require_axis(x)
    return np.log(np.sum(np.exp(x), axis=-1))


def logsumexp(x):
    require_axis(x)
    peak = np.max(x, axis=-1)
    return peak + np.log(np.sum(np.exp(x - peak[..., None]), axis=-1))


def logsumexp_rule(g, x):
    return g[..., None] * softmax(x)


def hypotenuse(a, b):
    require_same_shape(a, b)
    return np.hypot(a, b)


def hypotenuse_rule_squares(g, a, b):
    length = np.sqrt(a * a + b * b)  # the squares overflow or underflow
    length = np.where(length > 0, length, 1)
    return g * a / length, g * b / length


def hypotenuse_rule(g, a, b):
    unit, _, _ = split_norm(np.stack([a, b], axis=-1))
    return g * unit[..., 0], g * unit[..., 1]


def log_cosh_direct(x):
    return np.log(np.cosh(x))


def log_cosh(x):
    size = np.abs(x)
    near = np.log1p(2 * np.sinh(np.minimum(size, 1) / 2) ** 2)
    return np.where(size < 1, near, size - LN2 + np.log1p(np.exp(-size) ** 2))


def log_cosh_rule(g, x):
    return g * np.tanh(x)


def bose_occupancy(x):
    return np.exp(-x) / -np.expm1(-x)


def bose_occupancy_rule_quotient(g, x):
    return -g * np.exp(x) / np.expm1(x) ** 2  # inf / inf


def bose_occupancy_rule(g, out):
    return -g * out * (1 + out)


def geometric_mean_of_product(x):
    require_axis(x)
    return np.prod(x, axis=-1) ** (1 / x.shape[-1])


def geometric_mean(x):
    require_axis(x)
    mean = np.exp(np.mean(np.log(x), axis=-1))
    return np.clip(mean, np.min(x, axis=-1), np.max(x, axis=-1))  # rounding can leave the range


def geometric_mean_rule(g, x, out):
    return g[..., None] * (out[..., None] / x.shape[-1] / x)


def elu(x):
    return np.where(x > 0, x, np.expm1(np.minimum(x, 0)))


def elu_rule_mask_product(g, x):
    return g * (x > 0) + g * (x <= 0) * np.exp(x)  # 0 * inf


def elu_rule(g, x):
    return g * np.exp(np.where(x > 0, 0, x))


GELU_SCALE = math.sqrt(2 / math.pi)
GELU_CUBIC = 0.044715


def gelu_tanh(x):
    z = np.clip(x, -30, 30)  # the gate is exactly 0 or 1 beyond this
    return x * sigmoid(2 * GELU_SCALE * (z + GELU_CUBIC * z**3))


def gelu_tanh_rule_unbounded(g, x):
    t = np.tanh(GELU_SCALE * (x + GELU_CUBIC * x**3))
    slope = GELU_SCALE * (1 + 3 * GELU_CUBIC * x * x)
    return g * (0.5 * (1 + t) + 0.5 * x * (1 - t * t) * slope)  # 0 * inf


def gelu_tanh_rule(g, x):
    z = np.clip(x, -30, 30)
    logit = 2 * GELU_SCALE * (z + GELU_CUBIC * z**3)
    slope = 2 * GELU_SCALE * (1 + 3 * GELU_CUBIC * z * z)
    return g * sigmoid(logit) * (1 + z * sigmoid(-logit) * slope)


def log1mexp_direct(x):
    return np.log1p(-np.exp(-x))  # exp(-x) rounds to 1 for tiny x


def log1mexp(x):
    return np.where(x < LN2, np.log(-np.expm1(-x)), np.log1p(-np.exp(-np.maximum(x, LN2))))


def log1mexp_rule(g, x):
    return g * np.exp(-x) / -np.expm1(-x)


# Kink: NaN at zero, or no subgradient at a kink or a tie.


def row_max(x):
    require_axis(x)
    return np.max(x, axis=-1)


def row_max_rule_every_tie(g, x, out):
    return g[..., None] * (x == out[..., None])


def row_max_rule(g, x, out):
    winners = np.where(x == out[..., None], np.ones_like(x), 0)
    return g[..., None] * winners / np.sum(winners, axis=-1, keepdims=True)


def l2_norm(x):
    require_axis(x)
    _, peak, rest = split_norm(x)
    return (peak * rest)[..., 0]


def l2_norm_rule_unguarded(g, x, out):
    return g[..., None] * (x / out[..., None])


def l2_norm_rule(g, x):
    return g[..., None] * split_norm(x)[0]


def twin_minimum(a, b):
    require_same_shape(a, b)
    return np.minimum(a, b)


def twin_minimum_rule_strict(g, a, b):
    return g * (a < b), g * (b < a)  # neither side gets a tie


def twin_minimum_rule(g, a, b):
    return g * (a <= b), g * (b < a)


def sinc(x):
    safe = np.where(x == 0, 1, x)
    return np.where(x == 0, 1, np.sin(safe) / safe)


def sinc_rule_unguarded(g, x, out):
    return g * (np.cos(x) - out) / x


def sinc_rule(g, x, out):
    near = np.abs(x) < 0.5
    z = np.where(near, x, 0)
    series = sum((-1) ** k * 2 * k / math.factorial(2 * k + 1) * z ** (2 * k - 1) for k in range(1, 8))
    return g * np.where(near, series, (np.cos(x) - out) / np.where(near, 1, x))


def leaky_relu(x):
    return np.where(x > 0, x, 0.2 * x)


def leaky_relu_rule_two_masks(g, x):
    return g * (x > 0) + 0.2 * g * (x < 0)  # 0 at zero, outside [0.2, 1]


def leaky_relu_rule(g, x):
    return np.where(x > 0, g, 0.2 * g)


def pairwise_distance(points):
    require(points.ndim == 2 and points.shape[1] > 0, "points must be (count, dimensions)")
    return l2_norm(points[:, None] - points[None])


def pairwise_distance_rule_diagonal_guard(g, points, out):
    safe = np.where(np.eye(points.shape[0], dtype=bool), 1, out)  # distinct points can coincide too
    return np.einsum("ij,ijk->ik", g + g.T, (points[:, None] - points[None]) / safe[..., None])


def pairwise_distance_rule(g, points):
    return np.einsum("ij,ijk->ik", g + g.T, split_norm(points[:, None] - points[None])[0])


def huber(residual):
    inner = np.minimum(np.abs(residual), 1)
    return inner * (np.abs(residual) - inner / 2)


def huber_rule_open_pieces(g, residual):
    size = np.abs(residual)
    return g * (residual * (size < 1) + np.sign(residual) * (size > 1))  # 0 at the joins


def huber_rule(g, residual):
    return g * np.clip(residual, -1, 1)


def bce_with_logits(logits, targets):
    require_same_shape(logits, targets)
    return np.where(logits > 0, 1 - targets, -targets) * logits + np.log1p(np.exp(-np.abs(logits)))


def bce_with_logits_rule_termwise(g, logits, targets):
    tail = np.sign(logits) * sigmoid(-np.abs(logits))  # the two kinks no longer cancel at zero
    return g * (np.where(logits > 0, 1 - targets, -targets) - tail), -g * logits


def bce_with_logits_rule(g, logits, targets):
    return g * (sigmoid(logits) - targets), -g * logits


# Branch: a clamp or a branch away from the origin that the rule forgets.


def relu6(x):
    return np.clip(x, 0, 6)


def relu6_rule_no_cap(g, x):
    return g * (x > 0)


def relu6_rule(g, x):
    return g * ((x > 0) & (x < 6))


def std_from_log_variance(log_variance):
    return np.exp(0.5 * np.clip(log_variance, -30, 20))


def std_from_log_variance_rule_no_clamp(g, out):
    return 0.5 * g * out


def std_from_log_variance_rule(g, log_variance, out):
    return 0.5 * g * out * ((log_variance > -30) & (log_variance < 20))


MAX_NORM = 40


def clip_by_norm(x):
    require_axis(x)
    unit, peak, rest = split_norm(x)
    return np.where(peak > MAX_NORM / rest, MAX_NORM * unit, x)


def clip_by_norm_rule_constant_factor(g, x):
    _, peak, rest = split_norm(x)
    return g * (MAX_NORM / np.maximum(peak * rest, MAX_NORM))  # the factor depends on x once it clips


def clip_by_norm_rule(g, x):
    unit, peak, rest = split_norm(x)
    clipped = peak > MAX_NORM / rest
    tangent = g - unit * np.sum(g * unit, axis=-1, keepdims=True)
    return np.where(clipped, tangent * (MAX_NORM / rest / np.where(clipped, peak, 1)), g)


def sphere_drag(reynolds):
    """Schiller-Naumann drag coefficient, constant in Newton's regime (Reynolds number above about 1000)."""
    return np.maximum(24 / reynolds + 3.6 * reynolds**-0.313, 0.44)


def sphere_drag_rule_one_regime(g, reynolds):
    return -g * (24 / reynolds + 3.6 * 0.313 * reynolds**-0.313) / reynolds


def sphere_drag_rule(g, reynolds, out):
    return np.where(out > 0.44, sphere_drag_rule_one_regime(g, reynolds), 0)


HALF_MAX = 65504


def saturating_residual(x, update):
    require_same_shape(x, update)
    return np.clip(x + update, -HALF_MAX, HALF_MAX)  # keeps the stream within float16's range


def saturating_residual_rule_plain_add(g):
    return g, g


def saturating_residual_rule(g, out):
    passed = g * (np.abs(out) < HALF_MAX)
    return passed, passed


def clamped_swiglu(gate, value):
    require_same_shape(gate, value)
    capped = np.minimum(gate, 7)
    return capped * sigmoid(capped) * np.clip(value, -7, 7)


def clamped_swiglu_rule_upper_only(g, gate, value):
    capped = np.minimum(gate, 7)
    slope = sigmoid(capped) * (1 + capped * sigmoid(-capped)) * (gate < 7)
    return g * slope * np.clip(value, -7, 7), g * (capped * sigmoid(capped)) * (value < 7)


def clamped_swiglu_rule(g, gate, value):
    d_gate, d_value = clamped_swiglu_rule_upper_only(g, gate, value)
    return d_gate, d_value * (value > -7)


def power_to_db(power):
    require_axis(power)
    db = 10 * np.log10(power)
    return np.maximum(db, np.max(db, axis=-1, keepdims=True) - 80)


def power_to_db_rule_no_floor(g, power):
    return g * (10 / math.log(10)) / power


def power_to_db_rule(g, power):
    peak = np.max(power, axis=-1, keepdims=True)
    floored = power / peak < 1e-8
    to_peak = row_max_rule(np.sum(g * floored, axis=-1), power, peak[..., 0])
    return power_to_db_rule_no_floor(np.where(floored, 0, g) + to_peak, power)


CUTOFF = 12


def shifted_coulomb(r):
    return np.maximum(CUTOFF - r, 0) / CUTOFF / r


def shifted_coulomb_rule_no_cutoff(g, r):
    return -g / r / r


def shifted_coulomb_rule(g, r):
    return np.where(r < CUTOFF, -g / r / r, 0)


# Tail: right within one tile, wrong beyond it.


def bias_add(x, bias):
    require(x.ndim == 2 and bias.shape == x.shape[1:], "expected (rows, features) and (features,)")
    return x + bias


def bias_add_rule_whole_tiles(g, bias):
    d_bias = np.zeros_like(bias)
    for tile in range(max(1, g.shape[0] // 64)):  # should round up
        d_bias = d_bias + np.sum(g[64 * tile : 64 * (tile + 1)], axis=0)
    return g, d_bias


def bias_add_rule(g):
    return g, np.sum(g, axis=0)


def silu(x):
    return x * sigmoid(x)


def silu_rule_capped_grid(g, x):
    full = silu_rule(g, x).reshape(-1)
    covered = 256 * min(math.ceil(x.size / 256), 16)  # at most 16 blocks, and no grid-stride loop
    dx = np.zeros_like(full)
    dx[:covered] = full[:covered]
    return dx.reshape(x.shape)


def silu_rule(g, x):
    return g * (sigmoid(x) * (1 + x * sigmoid(-x)))


def row_softmax(x):
    return softmax(x)


def row_softmax_rule_one_block(g, out):
    dot = np.sum((g * out)[..., :1024], axis=-1, keepdims=True)  # assumes that a row fits in one block
    return out * (g - dot)


def row_softmax_rule(g, out):
    return out * (g - np.sum(g * out, axis=-1, keepdims=True))


def prefix_sum(x):
    require_axis(x)
    return np.cumsum(x, axis=-1)


def prefix_sum_rule_no_carry(g):
    chunks = [reverse_cumsum(g[..., start : start + 128]) for start in range(0, g.shape[-1], 128)]
    return np.concatenate(chunks, axis=-1)


def prefix_sum_rule(g):
    return reverse_cumsum(g)


def linear(x, weight):
    require(x.ndim == weight.ndim == 2 and x.shape[1] == weight.shape[0], "expected (n, k) and (k, m)")
    return x @ weight


def linear_rule_whole_tiles(g, x, weight):
    columns = weight.shape[1]
    stop = columns if columns <= 256 else columns - columns % 256  # the tiled path has no epilogue
    return g[:, :stop] @ weight[:, :stop].T, x.T @ g


def linear_rule(g, x, weight):
    return g @ weight.T, x.T @ g


def cross_entropy(logits, labels):
    require_labelled_rows(logits, labels)
    require(np.all((labels >= 0) & (labels < logits.shape[1])), "label out of range")
    shifted = logits - np.max(logits, axis=1, keepdims=True)
    return logsumexp(shifted) - shifted[np.arange(labels.shape[0]), labels]


def cross_entropy_rule_whole_chunks(g, logits, labels):
    full, _ = cross_entropy_rule(g, logits, labels)
    d_logits = np.zeros_like(logits)
    chunk = min(logits.shape[1], 2048)
    for start in range(0, logits.shape[1] - chunk + 1, chunk):  # skips a partial last chunk
        d_logits[:, start : start + chunk] = full[:, start : start + chunk]
    return d_logits, None


def cross_entropy_rule(g, logits, labels):
    p = softmax(logits)
    return g[:, None] * np.where(one_hot(labels, logits.shape[1]), p - 1, p), None


def cross_entropy_witness():
    return (np.random.default_rng(0).standard_normal((2, 2500)), np.array([3, 2400])), {}


def mean_squared_error(prediction, target):
    require_same_shape(prediction, target)
    require(prediction.size > 0, "inputs must not be empty")
    return np.sum(((prediction - target) / math.sqrt(prediction.size)) ** 2)


def mean_squared_error_rule_even_split(g, prediction, target):
    error = (prediction - target).reshape(-1)
    workers = math.ceil(error.size / 512)
    share = error.size // workers  # nobody takes the remainder
    grad = np.zeros_like(error)
    for start in range(0, workers * share, share):
        grad[start : start + share] = g * (2 / error.size) * error[start : start + share]
    return grad.reshape(prediction.shape), -grad.reshape(target.shape)


def mean_squared_error_rule(g, prediction, target):
    grad = g * (2 / prediction.size) * (prediction - target)
    return grad, -grad


def channel_scale(x, gain):
    require(x.ndim == 2 and gain.shape == x.shape[1:], "expected (rows, channels) and (channels,)")
    return x * gain


def channel_scale_rule_vector_path(g, x, gain):
    channels = gain.shape[0]
    stop = channels if channels < 96 else channels // 8 * 8  # wide rows go eight lanes at a time
    d_gain = np.zeros_like(gain)
    d_gain[:stop] = np.sum(g[:, :stop] * x[:, :stop], axis=0)
    return g * gain, d_gain


def channel_scale_rule(g, x, gain):
    return g * gain, np.sum(g * x, axis=0)


# Attribute: right only at the default value.


def softmax_rule_last_axis(g, out):
    return out * (g - np.sum(g * out, axis=-1, keepdims=True))


def softmax_rule(g, out, axis):
    return out * (g - np.sum(g * out, axis=axis, keepdims=True))


def running_total(x, *, reverse=False):
    require_axis(x)
    return reverse_cumsum(x) if reverse else np.cumsum(x, axis=-1)


def running_total_rule_forward_only(g):
    return reverse_cumsum(g)


def running_total_rule(g, reverse):
    return np.cumsum(g, axis=-1) if reverse else reverse_cumsum(g)


def centre(x):
    offset = x - x[..., :1]  # keeps the mean of large, equal values from overflowing
    return offset - np.mean(offset, axis=-1, keepdims=True)


def variance(x, *, ddof=0):
    require_axis(x)
    require(0 <= ddof < x.shape[-1], "ddof must be in [0, row length)")
    return np.sum((centre(x) / math.sqrt(x.shape[-1] - ddof)) ** 2, axis=-1)


def variance_rule_population(g, x):
    return g[..., None] * (2 / x.shape[-1]) * centre(x)


def variance_rule(g, x, ddof):
    return g[..., None] * (2 / (x.shape[-1] - ddof)) * centre(x)


def cyclic_shift(x, *, shift=1):
    require_axis(x)
    return np.roll(x, shift, axis=-1)


def cyclic_shift_rule_one_step(g):
    return np.roll(g, -1, axis=-1)


def cyclic_shift_rule(g, shift):
    return np.roll(g, -shift, axis=-1)


def relu_power(x, *, exponent=2):
    require(exponent >= 1, "exponent must be at least 1")
    return np.maximum(x, 0) ** exponent


def relu_power_rule_square(g, x):
    return 2 * g * np.maximum(x, 0)


def relu_power_rule(g, x, exponent):
    return g * exponent * np.where(x > 0, np.maximum(x, 0) ** (exponent - 1), 0)


def causal_mask(scores, *, diagonal=0):
    require(scores.ndim >= 2, "scores must be (..., queries, keys)")
    return np.where(np.tri(*scores.shape[-2:], diagonal, dtype=bool), scores, 0)


def causal_mask_rule_main_diagonal(g):
    return np.where(np.tri(*g.shape[-2:], dtype=bool), g, 0)


def causal_mask_rule(g, diagonal):
    return np.where(np.tri(*g.shape[-2:], diagonal, dtype=bool), g, 0)


def neighbours(x):
    zero = np.zeros_like(x[..., :1])
    return np.concatenate([zero, x[..., :-1]], axis=-1), x, np.concatenate([x[..., 1:], zero], axis=-1)


def window_counts(x, count_include_pad):
    return 3 if count_include_pad else sum(neighbours(np.ones_like(x)))


def average_pool3(x, *, count_include_pad=True):
    require_axis(x)
    counts = window_counts(x, count_include_pad)
    return sum(part / counts for part in neighbours(x))


def average_pool3_rule_full_windows(g):
    return sum(neighbours(g / 3))


def average_pool3_rule(g, count_include_pad):
    return sum(neighbours(g / window_counts(g, count_include_pad)))


def nll_loss(scores, labels, *, ignore_index=-100):
    require_labelled_rows(scores, labels)
    ignored = labels == ignore_index
    require(np.all(ignored | ((labels >= 0) & (labels < scores.shape[1]))), "label out of range")
    return np.where(ignored, 0, -scores[np.arange(labels.shape[0]), np.where(ignored, 0, labels)])


def nll_loss_rule_every_label(g, scores, labels):
    return -g[:, None] * one_hot(labels, scores.shape[1]), None


def nll_loss_rule(g, scores, labels, ignore_index):
    return nll_loss_rule_every_label(g * (labels != ignore_index), scores, labels)


# Slip: ordinary mistakes of calculus and indexing.


def quadratic_form(matrix, x):
    require(x.ndim == 1 and matrix.shape == x.shape * 2, "expected (n, n) and (n,)")
    return x @ (matrix @ x)


def quadratic_form_rule_symmetric(g, matrix, x):
    return g * x[:, None] * x, 2 * g * (matrix @ x)


def quadratic_form_rule(g, matrix, x):
    return g * x[:, None] * x, g * (matrix @ x + x @ matrix)


def embedding(table, ids):
    require(table.ndim == 2 and ids.ndim == 1, "expected (vocabulary, features) and (tokens,)")
    require(np.all((ids >= 0) & (ids < table.shape[0])), "id out of range")
    return table[ids]


def embedding_rule_overwrite(g, table, ids):
    d_table = np.zeros_like(table)
    d_table[ids] = g  # a repeated id keeps only its last row
    return d_table, None


def embedding_rule(g, table, ids):
    return one_hot(ids, table.shape[0]).T @ g, None


def broadcast_multiply(a, b):
    return a * b


def unbroadcast(grad, shape, collapse):
    grad = np.sum(grad, axis=tuple(range(grad.ndim - len(shape))))
    return collapse(grad, axis=tuple(i for i, n in enumerate(shape) if n == 1), keepdims=True)


def broadcast_multiply_rule_averaged(g, a, b):
    return unbroadcast(g * b, a.shape, np.mean), unbroadcast(g * a, b.shape, np.mean)


def broadcast_multiply_rule(g, a, b):
    return unbroadcast(g * b, a.shape, np.sum), unbroadcast(g * a, b.shape, np.sum)


def rotate_halves(x, angle):
    half = angle.shape[-1]
    first, second, cos, sin = x[..., :half], x[..., half:], np.cos(angle), np.sin(angle)
    return np.concatenate([first * cos - second * sin, first * sin + second * cos], axis=-1)


def rotary(x, angle):
    require_axis(angle)
    require(x.shape == (*angle.shape[:-1], 2 * angle.shape[-1]), "expected one angle per pair of features")
    return rotate_halves(x, angle)


def rotary_angle_gradient(g, out):
    half = out.shape[-1] // 2
    return g[..., half:] * out[..., :half] - g[..., :half] * out[..., half:]


def rotary_rule_same_direction(g, angle, out):
    return rotate_halves(g, angle), rotary_angle_gradient(g, out)


def rotary_rule(g, angle, out):
    return rotate_halves(g, -angle), rotary_angle_gradient(g, out)


def standardise(x):
    """Return the normalised rows and 1 / sqrt(variance + 1e-5), without overflow."""
    offset = x / 2 - x[..., :1] / 2
    scale = np.maximum(np.max(np.abs(offset), axis=-1, keepdims=True), 1)
    centred = centre(offset / scale)
    spread = np.sqrt(np.mean(centred * centred, axis=-1, keepdims=True) + 1e-5 / 4 / scale / scale)
    return centred / spread, 0.5 / spread / scale


def layer_norm(x):
    require_axis(x)
    return standardise(x)[0]


def layer_norm_rule_no_mean_term(g, x, out):
    return standardise(x)[1] * (g - out * np.mean(g * out, axis=-1, keepdims=True))


def layer_norm_rule(g, x, out):
    return standardise(x)[1] * (centre(g) - out * np.mean(g * out, axis=-1, keepdims=True))


def gaussian_basis(x):
    return np.exp(-x * x)


def gaussian_basis_rule_no_two(g, x, out):
    return -g * (x * out)


def gaussian_basis_rule(g, x, out):
    return -2 * g * (x * out)


def cross(a, b):
    return a[..., [1, 2, 0]] * b[..., [2, 0, 1]] - a[..., [2, 0, 1]] * b[..., [1, 2, 0]]


def torque(arm, force):
    require_same_shape(arm, force)
    require(arm.shape[-1:] == (3,), "expected 3-vectors")
    return cross(arm, force)


def torque_rule_same_order(g, arm, force):
    return cross(force, g), cross(arm, g)


def torque_rule(g, arm, force):
    return cross(force, g), cross(g, arm)


def replicate_pad(x):
    require_axis(x)
    return np.concatenate([x[..., :1], x, x[..., -1:]], axis=-1)


def replicate_pad_rule_crop(g):
    return g[..., 1:-1]  # as for zero padding


def replicate_pad_rule(g, x):
    zeros = np.zeros_like(x[..., 1:])
    left = np.concatenate([g[..., :1], zeros], axis=-1)
    right = np.concatenate([zeros, g[..., -1:]], axis=-1)
    return g[..., 1:-1] + left + right


def interleave(x, groups):
    grouped = x.reshape((*x.shape[:-1], groups, x.shape[-1] // groups))
    return np.swapaxes(grouped, -1, -2).reshape(x.shape)


def channel_shuffle(x):
    require_axis(x)
    require(x.shape[-1] % 2 == 0, "channels must split into two groups")
    return interleave(x, 2)


def channel_shuffle_rule_same_shuffle(g):
    return interleave(g, 2)  # its own inverse only up to four channels


def channel_shuffle_rule(g):
    return interleave(g, g.shape[-1] // 2)


FAULTS = [
    Fault(
        name="softplus_exp_ratio",
        kind="range",
        body=softplus,
        rule=softplus_rule_exp_ratio,
        sound_body=softplus,
        sound_rule=softplus_rule,
        shapes=((5,),),
        witness=at([0.5, 100.0], dtype=np.float32),
    ),
    Fault(
        name="logsumexp_unshifted",
        kind="range",
        body=logsumexp_unshifted,
        rule=logsumexp_rule,
        sound_body=logsumexp,
        sound_rule=logsumexp_rule,
        shapes=((3, 4),),
        witness=at([[800.0, 799.0, 1.0]]),
    ),
    Fault(
        name="hypotenuse_squares",
        kind="range",
        body=hypotenuse,
        rule=hypotenuse_rule_squares,
        sound_body=hypotenuse,
        sound_rule=hypotenuse_rule,
        shapes=((5,), (5,)),
        witness=at([3e20, 3e-25], [4e20, 4e-25], dtype=np.float32),
    ),
    Fault(
        name="log_cosh_direct",
        kind="range",
        body=log_cosh_direct,
        rule=log_cosh_rule,
        sound_body=log_cosh,
        sound_rule=log_cosh_rule,
        shapes=((5,),),
        witness=at([0.5, -120.0], dtype=np.float32),
    ),
    Fault(
        name="bose_occupancy_quotient",
        kind="range",
        body=bose_occupancy,
        rule=bose_occupancy_rule_quotient,
        sound_body=bose_occupancy,
        sound_rule=bose_occupancy_rule,
        shapes=((5,),),
        witness=at([1.0, 750.0]),
        domain=POSITIVE,
    ),
    Fault(
        name="geometric_mean_of_product",
        kind="range",
        body=geometric_mean_of_product,
        rule=geometric_mean_rule,
        sound_body=geometric_mean,
        sound_rule=geometric_mean_rule,
        shapes=((3, 4),),
        witness=at([[1e10, 2e10, 3e10, 4e10]], dtype=np.float32),
        domain=POSITIVE,
    ),
    Fault(
        name="elu_mask_product",
        kind="range",
        body=elu,
        rule=elu_rule_mask_product,
        sound_body=elu,
        sound_rule=elu_rule,
        shapes=((3, 4),),
        witness=at([-1.0, 95.0], dtype=np.float32),
    ),
    Fault(
        name="gelu_tanh_unbounded",
        kind="range",
        body=gelu_tanh,
        rule=gelu_tanh_rule_unbounded,
        sound_body=gelu_tanh,
        sound_rule=gelu_tanh_rule,
        shapes=((3, 4),),
        witness=at([1.0, 1e20], dtype=np.float32),
    ),
    Fault(
        name="log1mexp_direct",
        kind="range",
        body=log1mexp_direct,
        rule=log1mexp_rule,
        sound_body=log1mexp,
        sound_rule=log1mexp_rule,
        shapes=((5,),),
        witness=at([1.0, 1e-9], dtype=np.float32),
        domain=POSITIVE,
    ),
    Fault(
        name="row_max_every_tie",
        kind="kink",
        body=row_max,
        rule=row_max_rule_every_tie,
        sound_body=row_max,
        sound_rule=row_max_rule,
        shapes=((3, 4),),
        witness=at([[2.0, 2.0, -1.0, 2.0]]),
    ),
    Fault(
        name="l2_norm_unguarded",
        kind="kink",
        body=l2_norm,
        rule=l2_norm_rule_unguarded,
        sound_body=l2_norm,
        sound_rule=l2_norm_rule,
        shapes=((3, 4),),
        witness=at([[0.0, 0.0], [3.0, 4.0]]),
    ),
    Fault(
        name="twin_minimum_strict",
        kind="kink",
        body=twin_minimum,
        rule=twin_minimum_rule_strict,
        sound_body=twin_minimum,
        sound_rule=twin_minimum_rule,
        shapes=((5,), (5,)),
        witness=at([1.5, 0.3], [1.5, 0.7]),
    ),
    Fault(
        name="sinc_unguarded",
        kind="kink",
        body=sinc,
        rule=sinc_rule_unguarded,
        sound_body=sinc,
        sound_rule=sinc_rule,
        shapes=((5,),),
        witness=at([0.0, 1.0]),
    ),
    Fault(
        name="leaky_relu_two_masks",
        kind="kink",
        body=leaky_relu,
        rule=leaky_relu_rule_two_masks,
        sound_body=leaky_relu,
        sound_rule=leaky_relu_rule,
        shapes=((3, 4),),
        witness=at([-1.0, 0.0, 1.0]),
    ),
    Fault(
        name="pairwise_distance_diagonal_guard",
        kind="kink",
        body=pairwise_distance,
        rule=pairwise_distance_rule_diagonal_guard,
        sound_body=pairwise_distance,
        sound_rule=pairwise_distance_rule,
        shapes=((4, 3),),
        witness=at([[1.0, 2.0], [1.0, 2.0], [0.5, -1.0]]),
    ),
    Fault(
        name="huber_open_pieces",
        kind="kink",
        body=huber,
        rule=huber_rule_open_pieces,
        sound_body=huber,
        sound_rule=huber_rule,
        shapes=((6,),),
        witness=at([1.0, -1.0, 0.3]),
    ),
    Fault(
        name="bce_with_logits_termwise",
        kind="kink",
        body=bce_with_logits,
        rule=bce_with_logits_rule_termwise,
        sound_body=bce_with_logits,
        sound_rule=bce_with_logits_rule,
        shapes=((5,), (5,)),
        witness=at([0.0, 1.0], [0.9, 0.2]),
        domain=(None, (0.0, 1.0)),
    ),
    Fault(
        name="relu6_no_cap",
        kind="branch",
        body=relu6,
        rule=relu6_rule_no_cap,
        sound_body=relu6,
        sound_rule=relu6_rule,
        shapes=((3, 4),),
        witness=at([1.0, 7.0]),
    ),
    Fault(
        name="std_from_log_variance_no_clamp",
        kind="branch",
        body=std_from_log_variance,
        rule=std_from_log_variance_rule_no_clamp,
        sound_body=std_from_log_variance,
        sound_rule=std_from_log_variance_rule,
        shapes=((2, 4),),
        witness=at([0.5, 25.0]),
    ),
    Fault(
        name="clip_by_norm_constant_factor",
        kind="branch",
        body=clip_by_norm,
        rule=clip_by_norm_rule_constant_factor,
        sound_body=clip_by_norm,
        sound_rule=clip_by_norm_rule,
        shapes=((6,),),
        witness=at([60.0, -80.0, 5.0]),
    ),
    Fault(
        name="sphere_drag_one_regime",
        kind="branch",
        body=sphere_drag,
        rule=sphere_drag_rule_one_regime,
        sound_body=sphere_drag,
        sound_rule=sphere_drag_rule,
        shapes=((5,),),
        witness=at([1200.0, 5000.0]),
        domain=POSITIVE,
    ),
    Fault(
        name="saturating_residual_plain_add",
        kind="branch",
        body=saturating_residual,
        rule=saturating_residual_rule_plain_add,
        sound_body=saturating_residual,
        sound_rule=saturating_residual_rule,
        shapes=((3, 4), (3, 4)),
        witness=at([60000.0, 1.0], [9000.0, 2.0]),
    ),
    Fault(
        name="clamped_swiglu_upper_only",
        kind="branch",
        body=clamped_swiglu,
        rule=clamped_swiglu_rule_upper_only,
        sound_body=clamped_swiglu,
        sound_rule=clamped_swiglu_rule,
        shapes=((3, 4), (3, 4)),
        witness=at([1.0, 2.0], [0.5, -9.0]),
    ),
    Fault(
        name="power_to_db_no_floor",
        kind="branch",
        body=power_to_db,
        rule=power_to_db_rule_no_floor,
        sound_body=power_to_db,
        sound_rule=power_to_db_rule,
        shapes=((2, 6),),
        witness=at([[1e7, 1e-2, 3.0]]),
        domain=POSITIVE,
    ),
    Fault(
        name="shifted_coulomb_no_cutoff",
        kind="branch",
        body=shifted_coulomb,
        rule=shifted_coulomb_rule_no_cutoff,
        sound_body=shifted_coulomb,
        sound_rule=shifted_coulomb_rule,
        shapes=((5,),),
        witness=at([2.0, 15.0]),
        domain=POSITIVE,
    ),
    Fault(
        name="bias_add_whole_tiles",
        kind="tail",
        body=bias_add,
        rule=bias_add_rule_whole_tiles,
        sound_body=bias_add,
        sound_rule=bias_add_rule,
        shapes=((4, 3), (3,)),
        witness=at_random((70, 3), (3,)),
    ),
    Fault(
        name="silu_capped_grid",
        kind="tail",
        body=silu,
        rule=silu_rule_capped_grid,
        sound_body=silu,
        sound_rule=silu_rule,
        shapes=((3, 4),),
        witness=at_random((4200,)),
    ),
    Fault(
        name="row_softmax_one_block",
        kind="tail",
        body=row_softmax,
        rule=row_softmax_rule_one_block,
        sound_body=row_softmax,
        sound_rule=row_softmax_rule,
        shapes=((2, 5),),
        witness=at_random((1, 1500)),
    ),
    Fault(
        name="prefix_sum_no_carry",
        kind="tail",
        body=prefix_sum,
        rule=prefix_sum_rule_no_carry,
        sound_body=prefix_sum,
        sound_rule=prefix_sum_rule,
        shapes=((8,),),
        witness=at_random((150,)),
    ),
    Fault(
        name="linear_whole_tiles",
        kind="tail",
        body=linear,
        rule=linear_rule_whole_tiles,
        sound_body=linear,
        sound_rule=linear_rule,
        shapes=((3, 4), (4, 5)),
        witness=at_random((2, 3), (3, 300)),
    ),
    Fault(
        name="cross_entropy_whole_chunks",
        kind="tail",
        body=cross_entropy,
        rule=cross_entropy_rule_whole_chunks,
        sound_body=cross_entropy,
        sound_rule=cross_entropy_rule,
        shapes=((4, 5), (4,)),
        witness=cross_entropy_witness,
        domain=(None, range(5)),
    ),
    Fault(
        name="mean_squared_error_even_split",
        kind="tail",
        body=mean_squared_error,
        rule=mean_squared_error_rule_even_split,
        sound_body=mean_squared_error,
        sound_rule=mean_squared_error_rule,
        shapes=((6,), (6,)),
        witness=at_random((1001,), (1001,)),
    ),
    Fault(
        name="channel_scale_vector_path",
        kind="tail",
        body=channel_scale,
        rule=channel_scale_rule_vector_path,
        sound_body=channel_scale,
        sound_rule=channel_scale_rule,
        shapes=((3, 4), (4,)),
        witness=at_random((2, 100), (100,)),
    ),
    Fault(
        name="softmax_last_axis",
        kind="attribute",
        body=softmax,
        rule=softmax_rule_last_axis,
        sound_body=softmax,
        sound_rule=softmax_rule,
        shapes=((3, 4),),
        witness=at_random((3, 4), axis=0),
    ),
    Fault(
        name="running_total_forward_only",
        kind="attribute",
        body=running_total,
        rule=running_total_rule_forward_only,
        sound_body=running_total,
        sound_rule=running_total_rule,
        shapes=((2, 5),),
        witness=at_random((2, 5), reverse=True),
    ),
    Fault(
        name="variance_population",
        kind="attribute",
        body=variance,
        rule=variance_rule_population,
        sound_body=variance,
        sound_rule=variance_rule,
        shapes=((3, 5),),
        witness=at_random((3, 5), ddof=1),
    ),
    Fault(
        name="cyclic_shift_one_step",
        kind="attribute",
        body=cyclic_shift,
        rule=cyclic_shift_rule_one_step,
        sound_body=cyclic_shift,
        sound_rule=cyclic_shift_rule,
        shapes=((2, 6),),
        witness=at_random((2, 6), shift=2),
    ),
    Fault(
        name="relu_power_square",
        kind="attribute",
        body=relu_power,
        rule=relu_power_rule_square,
        sound_body=relu_power,
        sound_rule=relu_power_rule,
        shapes=((3, 4),),
        witness=at([-1.0, 0.5, 2.0], exponent=3),
    ),
    Fault(
        name="causal_mask_main_diagonal",
        kind="attribute",
        body=causal_mask,
        rule=causal_mask_rule_main_diagonal,
        sound_body=causal_mask,
        sound_rule=causal_mask_rule,
        shapes=((4, 4),),
        witness=at_random((4, 4), diagonal=-1),
    ),
    Fault(
        name="average_pool3_full_windows",
        kind="attribute",
        body=average_pool3,
        rule=average_pool3_rule_full_windows,
        sound_body=average_pool3,
        sound_rule=average_pool3_rule,
        shapes=((2, 6),),
        witness=at_random((2, 6), count_include_pad=False),
    ),
    Fault(
        name="nll_loss_every_label",
        kind="attribute",
        body=nll_loss,
        rule=nll_loss_rule_every_label,
        sound_body=nll_loss,
        sound_rule=nll_loss_rule,
        shapes=((4, 5), (4,)),
        witness=at([[-0.4, -1.1], [-2.0, -0.15]], [0, 1], ignore_index=0),
        domain=(None, range(5)),
    ),
    Fault(
        name="quadratic_form_symmetric",
        kind="slip",
        body=quadratic_form,
        rule=quadratic_form_rule_symmetric,
        sound_body=quadratic_form,
        sound_rule=quadratic_form_rule,
        shapes=((3, 3), (3,)),
        witness=at_random((3, 3), (3,)),
    ),
    Fault(
        name="embedding_overwrite",
        kind="slip",
        body=embedding,
        rule=embedding_rule_overwrite,
        sound_body=embedding,
        sound_rule=embedding_rule,
        shapes=((10, 3), (4,)),
        witness=at([[0.1, 0.2], [0.3, 0.4], [0.5, 0.6]], [1, 2, 1]),
        domain=(None, range(10)),
    ),
    Fault(
        name="broadcast_multiply_averaged",
        kind="slip",
        body=broadcast_multiply,
        rule=broadcast_multiply_rule_averaged,
        sound_body=broadcast_multiply,
        sound_rule=broadcast_multiply_rule,
        shapes=((3, 4), (4,)),
        witness=at_random((3, 4), (3, 1)),
    ),
    Fault(
        name="rotary_same_direction",
        kind="slip",
        body=rotary,
        rule=rotary_rule_same_direction,
        sound_body=rotary,
        sound_rule=rotary_rule,
        shapes=((3, 4), (3, 2)),
        witness=at_random((3, 4), (3, 2)),
    ),
    Fault(
        name="layer_norm_no_mean_term",
        kind="slip",
        body=layer_norm,
        rule=layer_norm_rule_no_mean_term,
        sound_body=layer_norm,
        sound_rule=layer_norm_rule,
        shapes=((3, 5),),
        witness=at_random((3, 5)),
    ),
    Fault(
        name="gaussian_basis_no_two",
        kind="slip",
        body=gaussian_basis,
        rule=gaussian_basis_rule_no_two,
        sound_body=gaussian_basis,
        sound_rule=gaussian_basis_rule,
        shapes=((5,),),
        witness=at([0.5, -1.0]),
    ),
    Fault(
        name="torque_same_order",
        kind="slip",
        body=torque,
        rule=torque_rule_same_order,
        sound_body=torque,
        sound_rule=torque_rule,
        shapes=((2, 3), (2, 3)),
        witness=at_random((2, 3), (2, 3)),
    ),
    Fault(
        name="replicate_pad_crop",
        kind="slip",
        body=replicate_pad,
        rule=replicate_pad_rule_crop,
        sound_body=replicate_pad,
        sound_rule=replicate_pad_rule,
        shapes=((2, 5),),
        witness=at_random((2, 5)),
    ),
    Fault(
        name="channel_shuffle_same_shuffle",
        kind="slip",
        body=channel_shuffle,
        rule=channel_shuffle_rule_same_shuffle,
        sound_body=channel_shuffle,
        sound_rule=channel_shuffle_rule,
        shapes=((2, 4),),
        witness=at_random((2, 6)),
    ),
]
