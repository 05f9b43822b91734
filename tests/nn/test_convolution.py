"""Convolution and pooling against loops in NumPy. On small whole numbers, convolution must match exactly."""

import functools
import os
import platform
import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from kernel_support import posing
from network_support import (
    FLOATS,
    MODES,
    assert_any_thread_count,
    assert_backward_sees_what_forward_saw,
    assert_rounded,
    normal,
    value_and_gradients,
)

import autotape as at
from autotape import nn
from autotape.kernels.codegen.host import DEPTH
from autotape.kernels.library import winograd
from autotape.testing import check_op

NONE = ((0, 0), (0, 0))


def whole(*shape, dtype="f8", seed=0):
    return np.random.default_rng([seed, *shape]).integers(-3, 4, shape).astype(dtype)


def places(sides, taps, stride, dilation):
    """For each tap, the index of the pixels that it meets."""
    rows, columns = (
        np.arange(0, side - (count - 1) * gap, step) + gap * np.arange(count)[:, None]
        for side, count, step, gap in zip(sides, taps, stride, dilation, strict=True)
    )
    return {(i, j): (slice(None), y[:, None], x) for i, y in enumerate(rows) for j, x in enumerate(columns)}


def cropped(images, padding):
    (top, bottom), (left, right) = padding
    return images[:, top : images.shape[1] - bottom, left : images.shape[2] - right]


