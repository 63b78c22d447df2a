"""Measure the duration and peak memory of fits on tables that are expensive to encode.

Each fit runs in a new process. Only the public API is used, so that `PYTHONPATH` can select another
release for comparison. A fit is on time within 5% + 0.25 s of its budget.

    python benchmarks/awkward_tables.py
    python benchmarks/awkward_tables.py million_frame million_array --budget 30
"""

import argparse
import resource
import subprocess
import sys
import time
import warnings

import numpy as np
import pandas as pd
from scipy import sparse

from pipeseer import AutoClassifier


def make_currency_strings(rng):
    amounts = rng.gamma(2, 900, (110_000, 10))
    columns = {f"c{i}": [f"USD {a:,.2f}" for a in column] for i, column in enumerate(amounts.T)}
    return pd.DataFrame(columns), amounts[:, 0] - amounts[:, 1], 100_000


def make_long_texts(rng):
    vocabulary = np.array([f"w{index}" for index in range(30_000)], object)
    indices = rng.zipf(1.2, (2500, 5000)) % len(vocabulary)
    X = pd.DataFrame({"text": [" ".join(vocabulary[row]) for row in indices]})
    return X, (indices[:, :300] == 3).sum(axis=1), 2000


def make_wide_categories(rng):
    codes = rng.integers(0, 3, (1000, 5000))
    return pd.DataFrame(np.array(["AA", "AB", "BB"])[codes]), codes[:, :3].sum(axis=1), 500


def make_sparse(rng):
    X = sparse.random_array((25_000, 10_000), density=0.001, format="csr", rng=rng)
    return X, X @ rng.normal(size=10_000), 20_000


def make_wide(rng):
    X = rng.standard_normal((400, 100_000), dtype=np.float32)
    return X, X[:, :2].sum(axis=1), 200


def make_million_array(rng):
    X = rng.standard_normal((1_050_000, 50), dtype=np.float32)
    return X, X[:, 0] * X[:, 1] + np.sin(2 * X[:, 2]) + X[:, 3:10].sum(axis=1) / 3, 1_000_000


def make_million_frame(rng):
    X = rng.standard_normal((50, 1_050_000), dtype=np.float32).T
    signal = X[:, 0] * X[:, 1] + np.sin(2 * X[:, 2]) + X[:, 3:10].sum(axis=1) / 3
    return pd.DataFrame(X, copy=False), signal, 1_000_000


TABLES = {name[5:]: value for name, value in globals().items() if name.startswith("make_")}


def measure_fit(name, budget):
    rng = np.random.default_rng(0)
    X, signal, train_count = TABLES[name](rng)
    y = (signal - signal.mean()) / signal.std() + rng.normal(0, 0.5, len(signal)) > 0
    model = AutoClassifier(budget, metric="roc_auc", random_state=0)
    X_train, start = X[:train_count], time.monotonic()
    with warnings.catch_warnings(action="ignore"):
        model.fit(X_train, y[:train_count])
    seconds = time.monotonic() - start
    peak_megabytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    status = "on time" if seconds <= 1.05 * budget + 0.25 else "LATE"
    auc = model.score(X[train_count:], y[train_count:])
    print(f"{name:18}{seconds:6.2f} s {status:8}{peak_megabytes:6.0f} MB  test AUC {auc:.4f}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tables", nargs="*", choices=TABLES)
    parser.add_argument("--budget", type=float, default=2)
    args = parser.parse_args()
    if len(args.tables) == 1:
        measure_fit(args.tables[0], args.budget)
        return
    for name in args.tables or [name for name in TABLES if not name.startswith("million")]:
        subprocess.run([sys.executable, __file__, name, "--budget", str(args.budget)], check=True)


if __name__ == "__main__":
    main()
