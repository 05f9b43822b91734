"""Tapes and graphs draw themselves."""

import shutil
import sys
from xml.etree import ElementTree

import numpy as np
import pytest

import autotape as at

needs_dot = pytest.mark.skipif(not shutil.which("dot"), reason="Graphviz is not installed")


def tape_and_graph(name="w"):
    w, x = at.Variable(np.ones((4, 5)), name=name), np.ones((3, 4))

    def loss(x):
        return np.tanh(np.exp(x @ w) * 2) + np.round(w[0])

    with at.GradientTape() as tape:
        y = loss(x)
    tape.gradient(y, w)
    return tape, at.function(loss).trace(x)


def test_a_tape_shows_shapes_sources_and_cuts():
    source = tape_and_graph()[0].draw().source
    assert all(part in source for part in ("w\\nwatched float64", "[3,4]", "[4,5]", "zero slope", "tanh"))


def test_a_graph_boxes_its_fused_ops():
    graph = tape_and_graph()[1]
    box = next(part.split("}")[0] for part in graph.draw().source.split("subgraph")[1:] if "tanh" in part)
    assert "exp" in box and "matmul" not in box
    assert "subgraph" not in graph.draw(fused=False).source


@needs_dot
@pytest.mark.parametrize("name", ['"><b>x', "<b>x</b>", "a\\", '\\"\\N\\l', "&amp; {é|}", "w -> x; //"])
def test_names_stay_text(name):
    for item in tape_and_graph(name):
        texts = ElementTree.fromstring(item._repr_svg_()).iter("{http://www.w3.org/2000/svg}text")
        assert name in [text.text for text in texts]


def test_a_large_tape_is_abridged():
    y = at.Variable(1.0)
    with at.GradientTape() as tape:
        for _ in range(5000):
            y = np.sin(y)
    source = tape.draw(most_ops=20).source
    assert "4,980 more ops" in source and source.count("label=sin") == 20


def test_without_the_extra_jupyter_gets_text(monkeypatch):
    monkeypatch.setitem(sys.modules, "graphviz", None)
    tape = tape_and_graph()[0]
    assert tape._repr_svg_() is None
    with pytest.raises(ImportError, match=r"autotape\[graphviz\]"):
        tape.draw()