def plain_convolution(x, w, stride=(1, 1), padding=NONE, dilation=(1, 1), groups=1):
    """An upstream gradient, the value, and the gradients of `x` and `w`."""
    padded = np.pad(x, [(0, 0), *padding, (0, 0)])
    taps = places(padded.shape[1:3], w.shape[:2], stride, dilation)
    g = whole(*padded[taps[0, 0]].shape[:3], w.shape[3], dtype=x.dtype, seed=1)
    y, dx, dw = np.zeros_like(g), np.zeros_like(padded), np.zeros_like(w)
    for group in range(groups):
        ins, outs = (slice(group * n, (group + 1) * n) for n in (w.shape[2], w.shape[3] // groups))
        for tap, place in taps.items():
            seen = padded[..., ins][place]
            y[..., outs] += seen @ w[tap][:, outs]
            dx[..., ins][place] += g[..., outs] @ w[tap][:, outs].T
            dw[tap][:, outs] = np.tensordot(seen, g[..., outs], [(0, 1, 2)] * 2)
    return g, y, cropped(dx, padding), dw


def assert_equal(found, expected):
    for position, (ours, exact) in enumerate(zip(found, expected, strict=True)):
        np.testing.assert_array_equal(ours, exact, strict=True, err_msg=f"result {position}")


def assert_convolves(images, filters, dtype, compiled=False, **options):
    x, w = whole(*images, dtype=dtype), whole(*filters, dtype=dtype)
    g, *expected = plain_convolution(x, w, **options)
    f = functools.partial(nn.conv2d, **options)
    assert_equal(value_and_gradients(f, g, x, w, compiled=compiled), expected)


def pairs(low, high):
    return st.tuples(*[st.integers(low, high)] * 2)


@st.composite
def layers(draw):
    taps, stride, dilation = draw(pairs(1, 4)), draw(pairs(1, 4)), draw(pairs(1, 3))
    padding, groups = (draw(pairs(0, 4)), draw(pairs(0, 4))), draw(st.sampled_from([1, 1, 2, 3]))
    inputs, outputs = (draw(st.sampled_from([1, 2, 3, 7, 17, 37])) for _ in range(2))
    sides = [
        max((count - 1) * gap + 1 - sum(pair), 1) + draw(st.integers(0, 7))
        for count, gap, pair in zip(taps, dilation, padding, strict=True)
    ]
    options = {"stride": stride, "padding": padding, "dilation": dilation, "groups": groups}
    return (draw(st.integers(1, 3)), *sides, inputs * groups), (*taps, inputs, outputs * groups), options


@FLOATS
@given(layers())
def test_any_convolution(dtype, layer):
    images, filters, options = layer
    assert_convolves(images, filters, dtype, **options)


CASES = {
    "one channel": ((5, 28, 28, 1), (3, 3, 1, 16), {"padding": ((1, 1), (1, 1))}),
    "awkward": ((3, 11, 13, 19), (3, 2, 19, 67), {"stride": (2, 3), "padding": ((2, 0), (1, 3))}),
    "grouped": ((2, 9, 9, 15), (2, 3, 5, 21), {"groups": 3, "dilation": (3, 2), "stride": (2, 2)}),
    "depthwise": ((4, 23, 21, 19), (3, 3, 1, 19), {"groups": 19, "padding": ((1, 1), (1, 1))}),
    "two a group": ((4, 23, 21, 18), (2, 2, 2, 18), {"groups": 9, "stride": (2, 1), "dilation": (1, 2)}),
    "wide depthwise": ((2, 9, 10, 3), (8, 8, 1, 6), {"groups": 3}),
    "long run of inputs": ((1, 3, 5, DEPTH + 3), (2, 3, DEPTH + 3, 5), {}),
    "long run of outputs": ((1, 3, 4, 3), (2, 2, 3, 2 * DEPTH + 5), {}),
    "long run of pixels": ((2, 2, 4 * DEPTH + 9, 2), (1, 3, 2, 3), {"stride": (1, 2)}),
    "empty batch": ((0, 5, 5, 3), (3, 3, 3, 4), {"padding": ((1, 1), (0, 1))}),
    "empty depthwise": ((0, 5, 5, 3), (3, 3, 1, 3), {"groups": 3}),
}


@FLOATS
@MODES
@pytest.mark.parametrize("case", CASES)
def test_chosen_convolutions(case, compiled, dtype):
    images, filters, options = CASES[case]
    assert_convolves(images, filters, dtype, compiled, **options)


@FLOATS
@given(layers())
def test_a_transpose_is_the_gradient_of_a_convolution(dtype, layer):
    images, filters, options = layer
    x, w, groups = whole(*images, dtype=dtype), whole(*filters, dtype=dtype), options["groups"]
    g, y, dx, dw = plain_convolution(x, w, **options)
    left_over = [
        (side + sum(pair) - (count - 1) * gap - 1) % step
        for side, count, step, pair, gap in zip(
            images[1:3], filters[:2], options["stride"], options["padding"], options["dilation"], strict=True
        )
    ]

    def turned(w):
        return np.concatenate([part.swapaxes(2, 3) for part in np.split(w, groups, 3)], 3)

    f = functools.partial(nn.conv_transpose2d, output_padding=left_over, **options)
    assert_equal(value_and_gradients(f, x, g, turned(w)), [dx, y, turned(dw)])


@MODES
def test_one_dimension(compiled):
    x, w, options = whole(3, 20, 6), whole(4, 3, 10), {"stride": 3, "padding": (2, 1), "dilation": 2}
    g, y, dx, dw = plain_convolution(x[:, None], w[None], (1, 3), ((0, 0), (2, 1)), (1, 2), 2)
    f = functools.partial(nn.conv1d, groups=2, **options)
    assert_equal(value_and_gradients(f, g[:, 0], x, w, compiled=compiled), [y[:, 0], dx[:, 0], dw[0]])
    turned = np.concatenate([w[..., :5].mT, w[..., 5:].mT], 2)
    f = functools.partial(nn.conv_transpose1d, groups=2, output_padding=1, **options)
    assert_equal(value_and_gradients(f, x, g[:, 0], turned, compiled=compiled)[:2], [dx[:, 0], y[:, 0]])


@pytest.mark.parametrize(
    ("taps", "stride", "padding"), [(3, 1, (1, 1)), (4, 1, (1, 2)), (3, 2, (0, 1)), (2, 3, (0, 0))]
)
def test_same_padding(taps, stride, padding):
    x, w = whole(2, 6, 12, 3), whole(taps, taps, 3, 5)
    g, y, dx, _ = plain_convolution(x, w, (stride, stride), (padding, padding))
    assert_equal([nn.conv2d(x, w, stride, "same"), nn.conv_transpose2d(g, w.mT, stride, "same")], [y, dx])


@MODES
def test_strided_operands(compiled):
    x, w = whole(3, 2, 14, 6).transpose(1, 3, 2, 0)[:, ::-1, ::2], np.asfortranarray(whole(2, 3, 3, 5))
    g, *expected = plain_convolution(x, w)
    assert_equal(value_and_gradients(nn.conv2d, np.asfortranarray(g), x, w, compiled=compiled), expected)


@pytest.mark.parametrize(
    ("images", "filters", "result"),
    [("u1", "f4", "f4"), ("f4", "f8", "f8"), ("f2", "f2", "f2"), ("i8", "i8", "f8")],
)
def test_dtypes_promote(images, filters, result):
    x, w = abs(whole(1, 4, 4, 2)), whole(2, 2, 2, 3)
    expected = plain_convolution(x, w)[1].astype(result)
    assert_equal([nn.conv2d(x.astype(images), w.astype(filters))], [expected])


@pytest.mark.parametrize(
    ("f", "images", "filters"),
    [
        (nn.conv2d, (2, 5, 5, 3), (2, 2, 3, 4)),
        (nn.conv1d, (2, 5, 3), (2, 3, 4)),
        (nn.conv_transpose1d, (2, 5, 3), (2, 3, 4)),
        (functools.partial(nn.conv1d, groups=4), (2, 5, 4), (2, 1, 4)),
        (functools.partial(nn.conv2d, groups=8), (4, 32, 32, 8), (2, 1, 1, 8)),
    ],
)
def test_operands_may_be_overwritten_before_the_backward_pass(f, images, filters):
    assert_backward_sees_what_forward_saw(f, whole(*images), whole(*filters))
    assert_backward_sees_what_forward_saw(lambda w, x: f(x, w), whole(*filters), whole(*images))


@MODES
def test_any_thread_count(compiled):
    x, w, g = (normal(*shape, dtype="f4") for shape in [(9, 20, 20, 13), (3, 3, 13, 35), (9, 18, 18, 35)])
    assert_any_thread_count(lambda: value_and_gradients(nn.conv2d, g, x, w, compiled=compiled))


@pytest.mark.skipif(platform.machine() != "x86_64", reason="these are x86 processors")
@pytest.mark.parametrize(
    ("environment", "prelude"),
    [
        ({"NUMBA_CPU_NAME": "x86-64", "NUMBA_CPU_FEATURES": "+sse2"}, ""),
        ({}, posing(32, 16)),
        ({}, posing(64, 32)),
        ({}, posing(16, 32)),
    ],
    ids=["SSE2", "widths of AVX2", "widths of AVX-512", "widths of NEON"],
)
@pytest.mark.slow
def test_other_processors(environment, prelude):
    code = f"""
{prelude}
from test_convolution import CASES, assert_convolves
for images, filters, options in CASES.values():
    if options.get("groups", 1) <= 3:
        assert_convolves(images, filters, "f4", **options)
"""
    environment = {**os.environ, **environment, "PYTHONPATH": os.pathsep.join(sys.path)}
    result = subprocess.run([sys.executable, "-c", code], env=environment, capture_output=True, timeout=600)
    assert result.returncode == 0, result.stderr.decode()


def plain_pooling(kind, x, size, stride, padding):
    """An upstream gradient, the value and the gradient. NaN marks the padding."""
    padded = np.pad(x.astype(float), [(0, 0), *padding, (0, 0)], constant_values=np.nan)
    taps = places(padded.shape[1:3], size, stride, (1, 1)).values()
    windows = np.stack([padded[place] for place in taps])
    y = (np.nanmax if kind == "max" else np.nanmean)(windows, 0)
    counted = windows == y if kind == "max" else ~np.isnan(windows)
    g, dx = whole(*y.shape, dtype=x.dtype, seed=1), np.zeros_like(padded)
    for place, share in zip(taps, counted / counted.sum(0), strict=True):
        dx[place] += g * share
    return g, y, cropped(dx, padding)


def assert_pools(kind, x, compiled=False, **options):
    g, *expected = plain_pooling(kind, x, **options)
    f = functools.partial(getattr(nn, f"{kind}_pool2d"), **options)
    assert_rounded(value_and_gradients(f, g, x, compiled=compiled), expected, x.dtype, ulps=4)


KINDS = pytest.mark.parametrize("kind", ["max", "avg"])


@KINDS
@given(st.data(), pairs(1, 3), pairs(3, 8), st.sampled_from(["f4", "f8"]), st.integers(0, 2))
def test_any_pooling(kind, data, size, sides, dtype, batch):
    stride = data.draw(st.just(size) | pairs(1, 4))
    padding = data.draw(st.just(NONE) | st.tuples(*[pairs(0, count - 1) for count in size]))
    assert_pools(kind, whole(batch, *sides, 3, dtype=dtype), size=size, stride=stride, padding=padding)


@KINDS
@MODES
@pytest.mark.parametrize(
    ("size", "padding", "dtype"), [((2, 2), NONE, "f4"), ((3, 2), ((1, 1), (0, 1)), "f8")]
)
def test_pooling_of_large_images(kind, compiled, size, padding, dtype):
    x = whole(5, 21, 18, 19, dtype=dtype)
    assert_pools(kind, x, compiled, size=size, stride=(2, 2), padding=padding)


@KINDS
@pytest.mark.parametrize("dtype", ["f8", "i1"])
def test_pooling_in_one_dimension(kind, dtype):
    x = (whole(2, 8, 3) * 20 - 60).astype(dtype)
    y = plain_pooling(kind, x[:, None], (1, 3), (1, 2), ((0, 0), (0, 1)))[1][:, 0]
    found = getattr(nn, f"{kind}_pool1d")(x, 3, 2, "same")
    assert_equal([found], [y.astype(dtype) if kind == "max" else y])


@pytest.mark.parametrize(
    ("f", "shapes"),
    [
        (lambda x, w: nn.conv2d(x, w, (2, 1), 1, (1, 2)), [(2, 4, 3, 2), (2, 2, 2, 3)]),
        (lambda x, w: nn.conv1d(x, w, groups=3), [(2, 4, 3), (2, 1, 6)]),
        (lambda x, w: nn.conv_transpose2d(x, w, 2, "same", groups=2), [(1, 2, 3, 4), (3, 2, 2, 2)]),
        (lambda x: nn.max_pool2d(x, 3, 2, "same"), [(1, 4, 5, 2)]),
        (lambda x: nn.avg_pool2d(x, 2), [(1, 4, 5, 2)]),
    ],
    ids=["convolution", "depthwise", "transpose", "max pooling", "average pooling"],
)
def test_every_transform(f, shapes):
    check_op(f, st.just(tuple(normal(*shape) for shape in shapes)), max_examples=2)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x, w: nn.conv2d(x, w[:, :, :2]), r"\(3, 3, 2, 6\).* 4 channels.* take 2"),
        (lambda x, w: nn.conv2d(x, w[:, :, :1], groups=4), "divide the 6 output"),
        (lambda x, w: nn.conv2d(x, w, stride=0), r"\(3, 3, 4, 6\): stride"),
        (lambda x, w: nn.conv2d(x, w, stride=(1, 1, 1)), "stride"),
        (lambda x, w: nn.conv2d(x, w, dilation=3), "larger than the padded input"),
        (lambda x, w: nn.conv2d(x, w[0]), r"\(3, 4, 6\)"),
        (lambda x, w: nn.conv1d(x, w[0]), r"\(batch, length, channels\)"),
        (lambda x, w: nn.conv_transpose2d(x, w.mT), "4 channels.* take 6"),
        (lambda x, w: nn.conv_transpose2d(x, w, 2, output_padding=2), "below the stride"),
        (lambda x, w: nn.max_pool2d(x, 6), "size 6 must fit"),
        (lambda x, w: nn.avg_pool2d(x, 2, padding=2), "exceed the padding"),
    ],
)
def test_errors_name_the_shapes(call, message):
    with pytest.raises(ValueError, match=message) as caught:
        call(whole(2, 5, 5, 4), whole(3, 3, 4, 6))
    assert isinstance(caught.value, at.AutotapeError)
    assert "(2, 5, 5, 4)" in str(caught.value)


