"""Our threads beside BLAS's, the user's, a fork and the end of the program."""

import os
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from types import SimpleNamespace

import pytest

from arrayflows_numpy import threads
from arrayflows_numpy.threads import BLAS, share


class Library:
    """A BLAS of four threads, and its controller. `scope` holds the limit."""

    def __init__(self, scope):
        self.scope, self.lib_controllers = scope, [self]

    def get_num_threads(self):
        return getattr(self.scope, "limit", 4)

    @contextmanager
    def limit(self, limits):
        before, self.scope.limit = self.get_num_threads(), limits
        yield
        self.scope.limit = before


@pytest.fixture(params=[SimpleNamespace, threading.local], ids=["process", "thread"])
def library(request, monkeypatch):
    library = Library(request.param())
    monkeypatch.setattr(threads, "_libraries", lambda: library)
    return library


def overlap(read):
    """What `read` gives in each of two threads, when the first in is the first out."""
    inside, leave = threading.Event(), threading.Event()

    def second():
        with BLAS.held():
            inside.set()
            leave.wait(30)
        return read()

    with ThreadPoolExecutor(1) as pool:
        with BLAS.held():
            later = pool.submit(second)
            inside.wait(30)
        leave.set()
        return later.result(), read()


def test_overlapping_calls_put_the_limit_back(library):
    assert overlap(library.get_num_threads) == (4, 4)


def test_every_worker_holds_blas_to_one_thread(library):
    seen, both = [], threading.Barrier(2, timeout=30)

    def task(_):
        both.wait()
        seen.append((library.get_num_threads(), BLAS.threads()))

    with BLAS.held():
        share(task, range(2), 2)
    assert seen == [(1, 4)] * 2
    assert library.get_num_threads() == 4


def test_the_real_limit_comes_back_and_any_thread_may_still_set_it():
    threadpoolctl = pytest.importorskip("threadpoolctl")
    if not (blas := threads._libraries()):
        pytest.skip("This BLAS cannot be controlled.")

    def read():
        return {library.num_threads for library in blas.lib_controllers}

    def limited():
        with threadpoolctl.threadpool_limits(3, "blas"):
            return read()

    with blas.limit(limits=2):
        assert overlap(read)[1] == {2}
    with BLAS.held():
        pass
    with ThreadPoolExecutor(1) as pool:
        assert pool.submit(limited).result() == {3}


def output_of(script):
    command = [sys.executable, "-W", "ignore", "-c", script]
    return subprocess.run(command, capture_output=True, text=True, timeout=120).stdout


def test_a_hold_leaves_other_threads_in_control_of_the_real_limit():
    pytest.importorskip("threadpoolctl")
    if not threads._libraries():
        pytest.skip("This BLAS cannot be controlled.")
    script = """
from concurrent.futures import ThreadPoolExecutor
from threadpoolctl import threadpool_limits
from arrayflows_numpy.threads import BLAS
pool = ThreadPoolExecutor(1)
with ThreadPoolExecutor(1) as brief:  # whatever the environment's limit is
    brief.submit(threadpool_limits, 2, "blas").result()
pool.submit(BLAS.held()(int)).result()
with threadpool_limits(3, "blas"):
    print(BLAS.threads())
"""
    assert output_of(script).strip() == "3"


def test_a_thread_may_work_on_after_the_main_one_ends():
    script = """
import threading
from arrayflows_numpy.threads import share
def work():
    threading.main_thread().join()
    done = []
    share(done.append, range(4), 2)
    print(sorted(done))
threading.Thread(target=work).start()
"""
    assert output_of(script).strip() == "[0, 1, 2, 3]"


@pytest.mark.skipif(not hasattr(os, "fork"), reason="This system cannot fork.")
def test_a_child_can_compile_though_its_parent_was_compiling():
    pytest.importorskip("llvmlite")
    script = """
import os, signal, threading
from arrayflows_numpy.native import llvm
llvm._compiling.acquire()
threading.Timer(0.1, llvm._compiling.release).start()
if not os.fork():
    signal.alarm(60)
    print(llvm.compile_function(0, lambda builder: None) != 0, flush=True)
    os._exit(0)
os.wait()
"""
    assert output_of(script).strip() == "True"
