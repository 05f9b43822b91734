"""Train a small transformer to predict the next character of a text, and print what it then writes.

The default text is the Python Software Foundation's language reference, as `help()` shows it.
"""

import argparse
from pathlib import Path
from pydoc_data.topics import topics

import numpy as np
from matplotlib.figure import Figure
from numpy.typing import NDArray
from tqdm import trange

import autotape as at
from autotape import nn

Codes = NDArray[np.intp]
CONTEXT, WIDTH, HEADS, BLOCKS = 64, 64, 4, 2
BATCH_SIZE, LEARNING_RATE, WARM_UP = 16, 0.006, 30
SHORTEST = 10 * (CONTEXT + 1)  # the last tenth is held out, and must fill a window
TEMPERATURE = 0.7


class Block(nn.Module):
    def __init__(self, rng: at.random.Generator) -> None:
        self.norm = nn.LayerNorm(WIDTH)
        self.attention = nn.MultiHeadAttention(WIDTH, HEADS, rng=rng)
        self.feed_forward = nn.Sequential(
            nn.LayerNorm(WIDTH), nn.Linear(WIDTH, 4 * WIDTH, rng), nn.gelu, nn.Linear(4 * WIDTH, WIDTH, rng)
        )

    def forward(self, x: at.Tensor) -> at.Tensor:
        x = x + self.attention(self.norm(x), causal=True)
        return x + self.feed_forward(x)


class Transformer(nn.Module):
    """From `(batch, CONTEXT)` characters to the logits of the character after each."""

    def __init__(self, letters: int, rng: at.random.Generator) -> None:
        self.characters = nn.Embedding(letters, WIDTH, rng=rng)
        self.positions = nn.Embedding(CONTEXT, WIDTH, rng=rng)
        self.blocks = nn.Sequential(*[Block(rng) for _ in range(BLOCKS)])
        self.head = nn.Sequential(nn.LayerNorm(WIDTH), nn.Linear(WIDTH, letters, rng))

    def forward(self, codes: at.Tensor) -> at.Tensor:
        return self.head(self.blocks(self.characters(codes) + self.positions(np.arange(CONTEXT))))


def read_text(path: Path | None) -> str:
    if path is None:
        # Topics share paragraphs. With each kept once, none is both trained on and held out.
        return "\n\n".join(dict.fromkeys("\n\n".join(topics.values()).split("\n\n")))
    try:
        text = path.read_text(encoding="utf-8-sig")
    except OSError as error:
        raise SystemExit(f"Cannot read {path}: {error.strerror}.") from None
    except UnicodeDecodeError as error:
        raise SystemExit(f"{path} is not UTF-8: {error.reason} at byte {error.start}. Convert it.") from None
    if len(text) < SHORTEST:
        raise SystemExit(f"{path} is too short: it has {len(text)} characters, and {SHORTEST} are needed.")
    return text


def windows_at(codes: Codes, starts: Codes) -> Codes:
    """A context from each start, and one character more."""
    return codes[starts[:, None] + np.arange(CONTEXT + 1)]


def train(model: nn.Module, codes: Codes, steps: int, rng: np.random.Generator) -> list[float]:
    """Fit the model, and return the loss of each batch."""
    variables = model.trainable_variables
    optimizer = at.optim.Adam(variables, LEARNING_RATE)

    @at.function  # every batch has the same shape, so this compiles once
    def step(windows: at.Tensor) -> at.Tensor:
        with at.GradientTape() as tape:
            loss = nn.cross_entropy(model(windows[:, :-1]), windows[:, 1:])
        optimizer.step(tape.gradient(loss, variables))
        return loss

    losses = []
    progress = trange(steps, desc="Training", unit="batch")
    for number in progress:
        optimizer.learning_rate = LEARNING_RATE * min((number + 1) / WARM_UP, 1) * (1 - number / steps)
        losses.append(step(windows_at(codes, rng.integers(len(codes) - CONTEXT, size=BATCH_SIZE))).item())
        progress.set_postfix(loss=f"{np.mean(losses[-50:]):.3f}", refresh=False)
    return losses


def model_loss(model: nn.Module, windows: Codes) -> float:
    parts = np.split(windows, range(BATCH_SIZE, len(windows), BATCH_SIZE))
    losses = [nn.cross_entropy(model(part[:, :-1]), part[:, 1:]).item() for part in parts]
    return np.average(losses, weights=[len(part) for part in parts])


def bigram_loss(training: Codes, windows: Codes, letters: int) -> float:
    """The loss of a model that counts which character follows which, and sees nothing earlier."""
    counts = np.full((letters, letters), 0.1)  # no pair is impossible
    np.add.at(counts, (training[:-1], training[1:]), 1)
    chances = counts / counts.sum(axis=1, keepdims=True)
    return -np.log(chances[windows[:, :-1], windows[:, 1:]]).mean()


def continued(model: nn.Module, prompts: Codes, length: int, rng: np.random.Generator) -> Codes:
    """`length` more characters for each prompt, drawn one at a time."""
    codes = prompts
    for _ in range(length):
        logits = model(codes[:, -CONTEXT:])[:, -1].numpy() / TEMPERATURE
        # With Gumbel noise, each logit is the largest as often as softmax says.
        codes = np.column_stack([codes, np.argmax(logits + rng.gumbel(size=logits.shape), axis=1)])
    return codes[:, -length:]


def plot(losses: list[float], held_out: float, bigram: float, path: Path) -> None:
    figure = Figure(figsize=(7, 4), layout="constrained")
    axes = figure.subplots()
    axes.plot(losses, linewidth=0.7, label="transformer, training")
    axes.plot(len(losses), held_out, "o", label="transformer, held out")
    axes.axhline(bigram, color="gray", linestyle="--", label="bigram model, held out")
    axes.set(title="Predicting the next character", xlabel="Batch", ylabel="Nats per character")
    axes.legend()
    path.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(path, dpi=120)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("text", type=Path, nargs="?", help="a text file in UTF-8")
    parser.add_argument("--steps", type=int, default=2000, help="batches to train on")
    parser.add_argument("--seed", type=int, default=0, help="for the weights, the batches and the samples")
    parser.add_argument("--plot", type=Path, default=Path("char_transformer.png"), help="where to save it")
    options = parser.parse_args()
    if options.steps < 1:
        parser.error("--steps must be at least 1")

    alphabet, codes = np.unique([ord(letter) for letter in read_text(options.text)], return_inverse=True)
    training, held_out = np.split(codes, [len(codes) * 9 // 10])
    print(f"{len(codes):,} characters, of {len(alphabet)} kinds")
    rng = np.random.default_rng(options.seed)
    model = Transformer(len(alphabet), at.random.Generator(options.seed))
    losses = train(model, training, options.steps, rng)

    model.eval()
    windows = windows_at(held_out, np.arange(0, len(held_out) - CONTEXT, CONTEXT))
    for number, sample in enumerate(continued(model, rng.choice(windows, 3), 200, rng), 1):
        print(f"--- Sample {number} ---\n{''.join(map(chr, alphabet[sample]))}")
    loss, bigram = model_loss(model, windows), bigram_loss(training, windows, len(alphabet))
    print(f"\nHeld-out loss: {loss:.3f} nats per character (bigram model: {bigram:.3f})")
    plot(losses, loss, bigram, options.plot)
    print(f"Plot: {options.plot.resolve()}")


if __name__ == "__main__":
    main()