def test_sums_do_not_overflow_in_float16():
    x = np.full((1, 4, 4, 1), 30000, "f2")
    assert_equal([nn.avg_pool2d(x, 3, 1, "same")], [x])


def test_groups_may_be_a_numpy_integer():
    x, w = whole(2, 5, 5, 4), whole(3, 3, 2, 6)
    assert_equal([nn.conv2d(x, w, groups=np.int64(2))], [plain_convolution(x, w, groups=2)[1]])


@pytest.mark.parametrize("f", [nn.conv2d, nn.conv_transpose2d])
def test_an_empty_side_is_refused(f):
    with pytest.raises(ValueError, match=r"no empty side.*\(2, 0, 5, 4\)"):
        f(whole(2, 0, 5, 4), whole(3, 3, 4, 6), padding="same")


@pytest.mark.skipif(np.dtype(np.longdouble).itemsize == 8, reason="long double is float64 here")
def test_long_double_is_refused():
    with pytest.raises(TypeError, match="Cast both to float64"):
        nn.conv1d(whole(2, 5, 4, dtype=np.longdouble), whole(3, 4, 6))


@pytest.mark.parametrize("padding", ["full", -1, (1, 2, 3), ((1, 2, 3), 1)])
def test_bad_padding(padding):
    with pytest.raises(ValueError, match="padding must be"):
        nn.conv2d(whole(2, 5, 5, 4), whole(3, 3, 4, 6), padding=padding)


