"""examples/gpt2.py, on a tiny random model in the published layout. Nothing is downloaded."""

import json
import runpy
import shutil
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file
from scipy.special import softmax
from tokenizers import Tokenizer, models, pre_tokenizers

import autotape as at

gpt2 = SimpleNamespace(**runpy.run_path(str(Path(__file__).parents[2] / "examples" / "gpt2.py")))
WORDS = list("abcdefghijklmnopqrstuvwxyz")
WIDTH, HEADS, POSITIONS, EPSILON = 8, 2, 6, 0.01
CONFIG = {
    "vocab_size": len(WORDS),
    "n_positions": POSITIONS,
    "n_embd": WIDTH,
    "n_head": HEADS,
    "n_layer": 2,
    "layer_norm_epsilon": EPSILON,
}


def random_weights():
    shapes = {"wte.weight": (len(WORDS), WIDTH), "wpe.weight": (POSITIONS, WIDTH)}
    layers = {"ln_f": (WIDTH,)}
    for block in ("h.0", "h.1"):
        layers |= {
            f"{block}.ln_1": (WIDTH,),
            f"{block}.ln_2": (WIDTH,),
            f"{block}.attn.c_attn": (WIDTH, 3 * WIDTH),
            f"{block}.attn.c_proj": (WIDTH, WIDTH),
            f"{block}.mlp.c_fc": (WIDTH, 4 * WIDTH),
            f"{block}.mlp.c_proj": (4 * WIDTH, WIDTH),
        }
    for name, shape in layers.items():
        shapes |= {f"{name}.weight": shape, f"{name}.bias": shape[-1:]}
    rng = np.random.default_rng(0)
    weights = {name: rng.normal(0, 0.3, shape).astype(np.float32) for name, shape in shapes.items()}
    # Scales near 1 and strong positions keep the likeliest token from being the same everywhere.
    weights["wpe.weight"] *= 5
    return {name: x + 1 if "ln_" in name and "weight" in name else x for name, x in weights.items()}


WEIGHTS = random_weights()


def numpy_logits(ids):
    """For one row, in float64, a head at a time."""
    w = {name: x.astype(np.float64) for name, x in WEIGHTS.items()}

    def norm(x, name):
        x = (x - x.mean(1, keepdims=True)) / np.sqrt(x.var(1, keepdims=True) + EPSILON)
        return x * w[f"{name}.weight"] + w[f"{name}.bias"]

    def dense(x, name):
        return x @ w[f"{name}.weight"] + w[f"{name}.bias"]

    x = w["wte.weight"][ids] + w["wpe.weight"][: len(ids)]
    for block in ("h.0", "h.1"):
        columns = np.hsplit(dense(norm(x, f"{block}.ln_1"), f"{block}.attn.c_attn"), 3 * HEADS)
        heads = []
        for q, k, v in (columns[head::HEADS] for head in range(HEADS)):
            scores = np.where(np.tri(len(ids)), q @ k.T / np.sqrt(WIDTH / HEADS), -np.inf)
            heads.append(softmax(scores, axis=1) @ v)
        x = x + dense(np.hstack(heads), f"{block}.attn.c_proj")
        y = dense(norm(x, f"{block}.ln_2"), f"{block}.mlp.c_fc")
        x = x + dense(
            y / 2 * (1 + np.tanh(np.sqrt(2 / np.pi) * (y + 0.044715 * y**3))), f"{block}.mlp.c_proj"
        )
    return norm(x, "ln_f") @ w["wte.weight"].T


def numpy_greedy(prompt, count):
    ids = list(prompt)
    for _ in range(count):
        ids.append(int(numpy_logits(ids[-POSITIONS:])[-1].argmax()))
    return ids


def configure(folder, **changes):
    (folder / "config.json").write_text(json.dumps(CONFIG | changes))


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setitem(sys.modules, "huggingface_hub", None)
    folder = tmp_path / "model"
    folder.mkdir()
    configure(folder)
    save_file({f"transformer.{name}": x for name, x in WEIGHTS.items()}, folder / "model.safetensors")
    tokenizer = Tokenizer(models.WordLevel({word: number for number, word in enumerate(WORDS)}, "a"))
    tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
    tokenizer.save(folder / "tokenizer.json")
    Path("text.txt").write_text(" ".join(WORDS + WORDS[:3]))  # 7 rows: 3 batches and a row over
    return folder


def tune(*more):
    gpt2.main(["text.txt", "--model=model", "--context=4", "--batch-size=2", "--tokens=0", *more])


