"""The changelog's way to load a model that release 0.1 pickled."""

import pickle
from pathlib import Path

import numpy as np

ROOT = Path(__file__).parents[2]


def test_the_upgrade_step_gives_the_same_model():
    scope = {}
    exec((ROOT / "CHANGELOG.md").read_text(encoding="utf-8").split("```python")[1].split("```")[0], scope)
    with (ROOT / "tests/fixtures/model-0.1.pickle").open("rb") as file:
        model, expected = scope["Upgrading"](file).load()
    for each in (model, pickle.loads(pickle.dumps(model))):
        np.testing.assert_allclose(each(np.arange(4)), expected, 1e-5)
