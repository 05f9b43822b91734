"""Continue a prompt with GPT-2, after fine-tuning it on a text file if one is given.

    pip install 'autotape[gpt2]'
    python examples/gpt2.py --prompt "The lighthouse keeper"
    python examples/gpt2.py book.txt --steps 200

Stop the fine-tuning at any time: the same command resumes from the last checkpoint, and ends at the same
weights as a run that was never stopped. With Adam's state, a checkpoint of the default model takes 1 GB.

The default model is DistilGPT2, which Hugging Face distilled from OpenAI's GPT-2 and publishes under the
Apache License 2.0 at https://huggingface.co/distilbert/distilgpt2. The first run downloads its 350 MB.
Dropout acts on the embeddings and the residual branches; GPT-2's dropout of attention weights is left out.
"""

import argparse
import importlib
import json
import zlib
from collections.abc import Callable
from dataclasses import dataclass, fields
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np
from numpy.typing import NDArray

import autotape as at
from autotape import nn, optim

Ids = NDArray[np.int64]
MODEL = "distilbert/distilgpt2"
FILES = ("config.json", "tokenizer.json", "model.safetensors")
WARM_UP, TOP_K = 10, 40
# Other values of these settings describe a network that is not the one below.
ASSUMED = {
    "model_type": "gpt2",
    "activation_function": "gelu_new",
    "tie_word_embeddings": True,
    "scale_attn_weights": True,
    "scale_attn_by_inverse_layer_idx": False,
}


@dataclass(frozen=True)
class Config:
    """The part of config.json that is used, under its names."""

    vocab_size: int
    n_positions: int
    n_embd: int
    n_head: int
    n_layer: int
    n_inner: int | None = None
    layer_norm_epsilon: float = 1e-5
    embd_pdrop: float = 0.1
    resid_pdrop: float = 0.1
    eos_token_id: int | None = None


class Block(nn.Module):
    def __init__(self, config: Config, rng: at.random.Generator) -> None:
        width, inner = config.n_embd, config.n_inner or 4 * config.n_embd
        self.heads = config.n_head
        self.attention_norm = nn.LayerNorm(width, config.layer_norm_epsilon)
        self.qkv = nn.Linear(width, 3 * width, rng)
        self.merge = nn.Linear(width, width, rng)
        self.feed_norm = nn.LayerNorm(width, config.layer_norm_epsilon)
        self.widen = nn.Linear(width, inner, rng)
        self.narrow = nn.Linear(inner, width, rng)
        self.dropout = nn.Dropout(config.resid_pdrop, rng)

    def forward(self, x: at.Tensor) -> at.Tensor:
        parts = np.split(self.qkv(self.attention_norm(x)), 3, axis=-1)
        q, k, v = (part.reshape(*x.shape[:2], self.heads, -1).swapaxes(1, 2) for part in parts)
        seen = nn.attention(q, k, v, causal=True).swapaxes(1, 2).reshape(x.shape)
        x = x + self.dropout(self.merge(seen))
        return x + self.dropout(self.narrow(nn.gelu(self.widen(self.feed_norm(x)), approximate=True)))


class GPT2(nn.Module):
    """From `(batch, length)` tokens to the logits of the token after each."""

    def __init__(self, config: Config, rng: at.random.Generator) -> None:
        self.config = config
        self.tokens = nn.Embedding(config.vocab_size, config.n_embd, rng)
        self.positions = nn.Embedding(config.n_positions, config.n_embd, rng)
        self.dropout = nn.Dropout(config.embd_pdrop, rng)
        self.blocks = nn.Sequential(*[Block(config, rng) for _ in range(config.n_layer)])
        self.norm = nn.LayerNorm(config.n_embd, config.layer_norm_epsilon)

    def features(self, ids: at.Tensor) -> at.Tensor:
        x = self.tokens(ids) + self.positions(np.arange(ids.shape[1]))
        return self.norm(self.blocks(self.dropout(x)))

    def logits(self, features: at.Tensor) -> at.Tensor:
        return features @ self.tokens.weight.T  # one table serves for input and output

    def forward(self, ids: at.Tensor) -> at.Tensor:
        return self.logits(self.features(ids))

    def by_published_name(self) -> dict[str, at.Variable]:
        """The weights as model.safetensors names them. Its matrices are `(in, out)`, like ours."""
        layers = {"wte": self.tokens, "wpe": self.positions, "ln_f": self.norm}
        for number, block in enumerate(self.blocks.layers):
            layers |= {
                f"h.{number}.ln_1": block.attention_norm,
                f"h.{number}.attn.c_attn": block.qkv,
                f"h.{number}.attn.c_proj": block.merge,
                f"h.{number}.ln_2": block.feed_norm,
                f"h.{number}.mlp.c_fc": block.widen,
                f"h.{number}.mlp.c_proj": block.narrow,
            }
        return {
            f"{name}.{kind}": variable
            for name, layer in layers.items()
            for kind, variable in zip(("weight", "bias"), layer.variables, strict=False)
        }


