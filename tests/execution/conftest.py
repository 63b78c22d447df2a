import time
from math import inf

import numpy as np
import psutil
import pytest
from sklearn.base import BaseEstimator, RegressorMixin

from pipeseer import Grammar
from pipeseer.data.dataset import build_dataset
from pipeseer.evaluation.context import Job, create_evaluation_context
from pipeseer.evaluation.splitting import FoldSplitter
from pipeseer.execution.evaluation_handler import EvaluationHandler
from pipeseer.space.primitives.iterative import IterativeLearner
from pipeseer.space.syntax import parse_pipeline
from pipeseer.tasks.objectives import get_objective


@pytest.fixture(scope="session")
def regression_data():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(200, 4))
    return X, 3 * X[:, 0] + X[:, 1] + rng.normal(0, 0.3, 200)


@pytest.fixture(scope="session")
def primitives():
    """The classes are local, so they are pickled by value, like those of a notebook."""

    class FaultyLearner(RegressorMixin, BaseEstimator):
        """Writes its process id to `pid_path`, triggers `failure`, and fits least squares."""

        def __init__(self, failure=None, pid_path=None):
            self.failure, self.pid_path = failure, pid_path

        def fit(self, X, y):
            import ctypes
            import os
            import subprocess
            import threading
            import warnings
            from pathlib import Path

            from threadpoolctl import threadpool_info

            self.pid_ = os.getpid()
            if self.failure == "hang_with_child":
                self.pid_ = subprocess.Popen(["sleep", "600"]).pid
            if self.pid_path:
                Path(f"{self.pid_path}.part").write_text(str(self.pid_))
                Path(f"{self.pid_path}.part").replace(self.pid_path)
            match self.failure:
                case "hang" | "hang_with_child":
                    ctypes.PyDLL(None).sleep(600)  # Holds the GIL.
                case "segfault":
                    ctypes.string_at(0)
                case "exit":
                    os._exit(3)
                case "exception":
                    raise ValueError("invalid input")
                case "allocate":
                    self.buffer_ = np.ones(400_000_000, np.uint8)
                    time.sleep(600)
                case "unpicklable":
                    self.lock_ = threading.Lock()
                case "print":
                    print("hello", flush=True)
                    os.write(2, b"hello")
                    warnings.warn("hello", stacklevel=1)
            self.thread_counts_ = {pool["num_threads"] for pool in threadpool_info()}
            self.coef_ = np.linalg.lstsq(X, y)[0]
            return self

        def predict(self, X):
            return X @ self.coef_

    class SlowLearner(IterativeLearner):
        """Improves slightly at every iteration, for minutes."""

        patience = 100_000

        def __init__(self, objective="squared_error", steps=100_000, marker_path=None):
            self.objective, self.steps, self.marker_path = objective, steps, marker_path

        def _train(self, X, y, weight, X_valid):
            from pathlib import Path

            self.coef_ = np.linalg.lstsq(X, y)[0][:, None]
            while True:
                time.sleep(0.002)
                self.steps_ += 1
                if self.marker_path and self.steps_ == 3:
                    Path(self.marker_path).touch()
                yield X_valid @ self.coef_ * (1 - 0.5 / self.steps_)

        def save_best_iteration(self):
            pass

    return {"faulty": FaultyLearner(), "slow": SlowLearner()}


@pytest.fixture(scope="session")
def create_handler(regression_data, primitives):
    def create_handler(**extra_primitives):
        all_primitives = primitives | extra_primitives
        rule = f"<pipeline> ::= {' | '.join(all_primitives)}"
        grammar = Grammar.from_text(rule, all_primitives)
        dataset = build_dataset(*regression_data, classify=False)
        splitter, objective = FoldSplitter(2, 2, seed=0), get_objective("squared_error")
        context = create_evaluation_context(dataset, splitter, objective, grammar.primitives)
        return EvaluationHandler(context)

    return create_handler


@pytest.fixture(scope="session")
def create_job():
    def create_job(text, timeout=inf, ignore_deadline=False, **params):
        pipeline = parse_pipeline(text).with_params(**params)
        return Job(pipeline, timeout, ignore_deadline=ignore_deadline)

    return create_job


@pytest.fixture(scope="session")
def wait_until():
    def wait_until(condition):
        deadline = time.monotonic() + 60
        while not (value := condition()):
            assert time.monotonic() < deadline, "the condition was still false after 60 s"
            time.sleep(0.01)
        return value

    return wait_until


@pytest.fixture(scope="session")
def has_exited():
    def has_exited(pid):
        try:
            return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return True

    return has_exited
