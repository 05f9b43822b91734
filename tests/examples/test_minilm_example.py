"""examples/minilm_lora.py, on a tiny random model in the published layout. Nothing is downloaded."""

import json
import re
import runpy
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from safetensors.numpy import save_file
from scipy.special import ndtr, softmax
from tokenizers import Padding, Tokenizer, models, pre_tokenizers

import autotape as at
from autotape.compiler.program import Program

lora = SimpleNamespace(**runpy.run_path(str(Path(__file__).parents[2] / "examples" / "minilm_lora.py")))
WORDS = ["[PAD]", *"abcdefghijklmnopqrstuvwxyz"]
WIDTH, INNER, HEADS, POSITIONS, EPSILON = 16, 24, 2, 20, 0.01
CONFIG = {
    "vocab_size": len(WORDS),
    "hidden_size": WIDTH,
    "intermediate_size": INNER,
    "num_attention_heads": HEADS,
    "num_hidden_layers": 1,
    "max_position_embeddings": POSITIONS,
    "type_vocab_size": 2,
    "layer_norm_eps": EPSILON,
}
BLOCK = "encoder.layer.0"


def random_weights():
    tables = {"word": len(WORDS), "position": POSITIONS, "token_type": 2}
    shapes = {f"embeddings.{name}_embeddings.weight": (rows, WIDTH) for name, rows in tables.items()}
    layers = {f"{BLOCK}.attention.self.{name}": (WIDTH, WIDTH) for name in ("query", "key", "value")} | {
        "embeddings.LayerNorm": (WIDTH,),
        f"{BLOCK}.attention.output.dense": (WIDTH, WIDTH),
        f"{BLOCK}.attention.output.LayerNorm": (WIDTH,),
        f"{BLOCK}.intermediate.dense": (INNER, WIDTH),
        f"{BLOCK}.output.dense": (WIDTH, INNER),
        f"{BLOCK}.output.LayerNorm": (WIDTH,),
    }
    for name, shape in layers.items():
        shapes |= {f"{name}.weight": shape, f"{name}.bias": shape[:1]}
    rng = np.random.default_rng(0)
    weights = {name: rng.normal(0, 0.3, shape).astype(np.float32) for name, shape in shapes.items()}
    return {name: x + 1 if name.endswith("LayerNorm.weight") else x for name, x in weights.items()}


WEIGHTS = random_weights()


def numpy_embedding(text):
    """For one text without padding, in float64, a head at a time."""
    w = {name: x.astype(np.float64) for name, x in WEIGHTS.items()}

    def norm(x, name):
        x = (x - x.mean(1, keepdims=True)) / np.sqrt(x.var(1, keepdims=True) + EPSILON)
        return x * w[f"{name}.LayerNorm.weight"] + w[f"{name}.LayerNorm.bias"]

    def dense(x, name):
        return x @ w[f"{BLOCK}.{name}.weight"].T + w[f"{BLOCK}.{name}.bias"]

    ids = [WORDS.index(word) for word in text.split()]
    x = w["embeddings.word_embeddings.weight"][ids] + w["embeddings.position_embeddings.weight"][: len(ids)]
    x = norm(x + w["embeddings.token_type_embeddings.weight"][0], "embeddings")
    parts = (np.hsplit(dense(x, f"attention.self.{name}"), HEADS) for name in ("query", "key", "value"))
    heads = [softmax(q @ k.T / np.sqrt(WIDTH / HEADS), axis=1) @ v for q, k, v in zip(*parts, strict=True)]
    x = norm(x + dense(np.hstack(heads), "attention.output.dense"), f"{BLOCK}.attention.output")
    y = dense(x, "intermediate.dense")
    mean = norm(x + dense(y * ndtr(y), "output.dense"), f"{BLOCK}.output").mean(0)
    return mean / np.linalg.norm(mean)


def random_texts(count, longest, seed):
    rng = np.random.default_rng(seed)
    return [" ".join(rng.choice(WORDS[1:], size)) for size in [longest, *rng.integers(1, longest, count - 1)]]


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "config.json").write_text(json.dumps(CONFIG))
    save_file(WEIGHTS, tmp_path / "model.safetensors")
    tokenizer = Tokenizer(models.WordLevel({word: number for number, word in enumerate(WORDS)}, "a"))
    tokenizer.pre_tokenizer, tokenizer.padding = pre_tokenizers.Whitespace(), Padding(length=POSITIONS)
    tokenizer.add_special_tokens(["[PAD]"])
    tokenizer.save(tmp_path / "tokenizer.json")
    return tmp_path


