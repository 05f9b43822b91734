"""Arguments and attributes as a user of PyTorch or Keras writes them: each is honoured or refused."""

import copy
import pickle

import numpy as np
import pytest
from network_support import normal

import autotape as at
from autotape import nn, optim

X, IMAGES, LABELS = normal(2, 2), normal(1, 4, 4, 2), np.array([0, 1])
W = at.Variable(1.0)

MISPLACED = [
    (lambda: nn.Linear(3, 3, False), "bias=False"),
    (lambda: nn.Linear(3, 3, np.True_), "bias=False"),
    (lambda: nn.Linear(3, True), "n_out"),
    (lambda: nn.Linear(3, 3, bias="false"), "bias must be True or False"),
    (lambda: nn.Embedding(10, 4, 0), "rng=0.*padding_idx"),
    (lambda: nn.Dropout(0.5, True), "seed"),
    (lambda: nn.Dropout(0.5, (2, 1)), "noise_shape"),
    (lambda: nn.Dropout(True), "rate"),
    (lambda: nn.dropout(X, at.tensor(True)), "rate"),
    (lambda: nn.dropout(X, 0.5, "eval"), "training"),
    (lambda: nn.dropout(X, 0.5, True, False), "seed"),
    (lambda: nn.MultiHeadAttention(8, 2, 0.1), "by keyword"),
    (lambda: nn.MultiHeadAttention(8, 2, bias=0), "bias"),
    (lambda: nn.MultiHeadAttention(2, 1)(X, X, X, True), "causal"),
    (lambda: nn.MultiHeadAttention(2, 1)(X, causal=np.ones((2, 2), bool)), "causal"),
    (lambda: nn.attention(X, X, X, None, 0.1), "causal"),
    (lambda: nn.attention(X, X, X, True), "causal"),
    (lambda: nn.attention(X, X, X, scale=True), "scale"),
    (lambda: nn.gelu(X, approximate="sigmoid"), "'tanh' or 'none'"),
    (lambda: nn.gelu(X, 1), "approximate"),
    (lambda: nn.Flatten(True), "start"),
    (lambda: nn.Conv2d(2, 2, 3, padding=True), "padding"),
    (lambda: nn.Conv2d(2, 2, (3, True)), "size"),
    (lambda: nn.Conv2d(2, 2, 3, groups=True), "groups"),
    (lambda: nn.Conv1d(2, 2, 3, bias=None), "bias"),
    (lambda: nn.ConvTranspose2d(2, 2, 3, 2, 0, True), "output_padding"),
    (lambda: nn.conv2d(IMAGES, normal(1, 1, 2, 2), at.ones(2)), "stride"),
    (lambda: nn.conv2d(IMAGES, normal(1, 1, 2, 2), groups=True), "groups"),
    (lambda: nn.MaxPool2d(2, True), "stride"),
    (lambda: nn.LayerNorm(8, False), "eps"),
    (lambda: nn.LayerNorm(True), "shape"),
    (lambda: nn.LayerNorm(8, bias=1), "bias"),
    (lambda: nn.RMSNorm(8, None), "eps"),
    (lambda: nn.layer_norm(X, (2, 2)), "shape of its last axes"),
    (lambda: nn.rms_norm(X, 2), "shape of its last axes"),
    (lambda: nn.layer_norm(X, bias=True), "bias"),
    (lambda: nn.layer_norm(X, None, None, -1), "eps"),
    (lambda: nn.layer_norm(X, eps=-0.5), "eps"),
    (lambda: nn.BatchNorm(2, momentum=None), "momentum"),
    (lambda: nn.BatchNorm(2, track_running_stats="no"), "track_running_stats"),
    (lambda: nn.batch_norm(X, None, None, None, None, 0.1), "training"),
    (lambda: nn.batch_norm(X, X[0], X[1] ** 2, np.ones(2, bool)), "scale"),
    (lambda: nn.LSTM(2, 2, reverse="forward"), "reverse"),
    (lambda: nn.GRU(2, 2, bias=0), "bias"),
    (lambda: nn.cross_entropy(X, LABELS, ignore_index=False), "ignore_index"),
    (lambda: nn.cross_entropy(X, LABELS, label_smoothing=True), "label_smoothing"),
    (lambda: nn.binary_cross_entropy_with_logits(X, X > 0, pos_weight=False), "pos_weight"),
    (lambda: nn.huber_loss(X, X, delta=True), "delta"),
    (lambda: optim.SGD(W, 0.1, 0.9, 0, 1e-4), "nesterov"),
    (lambda: optim.SGD(W, 0.1, True), "momentum"),
    (lambda: optim.SGD(W, True), "learning_rate"),
    (lambda: optim.SGD(W, 0.1, at.Variable(0.9)), "momentum is read once"),
    (lambda: optim.Adam(W, 0.1, (0.9, 0.99), 1e-7, True), "weight_decay"),
    (lambda: optim.RMSprop(W, centered=0.9), "centered"),
    (lambda: optim.warmup(0.1, True), "steps"),
    (lambda: optim.step_decay(0.1, 5, True), "factor"),
    (lambda: optim.cosine_decay(0.1, 5, at.Variable(0.0)), "final is read once"),
    (lambda: optim.clip_by_global_norm(X, True), "max_norm"),
    (lambda: at.random.Generator(True), "seed"),
    (lambda: at.random.Generator([1, False]), "seed"),
    (lambda: at.random.Generator(at.tensor(True)), "seed"),
]


