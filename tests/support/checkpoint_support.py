"""The run that the fixtures `version-1-run` and `version-2` hold, each written by the code of its version."""

import numpy as np

import autotape as at


class Holder:
    def __init__(self, **attributes):
        vars(self).update(attributes)


class Net(at.nn.Module):
    def __init__(self, order="abc"):
        self.helper = Holder(gain=at.Variable(0.0))
        for name in order:
            setattr(self, name, at.Variable(0.0))
        self.helper.tied = self.c
        self.level, self.table, self.noise = at.tensor(0.0), np.zeros(2), np.random.default_rng(0)
        self.cache = None


def run(order="abc"):
    model, other = Net(order), Net()
    return {
        "model": model,
        "other": other,
        "optimizer": at.optim.SGD(model, 1.0, momentum=0.5),
        "joint": at.optim.SGD([*other.trainable_variables, model.a], 1.0, momentum=0.5),
    }


def stepped():
    """Each velocity is minus the value that its Variable has after `optimizer` or `joint` alone."""
    state = run()
    model, other = state["model"], state["other"]
    slopes = {id(model.a): 1.0, id(model.b): 2.0, id(model.c): 3.0, id(other.a): 5.0, id(other.b): 6.0}
    state["optimizer"].step([slopes.get(id(v), 4.0) for v in model.trainable_variables])
    state["joint"].step([*[slopes.get(id(v), 7.0) for v in other.trainable_variables], 8.0])
    model.level, model.table, model.cache = at.tensor(9.0), np.ones(2), at.arange(3)
    model.noise = np.random.default_rng(5)
    return state