@pytest.fixture
def model(folder):
    return lora.load_model(folder, at.random.Generator(0))


@pytest.fixture
def tokenizer(folder):
    return lora.load_tokenizer(folder)


def test_padded_embeddings_are_those_of_numpy(model, tokenizer):
    texts = random_texts(4, 7, 0)
    ids, mask = lora.encode(tokenizer, texts)
    assert ids.shape == (4, 7)
    np.testing.assert_allclose(model(ids, mask).numpy(), list(map(numpy_embedding, texts)), atol=1e-5)


def test_a_special_token_in_a_text_is_only_text(tokenizer):
    assert lora.encode(tokenizer, ["b [PAD]"])[0].tolist() == [[2, 1, 1, 1]]


def test_training_moves_only_the_adapters_and_merging_keeps_them(model, tokenizer):
    queries, answers = (lora.encode(tokenizer, random_texts(6, size, size)) for size in (4, 9))
    before = {name: variable.numpy().copy() for name, variable in model.named_variables().items()}
    step = lora.make_step(model, 20)
    losses = [step(queries, answers).item() for _ in range(20)]
    assert losses[-1] < 0.9 * losses[0]
    moved = {name for name, v in model.named_variables().items() if (v.numpy() != before[name]).any()}
    assert moved == {f"blocks.0.{layer}.{part}" for layer in ("query", "value") for part in ("down", "up")}

    expected, [block] = model(*answers).numpy(), model.blocks
    block.query, block.value = block.query.merge(), block.value.merge()
    np.testing.assert_allclose(model(*answers).numpy(), expected, atol=1e-5)


def test_accuracy_counts_the_queries_that_find_their_answers(model, tokenizer):
    pairs = np.array([("b c", "b c"), ("d", "d"), ("e f g", "h"), ("h", "e f g")] * 9, object)
    assert lora.accuracy(model, tokenizer, pairs) == 0.5


@pytest.mark.slow
def test_new_shapes_stop_compiling(model, tokenizer, monkeypatch):
    step, programs, init = at.function(lora.make_step(model, 10)), [], Program.__init__

    def counted(self, *args, **kwargs):
        programs.append(self)
        init(self, *args, **kwargs)

    def run(*shapes):
        for count, *sizes in shapes:
            assert np.isfinite(
                step(*(lora.encode(tokenizer, random_texts(count, n, n)) for n in sizes)).item()
            )
        return len(programs)

    monkeypatch.setattr(Program, "__init__", counted)
    assert 0 < run((6, 6, 9), (6, 5, 11), (5, 7, 10)) == run((6, 7, 12), (7, 5, 14), (4, 8, 15))


@pytest.mark.slow
def test_a_run_ends_with_a_file_for_onnx_runtime(folder, capsys):
    Path("pairs.tsv").write_text("".join(f"{text[:5]}\t{text}\n" for text in random_texts(50, 12, 0)))
    lora.main(["--model=.", "--texts=pairs.tsv", "--epochs=3", "--steps=5"])
    printed, progress = capsys.readouterr()
    assert "Training on 40 pairs, with 10 held out" in printed
    assert "5/5" in progress
    assert float(re.search(r"differ by at most (\S+)", printed)[1]) < 1e-5
    assert Path("minilm_lora.onnx").is_file()


def test_no_held_out_docstring_is_trained_on():
    train, held_out = lora.split(lora.docstring_pairs())
    assert len(train) > 1000 and len(held_out) == 500
    assert not set(train.flat) & set(held_out.flat)


@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
def test_texts_are_read_as_written(tmp_path, end):
    pairs = [("007", "1e3"), ("NA", '"open'), ("caf\xe9", "a\u2028b\x0cc\td"), ("# x", "None")] * 3
    (tmp_path / "pairs.tsv").write_bytes((end * 2).join(map("\t".join, pairs)).encode("utf-8-sig"))
    assert lora.read_pairs(tmp_path / "pairs.tsv") == pairs


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"a\tb\nc\n", "Line 2 of pairs.tsv needs a query, a tab and an answer"),
        (b"a\tb\n", "has 1 pair.* at least 10"),
        (b"caf\xe9\tb\n", "Cannot read pairs.tsv as UTF-8"),
    ],
)
def test_unusable_texts_are_refused_with_the_cause(folder, content, message):
    Path("pairs.tsv").write_bytes(content)
    with pytest.raises(SystemExit, match=message):
        lora.main(["--model=.", "--texts=pairs.tsv"])