@pytest.mark.parametrize(("call", "message"), MISPLACED)
def test_a_misplaced_argument_is_refused(call, message):
    with pytest.raises(at.AutotapeError, match=message):
        call()


def test_gelu_takes_pytorchs_names():
    assert nn.gelu(2.0, "none").item() == nn.gelu(2.0).item() == pytest.approx(1.95449974)
    assert nn.gelu(2.0, "tanh").item() == nn.gelu(2.0, True).item() == pytest.approx(1.95459769)


@pytest.mark.parametrize("no", [False, np.False_, np.array(False), at.tensor(False)])
def test_any_one_boolean_is_a_flag(no):
    assert nn.Linear(2, 2, bias=no).bias is None


def test_a_dtype_of_none_is_the_default():
    assert nn.Linear(2, 2, dtype=None).weight.dtype == nn.LayerNorm(2, dtype=None).scale.dtype == np.float32


def test_seeds_and_scales_that_mean_one_thing_are_taken():
    by_keyword, by_position = nn.Embedding(3, 2, rng=0), nn.Embedding(3, 2, at.random.Generator(0))
    assert by_keyword.weight.tolist() == by_position.weight.tolist()
    assert nn.Dropout(0.5, 7)(IMAGES).tolist() == nn.Dropout(0.5, rng=7)(IMAGES).tolist()
    for scale in (3, 2.0, (2.0, 2.0), [2, 3]):
        np.testing.assert_allclose(nn.layer_norm(X, scale), nn.layer_norm(X) * np.array(scale))


def test_a_refused_flag_draws_no_numbers():
    rng = at.random.Generator(0)
    for make in (nn.Linear, nn.MultiHeadAttention, nn.LSTM):
        with pytest.raises(TypeError, match="bias"):
            make(2, 2, rng=rng, bias=0)
    assert rng.random() == at.random.Generator(0).random()


@pytest.mark.parametrize(
    ("layer", "name", "remedy"),
    [
        (nn.Dropout(), "p", "rate"),
        (nn.LayerNorm(2), "weight", "scale"),
        (nn.RMSNorm(2), "bias", "scale"),
        (nn.BatchNorm(2), "epsilon", "eps"),
        (nn.Linear(2, 2), "requires_grad", "v.trainable = False"),
        (nn.Sequential(), "trainable", "v.trainable = False"),
        (nn.Conv2d(1, 1, 1), "kernel", "weight"),
        (nn.MaxPool2d(2), "kernel_size", "size"),
        (nn.LSTM(1, 1), "batch_first", "reverse"),
        (nn.Embedding(2, 2), "padding_idx", "weight"),
        (nn.MultiHeadAttention(2, 1), "dropout", "heads"),
        (nn.Flatten(), "start_dim", "start"),
    ],
)
def test_an_attribute_that_a_layer_would_ignore_is_refused(layer, name, remedy):
    with pytest.raises(at.AutotapeError, match=f"{name}.*{remedy}"):
        setattr(layer, name, 0)
    assert not hasattr(layer, name)
    for twin in (copy.deepcopy(layer), pickle.loads(pickle.dumps(layer))):
        assert repr(twin) == repr(layer)


def test_variables_and_modules_can_be_attached_unless_they_would_be_expected_to_run():
    norm = nn.LayerNorm(2)
    norm.extra, norm.adapter = W, nn.Linear(2, 2)
    assert len(norm.variables) == 5
    with pytest.raises(at.AutotapeError, match="scale"):
        norm.weight = at.Variable(np.ones(2))
    with pytest.raises(at.AutotapeError, match="layers"):
        nn.Sequential().head = nn.Linear(2, 2)


def test_settings_private_attributes_and_those_of_subclasses_can_be_assigned():
    class Scaled(nn.Linear):
        def forward(self, x):
            return self.p * super().forward(x)

    scaled, dropout = Scaled(2, 2), nn.Dropout()
    scaled.p = dropout.rate = dropout._note = 0
    dropout.forward = at.function(dropout.forward)
    assert not scaled(X).any()
    assert dropout(X).tolist() == X.tolist()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x: nn.Module().train("eval"), "True or False"),
        (lambda x: at.data.batches(x, True), "not booleans"),
        (lambda x: at.data.batches(x, 2, 7), "shuffle must be"),
        (lambda x: at.data.batches(x, 2, True, 0), "drop_last must be"),
        (lambda x: at.data.prefetch(x, True), "not booleans"),
        (lambda x: nn.softmax(x, True), "axis"),
        (lambda x: nn.log_softmax(x, False), "axis"),
        (lambda x: at.logsumexp(x, True), "axis"),
        (lambda x: nn.relu(x, True), "inplace"),
        (lambda x: nn.relu(x, 0.1), "leak"),
        (lambda x: nn.softplus(x, 2), "beta"),
    ],
)
def test_an_option_in_the_place_of_another_is_refused(call, message):
    with pytest.raises(TypeError, match=message):
        call(at.ones((2, 2)))


def test_activations_still_take_out():
    out = at.zeros(2)
    assert nn.relu(at.array([-1.0, 2]), out) is out
    assert out.tolist() == [0, 2]


@pytest.mark.parametrize("name", ["trainable", "requires_grad"])
def test_a_module_takes_a_freezing_flag_only_if_it_declares_it(name):
    class Plain(nn.Module):
        pass

    class Declaring(nn.Module):
        trainable: bool
        requires_grad = True

    with pytest.raises(at.errors.UnsupportedError, match="To freeze"):
        setattr(Plain(), name, False)
    setattr(Declaring(), name, False)
    setattr(Plain(), name, nn.Linear(1, 1))
