"""Fine-tune a sentence encoder with LoRA to find the text that answers a query, and export it to ONNX.

    pip install 'autotape[minilm]'
    python examples/minilm_lora.py
    python examples/minilm_lora.py --texts pairs.tsv --epochs 3

By default a query is the name of a function or class in Python's standard library, and its answer is the
first paragraph of the docstring. Each batch is padded only to its own longest text, so shapes change from
step to step. Once `at.function` has seen a size vary, it compiles one program for all its values.

The model is https://huggingface.co/sentence-transformers/all-MiniLM-L6-v2, under the Apache License 2.0.
The first run downloads its 90 MB. Dropout is left out.
"""

import argparse
import ast
import json
import sysconfig
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
from huggingface_hub import snapshot_download
from numpy.typing import NDArray
from tokenizers import CompiledTokenizer, Padding, Tokenizer, Truncation
from tqdm import tqdm

import autotape as at
from autotape import nn, optim

Texts = NDArray[np.object_]
Padded = tuple[NDArray[np.int64], NDArray[np.int64]]  # tokens, and a mask that is 0 at padding
MODEL = "sentence-transformers/all-MiniLM-L6-v2"
FILES = ("config.json", "tokenizer.json", "model.safetensors")
RANK, MAX_TOKENS, TEMPERATURE, LEARNING_RATE, BATCH_SIZE = 8, 128, 0.05, 2e-3, 32
PUBLISHED = {  # what model.safetensors calls our layers
    "tokens": "word_embeddings",
    "positions": "position_embeddings",
    "segments": "token_type_embeddings",
    "norm": "LayerNorm",
    "query": "attention.self.query",
    "key": "attention.self.key",
    "value": "attention.self.value",
    "mix": "attention.output.dense",
    "attention_norm": "attention.output.LayerNorm",
    "widen": "intermediate.dense",
    "narrow": "output.dense",
    "feed_norm": "output.LayerNorm",
}


class LoRA(nn.Module):
    """A linear layer plus a correction of low rank, which starts at zero."""

    def __init__(self, base: nn.Linear, rng: at.random.Generator) -> None:
        n_in, n_out = base.weight.shape
        self.base = base
        self.down = at.Variable(rng.normal(0, n_in**-0.5, (n_in, RANK), dtype=np.float32))
        self.up = at.Variable(np.zeros((RANK, n_out), np.float32))

    def forward(self, x: at.Tensor) -> at.Tensor:
        return self.base(x) + x @ self.down @ self.up

    def merge(self) -> nn.Linear:
        """The base layer, with the correction added to its weight."""
        self.base.weight.assign(self.base.weight + self.down @ self.up)
        return self.base


class Block(nn.Module):
    def __init__(self, config: dict[str, Any]) -> None:
        width, inner, eps = config["hidden_size"], config["intermediate_size"], config["layer_norm_eps"]
        self.heads = config["num_attention_heads"]
        self.query, self.key, self.value, self.mix = (nn.Linear(width, width) for _ in range(4))
        self.widen, self.narrow = nn.Linear(width, inner), nn.Linear(inner, width)
        self.attention_norm, self.feed_norm = nn.LayerNorm(width, eps), nn.LayerNorm(width, eps)

    def forward(self, x: at.Tensor, visible: at.Tensor) -> at.Tensor:
        parts = self.query(x), self.key(x), self.value(x)
        q, k, v = (part.reshape(*x.shape[:2], self.heads, -1).swapaxes(1, 2) for part in parts)
        x = self.attention_norm(x + self.mix(nn.attention(q, k, v, visible).swapaxes(1, 2).reshape(x.shape)))
        return self.feed_norm(x + self.narrow(nn.gelu(self.widen(x))))


