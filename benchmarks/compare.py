"""Times each workload in autotape, compiled and eager, in `jax.jit`, and in PyTorch with and without
`torch.compile`, and checks the results.

The libraries take turns in short bursts, and each keeps its best median, which evens out a machine whose
speed drifts.
"""

import argparse
import contextlib
import statistics
import tempfile
from typing import NamedTuple

import numpy as np
from runner import Runner
from workloads import WORKLOADS

NAMES = ("compiled", "jax", "eager", "torch")
# torch.compile unrolls loops, which takes it minutes for these, and makes no code for complex numbers.
LONG_LOOPS, COMPLEX = {"predator_prey", "hidden_markov"}, {"split_step", "multislice", "thin_film"}
TRANSFORMS = {"per_example_gradients", "tall_jacobian", "hessian", "hessian_vector"}
BURST_SECONDS = 0.15


class Outcome(NamedTuple):
    """Each field is a dict by library."""

    seconds: dict  # "large" is compiled, at ten times the size
    first_seconds: dict  # autotape's "cold" has an empty cache, and "compiled" a warm one
    added_bytes: dict

    @property
    def ratios(self):
        """Compiled over the fastest peer, and eager over PyTorch."""
        compiled, jax, eager, torch = map(self.seconds.get, NAMES)
        return min(jax, torch, self.seconds.get("torch.compile", jax)) / compiled, torch / eager


def best_medians(runners, rounds):
    bursts = [{name: runner.median(BURST_SECONDS) for name, runner in runners.items()} for _ in range(rounds)]
    return {name: min(burst[name] for burst in bursts) for name in runners}


def check(workload, runners):
    for name, runner in runners.items():
        for ours, theirs in zip(runner.results, runners["torch"].results, strict=True):
            if not np.linalg.norm(ours - theirs) <= np.finfo(theirs.dtype).eps ** 0.4 * np.linalg.norm(
                theirs
            ):
                raise SystemExit(f"{workload}: the results of {name} and torch disagree")


def compare(workload, rounds):
    with tempfile.TemporaryDirectory() as cache, contextlib.ExitStack() as stack:
        with Runner(workload, "compiled", AUTOTAPE_CACHE_DIR=cache) as cold:
            first_seconds = {"cold": cold.first_seconds}
        Runner(
            workload, "eager", AUTOTAPE_CACHE_DIR=cache
        ).shutdown()  # so that its memory is not the compiler's
        names = NAMES if workload in LONG_LOOPS | COMPLEX | TRANSFORMS else (*NAMES, "torch.compile")
        runners = {n: stack.enter_context(Runner(workload, n, AUTOTAPE_CACHE_DIR=cache)) for n in names}
        check(workload, runners)
        large = stack.enter_context(Runner(workload, "compiled", 10, AUTOTAPE_CACHE_DIR=cache))
        seconds = best_medians(runners | {"large": large}, rounds)
        return Outcome(
            seconds,
            first_seconds | {name: runner.first_seconds for name, runner in runners.items()},
            {name: runner.added_bytes() for name, runner in runners.items()},
        )


def table(header, rows):
    lines = [header, ["---", *["--:"] * (len(header) - 1)], *rows]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def mean_ratios(outcomes):
    return [statistics.geometric_mean(outcome.ratios[i] for outcome in outcomes.values()) for i in (0, 1)]


def speed_table(outcomes):
    rows = []
    for workload, outcome in outcomes.items():
        times, ratios = (
            [
                f"{outcome.seconds[n] * 1e6:,.0f}" if n in outcome.seconds else ""
                for n in (*NAMES, "torch.compile")
            ],
            [f"{r:.2f}" for r in outcome.ratios],
        )
        ratios = [f"**{ratio}**" if float(ratio) < 1 else ratio for ratio in ratios]
        rows.append([workload, *times[:2], times[4], ratios[0], *times[2:4], ratios[1]])
    means = [f"{mean:.2f}" for mean in mean_ratios(outcomes)]
    compiled = ["Compiled", "`jax.jit`", "`torch.compile`", "Over the fastest peer"]
    header = ["Workload", *compiled, "Eager", "PyTorch", "Over PyTorch"]
    return table(header, [*rows, ["Geometric mean", "", "", "", means[0], "", "", means[1]]])


def cost_table(outcomes):
    rows = [
        [
            workload,
            *[f"{outcome.first_seconds[name]:.2f}" for name in ("cold", "compiled", "jax")],
            *[f"{outcome.added_bytes[name] / 1e6:.0f}" for name in NAMES],
            f"{outcome.seconds['large'] / outcome.seconds['compiled']:.1f}",
        ]
        for workload, outcome in outcomes.items()
    ]
    firsts = ["First call, cold (s)", "Warm (s)", "`jax.jit` (s)"]
    memory = ["Compiled (MB)", "`jax.jit` (MB)", "Eager (MB)", "PyTorch (MB)"]
    return table(["Workload", *firsts, *memory, "Growth"], rows)


def parser_for(description):
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("workloads", nargs="*", default=list(WORKLOADS), help=f"of {', '.join(WORKLOADS)}")
    parser.add_argument("--rounds", type=int, default=6)
    return parser


def main():
    options = parser_for(__doc__).parse_args()
    outcomes = {workload: compare(workload, options.rounds) for workload in options.workloads}
    print(speed_table(outcomes), cost_table(outcomes), sep="\n\n")


if __name__ == "__main__":
    main()