@pytest.mark.parametrize("prefix", ["", "transformer."])
def test_logits_are_those_of_numpy(folder, prefix):
    save_file({prefix + name: x for name, x in WEIGHTS.items()}, folder / "model.safetensors")
    model = gpt2.load_model(folder)
    ids = np.random.default_rng(0).integers(len(WORDS), size=(3, 5))
    np.testing.assert_allclose(model(ids).numpy(), [numpy_logits(row) for row in ids], rtol=0, atol=1e-5)
    assert len(model.trainable_variables) == len(WEIGHTS)  # the output has no matrix of its own


def test_generation_takes_the_likeliest_tokens_past_the_last_position(folder, capsys):
    expected = numpy_greedy([1, 2], 8)
    assert len(set(expected[2:])) > 1
    gpt2.main(["--model=model", "--prompt=b c", "--tokens=8", "--temperature=0"])
    assert capsys.readouterr().out.split() == [WORDS[token] for token in expected]


def test_generation_stops_at_the_end_of_a_text(folder):
    expected = numpy_greedy([1, 2], 8)[2:]
    end = next(token for token in expected if token != expected[0])
    configure(folder, eos_token_id=end)
    assert gpt2.generate(gpt2.load_model(folder), [1, 2], 8, 0, 0) == expected[: expected.index(end)]


def test_samples_follow_the_seed(folder):
    model = gpt2.load_model(folder)
    first, again, other = (gpt2.generate(model, [1], 12, 1.0, seed) for seed in (0, 0, 1))
    assert first == again != other


@pytest.mark.slow
def test_a_run_stopped_in_mid_epoch_resumes_to_the_same_bits(folder, monkeypatch, capsys):
    options = ["--steps=8", "--save-every=2", "--learning-rate=0.02"]
    tune(*options, "--checkpoints=whole")
    save = at.checkpoint.Manager.save

    def save_until_stopped(self, step, tree):
        if step == 6:
            raise KeyboardInterrupt
        save(self, step, tree)

    with monkeypatch.context() as patch, pytest.raises(SystemExit, match="same command resumes"):
        patch.setattr(at.checkpoint.Manager, "save", save_until_stopped)
        tune(*options, "--checkpoints=parts")
    capsys.readouterr()
    tune(*options, "--checkpoints=parts")
    printed, progress = capsys.readouterr()
    assert "Resuming after step 4" in printed
    assert "8/8" in progress
    whole, parts = (load_file(f"{name}/step-00000008.safetensors") for name in ("whole", "parts"))
    np.testing.assert_equal(parts, whole)

    model, ids = gpt2.load_model(folder), np.arange(24).reshape(6, 4)
    before = at.nn.cross_entropy(model(ids), ids + 1).item()
    for variable, name in ((model.tokens.weight, "tokens"), (model.positions.weight, "positions")):
        variable.assign(whole[f"model.{name}.weight"])
    assert at.nn.cross_entropy(model(ids), ids + 1).item() < before

    for text in (WORDS[::-1] + WORDS[:3], WORDS * 2):
        Path("text.txt").write_text(" ".join(text))
        with pytest.raises(SystemExit, match=r"Cannot resume from parts.*change --checkpoints"):
            tune(*options, "--checkpoints=parts")


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda folder: shutil.rmtree(folder), "model is not a folder. Give --model"),
        (lambda folder: (folder / "tokenizer.json").unlink(), "lacks tokenizer.json. Give --model"),
        (lambda folder: (folder / "tokenizer.json").write_text("{"), "tokenizer.json: .* another copy"),
        (lambda folder: (folder / "model.safetensors").write_text(""), "model.safetensors: it is empty"),
        (lambda folder: (folder / "config.json").write_text("{}"), "config.json: .*vocab_size"),
        (lambda folder: configure(folder, activation_function="relu"), "activation_function is 'relu'"),
        (lambda folder: configure(folder, n_layer=3), "calls for h.2.ln_1.weight .* has none"),
        (lambda folder: configure(folder, n_layer=1), "has more than the 1 block"),
        (lambda folder: Path("text.txt").unlink(), "Cannot read text.txt"),
        (lambda folder: Path("text.txt").write_text("a " * 8), "has 8 tokens, .* takes 9. Use a longer"),
        (lambda folder: Path("text.txt").write_bytes(b"caf\xe9 "), "not UTF-8: .* at byte 3. Convert"),
    ],
)
def test_unusable_files_are_refused_with_the_cause(folder, spoil, message):
    spoil(folder)
    with pytest.raises(SystemExit, match=message):
        tune()


def test_a_context_beyond_the_positions_is_refused(folder):
    with pytest.raises(SystemExit, match=r"at most 6 tokens\. Lower --context"):
        tune("--context=7")


@pytest.mark.parametrize("package", ["tokenizers", "huggingface_hub"])
def test_a_missing_package_names_the_extra(folder, monkeypatch, package):
    monkeypatch.setitem(sys.modules, package, None)
    with pytest.raises(SystemExit, match=rf"Cannot import {package} .* 'autotape\[gpt2\]'"):
        gpt2.main([])
