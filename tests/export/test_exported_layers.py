"""Each layer, and whole networks, at other sizes than those that were traced."""

import itertools

import numpy as np
import pytest
from export_support import Exported, normal

import autotape as at
from autotape import nn

SIZES = {
    0: [(2,), (1,), (5,)],
    1: [(2, 9), (1, 6), (3, 13)],
    2: [(2, 9, 8), (1, 6, 11), (3, 12, 7)],
    3: [(2, 5, 6, 7), (1, 4, 7, 5), (3, 6, 4, 4)],
}


def trained(module):
    """With weights that differ from their plain first values."""
    rng = np.random.default_rng(0)
    for v in module.variables:
        if v.dtype.kind == "f":
            v.assign(
                (v.numpy() * rng.uniform(0.7, 1.3, v.shape) + rng.uniform(0, 0.02, v.shape)).astype(v.dtype)
            )
    return module.eval()


# The layer for four channels, the number of its spatial axes, and the operator that it becomes in float32.
LAYERS = {
    "Linear": (lambda **o: nn.Linear(4, 3, 0, **o), 1, "MatMul"),
    "Conv1d": (lambda **o: nn.Conv1d(4, 3, 3, rng=0, padding=1, **o), 1, "Conv"),
    "Conv2d": (lambda **o: nn.Conv2d(4, 6, (3, 2), rng=0, dilation=2, groups=2, **o), 2, "Conv"),
    "Conv2d-same": (lambda **o: nn.Conv2d(4, 3, 3, rng=0, stride=2, padding="same", **o), 2, "Conv"),
    "Conv2d-skips": (
        lambda **o: nn.Conv2d(4, 3, (1, 2), rng=0, stride=(2, 3), padding="same", **o),
        2,
        "Conv",
    ),
    "Conv2d-depthwise": (lambda **o: nn.Conv2d(4, 4, 3, rng=0, groups=4, padding=1, **o), 2, "Conv"),
    "Conv3d": (lambda **o: nn.Conv3d(4, 3, 2, rng=0, padding=1, stride=2, **o), 3, "Conv"),
    "ConvTranspose2d": (
        lambda **o: nn.ConvTranspose2d(4, 6, 3, rng=0, stride=2, padding=1, output_padding=1, groups=2, **o),
        2,
        "ConvTranspose",
    ),
    "ConvTranspose2d-same": (
        lambda **o: nn.ConvTranspose2d(4, 2, (2, 4), rng=0, stride=3, padding="same", **o),
        2,
        "ConvTranspose",
    ),
    "MaxPool1d": (lambda **o: nn.MaxPool1d(2), 1, "MaxPool"),
    "MaxPool2d": (lambda **o: nn.MaxPool2d(3, 2, 1), 2, "MaxPool"),
    "MaxPool2d-same": (lambda **o: nn.MaxPool2d(3, 2, "same"), 2, "MaxPool"),
    "MaxPool3d": (lambda **o: nn.MaxPool3d(2), 3, "MaxPool"),
    "AvgPool1d": (lambda **o: nn.AvgPool1d(3, 1, 1), 1, "AveragePool"),
    "AvgPool2d": (lambda **o: nn.AvgPool2d(3, 2, "same"), 2, "AveragePool"),
    "AvgPool3d": (lambda **o: nn.AvgPool3d(2), 3, "AveragePool"),
    "AdaptiveAvgPool1d": (lambda **o: nn.AdaptiveAvgPool1d(3), 1, "Gather"),
    "AdaptiveAvgPool2d": (lambda **o: nn.AdaptiveAvgPool2d(1), 2, "GlobalAveragePool"),
    "AdaptiveAvgPool3d": (lambda **o: nn.AdaptiveAvgPool3d((2, 3, 1)), 3, "Gather"),
    "Upsample": (lambda **o: nn.Upsample(scale=(2, 3)), 2, "Resize"),
    "Upsample-fraction": (lambda **o: nn.Upsample(scale=1.5), 2, "Gather"),
    "Upsample-size": (lambda **o: nn.Upsample(10), 1, "Gather"),
    "Upsample-linear": (lambda **o: nn.Upsample(scale=2, mode="linear"), 1, "Resize"),
    "Upsample-linear-fraction": (lambda **o: nn.Upsample(scale=1.7, mode="linear"), 1, "Gather"),
    "Upsample-corners": (lambda **o: nn.Upsample((1, 9), mode="linear", align_corners=True), 2, "Resize"),
    "Upsample-volume": (lambda **o: nn.Upsample(5, mode="linear"), 3, "Resize"),
    "BatchNorm": (lambda **o: nn.BatchNorm(4, **o), 2, "BatchNormalization"),
    "BatchNorm-rows": (lambda **o: nn.BatchNorm(4, **o), 0, "BatchNormalization"),
    "LayerNorm": (lambda **o: nn.LayerNorm(4, **o), 1, "LayerNormalization"),
    "RMSNorm": (lambda **o: nn.RMSNorm(4, **o), 1, "ReduceMean"),
    "GroupNorm": (lambda **o: nn.GroupNorm(2, 4, **o), 2, "InstanceNormalization"),
    "LSTM": (lambda **o: nn.LSTM(4, 3, rng=0, **o), 1, "LSTM"),
    "LSTM-reverse": (lambda **o: nn.LSTM(4, 3, rng=0, reverse=True, bias=False, **o), 1, "LSTM"),
    "GRU": (lambda **o: nn.GRU(4, 3, rng=0, **o), 1, "GRU"),
    "GRU-reverse": (lambda **o: nn.GRU(4, 3, rng=0, reverse=True, bias=False, **o), 1, "GRU"),
    "MultiHeadAttention": (lambda **o: nn.MultiHeadAttention(4, 2, 0, **o), 1, "Softmax"),
    "Dropout": (lambda **o: nn.Dropout(0.5, 0), 1, "Identity"),
    "Flatten": (lambda **o: nn.Flatten(), 2, "Reshape"),
    "ELU": (lambda **o: nn.ELU(0.7), 0, "Elu"),
    "LeakyReLU": (lambda **o: nn.LeakyReLU(0.2), 0, "LeakyRelu"),
    "LeakyReLU-learned": (lambda **o: nn.LeakyReLU(at.Variable(np.float32(0.2))), 0, "PRelu"),
    "Sequential-relu": (lambda **o: nn.Sequential(nn.relu, nn.silu, nn.softplus), 0, "Relu"),
    "Sequential-gelu": (lambda **o: nn.Sequential(nn.gelu, lambda x: nn.gelu(x, "tanh")), 0, "Gelu"),
    "Sequential-softmax": (lambda **o: nn.Sequential(nn.softmax, nn.log_softmax), 1, "LogSoftmax"),
}


