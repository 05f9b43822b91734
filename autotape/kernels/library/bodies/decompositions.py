"""QR, eigenvalues and singular values of small real matrices, for which a call into LAPACK costs too much.

They take the steps of the textbook algorithms in the order in which LAPACK does (Householder reflections,
then implicit QL or QR sweeps), so that the vectors get the signs that NumPy gives. The two that iterate
leave a matrix of extreme scale, or one on which they do not converge, to the library.
"""

from __future__ import annotations

import math

from autotape.kernels.codegen.numba_vectors import Data, Integers, helper, scratch

_EPSILON = 2.0**-53
_TOLERANCE = _EPSILON**0.875  # relative, of singular values
_LIMIT = 1e50  # between this and its inverse, no product of a few elements leaves the range
_SWEEPS = 30  # for each row


@helper
def _reflector(x: Data, step: int, count: int) -> float:
    """Puts the length first and the mirror's normal after it, without its leading 1. Gives the factor."""
    largest = 0.0
    for i in range(1, count):
        largest += abs(x[i * step])
    if largest == 0:
        return 0.0
    first, total, size = x[0], 0.0, largest + abs(x[0])
    scale = 2.0**-600 if size > 1e140 else 2.0**600 if size < 1e-140 else 1.0  # so that the squares fit
    for i in range(count):
        total += (x[i * step] * scale) * (x[i * step] * scale)
    length = -math.copysign(math.sqrt(total), first)
    factor = 1 / (first * scale - length)
    for i in range(1, count):
        x[i * step] = x[i * step] * scale * factor
    x[0] = length / scale
    return (length - first * scale) / length


@helper
def _reflect(
    normal: Data, step: int, count: int, factor: float, target: Data, along: int, across: int, many: int
) -> None:
    """Mirrors `many` vectors that lie `across` apart, and whose elements lie `along` apart."""
    for j in range(many if factor != 0 else 0):
        vector = target + j * across
        total = vector[0]
        for i in range(1, count):
            total += normal[i * step] * vector[i * along]
        total *= factor
        vector[0] = vector[0] - total
        for i in range(1, count):
            vector[i * along] = vector[i * along] - total * normal[i * step]


@helper
def _identity(out: Data, rows: int, columns: int) -> None:
    for i in range(rows):
        for j in range(columns):
            out[i * columns + j] = 1.0 if i == j else 0.0


@helper
def _rotation(f: float, g: float) -> tuple[float, float, float]:
    """The cosine and the sine that turn (f, g) onto the first axis, and where it lands."""
    if g == 0:
        return 1.0, 0.0, f
    length = math.sqrt(f * f + g * g)
    landing = length if f >= 0 else -length
    return abs(f) / length, g / landing, landing


@helper
def _turn(x: Data, y: Data, step: int, count: int, cos: float, sin: float) -> None:
    for i in range(count):
        first, second = x[i * step], y[i * step]
        x[i * step], y[i * step] = cos * first + sin * second, cos * second - sin * first


@helper
def _swap(x: Data, y: Data, step: int, count: int) -> None:
    for i in range(count):
        x[i * step], y[i * step] = y[i * step], x[i * step]


@helper
def _is_moderate(x: Data, count: int) -> bool:
    found = True
    for i in range(count):
        found &= (abs(x[i]) < _LIMIT) & ((abs(x[i]) > 1 / _LIMIT) | (x[i] == 0))
    return found


@helper
def _is_finite(x: Data, count: int) -> bool:
    total = 0.0
    for i in range(count):
        total += abs(x[i])
    return total < math.inf


def qr(chunk: int, count: int, m: int, n: int, inner: int, qs: Data, rs: Data, matrices: Data) -> None:
    work, factors = scratch(qs), scratch(qs)
    for item in range(count):
        a, q, r = matrices + item * m * n, qs + item * m * inner, rs + item * inner * n
        for i in range(m * n):
            work[i] = a[i]
        for i in range(min(m, n)):
            corner = work + i * (n + 1)
            factors[i] = _reflector(corner, n, m - i)
            _reflect(corner, n, m - i, factors[i], corner + 1, n, 1, n - i - 1)
        for i in range(inner):
            for j in range(n):
                r[i * n + j] = work[i * n + j] if j >= i else 0.0
        _identity(q, m, inner)
        for i in range(min(m, n) - 1, -1, -1):
            _reflect(work + i * (n + 1), n, m - i, factors[i], q + i * (inner + 1), inner, 1, inner - i)


