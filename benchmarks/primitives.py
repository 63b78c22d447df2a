"""What each specialist pipeline adds to an ensemble of portfolio pipelines, on test rows.

python benchmarks/primitives.py CORPUS --rows 800 --tables kin8nm puma32h
"""

import argparse
import warnings
from itertools import islice
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.metrics import roc_auc_score

from pipeseer.model.ensemble_selection import EnsembleLimits, select_weights
from pipeseer.runtime.threads import limit_blas_threads
from pipeseer.search.portfolio import (
    get_specialist_primitives,
    iterate_portfolio,
    iterate_specialists,
)
from pipeseer.training.benchmark_task import BenchmarkTask
from pipeseer.training.manifest import read_manifest, select_entries

CPU_LIMIT = 2.6  # Seconds for one pipeline on all folds.


def evaluate_pipelines(task, pipelines):
    runs = (task.score_evaluation(task.evaluate_pipeline(p, CPU_LIMIT)) for p in pipelines)
    return [run for run in runs if run.test_predictions is not None]


def compute_ensemble_loss(task, runs):
    """Return 1 - ROC AUC, log loss or RMSE."""
    objective, valid = task.context.objective, [run.valid_predictions for run in runs]
    weights, _ = select_weights(objective, valid, task.context.y_valid, None, EnsembleLimits())
    test = objective.aggregate(zip(weights, (run.test_predictions for run in runs), strict=True))
    if task.profile.task == "binary":
        return 1 - roc_auc_score(task.y_test, test[:, 1])
    return objective.compute_loss(task.y_test, test, None) ** objective.loss_exponent


def measure_gains(entry, row_count, pipeline_count):
    task = BenchmarkTask.from_manifest_entry(entry, row_count)
    portfolio = dict.fromkeys(iterate_portfolio(task.profile, is_budget_limited=True))
    base = evaluate_pipelines(task, islice(portfolio, pipeline_count))
    base_loss = compute_ensemble_loss(task, base) + 1e-4
    for run in evaluate_pipelines(task, iterate_specialists(task.profile)):
        steps = run.result.pipeline.steps()
        name = " ".join(str(step) for step in steps if step.name in get_specialist_primitives())
        ratio = np.clip((compute_ensemble_loss(task, [*base, run]) + 1e-4) / base_loss, 0.5, 2)
        print(entry.path.stem, name, f"{ratio:.3f}", flush=True)
        yield name, ratio, run.result.seconds


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus", type=Path)
    parser.add_argument("--tables", nargs="+", required=True)
    parser.add_argument("--rows", type=int, default=9000)
    parser.add_argument("--pipelines", type=int, default=16, help="The base ensemble's size.")
    args = parser.parse_args()
    entries = select_entries(read_manifest(args.corpus), "train", args.tables, ())
    with limit_blas_threads(), warnings.catch_warnings(action="ignore"):
        rows = [row for e in entries for row in measure_gains(e, args.rows, args.pipelines)]
    groups = pd.DataFrame(rows, columns=["primitive", "ratio", "seconds"]).groupby("primitive")
    ratio = ("ratio", lambda ratios: np.exp(np.log(ratios).mean()))
    print(groups.agg(tables=("ratio", "size"), ratio=ratio, seconds=("seconds", "median")))


if __name__ == "__main__":
    main()