def test_every_layer_is_tried():
    layers = {name for name in nn.__all__ if isinstance(getattr(nn, name), type)}
    assert layers - {name.partition("-")[0] for name in LAYERS} == {"Module", "Embedding"}


@pytest.mark.parametrize("dtype", [np.float32, pytest.param(np.float64, marks=pytest.mark.slow)])
@pytest.mark.parametrize("name", LAYERS)
def test_layer(name, dtype):
    make, rank, kind = LAYERS[name]
    first, *others = (normal(*shape, 4, dtype=dtype) for shape in SIZES[rank])
    axes = {i: f"n{i}" for i in range(rank + 1)}
    exported = Exported(trained(make(dtype=dtype)), first, dynamic_axes=[axes])
    assert dtype is np.float64 or kind in exported.kinds
    tolerance = 1e-4 if dtype is np.float32 else 1e-11
    for x in (first, *others):
        exported.agrees(x, rtol=tolerance, atol=tolerance)


def test_embedding_refuses_ids_outside_its_table():
    exported = Exported(
        nn.Embedding(5, 3, rng=0), np.array([[1, 2]]), dynamic_axes=[{0: "batch", 1: "length"}]
    )
    exported.agrees(np.array([[4], [0], [3]]))
    for wrong in (-1, 5):
        exported.fails(np.array([[wrong]]), match="ids must lie from 0 to 4|out of data bounds")


@pytest.mark.parametrize("layer", [nn.LSTM, nn.GRU])
def test_recurrent_layers_take_a_state(layer):
    def state(batch):
        return (normal(batch, 3), -normal(batch, 3) / 2) if layer is nn.LSTM else normal(batch, 3)

    axes = [{0: "batch", 1: "length"}, {0: "batch"}]
    exported = Exported(layer(4, 3, rng=0), normal(2, 5, 4), state(2), dynamic_axes=axes)
    assert layer.__name__ in exported.kinds
    exported.agrees(normal(1, 1, 4), state(1))
    exported.agrees(normal(3, 7, 4), state(3))
    for batch, length in (0, 3), (2, 0):
        exported.fails(normal(batch, length, 4), state(batch), match="must not be empty")


@pytest.mark.parametrize("causal", [False, True, "last"])
@pytest.mark.parametrize("masking", ["none", "bool", "float"])
def test_attention(causal, masking):
    def attend(q, k, v, seen):
        mask = {"none": None, "bool": seen, "float": np.where(seen, 0.5, -np.inf)}[masking]
        return nn.attention(q, k, v, mask, causal)

    def inputs(queries, keys):
        v, seen = normal(2, keys, 3), normal(queries, keys) > -0.5
        v[0, -1], seen[0] = np.nan, False
        return normal(2, queries, 4), -normal(2, keys, 4), v, seen

    axes = [{1: "queries"}, {1: "keys"}, {1: "keys"}, {0: "queries", 1: "keys"}]
    exported = Exported(attend, *inputs(3, 5), dynamic_axes=axes)
    for sizes in (1, 1), (1, 6), (4, 4), (7, 9):
        exported.agrees(*inputs(*sizes))