@helper
def _pair_of_eigenvalues(d: Data, e: Data, vectors: Data, n: int, i: int) -> None:
    """Diagonalises the block of rows i and i + 1. The value that is larger in size comes first."""
    a, b, c = d[i], e[i], d[i + 1]
    root = math.sqrt((a - c) * (a - c) + 4 * b * b)
    d[i] = 0.5 * (a + c + (root if a + c >= 0 else -root))
    larger, smaller = (a, c) if abs(a) > abs(c) else (c, a)
    d[i + 1] = larger / d[i] * smaller - b / d[i] * b if a + c != 0 else -d[i]
    lean = a - c + (root if a >= c else -root)
    is_steep = abs(lean) > 2 * abs(b)
    slope = -2 * b / lean if is_steep else -lean / (2 * b)
    first = 1 / math.sqrt(1 + slope * slope)
    cos, sin = (slope * first, first) if is_steep else (first, slope * first)
    if (a + c >= 0) == (a >= c):
        cos, sin = -sin, cos
    e[i] = 0.0
    _turn(vectors + i, vectors + (i + 1), n, n, cos, sin)


@helper
def _eigen_sweep(d: Data, e: Data, vectors: Data, n: int, near: int, far: int, way: int) -> None:
    """Chases a bulge from `far` to `near`. `e[i]` joins row i to row i + way."""
    g = (d[near + way] - d[near]) / (2 * e[near])
    g = d[far] - d[near] + e[near] / (g + math.copysign(math.sqrt(g * g + 1), g))
    cos, sin, moved = 1.0, 1.0, 0.0
    for step in range(abs(far - near)):
        i = far - way * (step + 1)
        b = cos * e[i]
        cos, sin, length = _rotation(g, sin * e[i])
        if step:
            e[i + way] = length
        g = d[i + way] - moved
        length = (d[i] - g) * sin + 2 * cos * b
        moved = sin * length
        d[i + way], g = g + moved, cos * length - b
        _turn(vectors + i, vectors + (i + way), n, n, cos, -sin)
    d[near], e[near] = d[near] - moved, g


def eigh(chunk: int, is_left: Integers, n: int, a: Data, d: Data, vectors: Data) -> None:
    """From the lower triangle."""
    work, e, factors = scratch(a), scratch(a), scratch(a)
    for i in range(n):
        for j in range(i + 1):
            work[i * n + j] = work[j * n + i] = a[i * n + j]
    if not _is_moderate(work, n * n):
        return
    for i in range(n - 1):
        below, rest = work + (i * (n + 1) + n), n - 1 - i
        factors[i] = _reflector(below, n, rest)
        _reflect(below, n, rest, factors[i], below + 1, n, 1, rest)
        _reflect(below, n, rest, factors[i], below + 1, 1, n, rest)
        d[i], e[i] = work[i * (n + 1)], below[0]
    d[n - 1] = work[n * n - 1]
    _identity(vectors, n, n)
    for i in range(n - 2, -1, -1):
        rest = n - 1 - i
        _reflect(work + (i * (n + 1) + n), n, rest, factors[i], vectors + (i + 1) * (n + 1), n, 1, rest)
    start, sweeps = 0, _SWEEPS * n
    while start < n:
        end = start
        while end < n - 1 and e[end] * e[end] > abs(d[end] * d[end + 1]) * _EPSILON**2:
            end += 1
        near, last, way = (end, start, -1) if abs(d[end]) < abs(d[start]) else (start, end, 1)
        start, links = end + 1, e + min(way, 0)
        while (last - near) * way > 0:
            far = near
            while (
                far != last
                and links[far] * links[far] > abs(d[far] * d[far + way]) * _EPSILON**2 + 2.0**-1022
            ):
                far += way
            if far != last:
                links[far] = 0.0
            if far == near + way:
                _pair_of_eigenvalues(d, e, vectors, n, min(near, far))
            if abs(far - near) < 2:
                near = far + way
            elif not sweeps:
                return
            else:
                sweeps -= 1
                _eigen_sweep(d, links, vectors, n, near, far, way)
    for i in range(n - 1):
        least = i
        for j in range(i + 1, n):
            least = j if d[j] < d[least] else least
        d[i], d[least] = d[least], d[i]
        _swap(vectors + i, vectors + least, n, n)
    if _is_finite(vectors, n * n):
        is_left[0] = 0


