"""Compares examples/gpt2.py with `transformers` on PyTorch: distilgpt2 in float32, with dropout off.

Prints the error of the logits, the loss and the parameters' gradients, eagerly and compiled, and fails if one
is above TOLERANCE. An array's error is its largest difference from PyTorch's, over PyTorch's largest
magnitude in that array. Needs `pip install autotape torch transformers`, without the `gpt2` extra:
`transformers` 5.27 refuses the `tokenizers` that the example takes, so it tokenises the text itself.

PyTorch's model runs in float32, but for the comparison its logits go into the loss as float64. Its float32
cross-entropy over 50,257 classes leaves each row's gradient summing to as much as 3e-5 instead of 0, which
puts its parameters' gradients up to 8e-3 from those of its own float64 run. The timing is all in float32.
"""

import argparse
import runpy
import statistics
import subprocess
import sys
import time
from pathlib import Path
from pydoc_data.topics import topics
from types import SimpleNamespace

import numpy as np

import autotape as at
from autotape import nn, optim

gpt2 = SimpleNamespace(**runpy.run_path(str(Path(__file__).parent.parent / "examples" / "gpt2.py")))
TOLERANCE = 1e-4
BATCH_SIZE, CONTEXT, LEARNING_RATE, TIMED_STEPS = 2, 64, 5e-5, 3


def tokens(folder):
    import transformers

    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_file=str(folder / "tokenizer.json"))
    return tokenizer.encode(topics["execmodel"])[: BATCH_SIZE * (CONTEXT + 1)]


def torch_model(folder, windows):
    """The model, and a function that gives its logits, and its loss computed in a given dtype."""
    import torch  # here, so that its threads are absent from the process that times autotape
    import transformers

    transformers.logging.disable_progress_bar()
    model = transformers.GPT2LMHeadModel.from_pretrained(folder).eval()
    ids = torch.from_numpy(windows)

    def forward(dtype):
        logits = model(ids[:, :-1], use_cache=False).logits
        rows = logits.flatten(0, 1).to(getattr(torch, dtype))
        return logits, torch.nn.functional.cross_entropy(rows, ids[:, 1:].flatten())

    return model, forward


def torch_results(folder, windows):
    model, forward = torch_model(folder, windows)
    logits, loss = forward("float64")
    loss.backward()
    gradients = {name: weight.grad.numpy() for name, weight in model.transformer.named_parameters()}
    return {"logits": logits.detach().numpy(), "loss": loss.detach().numpy(), **gradients}


def compare(folder, windows):
    """Whether everything is within TOLERANCE."""
    model = gpt2.load_model(folder)
    expected = torch_results(folder, windows)

    def results(windows):
        with at.GradientTape() as tape:
            logits = model(windows[:, :-1])
            loss = nn.cross_entropy(logits, windows[:, 1:])
        return {"logits": logits, "loss": loss, **tape.gradient(loss, model.by_published_name())}

    agree = True
    for mode, run in {"eager": results, "compiled": at.function(results)}.items():
        ours = {name: np.asarray(value) for name, value in run(windows).items()}
        if odd := ours.keys() ^ expected.keys():
            raise SystemExit(f"Only one of the models has {', '.join(sorted(odd))}.")
        errors = {name: np.abs(ours[name] - x).max() / np.abs(x).max() for name, x in expected.items()}
        for name, error in errors.items():
            if not error <= TOLERANCE:
                agree = False
                print(f"{mode}: FAILED for {name}, with {error:.1e}")
        logits, loss = errors.pop("logits"), errors.pop("loss")
        worst = max(errors, key=errors.get)
        print(
            f"{mode}: logits {logits:.1e}, loss {loss:.1e}, "
            f"worst of {len(errors)} gradients {errors[worst]:.1e} ({worst})"
        )
    return agree


def autotape_step(folder, windows):
    model = gpt2.load_model(folder)
    step = gpt2.compile_step(model, optim.AdamW(model, LEARNING_RATE))
    return lambda: step(windows).item()


def torch_step(folder, windows):
    import torch

    model, forward = torch_model(folder, windows)
    optimizer = torch.optim.AdamW(model.parameters(), LEARNING_RATE, fused=True)  # its fastest

    def step():
        optimizer.zero_grad()
        loss = forward("float32")[1]
        loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        return loss.item()

    return step


STEPS = {"autotape": autotape_step, "PyTorch": torch_step}


def time_step(library, folder, windows):
    step, seconds = STEPS[library](folder, windows), []
    for _ in range(1 + TIMED_STEPS):
        start = time.perf_counter()
        loss = step()
        seconds.append(time.perf_counter() - start)
    print(
        f"{library}: {statistics.median(seconds[1:]):.3f} s a step (median of {TIMED_STEPS}), "
        f"after a first of {seconds[0]:.1f} s; last loss {loss:.4f}"
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", type=Path, help="a folder with the model, in place of the download")
    parser.add_argument("--time", action="store_true", help="also time a fine-tuning step of each")
    parser.add_argument("--time-only", choices=STEPS, help="time this one, and compare nothing")
    parser.add_argument("--ids", type=int, nargs="+", help="the tokens, which spares importing transformers")
    options = parser.parse_args()
    folder = gpt2.find_files(options.model)
    ids = options.ids or tokens(folder)
    windows = np.reshape(ids, (BATCH_SIZE, CONTEXT + 1))
    if options.time_only:
        time_step(options.time_only, folder, windows)
        return
    if not compare(folder, windows):
        raise SystemExit(f"The models differ by more than {TOLERANCE:.0e}.")
    if options.time:
        print(f"Forward, backward, clipping and AdamW, on {BATCH_SIZE} rows of {CONTEXT} tokens:", flush=True)
        command = [sys.executable, __file__, "--model", folder, "--ids", *map(str, ids)]
        for library in STEPS:
            subprocess.run([*command, "--time-only", library], check=True)


if __name__ == "__main__":
    main()