SAME, FEWEST = {"padding": ((1, 1), (1, 1))}, winograd.LEAST_CHANNELS
WINOGRAD = {
    "the fewest": ((winograd.LEAST_TILES, 2, 2, FEWEST), FEWEST, SAME, True),
    "too few tiles": ((winograd.LEAST_TILES - 1, 2, 2, FEWEST), FEWEST, SAME, False),
    "too few inputs": ((2, 8, 8, FEWEST - 1), FEWEST, SAME, False),
    "too few outputs": ((2, 8, 8, FEWEST), FEWEST - 1, SAME, False),
    "strided": ((8, 8, 8, FEWEST), FEWEST, {"stride": (1, 2), **SAME}, False),
    "odd and ragged": ((3, 9, 11, 19), 37, {}, True),
    "far padding": ((3, 5, 6, 32), 16, {"padding": ((3, 0), (2, 4))}, True),
    "several blocks and parts": ((5, 13, 14, 130), 70, SAME, True),
    "several parts of a sum": ((7, 13, 14, 16), 32, SAME, True),
}


@pytest.mark.parametrize(("compiled", "dtype"), [(False, "float32"), (True, "float64")])
@pytest.mark.parametrize("case", WINOGRAD)
def test_winograd(case, compiled, dtype, monkeypatch):
    (images, outputs, options, is_used), verdicts, suits = WINOGRAD[case], set(), winograd.suits
    monkeypatch.setattr(winograd, "suits", lambda layer: verdicts.add(suits(layer)) or suits(layer))
    assert_convolves(images, (3, 3, images[3], outputs), dtype, compiled, **options)
    assert verdicts == {is_used}


