"""Draws the tape and the compiled graph that docs/troubleshooting.md shows. Needs Graphviz."""

from pathlib import Path

import numpy as np

import autotape as at

IMAGES = Path(__file__).parents[1] / "docs" / "images"


def main():
    w1, b1 = at.Variable(np.ones((4, 8)), name="w1"), at.Variable(np.ones(8), name="b1")
    w2 = at.Variable(np.ones((8, 1)), name="w2")
    x, y = np.ones((16, 4)), np.ones((16, 1))

    def gradients(x, y):
        with at.GradientTape() as tape:
            loss = np.mean((np.tanh(x @ w1 + b1) @ w2 - y) ** 2)
        return tape, tape.gradient(loss, [w1, b1, w2])

    graph = at.function(lambda x, y: gradients(x, y)[1]).trace(x, y)
    for name, item in {"tape": gradients(x, y)[0], "graph": graph}.items():
        (IMAGES / f"{name}.svg").write_bytes(item.draw().pipe("svg"))


if __name__ == "__main__":
    main()
