"""Runs the benchmarks, and writes their figures into README.md and docs/performance.md."""

import re
import subprocess
import sys
from importlib.metadata import version
from pathlib import Path

from compare import compare, cost_table, mean_ratios, parser_for, speed_table, table
from limits import limit_of
from matplotlib.figure import Figure

import autotape as at

ROOT = Path(__file__).parents[1]
SCRIPTS = ["pretrained", "overheads", "frontend", "loops", "native", "solvers", "large_tables", "checkpoints"]
LEAST_SHARE = 0.15  # further from it, a workload is bound by what the limit leaves out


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
        if (share := limit / seconds) >= LEAST_SHARE:
            rows.append([workload, f"{seconds * 1e6:,.0f}", f"{limit * 1e6:,.0f}", cause, f"{share:.0%}"])
    return table(["Workload", "Compiled", "Limit", "Set by", "Share of the limit's speed"], rows)


def draw_chart(outcomes, path):
    figure = Figure((9, 1.2 + 0.24 * len(outcomes)), layout="constrained")
    titles = "Compiled, over the fastest peer", "Eager, over PyTorch"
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


def headline(outcomes):
    compiled, eager = (
        f"{mean:.1f} times as fast as {peer} (from {min(ratios):.2f} to {max(ratios):.1f})"
        for mean, ratios, peer in zip(
            mean_ratios(outcomes),
            zip(*[outcome.ratios for outcome in outcomes.values()], strict=True),
            ["the fastest of `jax.jit`, PyTorch and `torch.compile`", "PyTorch"],
            strict=True,
        )
    )
    return (
        f"As a geometric mean over [{len(outcomes)} workloads](docs/performance.md) on "
        f"{at.get_num_threads()} cores:\n\n- A step compiled with `at.function` is {compiled}.\n"
        f"- Eager code is {eager}."
    )


def tables_of(script):
    """A script prints a table, and lines of the form `what: figure`."""
    printed = subprocess.check_output([sys.executable, ROOT / "benchmarks" / f"{script}.py"], text=True)
    own = "\n".join(line for line in printed.splitlines() if line.startswith("|"))
    rows = [line.split(": ", 1) for line in printed.splitlines() if ": " in line and line[0] != "|"]
    return "\n\n".join(filter(None, [own, rows and table(["What", "Measured"], rows)]))


def write(name, part, page=ROOT / "docs" / "performance.md"):
    before, opening, rest = page.read_text(encoding="utf-8").partition(f"<!-- {name} -->")
    page.write_text(f"{before}{opening}\n\n{part}\n\n{rest[rest.index('<!-- end -->') :]}", encoding="utf-8")


def main():
    parser = parser_for(__doc__)
    parser.add_argument("--only", nargs="+", choices=["compare", *SCRIPTS], default=["compare", *SCRIPTS])
    options, outcomes = parser.parse_args(), {}
    for workload in options.workloads if "compare" in options.only else ():
        outcomes[workload] = compare(workload, options.rounds)
        print(workload, *[f"{ratio:.2f}" for ratio in outcomes[workload].ratios], flush=True)
    if outcomes:
        write("machine", machine())
        write("speed", speed_table(outcomes))
        write("costs", cost_table(outcomes))
        write("limits", limit_table(outcomes))
        write("speed", headline(outcomes), ROOT / "README.md")
        draw_chart(outcomes, ROOT / "docs" / "images" / "speed.png")
    for script in filter(options.only.__contains__, SCRIPTS):
        write(script, tables_of(script))
        print(script, flush=True)


if __name__ == "__main__":
    main()
