"""Runs the comparison, and writes its tables into docs/performance.md and its chart into docs/images."""

import re
import sys
from importlib.metadata import version
from pathlib import Path

from compare import compare, cost_table, parser_for, speed_table, table
from limits import limit_of
from matplotlib.figure import Figure

import autotape as at

DOCS = Path(__file__).parents[1] / "docs"


def machine():
    cpu = re.search(r"model name\s*: (.+)", Path("/proc/cpuinfo").read_text())
    libraries = ", ".join(f"{name} {version(name)}" for name in ("numpy", "numba", "jax", "torch"))
    python = f"Python {sys.version_info.major}.{sys.version_info.minor}"
    place = f"{at.get_num_threads()} threads on {cpu[1] if cpu else 'an unnamed CPU'}"
    return f"Measured with {place}, with {python},\n{libraries}."


def limit_table(outcomes):
    rows = []
    for workload, outcome in outcomes.items():
        (limit, cause), seconds = limit_of(workload), outcome.seconds["compiled"]
        rows.append(
            [workload, f"{seconds * 1e6:,.0f}", f"{limit * 1e6:,.1f}", cause, f"{limit / seconds:.0%}"]
        )
    return table(["Workload", "Compiled", "Limit", "Set by", "Share of the limit's speed"], rows)


def draw_chart(outcomes, path):
    figure = Figure((9, 1.2 + 0.24 * len(outcomes)), layout="constrained")
    titles = "Compiled, over the faster of jax.jit and PyTorch", "Eager, over PyTorch"
    for side, axes in enumerate(figure.subplots(1, 2, sharex=True, sharey=True)):
        ratios = [outcome.ratios[side] for outcome in outcomes.values()]
        colours = ["#1f5fa8" if ratio >= 1 else "#b3261e" for ratio in ratios]
        bars = axes.barh(list(outcomes), [ratio - 1 for ratio in ratios], left=1, color=colours)
        axes.bar_label(bars, [f"{ratio:.2f}" for ratio in ratios], padding=3, fontsize=8)
        axes.axvline(1, color="black", linewidth=0.8)
        axes.set(
            xscale="log",
            xlim=(0.25, 64),
            ylim=(len(ratios) - 0.4, -0.6),
            xlabel="Speed-up; below 1 is a loss",
        )
        axes.set_title(titles[side], fontsize=10)
        axes.set_xticks(ticks := [0.5, 1, 2, 4, 8, 16, 32], map(str, ticks))
        axes.minorticks_off()
    figure.savefig(path, dpi=110, metadata={"Software": None})


def main():
    options, outcomes = parser_for(__doc__).parse_args(), {}
    for workload in options.workloads:
        outcomes[workload] = compare(workload, options.rounds)
        print(workload, *[f"{ratio:.2f}" for ratio in outcomes[workload].ratios], flush=True)
    parts = {
        "machine": machine(),
        "speed": speed_table(outcomes),
        "costs": cost_table(outcomes),
        "limits": limit_table(outcomes),
    }
    page = DOCS / "performance.md"
    text = page.read_text(encoding="utf-8")
    for name, part in parts.items():
        before, opening, rest = text.partition(f"<!-- {name} -->")
        text = f"{before}{opening}\n\n{part}\n\n{rest[rest.index('<!-- end -->') :]}"
    page.write_text(text, encoding="utf-8")
    draw_chart(outcomes, DOCS / "images" / "speed.png")


if __name__ == "__main__":
    main()
