import copy
import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import autotape as at
from autotape.core.tensor import Spec
from autotape.graph.tracer import Tracer
from autotape.random import Generator
from autotape.random.words import search, within

pytestmark = pytest.mark.filterwarnings("error")
N = 50_000
UNLIKELY = 1e-3

CONTINUOUS = [
    ("random", (), stats.uniform()),
    ("uniform", (-2, 3), stats.uniform(-2, 5)),
    ("standard_normal", (), stats.norm()),
    ("normal", (1, 3), stats.norm(1, 3)),
    ("lognormal", (1, 0.5), stats.lognorm(0.5, scale=np.e)),
    ("exponential", (2,), stats.expon(scale=2)),
    ("laplace", (1, 2), stats.laplace(1, 2)),
    ("gumbel", (1, 2), stats.gumbel_r(1, 2)),
]
DRAWS = {
    name: lambda rng, name=name, args=args: getattr(rng, name)(*args, (2, 3)) for name, args, _ in CONTINUOUS
}
DRAWS |= {
    "normal32": lambda rng: rng.standard_normal(5, np.float32),
    "integers": lambda rng: rng.integers(-5, 1000, 7),
    "permutation": lambda rng: rng.permutation(np.arange(9.0)),
    "choice": lambda rng: rng.choice(50, 6),
    "weighted": lambda rng: rng.choice(3, 20, p=[0.2, 0.3, 0.5]),
    "distinct": lambda rng: rng.choice(10, 6, replace=False, p=np.full(10, 0.1)),
}


def assert_frequencies(draws, probabilities):
    counts = np.bincount(np.asarray(draws), minlength=len(probabilities))
    assert stats.chisquare(counts, np.multiply(probabilities, len(draws))).pvalue > UNLIKELY


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(("name", "args", "law"), CONTINUOUS, ids=[case[0] for case in CONTINUOUS])
def test_draws_follow_their_distribution(name, args, law, dtype):
    x = getattr(Generator(0), name)(*args, N, dtype=dtype).numpy()
    assert (x.shape, x.dtype) == ((N,), dtype)
    assert stats.kstest(x, law.cdf).pvalue > UNLIKELY
    assert stats.binomtest(np.sum(x > law.ppf(0.999)), N, 0.001).pvalue > UNLIKELY
    assert stats.spearmanr(x[1:], x[:-1]).pvalue > UNLIKELY


def test_extreme_words_give_finite_numbers_in_range(monkeypatch):
    monkeypatch.setattr(Generator, "_bits", lambda self, shape: at.tensor([0, 2**64 - 1], np.uint64))
    for dtype in (np.float32, np.float64):
        assert Generator().random(2, dtype).tolist() == [0, np.nextafter(dtype(1), dtype(0))]
        for name, args, _ in CONTINUOUS:
            assert at.isfinite(getattr(Generator(), name)(*args, 2, dtype=dtype)).all()
    assert Generator().integers(-3, 4, 2).tolist() == [-3, 3]


@pytest.mark.parametrize("draw", DRAWS.values(), ids=DRAWS)
def test_a_seed_fixes_the_stream_and_draws_advance_it(draw):
    rng = Generator(1)
    first = draw(rng)
    assert np.array_equal(first, draw(Generator(1)))
    assert not np.array_equal(first, draw(rng))
    assert not np.array_equal(first, draw(Generator(2)))


@pytest.mark.parametrize("draw", DRAWS.values(), ids=DRAWS)
def test_a_compiled_draw_continues_the_stream(draw):
    compiled, rng, twin = at.function(draw), Generator(1), Generator(1)
    for _ in range(2):
        eager = draw(twin).numpy()
        assert_allclose(compiled(rng), eager, rtol=1e-5 if eager.dtype == np.float32 else 1e-12)
    assert rng.random().item() == twin.random().item()


def test_parameters_may_be_traced():
    rng, tracer = Generator(1), Tracer("draws")
    with tracer.running():
        x, n = (tracer.new_tensor(Spec((3,), np.dtype(dtype))) for dtype in (np.float32, np.int32))
        draws = [rng.normal(x, x), rng.uniform(x, x), rng.integers(n), rng.choice(x, 2, p=x)]
    assert [(d.shape, d.dtype) for d in draws] == [((3,), "f4"), ((3,), "f4"), ((3,), "i8"), ((2,), "f4")]


