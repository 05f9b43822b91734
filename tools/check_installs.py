"""Installs the committed HEAD as a wheel, as an sdist and from git, and trains a model with each.

Each is tried again with nowhere to write but the working directory. It needs `build` and pip 22.3 or later.
"""

import argparse
import os
import pwd
import subprocess
import sys
import tempfile
import tomllib
import zipfile
from pathlib import Path

ROOT = Path(__file__).parents[1]
UNSET = ("XDG_CACHE_HOME", "AUTOTAPE_CACHE_DIR", "NUMBA_CACHE_DIR")

TRAIN = """
import os, sys
import numpy as np
import autotape as at
from autotape import nn, optim

assert at.__file__.startswith(sys.prefix), at.__file__
for place in (os.path.dirname(at.__file__), os.environ["HOME"]):
    assert os.access(place, os.W_OK) == (sys.argv[1] == "writable"), place

rng = at.random.Generator(0)
x = rng.normal(size=(256, 128))
y = x @ rng.normal(size=(128, 32)) / 10
model = nn.Sequential(nn.Linear(128, 512, rng), nn.relu, nn.Linear(512, 32, rng))
optimizer = optim.Adam(model)

@at.function
def step(x, y):
    with at.GradientTape() as tape:
        loss = nn.mse_loss(model(x), y)
    optimizer.step(tape.gradient(loss, model.trainable_variables))
    return loss

def train():
    return [float(step(x, y)) for _ in range(30)]

first = train()
at.function(np.linalg.eigh)(np.eye(3))
assert "numba" in sys.modules, "no numba kernel was compiled"
state = {"model": model, "optimizer": optimizer}
at.checkpoint.save("state.safetensors", state)
second = train()
at.checkpoint.restore("state.safetensors", state)
assert train() == second, "the restored run went another way"
assert second[-1] < first[0] / 2, "the loss did not fall"
print(f"loss {first[0]:.3f} -> {second[-1]:.3f}, uid {os.getuid()}, NumPy {np.__version__}")
"""


def run(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, **options)
    if done.returncode:
        sys.exit(f"{done.stdout}{done.stderr}{command[0]} failed with status {done.returncode}")
    return done.stdout.strip()


def build(clone, folder):
    """The three things to install. `build` makes the wheel from the sdist, so it checks both."""
    run(sys.executable, "-m", "build", "--outdir", folder, clone)
    (wheel,), (sdist,) = folder.glob("*.whl"), folder.glob("*.tar.gz")
    with zipfile.ZipFile(wheel) as archive:
        packed = {name for name in archive.namelist() if ".dist-info/" not in name}
        assert any(name.endswith("/LICENSE") for name in archive.namelist()), "the wheel has no licence"
    tracked = set(run("git", "ls-files", "autotape", "pytest_autotape.py", cwd=clone).splitlines())
    assert packed == tracked, f"the wheel and the package differ by {sorted(packed ^ tracked)}"
    return {"wheel": wheel, "sdist": sdist, "git": f"git+{clone.as_uri()}"}


def lower_bounds(clone):
    project = tomllib.loads((clone / "pyproject.toml").read_text())["project"]
    return [requirement.replace(">=", "==") for requirement in project["dependencies"]]


def train(venv, mode, home, **options):
    environment = {name: value for name, value in os.environ.items() if name not in UNSET}
    environment["HOME"] = str(home)
    with tempfile.TemporaryDirectory() as work:
        if options:
            os.chown(work, options["user"], options["group"])
        return run(venv / "bin/python", "-I", "-c", TRAIN, mode, cwd=work, env=environment, **options)


def train_read_only(venv):
    options = {}
    if os.geteuid() == 0:  # root ignores permission bits
        nobody = pwd.getpwnam("nobody")
        options = {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}
    # Path.chmod would follow the venv's link to the interpreter. chmod -R does not.
    run("chmod", "-R", "a+rX,a-w", venv)
    try:
        return train(venv, "read-only", venv / "missing", **options)
    except PermissionError as error:
        sys.exit(f"{error}\nChoose an interpreter that every user can read with --python.")
    finally:
        run("chmod", "-R", "u+w", venv)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--lowest", action="store_true", help="install the lower bounds of the dependencies")
    parser.add_argument("--python", default=sys.executable, help="the interpreter to install into")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        scratch.chmod(0o755)  # so that an unprivileged user can reach the venvs
        clone = scratch / "clone"
        run("git", "clone", ROOT, clone)
        pins = lower_bounds(clone) if options.lowest else []
        print("commit", run("git", "rev-parse", "--short", "HEAD", cwd=clone), *pins, flush=True)
        for kind, source in build(clone, scratch / "dist").items():
            venv, home = scratch / kind, scratch / f"{kind}-home"
            home.mkdir()
            run(options.python, "-m", "venv", "--without-pip", venv)
            run(sys.executable, "-m", "pip", "--python", venv, "install", "--no-compile", source, *pins)
            print(f"{kind}, writable:", train(venv, "writable", home), flush=True)
            print(f"{kind}, read-only:", train_read_only(venv), flush=True)


if __name__ == "__main__":
    main()
