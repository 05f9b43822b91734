"""Ranks of an MPI job, on loopback, give what one process gives, and end together."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from parallel_support import trained

ROOT = Path(__file__).parents[2]
MPIEXEC = shutil.which("mpiexec", path=Path(sys.executable).parent)


def launch(folder, *arguments, ranks=2, program=ROOT / "tests/devices/mpi_programs.py", succeeds=True):
    command = [MPIEXEC, "-launcher", "fork", "-localhost", "127.0.0.1", "-n", str(ranks)]
    environment = {
        **os.environ,
        "PYTHONPATH": f"{ROOT}{os.pathsep}{ROOT}/tests/support",
        "AUTOTAPE_NUM_THREADS": "",
    }
    done = subprocess.run(
        [*command, sys.executable, program, *arguments],
        cwd=folder,
        env=environment,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        timeout=300,
    )
    assert (done.returncode == 0) == succeeds, done.stderr + done.stdout
    return done


@pytest.mark.parametrize("ranks", [2, 3])
def test_training_ends_at_the_weights_of_one_process(tmp_path, ranks):
    launch(tmp_path, "training", ranks=ranks)
    for rows in (12, 11):
        expected = trained(rows=rows)
        for compiled in (False, True):
            first, *others = [np.load(tmp_path / f"{compiled}-{rows}-{rank}.npy") for rank in range(ranks)]
            assert_allclose(first, expected, rtol=1e-10, atol=1e-12)
            assert all(other.tobytes() == first.tobytes() for other in others)


def test_collectives_and_their_gradients(tmp_path):
    launch(tmp_path, "collectives")


def test_collectives_are_cut_into_pieces_below_the_limit(tmp_path):
    launch(tmp_path, "pieces", ranks=3)


def test_variables_and_generators_start_equal(tmp_path):
    launch(tmp_path, "unseeded")
    assert_array_equal(np.load(tmp_path / "0.npy"), np.load(tmp_path / "1.npy"))


@pytest.fixture(scope="module")
def undisturbed(tmp_path_factory):
    folder = tmp_path_factory.mktemp("undisturbed")
    launch(folder, "resumable")
    return dict(np.load(folder / "0.npz"))


@pytest.mark.parametrize("failure", ["raise", "kill", "exit"])
@pytest.mark.slow
def test_a_failed_rank_ends_the_job_and_the_checkpoint_resumes_it(tmp_path, failure, undisturbed):
    done = launch(tmp_path, "resumable", failure, succeeds=False)
    if failure == "raise":
        assert re.search(r"Rank 1 of 2 failed.*in resumable.*KeyError: 'a missing shard'", done.stderr, re.S)
    launch(tmp_path, "resumable")
    for rank in (0, 1):
        np.testing.assert_equal(dict(np.load(tmp_path / f"{rank}.npz")), undisturbed | {"first": 3})


@pytest.mark.parametrize(
    ("about", "cause"),
    [
        (
            "shape",
            r"ranks disagree.*rank 0: sum float64 of shape \(3,\).*rank 1: sum float64 of shape \(4,\)",
        ),
        ("dtype", "ranks disagree.*rank 0: sum float32.*rank 1: sum int32"),
        ("batch", "rank 0: .* after sharding 6 rows.*rank 1: .* after sharding 8 rows"),
        ("failure", "rank 1: .* after 1 failed op"),
        ("values", "drifting.* differs between the ranks"),
    ],
)
def test_disagreement_is_an_error(tmp_path, about, cause):
    assert re.search(cause, launch(tmp_path, "disagreeing", about, succeeds=False).stderr, re.S)


def test_without_mpi4py_the_error_names_the_extra():
    code = "import sys; sys.modules['mpi4py'] = None; import autotape as at; at.ParallelDevice.from_mpi()"
    done = subprocess.run([sys.executable, "-c", code], cwd=ROOT, capture_output=True, text=True)
    assert "pip install 'autotape[mpi]'" in done.stderr


@pytest.mark.slow
def test_the_example_trains_and_resumes(tmp_path):
    program = ROOT / "examples/mnist_data_parallel.py"
    first = launch(tmp_path, "--epochs", "1", "--checkpoints", "run", program=program).stdout
    second = launch(tmp_path, "--epochs", "2", "--checkpoints", "run", program=program).stdout
    assert (re.findall(r"Epoch (\d)", first), re.findall(r"Epoch (\d)", second)) == (["1"], ["2"])
    assert float(re.search(r"Held-out accuracy: ([\d.]+)%", second)[1]) >= 92