def test_seeds_of_every_kind():
    assert Generator().random() != Generator().random()
    for seed in (np.int32(5), at.tensor(5), np.random.SeedSequence(5)):
        assert Generator(seed).random() == Generator(5).random()
    assert len({Generator(seed).random().item() for seed in (0, 2**64, [0, 1, 2])}) == 3
    assert Generator(np.random.default_rng(0)).random() == Generator(np.random.default_rng(0)).random()
    for seed, kind in ((-1, ValueError), (1.5, TypeError), ("a", TypeError)):
        with pytest.raises(kind, match="non-negative integer"):
            Generator(seed)


def test_neighbouring_seeds_and_children_are_independent():
    parent = Generator(0)
    streams = [rng.random(N).numpy() for rng in (Generator(1), *parent.spawn(2), *parent.spawn(1), parent)]
    assert np.abs(np.corrcoef(streams) - np.eye(5)).max() < 4 / N**0.5
    assert np.unique(streams).size == 5 * N


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda rng: pickle.loads(pickle.dumps(rng))])
def test_a_copy_continues_the_stream_on_its_own(clone):
    rng = Generator(3)
    rng.random(5)
    twin = clone(rng)
    assert rng.random(4).tolist() == twin.random(4).tolist()


def test_threads_share_out_one_stream():
    rng = Generator(0)
    with ThreadPoolExecutor(4) as pool:
        parts = list(pool.map(lambda _: rng.random(600).numpy(), range(1000)))
    assert_array_equal(np.sort(parts, axis=None), np.sort(Generator(0).random(600_000).numpy()))


def test_shapes_and_dtypes():
    rng, row = Generator(0), np.ones(3, np.float32)
    assert rng.normal().shape == rng.integers(3).shape == rng.choice(3).shape == ()
    assert rng.random((2, 0)).shape == (2, 0)
    assert rng.choice(0, 0).shape == rng.permutation(0).shape == (0,)
    assert rng.normal(row, 2.0).dtype == np.float32
    assert rng.normal(row, np.float64(2)).dtype == rng.normal([1, 2]).dtype == np.float64
    assert np.unique(rng.normal(row, [[1], [1]]).numpy()).size == 6
    out = np.zeros(3)
    assert Generator(0).random(out=out) is out
    assert out.tolist() == Generator(0).random(3).tolist()


def test_parameters_get_reparameterised_gradients():
    a, b = at.Variable([1.0, 2.0]), at.Variable(3.0)
    with at.GradientTape(persistent=True) as tape:
        normal, uniform = Generator(0).normal(a, b, (4, 2)), Generator(0).uniform(a, b)
        picked = Generator(0).choice(a, 9)
    to_a, to_b = tape.gradient(normal, (a, b))
    assert to_a.tolist() == [4, 4]
    assert_allclose(to_b, Generator(0).standard_normal((4, 2)).sum())
    to_a, to_b = tape.gradient(uniform, (a, b))
    assert_allclose(to_a, 1 - Generator(0).random(2))
    assert_allclose(to_b, Generator(0).random(2).sum())
    assert tape.gradient(picked, a).tolist() == [picked.tolist().count(x) for x in (1, 2)]


def test_integers_are_uniform_within_their_bounds():
    rng = Generator(0)
    assert_frequencies(rng.integers(-3, 4, N) + 3, [1 / 7] * 7)
    assert_frequencies(rng.integers(2, size=N, endpoint=True), [1 / 3] * 3)
    columns = rng.integers([0, 10], at.tensor([2, 13]), (200, 2)).numpy().T
    assert [set(column) for column in columns] == [{0, 1}, {10, 11, 12}]
    assert set(rng.integers(2, size=50, dtype=bool).tolist()) == {False, True}
    # One word, scaled or taken modulo this span, would favour a third of the values two to one.
    huge = rng.integers(3 * 2**62, size=N, dtype=np.uint64).numpy()
    for third in (huge % 3, huge >> 62):
        assert_frequencies(third.astype(int), [1 / 3] * 3)


@pytest.mark.parametrize("dtype", [np.int8, np.uint8, np.int32, np.int64, np.uint64])
def test_integers_cover_a_whole_dtype(dtype):
    info = np.iinfo(dtype)
    x = Generator(0).integers(info.min, info.max + 1, 4000, dtype)
    assert x.dtype == dtype
    assert_frequencies([(value - info.min) >> (info.bits - 2) for value in x.tolist()], [0.25] * 4)


def test_integers_scale_two_words_exactly():
    a, b, span = np.random.default_rng(0).integers(1, 2**64, (3, 200), np.uint64)
    exact = [((int(x) << 64 | int(y)) * int(s)) >> 128 for x, y, s in zip(a, b, span, strict=True)]
    assert within(a, b, np.uint64(0), span)[0].tolist() == exact