def test_winograd_keeps_each_pixel_to_its_window():
    x, w = np.zeros((2, 10, 10, 16), "f"), np.random.default_rng(0).normal(size=(3, 3, 16, 16)).astype("f")
    x[0, 4, 5], x[1, 3, 8] = 1e30, np.nan
    reached = np.zeros((2, 10, 10), bool)
    reached[0, 3:6, 4:7] = reached[1, 2:5, 7:] = True
    np.testing.assert_array_equal(nn.conv2d(x, w, padding="same").numpy().any(-1), reached)


@pytest.mark.parametrize("channels", [16, 19, 80])
@pytest.mark.parametrize("case", ["infinite", "huge", "outlier", "masked", "tiny tap"])
def test_winograd_gives_way_where_its_terms_would_not_cancel(case, channels, monkeypatch):
    rng = np.random.default_rng(0)
    x, g = rng.uniform(1, 2, (2, 3, 8, 8, channels)).astype("f")
    w = rng.uniform(1e-4, 2e-4, (3, 3, channels, channels)).astype("f")
    x[1, 3, 4:6, -1] = {"infinite": -np.inf, "huge": 2e38}.get(case, 1e9)
    if case == "masked":
        w[1, 1:] = w[2] = 0
    if case == "tiny tap":
        w[0, 1] *= 2.0**-26
        x[1, 3, 5, -1] = 1
    if case != "infinite":
        g[:] = 0
        g[1, 2, 4] = 0.25
    f = functools.partial(nn.conv2d, padding=1)
    found = value_and_gradients(f, g, x, w)
    monkeypatch.setattr(winograd, "suits", lambda layer: False)
    for ours, direct in zip(found, value_and_gradients(f, g, x, w), strict=True):
        np.testing.assert_allclose(ours, direct, rtol=1e-5)