def extra(name: str) -> ModuleType:
    try:
        return importlib.import_module(name)
    except ImportError as error:
        raise SystemExit(f"Cannot import {name} ({error}). Run: pip install 'autotape[gpt2]'") from None


def find_files(folder: Path | None) -> Path:
    """The folder, once it is known to hold FILES. Without one, the hub client's copy of MODEL."""
    if folder is None:
        hub = extra("huggingface_hub")
        try:
            folder = Path(hub.snapshot_download(MODEL, allow_patterns=list(FILES)))
        except Exception as error:  # which classes these are depends on the client's HTTP library
            raise SystemExit(
                f"Cannot download {MODEL}: {error}\nCheck the connection, or give --model a folder that "
                f"holds {', '.join(FILES)}."
            ) from None
    if missing := [name for name in FILES if not (folder / name).is_file()]:
        fault = f"lacks {', '.join(missing)}" if folder.is_dir() else "is not a folder"
        raise SystemExit(
            f"{folder} {fault}. Give --model a folder that holds {', '.join(FILES)}, or leave it out to "
            f"download {MODEL}."
        )
    return folder


def read_config(path: Path) -> Config:
    try:
        settings = dict(json.loads(path.read_bytes()))
        for name, value in ASSUMED.items():
            if settings.get(name, value) != value:
                raise ValueError(f"{name} is {settings[name]!r}, and only {value!r} is supported")
        return Config(
            **{field.name: settings[field.name] for field in fields(Config) if field.name in settings}
        )
    except (OSError, TypeError, ValueError) as error:
        raise SystemExit(f"Cannot use {path}: {error}. Use the files of a GPT-2, such as {MODEL}.") from None


def load_model(folder: Path, seed: int = 0) -> GPT2:
    """The model in evaluation mode. The seed is for dropout."""
    model = GPT2(read_config(folder / "config.json"), at.random.Generator(seed))
    with at.checkpoint.Reader(folder / "model.safetensors") as reader:
        prefix = "transformer." if "transformer.wte.weight" in reader.shapes else ""
        if f"{prefix}h.{model.config.n_layer}.ln_1.weight" in reader.shapes:
            raise SystemExit(
                f"In {folder}, model.safetensors has more than the {model.config.n_layer} block(s) of "
                "config.json. Take both from one model."
            )
        for name, variable in model.by_published_name().items():
            if (shape := reader.shapes.get(prefix + name)) != variable.shape:
                raise SystemExit(
                    f"In {folder}, config.json calls for {name} of shape {variable.shape}, but "
                    f"model.safetensors has {'none' if shape is None else shape}. Take both from one model."
                )
            variable.assign(reader.get(prefix + name).astype(variable.dtype))
    return model.eval()


def load_tokenizer(path: Path) -> Any:
    tokenizers = extra("tokenizers")
    try:
        return tokenizers.Tokenizer.from_file(path).compile()
    except (OSError, ValueError) as error:
        raise SystemExit(f"Cannot use {path}: {error}. Get another copy of it.") from None


def read_windows(path: Path, tokenizer: Any, context: int, batch_size: int) -> Ids:
    """The text in rows of `context` tokens, each with the token that follows."""
    try:
        text = path.read_text(encoding="utf-8-sig")
    except OSError as error:
        raise SystemExit(f"Cannot read {path}: {error.strerror}. Name a text file.") from None
    except UnicodeDecodeError as error:
        raise SystemExit(f"{path} is not UTF-8: {error.reason} at byte {error.start}. Convert it.") from None
    ids = np.array(tokenizer.encode(text).ids, np.int64)
    if len(ids) <= batch_size * context:
        raise SystemExit(
            f"{path} is too short: it has {len(ids)} tokens, and one batch takes {batch_size * context + 1}. "
            "Use a longer text, or lower --batch-size or --context."
        )
    return ids[np.arange(0, len(ids) - context, context)[:, None] + np.arange(context + 1)]


def generate(model: GPT2, prompt: list[int], count: int, temperature: float, seed: int) -> list[int]:
    """Up to `count` more tokens, each drawn from the TOP_K likeliest. Temperature 0 takes the likeliest."""
    # Each shape compiles, so every call gets one length. No token attends to the padding that follows it.
    length = min(len(prompt) + count, model.config.n_positions)
    predict = at.function(lambda ids, last: model.logits(model.features(ids)[0, last]))
    ids, rng = list(prompt), np.random.default_rng(seed)
    for _ in range(count):
        recent = ids[-length:]
        padded = np.pad(recent, (0, length - len(recent)))
        logits = predict(padded[None], np.array([len(recent) - 1])).numpy()[0]
        likeliest = np.argsort(logits)[-TOP_K:]
        # With Gumbel noise, each logit is the largest as often as softmax says.
        token = int(likeliest[np.argmax(logits[likeliest] + temperature * rng.gumbel(size=len(likeliest)))])
        if token == model.config.eos_token_id:
            break
        ids.append(token)
    return ids[len(prompt) :]