def test_every_permutation_is_equally_likely():
    rng = Generator(0)
    orders, which = np.unique([rng.permutation(3).tolist() for _ in range(1200)], axis=0, return_inverse=True)
    assert_array_equal(np.sort(orders), [[0, 1, 2]] * 6)
    assert_frequencies(which.ravel(), [1 / 6] * 6)


def test_permutation_and_choice_follow_an_axis():
    x = np.arange(24).reshape(3, 8)
    assert_array_equal(Generator(0).permutation(x, axis=1), x[:, Generator(0).permutation(8).numpy()])
    assert_array_equal(Generator(0).choice(x, (2, 5), axis=1), x[:, Generator(0).choice(8, (2, 5)).numpy()])


def test_choice_follows_its_probabilities():
    rng = Generator(0)
    assert_frequencies(rng.choice(5, N), [0.2] * 5)
    picked = rng.choice(7, N, p=[0, 0.1, 0, 0.6, 0, 0.3, 0]).numpy()
    assert set(picked) == {1, 3, 5}
    assert_frequencies(picked // 2, [0.1, 0.6, 0.3])
    assert rng.choice(1, 2, p=[1]).tolist() == [0, 0]
    assert search(at.tensor([0, 0.5, 0.5, 0, 0]), at.tensor([0.0, 1.0])).tolist() == [1, 2]


def test_choice_without_replacement():
    rng, p = Generator(0), [0.5, 0.3, 0.2, 0]
    assert sorted(rng.choice(6, (2, 3), replace=False).ravel().tolist()) == list(range(6))
    pairs = [(i, j) for i in range(3) for j in range(3) if i != j]
    drawn = [pairs.index(tuple(rng.choice(4, 2, replace=False, p=p).tolist())) for _ in range(1500)]
    assert_frequencies(drawn, [p[i] * p[j] / (1 - p[i]) for i, j in pairs])


@pytest.mark.parametrize(
    ("draw", "kind", "message"),
    [
        (lambda rng: rng.random(-1), ValueError, "negative"),
        (lambda rng: rng.random(2.0), TypeError, "integer"),
        (lambda rng: rng.random(2, int), TypeError, "float32 or float64"),
        (lambda rng: rng.random(2, out=np.zeros(3)), ValueError, "does not match"),
        (lambda rng: rng.normal(0, at.tensor([1, -1])), ValueError, "negative"),
        (lambda rng: rng.normal(1j), TypeError, "real"),
        (lambda rng: rng.normal(np.zeros((2, 3)), size=3), ValueError, "broadcast"),
        (lambda rng: rng.uniform(1, 0), ValueError, "low <= high"),
        (lambda rng: rng.uniform(0, np.inf), ValueError, "finite"),
        (lambda rng: rng.integers(3, 3), ValueError, "empty"),
        (lambda rng: rng.integers([1, 2], [3, 4, 5]), ValueError, "broadcast"),
        (lambda rng: rng.integers(257, dtype=np.uint8), ValueError, "range of uint8"),
        (lambda rng: rng.integers(2.5), TypeError, "integers"),
        (lambda rng: rng.integers(2, dtype=float), TypeError, "float64"),
        (lambda rng: rng.permutation(2.5), TypeError, "integer"),
        (lambda rng: rng.permutation(-1), ValueError, "-1 items"),
        (lambda rng: rng.choice(0), ValueError, "empty"),
        (lambda rng: rng.choice(2, 3, replace=False), ValueError, "3 of 2"),
        (lambda rng: rng.choice(2, p=[1.0]), ValueError, "shape"),
        (lambda rng: rng.choice(2, p=[1, 1]), ValueError, "sum to 1"),
        (lambda rng: rng.choice(2, p=[2, -1]), ValueError, "negative"),
        (lambda rng: rng.choice(2, 2, replace=False, p=[1, 0]), ValueError, "above zero"),
    ],
)
def test_bad_arguments_leave_the_stream_alone(draw, kind, message):
    rng = Generator(0)
    with pytest.raises(kind, match=message) as caught:
        draw(rng)
    assert isinstance(caught.value, at.AutotapeError)
    assert rng.random() == Generator(0).random()


@pytest.mark.parametrize("axis", [0, 1, -1, None])
def test_argsort_is_numpys_stable_sort(axis):
    x = np.random.default_rng(0).choice([0.0, 1.0, np.nan], (40, 30))
    result = np.argsort(at.tensor(x), axis)
    assert isinstance(result, at.Tensor)
    assert_array_equal(result, np.argsort(x, axis, kind="stable"))
    assert at.argsort(2.0).tolist() == [0]