def test_attention_that_was_traced_in_blocks_serves_short_sequences():
    x = normal(1, 600, 4)
    exported = Exported(lambda x: nn.attention(x, x, x, causal=True), x, dynamic_axes=[{1: "length"}])
    assert "Loop" not in exported.kinds
    exported.agrees(x[:, :3])


def test_losses():
    def losses(x, labels):
        pairs = nn.mse_loss, nn.huber_loss, nn.binary_cross_entropy_with_logits
        return (
            nn.cross_entropy(x, labels),
            nn.segment_sum(x, labels, 3),
            [f(x, nn.sigmoid(x * x)) for f in pairs],
        )

    exported = Exported(losses, normal(2, 3), np.array([0, 2]), dynamic_axes=[{0: "n"}] * 2)
    exported.agrees(normal(1, 3), np.array([1]))
    exported.agrees(normal(4, 3), np.array([1, 1, 0, 2]))
    exported.fails(normal(1, 3), np.array([-1]), match="Gather|Scatter")


class Residual(nn.Module):
    def __init__(self, n_in, n_out, stride, rng):
        def unit(n, size, stride):
            conv = nn.Conv2d(n, n_out, size, rng=rng, stride=stride, padding=size // 2, bias=False)
            return nn.Sequential(conv, nn.BatchNorm(n_out))

        self.first, self.second = unit(n_in, 3, stride), unit(n_out, 3, 1)
        self.shortcut = unit(n_in, 1, stride) if stride > 1 else nn.Sequential()

    def forward(self, x):
        return nn.relu(self.second(nn.relu(self.first(x))) + self.shortcut(x))


@pytest.mark.slow
def test_resnet_18():
    rng, widths = np.random.default_rng(0), [8, 8, 8, 16, 16, 32, 32, 64, 64]
    stem = nn.Conv2d(3, 8, 7, rng=rng, stride=2, padding=3), nn.BatchNorm(8), nn.relu, nn.MaxPool2d(3, 2, 1)
    blocks = [Residual(a, b, b // a, rng) for a, b in itertools.pairwise(widths)]
    model = trained(
        nn.Sequential(*stem, *blocks, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(64, 10, rng))
    )
    # At this size the last images have one pixel, which must not become part of the model.
    exported = Exported(model, normal(1, 32, 32, 3), dynamic_axes=[{0: "batch", 1: "height", 2: "width"}])
    assert set(model.named_variables()) <= set(exported.names("initializer"))
    for shape in (1, 32, 32), (3, 65, 47), (1, 17, 96):
        exported.agrees(normal(*shape, 3))


class Encoder(nn.Module):
    def __init__(self, width, rng):
        self.attention, self.norms = nn.MultiHeadAttention(width, 4, rng), [nn.LayerNorm(width) for _ in "ab"]
        self.mix = nn.Sequential(nn.Linear(width, 4 * width, rng), nn.gelu, nn.Linear(4 * width, width, rng))
        self.dropout = nn.Dropout(0.1, rng)

    def forward(self, x, mask):
        x = self.norms[0](x + self.dropout(self.attention(x, mask=mask)))
        return self.norms[1](x + self.mix(x))


class Bert(nn.Module):
    def __init__(self, width=16):
        rng = np.random.default_rng(0)
        self.words, self.places = nn.Embedding(50, width, rng), at.Variable(normal(24, width))
        self.norm, self.pooler = nn.LayerNorm(width), nn.Linear(width, width, rng)
        self.layers = [Encoder(width, rng) for _ in range(2)]

    def forward(self, ids, mask):
        x = self.norm(self.words(ids) + self.places[: ids.shape[1]])
        for layer in self.layers:
            x = layer(x, mask[:, None, None, :] != 0)
        return {"states": x, "pooled": np.tanh(self.pooler(x[:, 0]))}


@pytest.mark.parametrize("example", [(4, 4), (1, 24)])
def test_bert(example):
    def inputs(batch, length):
        rng = np.random.default_rng(0)
        mask = np.arange(length) < rng.integers(1, length + 1, (batch, 1))
        return rng.integers(50, size=(batch, length)), mask.astype(np.int64)

    exported = Exported(trained(Bert()), *inputs(*example), dynamic_axes=[{0: "batch", 1: "length"}] * 2)
    assert (exported.names("input"), exported.names("output")) == (["ids", "mask"], ["states", "pooled"])
    for sizes in (1, 1), (1, 7), (3, 24), (5, 2):
        exported.agrees(*inputs(*sizes))
    exported.fails(*inputs(2, 25), match="does not suit|broadcast")


def test_a_scan_that_only_resembles_a_layer_stays_a_loop():
    weight, hidden = at.Variable(normal(4, 9)), at.Variable(normal(3, 9))

    def f(x):
        start = at.zeros((x.shape[1], 3), np.float32)
        return at.scan(lambda h, row: (np.tanh(row + h @ hidden)[:, :3], h), start, x @ weight)

    exported = Exported(f, normal(5, 2, 4), dynamic_axes=[{0: "length", 1: "batch"}])
    assert "Loop" in exported.kinds
    exported.agrees(normal(3, 1, 4))
