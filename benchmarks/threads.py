"""Fit and predict in many threads at once, beside a user's multi-threaded LightGBM.

Prints one line of JSON. The exit status is 1 if global state changed or a model is poor.
"""

import argparse
import json
import os
import signal
import sys
import threading
import time
import warnings
from concurrent.futures import ThreadPoolExecutor

import lightgbm
import numpy as np
import psutil
from threadpoolctl import threadpool_info

from pipeseer import AutoClassifier, AutoRegressor


def make_data(seed, rows):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(rows, 8))
    return X, X[:, 0] + X[:, 1] - X[:, 2] + X[:, 3] * X[:, 4] / 2


def fit_and_predict(seed, rows, params):
    """Return the model's test squared error, relative to that of a constant."""
    (X, y), (X_new, y_new) = make_data(seed, rows), make_data(1000 + seed, 300)
    if seed % 2:
        y_new = y_new > 0
        model = AutoClassifier(random_state=seed, **params).fit(X, y > 0)
        predictions = model.predict_proba(X_new)[:, 1]
    else:
        predictions = AutoRegressor(random_state=seed, **params).fit(X, y).predict(X_new)
    return float(np.mean((predictions - y_new) ** 2) / np.var(y_new))


def run_user_lightgbm(stop_event):
    """Train with alternating thread counts, which crashes a shared copy of LightGBM."""
    (X, y), fits = make_data(0, 2000), 0
    while not fits or not stop_event.is_set():
        params = {"num_threads": 2 + fits % 2, "verbose": -1}
        lightgbm.train(params, lightgbm.Dataset(X, y), 5).predict(X)
        fits += 1
    return fits


def get_global_state():
    return {
        "threads": threading.enumerate(),
        "processes": psutil.Process().children(recursive=True),
        "open files": psutil.Process().open_files(),
        "files": sorted(os.listdir()),
        "BLAS and OpenMP": {pool["filepath"]: pool["num_threads"] for pool in threadpool_info()},
        "NumPy's random state": repr(np.random.get_state()[1:3]),
        "NumPy's errors": np.geterr(),
        "warnings filters": list(warnings.filters),
        "environment": dict(os.environ),
        "signal handlers": [signal.getsignal(number) for number in signal.valid_signals()],
        "switch interval": sys.getswitchinterval(),
    }


def diff_states(before, after):
    return {
        name: f"{value} -> {after[name]}" for name, value in before.items() if value != after[name]
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--fits", type=int, default=20)
    parser.add_argument("--rows", type=int, default=2000)
    parser.add_argument("--time", type=float, default=5, help="the budget of each fit")
    parser.add_argument("--evaluations", type=int, help="evaluations per fit, instead of a budget")
    options = parser.parse_args()
    params = {"time_budget": options.time}
    if options.evaluations:
        params = {"time_budget": None, "max_evaluations": options.evaluations, "cv": 2}

    before, start_time, stop_event = get_global_state(), time.monotonic(), threading.Event()
    with ThreadPoolExecutor(options.fits + 1) as threads:
        user_fits = threads.submit(run_user_lightgbm, stop_event)
        try:
            seeds = range(options.fits)
            errors = list(threads.map(lambda s: fit_and_predict(s, options.rows, params), seeds))
        finally:
            stop_event.set()
    after = get_global_state()
    report = {
        "fits": len(errors),
        "seconds": round(time.monotonic() - start_time, 2),
        "max_relative_error": round(max(errors), 3),
        "user_lightgbm_fits": user_fits.result(),
        "changed": diff_states(before, after),
    }
    print(json.dumps(report))
    return int(bool(report["changed"]) or max(errors) >= 1)


if __name__ == "__main__":
    sys.exit(main())
