"""A fit leaves the global state of its process unchanged."""

import json
import os
import signal
import subprocess
import sys
from pathlib import Path

BENCHMARK = Path(__file__).parents[2] / "benchmarks" / "threads.py"

INTERRUPT_SCRIPT = """
import json, runpy, signal, sys
from pipeseer import AutoRegressor, Grammar
from pipeseer.engine import session

signal.signal(signal.SIGINT, signal.default_int_handler)  # A test runner may pass on "ignore".
benchmark = runpy.run_path(sys.argv[1])
X, y = benchmark["make_data"](0, 200)

from sklearn.linear_model import Ridge

class HangingLearner(Ridge):
    def fit(self, X, y):
        import time
        time.sleep(600)

def report_ready(callback, loop):
    if loop.pool.candidates and benchmark["get_global_state"]()["processes"]:
        print("ready", file=sys.stderr, flush=True)

session.ProgressCallback.__call__ = report_ready
grammar = Grammar.default().including("linear").with_primitive("hangs", HangingLearner())
before = benchmark["get_global_state"]()
model = AutoRegressor(600, cv=2, grammar=grammar, n_jobs=2).fit(X, y)
after = benchmark["get_global_state"]()
changed = benchmark["diff_states"](before, after)
print(json.dumps([changed, sorted(set(model.leaderboard_["status"])), model.score(X, y)]))
"""


def test_concurrent_fits_run_alongside_user_lightgbm(tmp_path):
    command = [sys.executable, BENCHMARK, "--rows", "200", "--evaluations", "3"]
    env = os.environ | {"OMP_WAIT_POLICY": "passive"}  # Spinning would only slow the test down.
    run = subprocess.run(command, cwd=tmp_path, env=env, capture_output=True, timeout=300)
    assert run.returncode == 0, run
    report = json.loads(run.stdout)
    assert (report["fits"], report["changed"]) == (20, {})


def test_sigint_keeps_the_best_model_and_restores_global_state(tmp_path):
    command = [sys.executable, "-c", INTERRUPT_SCRIPT, BENCHMARK]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    env = os.environ | {"TMPDIR": str(tmp_path)}
    with subprocess.Popen(
        command, cwd=tmp_path, env=env, text=True, start_new_session=True, **pipes
    ) as child:
        try:
            assert child.stderr.readline() == "ready\n"
            os.killpg(child.pid, signal.SIGINT)  # A terminal signals the whole group.
            output, errors = child.communicate(timeout=60)
        finally:
            child.kill()
    assert child.returncode == 0, errors
    changed, statuses, score = json.loads(output)
    assert changed == {}
    assert {"ok", "timeout"} <= set(statuses)
    assert score > -0.7