@helper
def _pair_of_singular_values(d: Data, e: Data, u: Data, vh: Data, n: int, i: int) -> None:
    """Diagonalises the block of rows i and i + 1. The values keep signs."""
    g, is_rising = e[i], abs(d[i + 1]) > abs(d[i])
    f, h = (d[i + 1], d[i]) if is_rising else (d[i], d[i + 1])
    gap, ratio = (abs(f) - abs(h)) / abs(f), g / f
    outer, inner = math.sqrt((2 - gap) * (2 - gap) + ratio * ratio), math.sqrt(gap * gap + ratio * ratio)
    growth = 0.5 * (outer + inner)
    slope = (ratio / (outer + 2 - gap) + ratio / (inner + gap)) * (1 + growth)
    length = math.sqrt(slope * slope + 4)
    right_cos, right_sin = 2 / length, slope / length
    left_cos, left_sin = (right_cos + right_sin * ratio) / growth, h / f * right_sin / growth
    if is_rising:
        left_cos, left_sin, right_cos, right_sin = right_sin, right_cos, left_sin, left_cos
    # The largest element of the block tells the sign of the larger value.
    if abs(g) > abs(f):
        sign = right_sin * left_cos * g
    else:
        sign = f * (right_sin * left_sin if is_rising else right_cos * left_cos)
    d[i], d[i + 1], e[i] = math.copysign(f * growth, sign), math.copysign(h / growth, sign * f * h), 0.0
    _turn(vh + i * n, vh + (i + 1) * n, 1, n, right_cos, right_sin)
    _turn(u + i, u + (i + 1), n, n, left_cos, left_sin)


@helper
def _turn_side(u: Data, vh: Data, n: int, is_left: bool, i: int, j: int, cos: float, sin: float) -> None:
    first, second, step = (u + i, u + j, n) if is_left else (vh + i * n, vh + j * n, 1)
    _turn(first, second, step, n, cos, sin)


@helper
def _singular_sweep(
    d: Data, e: Data, u: Data, vh: Data, n: int, start: int, end: int, way: int, shift: float
) -> None:
    """Chases a bulge from `start` to `end`. `e[i]` joins row i to row i + way."""
    f, g = (abs(d[start]) - shift) * (math.copysign(1.0, d[start]) + shift / d[start]), e[start]
    cos, sin, other_cos, other_sin = 1.0, 0.0, 1.0, 0.0
    for step in range(abs(end - start)):
        i, j = start + way * step, start + way * (step + 1)
        if shift == 0:  # with no subtraction, so that tiny values keep their digits
            cos, sin, length = _rotation(d[i] * cos, e[i])
            link = other_sin * length
            other_cos, other_sin, d[i] = _rotation(other_cos * length, d[j] * sin)
        else:
            cos, sin, link = _rotation(f, g)
            f, e[i] = cos * d[i] + sin * e[i], cos * e[i] - sin * d[i]
            other_cos, other_sin, d[i] = _rotation(f, sin * d[j])
            f, d[j] = other_cos * e[i] + other_sin * cos * d[j], other_cos * cos * d[j] - other_sin * e[i]
            if j != end:
                g, e[j] = other_sin * e[j], other_cos * e[j]
        if step:
            e[i - way] = link
        _turn_side(u, vh, n, way < 0, i, j, cos, sin)
        _turn_side(u, vh, n, way > 0, i, j, other_cos, other_sin)
    if shift == 0:
        d[end], f = d[end] * cos * other_cos, d[end] * cos * other_sin
    e[end - way] = f