class Encoder(nn.Module):
    """BERT, from `(batch, length)` tokens to a unit vector for each text."""

    def __init__(self, config: dict[str, Any]) -> None:
        width = config["hidden_size"]
        self.tokens = nn.Embedding(config["vocab_size"], width)
        self.positions = nn.Embedding(config["max_position_embeddings"], width)
        self.segments = nn.Embedding(config["type_vocab_size"], width)
        self.norm = nn.LayerNorm(width, config["layer_norm_eps"])
        self.blocks = [Block(config) for _ in range(config["num_hidden_layers"])]

    def forward(self, ids: at.Tensor, mask: at.Tensor) -> at.Tensor:
        x = self.norm(self.tokens(ids) + self.positions(np.arange(ids.shape[1])) + self.segments.weight[0])
        for block in self.blocks:
            x = block(x, mask[:, None, None] != 0)
        total = (x * mask[..., None].astype(x.dtype)).sum(axis=1)
        return total / np.linalg.norm(total, axis=-1, keepdims=True)


def published(name: str) -> str | tuple[str, Callable[..., Any]]:
    """Where a Variable is in the file. PyTorch's linear layers hold their matrices transposed."""
    *block, layer, kind = name.split(".")
    owner = f"encoder.layer.{block[1]}" if block else "embeddings"
    source = f"{owner}.{PUBLISHED[layer]}.{'bias' if kind == 'bias' else 'weight'}"
    return (source, np.transpose) if block else source


def download() -> Path:
    return Path(snapshot_download(MODEL, allow_patterns=list(FILES)))


def load_model(folder: Path, rng: at.random.Generator) -> Encoder:
    """The published model, frozen, with new adapters on its queries and values."""
    model = Encoder(json.loads((folder / "config.json").read_bytes()))
    at.checkpoint.load_weights(folder / "model.safetensors", model, published)
    for variable in model.variables:
        variable.trainable = False
    for block in model.blocks:
        block.query, block.value = LoRA(block.query, rng), LoRA(block.value, rng)
    return model


def load_tokenizer(folder: Path) -> CompiledTokenizer:
    tokenizer = Tokenizer.from_file(folder / "tokenizer.json")
    tokenizer.padding, tokenizer.truncation = Padding(length=None), Truncation(MAX_TOKENS)
    return tokenizer.compile()


def encode(tokenizer: CompiledTokenizer, texts: Texts) -> Padded:
    rows = tokenizer.encode_batch(list(texts), encode_special_tokens=True)  # "[SEP]" in a text is only text
    return np.array([row.ids for row in rows]), np.array([row.attention_mask for row in rows])


def docstring_pairs() -> list[tuple[str, str]]:
    """From the source of the top-level modules, none of which is imported."""
    pairs = {}
    for path in sorted(Path(sysconfig.get_path("stdlib")).glob("[a-z]*.py")):
        for node in ast.walk(ast.parse(path.read_bytes())):
            if isinstance(node, ast.FunctionDef | ast.ClassDef) and (text := ast.get_docstring(node)):
                pairs[f"{path.stem}.{node.name}"] = " ".join(text.split("\n\n")[0].split())
    return [(query, answer) for answer, query in {a: q for q, a in pairs.items()}.items()]  # no repeats


def read_pairs(path: Path) -> list[tuple[str, str]]:
    try:
        lines = path.read_text(encoding="utf-8-sig").split("\n")
    except (OSError, UnicodeDecodeError) as error:
        raise SystemExit(f"Cannot read {path} as UTF-8 text: {error}") from None
    pairs = []
    for number, line in enumerate(lines, 1):
        query, _, answer = line.partition("\t")
        if query.strip() and answer.strip():
            pairs.append((query, answer))
        elif line.strip():
            raise SystemExit(f"Line {number} of {path} needs a query, a tab and an answer.")
    if len(pairs) < 10:
        raise SystemExit(f"{path} has {len(pairs)} pair(s), and training needs at least 10.")
    return pairs


