"""Measure prediction, explanation, distillation and ONNX export against an earlier release.

The corpus is as for `compare.py`. Each version fits each table in a fresh process. Times are CPU
seconds. Tables that the results file already holds are skipped, so a run can be resumed.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
import warnings
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from systems import load_split

PREDICTED_ROWS, EXPLAINED_ROWS, STUDENT_EXPLAINED_ROWS = 2000, 100, 300


def measure_cpu_seconds(function):
    start = time.process_time()
    function()
    return time.process_time() - start


def compute_loss(model, y, predictions):
    if predictions.ndim == 1:
        return float(np.sqrt(np.mean((predictions - np.asarray(y, float)) ** 2)))
    codes = pd.Index(model.classes_).get_indexer(y)
    return float(-np.log(predictions[codes >= 0, codes[codes >= 0]].clip(1e-15)).mean())


def predict(model, X):
    return getattr(model, "predict_proba", model.predict)(X)


def measure_model(job):
    """Fit with whichever pipeseer is importable, and return its measurements."""
    import pipeseer

    X, y, X_test, y_test = load_split(job["path"], job["train_rows"])
    cls = pipeseer.AutoRegressor if job["task"] == "regression" else pipeseer.AutoClassifier
    model = cls(job["budget"], random_state=0).fit(X, y)
    rows = X_test.sample(PREDICTED_ROWS, replace=True, random_state=0)
    results = measure_speed(model, rows)
    results["loss"] = compute_loss(model, y_test, predict(model, X_test))
    if not hasattr(model, "distill"):
        model.save(job["baseline_file"])
        return results
    if Path(job["baseline_file"]).exists():
        same_model = measure_speed(pipeseer.load(job["baseline_file"]), rows)
        results |= {f"same_model_{key}": value for key, value in same_model.items()}
    results |= measure_student(model, X, y, X_test, y_test, rows, job["distill_budget"])
    return results | measure_export(model, X_test, y_test)


def measure_speed(model, rows):
    model.explain(rows[:1])  # Leaves out the one-time setup.
    return {
        "predict_s": measure_cpu_seconds(partial(predict, model, rows)),
        "explain_s": measure_cpu_seconds(partial(model.explain, rows[:EXPLAINED_ROWS])),
    }


def measure_student(model, X, y, X_test, y_test, rows, budget):
    import lightgbm

    student = model.distill(time_budget=budget)
    student.explain(rows[:1])
    results = {
        "student_loss": compute_loss(model, y_test, predict(student, X_test)),
        "student_score_ratio": student.best_score_ / model.best_score_,
        "student_predict_s": measure_cpu_seconds(partial(predict, student, rows)),
        "student_explain_s": measure_cpu_seconds(
            partial(student.explain, rows[:STUDENT_EXPLAINED_ROWS])
        ),
    }
    blocks = model.encoder_.transform(pd.concat([X, rows]))
    features = np.hstack([blocks[name] for name in ("numbers", "categories", "dates")])
    cls = lightgbm.LGBMClassifier if hasattr(model, "classes_") else lightgbm.LGBMRegressor
    peer = cls(verbosity=-1, n_jobs=1).fit(features[: len(X)], y)
    features = features[len(X) :]
    explain = partial(peer.predict, features[:STUDENT_EXPLAINED_ROWS], pred_contrib=True)
    return results | {
        "lightgbm_predict_s": measure_cpu_seconds(partial(predict, peer, features)),
        "lightgbm_explain_s": measure_cpu_seconds(explain),
    }


def measure_export(model, X_test, y_test):
    """Score the ensemble that a default export of the saved model compiles."""
    import pipeseer
    from pipeseer.model.distillation.distiller import remove_training_data

    with tempfile.TemporaryDirectory() as directory:
        model.save(path := Path(directory, "model.seer"))
        ensemble, agreement = remove_training_data(pipeseer.load(path)._get_fitted_model())
    return {
        "export_loss": compute_loss(model, y_test, predict(ensemble, X_test)),
        "export_estimate": agreement.estimated_loss_ratio,
    }


def measure_column_scaling():
    """Return the ratio of the times to explain ten rows of 5,000 and of 500 columns."""
    from pipeseer import AutoRegressor, Grammar

    grammar, seconds = Grammar.from_text("<pipeline> ::= numbers standardize mlp(steps=20)"), []
    for column_count in (500, 5000):
        X = np.random.default_rng(0).normal(size=(200, column_count))
        model = AutoRegressor(None, max_evaluations=1, cv=2, grammar=grammar).fit(
            X, X[:, :5].sum(1)
        )
        first = measure_cpu_seconds(partial(model.explain, X[:10]))
        seconds.append([first, measure_cpu_seconds(partial(model.explain, X[10:20]))])
    for name, (narrow, wide) in zip(("first", "later"), np.transpose(seconds), strict=True):
        print(f"explain, {name} call: {narrow:.2f} s at 500 columns, {wide:.2f} s at 5,000")


def run_job(job, source=None):
    environment = os.environ | ({"PYTHONPATH": str(source)} if source else {})
    command = [sys.executable, __file__, "--job", json.dumps(job)]
    return json.loads(subprocess.check_output(command, env=environment).splitlines()[-1])


def print_ratios(results):
    pairs = {
        "prediction speed-up": ("baseline_predict_s", "predict_s"),
        "loss ratio to the baseline": ("loss", "baseline_loss"),
        "explain speed-up": ("baseline_explain_s", "explain_s"),
        "same model: prediction speed-up": ("baseline_predict_s", "same_model_predict_s"),
        "same model: explain speed-up": ("baseline_explain_s", "same_model_explain_s"),
        "student: loss ratio": ("student_loss", "loss"),
        "student: speed-up": ("predict_s", "student_predict_s"),
        "student: prediction time over LightGBM's": ("student_predict_s", "lightgbm_predict_s"),
        "student: explain time over LightGBM's": ("student_explain_s", "lightgbm_explain_s"),
        "default export: loss ratio": ("export_loss", "loss"),
    }
    print(f"Geometric means over {len(results)} tables, with the range:")
    for name, columns in pairs.items():
        if set(columns) <= set(results):
            ratios = (results[columns[0]] / results[columns[1]]).dropna()
            mean = np.exp(np.log(ratios).mean())
            print(f"  {name}: {mean:.3f} ({ratios.min():.3f} to {ratios.max():.3f})")


def main():
    warnings.simplefilter("ignore")
    if sys.argv[1:2] == ["--job"]:
        print(json.dumps(measure_model(json.loads(sys.argv[2]))))
        return
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus", type=Path)
    parser.add_argument("results", type=Path, help="a JSON Lines file")
    parser.add_argument("--baseline", type=Path, help="the src directory of the earlier release")
    parser.add_argument("--role", default="dev")
    parser.add_argument("--tables", nargs="*", help="by default, all of the role")
    parser.add_argument("--budget", type=float, default=30)
    parser.add_argument("--distill-budget", type=float, default=10)
    parser.add_argument("--columns", action="store_true", help="also time explain on wide tables")
    args = parser.parse_args()
    manifest = pd.read_csv(args.corpus / "manifest.csv", index_col="name")
    names = manifest.index[manifest["role"] == args.role] if args.tables is None else args.tables
    lines = args.results.read_text().splitlines() if args.results.exists() else []
    records = list(map(json.loads, lines))
    for name in [name for name in names if all(name != record["dataset"] for record in records)]:
        job = {
            "path": str(args.corpus / f"{name}.parquet"),
            "train_rows": int(manifest.at[name, "train_rows"]),
            "task": manifest.at[name, "task"],
            "budget": args.budget,
            "distill_budget": args.distill_budget,
        }
        record = {"dataset": name, "budget_s": args.budget}
        with tempfile.TemporaryDirectory() as directory:
            job["baseline_file"] = str(Path(directory, "baseline.seer"))
            if args.baseline:
                record |= {f"baseline_{key}": v for key, v in run_job(job, args.baseline).items()}
            record |= run_job(job)
        records.append(record)
        with args.results.open("a") as file:
            print(json.dumps(record), file=file)
    print_ratios(pd.DataFrame(records))
    if args.columns:
        measure_column_scaling()


if __name__ == "__main__":
    main()
