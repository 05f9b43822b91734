"""Results are the same to the bit, however the work is shared out."""

import os
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from kernel_support import WORKLOADS, digest, run_python

import autotape as at
from autotape.kernels.runtime import pool


@pytest.fixture(autouse=True)
def restore_thread_count():
    before = pool.get_num_threads()
    yield
    at.set_num_threads(before)


@pytest.mark.parametrize("name", WORKLOADS)
def test_any_thread_count(name):
    digests = set()
    for count in (1, 2, 3, 4, 7, 16):
        at.set_num_threads(count)
        digests.add(digest(name))
    assert len(digests) == 1


def test_four_calling_threads():
    at.set_num_threads(3)
    expected, barrier = digest(), threading.Barrier(4)

    def work(_):
        barrier.wait()
        return digest()

    with ThreadPoolExecutor(4) as callers:
        assert list(callers.map(work, range(8))) == [expected] * 8


@pytest.mark.skipif(not hasattr(os, "fork"), reason="this platform cannot fork")
def test_children_forked_while_another_thread_computes():
    code = """
import os, signal, threading
from kernel_support import digest, whole_numbers
import autotape as at

expected, x, done = digest(), whole_numbers((300, 300), "float32"), threading.Event()

def keep_busy():
    while not done.is_set():
        at.matmul(x, x)

threading.Thread(target=keep_busy).start()
for _ in range(3):
    if (child := os.fork()) == 0:
        signal.alarm(300)
        os._exit(0 if digest() == expected else 1)
    print(os.waitpid(child, 0)[1], end=" ")
done.set()
"""
    assert run_python(code, AUTOTAPE_NUM_THREADS=3) == "0 0 0"


@pytest.mark.skipif(sys.platform != "linux", reason="threads are counted through /proc")
def test_the_environment_sets_the_workers_and_a_child_gets_its_own():
    code = """
import os
before = len(os.listdir("/proc/self/task"))  # an emulator has threads too
from kernel_support import digest

digest("maps")
print(len(os.listdir("/proc/self/task")) - before, flush=True)
if os.fork() == 0:
    print(len(os.listdir("/proc/self/task")) - before, flush=True)
    os._exit(0)
os.wait()
"""
    assert run_python(code, AUTOTAPE_NUM_THREADS=5, OPENBLAS_NUM_THREADS=1).split() == ["4", "4"]


@pytest.mark.parametrize("count", [0, -1, 257, 2.0, "2", None])
def test_a_bad_thread_count(count):
    with pytest.raises(ValueError, match="integer from 1 to 256"):
        at.set_num_threads(count)


@pytest.mark.parametrize("setting", ["0", "-1", "many"])
def test_a_bad_thread_count_in_the_environment(setting, monkeypatch):
    monkeypatch.setenv("AUTOTAPE_NUM_THREADS", setting)
    monkeypatch.setattr(pool, "_threads", None)
    with pytest.raises(ValueError, match="AUTOTAPE_NUM_THREADS"):
        pool.get_num_threads()