@helper
def _least_of_pair(f: float, g: float, h: float) -> float:
    """The smaller singular value of [[f, g], [0, h]]."""
    total, gap = abs(f) + abs(h), abs(f) - abs(h)
    return 2 * abs(f * h) / (math.sqrt(total * total + g * g) + math.sqrt(gap * gap + g * g))


@helper
def _least_bound(d: Data, e: Data, start: int, end: int, way: int, tolerance: float) -> float:
    """About the least singular value. If a link is negligible, it clears that instead, and gives -1."""
    bound = least = abs(d[start])
    for step in range(abs(end - start)):
        i = start + way * step
        if tolerance > 0 and abs(e[i]) <= tolerance * bound:
            e[i] = 0.0
            return -1.0
        bound = abs(d[i + way]) * (bound / (bound + abs(e[i]))) if bound != 0 else 0.0
        least = min(least, bound)
    return least


def svd(chunk: int, is_left: Integers, n: int, a: Data, u: Data, d: Data, vh: Data) -> None:
    """Of a square matrix."""
    work, e, left, right = scratch(a), scratch(a), scratch(a), scratch(a)
    if not _is_moderate(a, n * n):
        return
    for i in range(n * n):
        work[i] = a[i]
    for i in range(n):
        corner, rest = work + i * (n + 1), n - 1 - i
        left[i] = _reflector(corner, n, rest + 1)
        d[i] = corner[0]
        if rest:
            _reflect(corner, n, rest + 1, left[i], corner + 1, n, 1, rest)
            right[i] = _reflector(corner + 1, 1, rest)
            _reflect(corner + 1, 1, rest, right[i], corner + (n + 1), 1, n, rest)
            e[i] = corner[1]
    _identity(u, n, n)
    _identity(vh, n, n)
    for i in range(n - 2, -1, -1):
        corner, rest = work + i * (n + 1), n - 1 - i
        _reflect(corner, n, rest + 1, left[i], u + i * (n + 1), n, 1, rest + 1)
        _reflect(corner + 1, 1, rest, right[i], vh + (i + 1) * (n + 1), 1, n, rest)
    floor = max(_TOLERANCE * _least_bound(d, e, 0, n - 1, 1, 0.0) / math.sqrt(n), 2.0**-1000)
    last, old_first, old_last, way, sweeps = n - 1, -2, -2, 1, _SWEEPS * n
    while last > 0:
        first, largest = last, abs(d[last])
        while first > 0 and abs(e[first - 1]) > floor:
            first -= 1
            largest = max(largest, abs(d[first]), abs(e[first]))
        if first > 0:
            e[first - 1] = 0.0
        if first == last - 1:
            _pair_of_singular_values(d, e, u, vh, n, first)
        if last - first < 2:
            last = first - 1
            continue
        if first > old_last or last < old_first:
            way = 1 if abs(d[first]) >= abs(d[last]) else -1
        start, end = (first, last) if way > 0 else (last, first)
        links = e + min(way, 0)
        if abs(links[end - way]) <= _TOLERANCE * abs(d[end]):
            links[end - way] = 0.0
            continue
        least, sweeps = _least_bound(d, links, start, end, way, _TOLERANCE), sweeps - 1
        if sweeps < 0:
            return
        if least >= 0:
            old_first, old_last, shift = first, last, 0.0
            if n * _TOLERANCE * (least / largest) > _EPSILON:
                shift = _least_of_pair(d[end - way], links[end - way], d[end])
            is_felt = shift * shift >= _EPSILON * d[start] * d[start]
            _singular_sweep(d, links, u, vh, n, start, end, way, shift if is_felt else 0.0)
    for i in range(n):
        for j in range(n if d[i] < 0 else 0):
            vh[i * n + j] = -vh[i * n + j]
        d[i] = abs(d[i])
    for i in range(n - 1, 0, -1):
        lowest = 0
        for j in range(1, i + 1):
            lowest = j if d[j] <= d[lowest] else lowest
        d[i], d[lowest] = d[lowest], d[i]
        _swap(u + i, u + lowest, n, n)
        _swap(vh + i * n, vh + lowest * n, 1, n)
    if _is_finite(u, n * n) and _is_finite(vh, n * n) and _is_finite(d, n):
        is_left[0] = 0