def split(pairs: list[tuple[str, str]]) -> tuple[Texts, Texts]:
    """Rows of a query and its answer: those to train on, and a fifth, or at most 500, to hold out."""
    rows, count = np.random.default_rng(0).permutation(np.array(pairs, object)), min(len(pairs) // 5, 500)
    return rows[count:], rows[:count]


def make_step(model: Encoder, steps: int) -> Callable[[Padded, Padded], at.Tensor]:
    optimizer = optim.AdamW(model, optim.cosine_decay(LEARNING_RATE, steps))

    def step(queries: Padded, answers: Padded) -> at.Tensor:
        with at.GradientTape() as tape:  # the other answers in the batch serve as wrong ones
            scores = model(*queries) @ model(*answers).T / TEMPERATURE
            loss = nn.cross_entropy(scores, np.arange(len(scores)))
        optimizer.step(tape.gradient(loss, model.trainable_variables))
        return loss

    return step


def accuracy(embed: Callable[..., at.Tensor], tokenizer: CompiledTokenizer, pairs: Texts) -> float:
    """The share of queries whose own answer is the nearest of all."""
    batches = [pairs[start : start + BATCH_SIZE] for start in range(0, len(pairs), BATCH_SIZE)]
    queries, answers = (
        np.concatenate([embed(*encode(tokenizer, batch[:, side])).numpy() for batch in batches])
        for side in (0, 1)
    )
    return np.mean(pairs[(queries @ answers.T).argmax(axis=1), 1] == pairs[:, 1])


def export(path: Path, model: Encoder, tokenizer: CompiledTokenizer, texts: Texts) -> float:
    """Writes the model, and gives ONNX Runtime's largest difference from it on batches of other shapes."""
    (ids, mask), axes = encode(tokenizer, texts[:2]), {0: "batch", 1: "length"}
    at.export_onnx(path, model, ids, mask, dynamic_axes=[axes, axes])
    session, differences = onnxruntime.InferenceSession(path), []
    for batch in (encode(tokenizer, texts[-count:]) for count in (1, 5, 20)):
        feed = {entry.name: x for entry, x in zip(session.get_inputs(), batch, strict=True)}
        differences.append(np.abs(session.run(None, feed)[0] - model(*batch).numpy()).max())
    return np.max(differences)


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    add = parser.add_argument
    add("--texts", type=Path, help="a file in UTF-8 with a query, a tab and its answer on each line")
    add("--model", type=Path, help=f"a folder with {', '.join(FILES)}, in place of the download")
    add("--epochs", type=int, default=1, help="passes over the texts")
    add("--steps", type=int, help="stop after this many batches")
    add("--onnx", type=Path, default=Path("minilm_lora.onnx"), help="where to save the model")
    options = parser.parse_args(arguments)
    if options.epochs < 1 or (options.steps is not None and options.steps < 1):
        parser.error("--epochs and --steps must be positive")
    if options.model and not all((options.model / name).is_file() for name in FILES):
        parser.error(f"--model must be a folder with {', '.join(FILES)}")

    train, held_out = split(read_pairs(options.texts) if options.texts else docstring_pairs())
    folder, rng = options.model or download(), at.random.Generator(0)
    model, tokenizer = load_model(folder, rng), load_tokenizer(folder)
    epochs = (at.data.batches(np.arange(len(train)), BATCH_SIZE, rng=rng) for _ in range(options.epochs))
    batches = [rows for epoch in epochs for rows in epoch][: options.steps]
    step, embed = at.function(make_step(model, len(batches))), at.function(model)

    print(f"Training on {len(train)} pairs, with {len(held_out)} held out")
    print(f"Held-out accuracy before: {accuracy(embed, tokenizer, held_out):.1%}")
    for rows in (progress := tqdm(batches, "Fine-tuning", unit="step")):
        loss = step(encode(tokenizer, train[rows, 0]), encode(tokenizer, train[rows, 1]))
        progress.set_postfix(loss=f"{loss.item():.3f}", refresh=False)
    print(f"Held-out accuracy after: {accuracy(embed, tokenizer, held_out):.1%}")

    for block in model.blocks:
        block.query, block.value = block.query.merge(), block.value.merge()
    difference = export(options.onnx, model, tokenizer, train[:, 1])
    print(f"Saved {options.onnx}. In ONNX Runtime, its embeddings differ by at most {difference:.1e}")


if __name__ == "__main__":
    main()
