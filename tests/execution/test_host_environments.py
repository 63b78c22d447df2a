"""Fits that start a worker process from scripts, threads and other processes."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

SCRIPT = """
import ctypes, os, pickle, sys, threading
import numpy as np
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.preprocessing import FunctionTransformer
from pipeseer import AutoRegressor, Grammar
from sibling_module import solve

print("top", flush=True)

def halve(X):
    return X / 2

class CustomLearner(RegressorMixin, BaseEstimator):
    def __init__(self, pid_path=None):
        self.pid_path = pid_path

    def fit(self, X, y):
        if self.pid_path:
            with open(self.pid_path, "w") as file:
                file.write(str(os.getpid()))
            ctypes.PyDLL(None).sleep(600)
        self.coef_ = solve(X, y)
        return self

    def predict(self, X):
        return X @ self.coef_

def fit(pid_path=None):
    X = np.random.default_rng(0).normal(size=(100, 3))
    primitives = {"custom": CustomLearner(pid_path), "halve": FunctionTransformer(halve)}
    grammar = Grammar.from_text("<pipeline> ::= halve custom", primitives)
    model = AutoRegressor(None, max_evaluations=1, cv=2, grammar=grammar).fit(X, X @ [1, 2, 3])
    return model

def print_prediction(model):
    print(round(model.predict(np.ones((1, 3)))[0], 2), flush=True)
"""

ENTRY_POINTS = {
    "in a script with no main guard": "print_prediction(pickle.loads(pickle.dumps(fit())))",
    "in a thread": "threading.Thread(target=lambda: print_prediction(fit())).start()",
    "in a daemonic process": (
        "import multiprocessing\n"
        "context = multiprocessing.get_context('fork')\n"
        "process = context.Process(target=lambda: print_prediction(fit()), daemon=True)\n"
        "process.start(); process.join()"
    ),
    "in a joblib worker": (
        "from joblib import Parallel, delayed\nprint_prediction(*Parallel(2)([delayed(fit)()]))"
    ),
}


@pytest.fixture
def start_script(tmp_path):
    """Run the script in an empty read-only directory, which is also HOME and TMPDIR."""
    directory = tmp_path / "read-only"
    directory.mkdir(mode=0o555)
    solve = "import numpy\ndef solve(X, y): return numpy.linalg.lstsq(X, y)[0]"
    (tmp_path / "sibling_module.py").write_text(solve)
    processes = []

    def start_script(entry_point):
        (tmp_path / "script.py").write_text(SCRIPT + entry_point)
        command = [sys.executable, tmp_path / "script.py"]
        env = os.environ | {"TMPDIR": str(directory), "HOME": str(directory)}
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        processes.append(subprocess.Popen(command, cwd=directory, env=env, text=True, **pipes))
        return processes[-1]

    yield start_script
    for process in processes:
        process.kill()
        process.communicate()
    assert list(directory.iterdir()) == []  # The root user could have written there.


@pytest.mark.parametrize("entry_point", ENTRY_POINTS.values(), ids=ENTRY_POINTS)
def test_primitives_defined_in_main_are_fitted(start_script, entry_point):
    assert start_script(entry_point).communicate(timeout=120) == ("top\n6.0\n", "")


@pytest.mark.skipif(sys.platform != "linux", reason="requires PR_SET_PDEATHSIG")
def test_hung_worker_exits_when_its_parent_is_killed(
    start_script, tmp_path, wait_until, has_exited
):
    pid_path = Path(tmp_path, "pid")
    parent = start_script(f"fit({str(pid_path)!r})")
    pid = int(wait_until(lambda: pid_path.exists() and pid_path.read_text()))
    assert not has_exited(pid)
    parent.kill()
    wait_until(lambda: has_exited(pid))