def compile_step(model: GPT2, optimizer: optim.AdamW) -> Callable[[Ids], at.Tensor]:
    @at.function
    def step(windows: at.Tensor) -> at.Tensor:
        with at.GradientTape() as tape:
            loss = nn.cross_entropy(model(windows[:, :-1]), windows[:, 1:])
        gradients, _ = optim.clip_by_global_norm(tape.gradient(loss, model.trainable_variables), 1.0)
        optimizer.step(gradients)
        return loss

    return step


def fine_tune(model: GPT2, windows: Ids, options: argparse.Namespace) -> None:
    """Train until `options.steps` steps are done, counting those in the last checkpoint."""
    optimizer = optim.AdamW(model, optim.warmup(options.learning_rate, WARM_UP))
    rng = at.random.Generator(options.seed)

    def new_epoch() -> at.data.batches:  # without the last, smaller batch, the step compiles once
        return at.data.batches(windows, options.batch_size, drop_last=True, rng=rng)

    # A position in an epoch means something only for the same rows in the same batches.
    data = zlib.crc32(windows.tobytes(), options.batch_size)
    state = {"model": model, "optimizer": optimizer, "rng": rng, "epoch": new_epoch(), "data": data}
    manager = at.checkpoint.Manager(options.checkpoints, keep=2)
    remedy = "Resume with the model, text, --context and --batch-size of that run, or change --checkpoints."
    try:
        done = manager.restore(state) or 0
    except at.checkpoint.CheckpointError as error:
        raise SystemExit(f"Cannot resume from {options.checkpoints}. {remedy}\n{error}") from None
    if state["data"] != data:
        raise SystemExit(f"Cannot resume from {options.checkpoints}, which saw other batches. {remedy}")
    if done:
        print(f"Resuming after step {done}, from {options.checkpoints}")

    step = compile_step(model.train(), optimizer)
    numbers = range(done + 1, options.steps + 1)
    total = max(done, options.steps)
    with extra("tqdm").tqdm(numbers, "Fine-tuning", total, initial=done, unit="step") as progress:
        for number in progress:
            if (batch := next(state["epoch"], None)) is None:
                state["epoch"] = new_epoch()
                batch = next(state["epoch"])
            progress.set_postfix(loss=f"{step(batch).item():.3f}", refresh=False)
            if number % options.save_every == 0 or number == options.steps:
                manager.save(number, state)
    model.eval()


def parse(arguments: list[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    add = parser.add_argument
    add("text", type=Path, nargs="?", help="a text file in UTF-8 to fine-tune on")
    add("--model", type=Path, help=f"a folder with {', '.join(FILES)}, in place of the download")
    add("--prompt", default="The lighthouse keeper", help="the text to continue")
    add("--tokens", type=int, default=40, help="the most tokens to generate")
    add("--temperature", type=float, default=0.8, help="0 always takes the likeliest token")
    add("--steps", type=int, default=100, help="batches to train on, those of earlier runs included")
    add("--batch-size", type=int, default=4, help="rows in a batch")
    add("--context", type=int, default=128, help="tokens in a row")
    add("--learning-rate", type=float, default=5e-5, help="AdamW's, after the warm-up")
    add("--checkpoints", default="gpt2_checkpoints", help="a folder or a URL for the last two")
    add("--save-every", type=int, default=25, help="steps between checkpoints")
    add("--seed", type=int, default=0, help="for dropout, the batches and the sample")
    options = parser.parse_args(arguments)
    for name in ("steps", "batch_size", "context", "learning_rate", "save_every"):
        if not getattr(options, name) > 0:
            parser.error(f"--{name.replace('_', '-')} must be positive")
    for name in ("tokens", "temperature", "seed"):
        if not getattr(options, name) >= 0:
            parser.error(f"--{name} must be 0 or more")
    if not options.prompt:
        parser.error("--prompt must not be empty")
    return options


def main(arguments: list[str] | None = None) -> None:
    options = parse(arguments)
    extra("tokenizers")  # before a long download
    folder = find_files(options.model)
    tokenizer = load_tokenizer(folder / "tokenizer.json")
    if options.text:
        windows = read_windows(options.text, tokenizer, options.context, options.batch_size)
    try:
        model = load_model(folder, options.seed)
    except at.checkpoint.CheckpointError as error:
        raise SystemExit(f"The weights are unusable: {error}") from None
    if options.text:
        if options.context > model.config.n_positions:
            raise SystemExit(f"The model sees at most {model.config.n_positions} tokens. Lower --context.")
        try:
            fine_tune(model, windows, options)
        except KeyboardInterrupt:
            raise SystemExit("Stopped. The same command resumes from the last checkpoint.") from None
    prompt = tokenizer.encode(options.prompt).ids
    print(
        tokenizer.decode(prompt + generate(model, prompt, options.tokens, options.temperature, options.seed))
    )


if __name__ == "__main__":
    main()
