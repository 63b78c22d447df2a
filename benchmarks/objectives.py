"""Deviances, quantiles and monotonic constraints, against LightGBM with the same objective.

Usage: python benchmarks/objectives.py CORPUS RESULTS.jsonl [--seconds 5] [--peers PEERS.csv]

Finished runs in RESULTS.jsonl are not repeated. `objective_peers.py` writes PEERS.csv.
"""

import argparse
import json
import time
import warnings
from pathlib import Path

import lightgbm
import numpy as np
import pandas as pd
from objective_tables import EXPERIMENTS, LEVELS, convert_for_lightgbm, read_table

from pipeseer import AutoClassifier, AutoRegressor
from pipeseer.space.primitives.lightgbm import LIGHTGBM_OBJECTIVES, LIGHTGBM_PARAMETER_NAMES
from pipeseer.tasks.objectives import get_objective

CONSTRAINED_COLUMN_COUNT = 3


def select_constraints(X, y):
    """Constrain the numeric columns with the largest rank correlation, in its direction."""
    correlations = X.select_dtypes("number").corrwith(pd.Series(y, X.index), method="spearman")
    names = correlations.abs().nlargest(CONSTRAINED_COLUMN_COUNT).index
    return {name: int(np.sign(correlations[name])) for name in names}


def predict_with_lightgbm(X, y, is_train, objective, constraints):
    params = {"objective": LIGHTGBM_OBJECTIVES[objective.family]}
    if objective.parameter is not None:
        params[LIGHTGBM_PARAMETER_NAMES[objective.family]] = objective.parameter
    if constraints:
        params["monotone_constraints"] = [constraints.get(name, 0) for name in X]
    X = convert_for_lightgbm(X)
    dataset = lightgbm.Dataset(X[is_train], y[is_train])
    values = lightgbm.train(params | {"verbosity": -1}, dataset).predict(X[~is_train])
    return np.column_stack([1 - values, values]) if objective.is_classification else values


def count_violations(predict, X, constraints):
    """Count the rows whose prediction moves against a constraint between two deciles."""
    is_violated = np.zeros(len(X), bool)
    for name, direction in constraints.items():
        grid = X[name].astype(float).quantile(np.linspace(0, 1, 11))
        curves = np.array([predict(X.assign(**{name: value})) for value in grid])
        tolerance = 1e-12 * np.abs(curves).max()
        is_violated |= (direction * np.diff(curves, axis=0) < -tolerance).any(axis=0)
    return int(is_violated.sum())


def run_experiment(experiment, name, args):
    X, y, is_train, is_classifier = read_table(args.corpus, name)
    X_test, y_test = X[~is_train], y[~is_train]
    objective_name = EXPERIMENTS[experiment][0]
    constraints = select_constraints(X[is_train], y[is_train]) if experiment == "monotonic" else {}
    model = (AutoClassifier if is_classifier else AutoRegressor)(
        None if args.max_evaluations else args.seconds,
        max_evaluations=args.max_evaluations,
        objective=objective_name,
        quantiles=LEVELS if experiment == "quantiles" else None,
        monotonic_cst=constraints,
        random_state=0,
    )
    start_time = time.monotonic()
    model.fit(X[is_train], y[is_train])
    common = {"experiment": experiment, "table": name, "seconds": time.monotonic() - start_time}
    if model.quantiles:
        names = [f"quantile({level})" for level in LEVELS]
        outputs = dict(zip(names, model.predict_quantiles(X_test).T, strict=True))
    else:
        predict = model.predict_proba if is_classifier else model.predict
        outputs = {model.blend_.objective: predict(X_test)}
    if constraints:
        last_output = (lambda rows: predict(rows)[:, 1]) if is_classifier else predict
        common["violations"] = count_violations(last_output, X_test[:100], constraints)
    for objective_name, predictions in outputs.items():
        objective = get_objective(objective_name)
        rival = predict_with_lightgbm(X, y, is_train, objective, constraints)
        losses, rival_losses = (
            objective.compute_row_losses(y_test, p) for p in (predictions, rival)
        )
        record = common | {
            "objective": objective_name,
            "loss": losses.mean(),
            "lightgbm_ratio": losses.mean() / rival_losses.mean(),
            "standard_error": (losses - rival_losses).std()
            / len(losses) ** 0.5
            / rival_losses.mean(),
        }
        if objective.family == "quantile":  # A tie counts as half below.
            below = np.mean(y_test < predictions) / 2 + np.mean(y_test <= predictions) / 2
            record["coverage_error"] = abs(below - objective.level)
        yield record


def print_summary(results):
    print(results.round(4).to_string(index=False))
    results["is_worse"] = results["lightgbm_ratio"] - 2 * results["standard_error"] > 1
    results["is_better"] = results["lightgbm_ratio"] < 1
    aggregations = {
        "table": "count",
        "is_better": "sum",
        "is_worse": "sum",
        "lightgbm_ratio": lambda ratios: np.exp(np.log(ratios).mean()),
        "peer_ratio": lambda ratios: np.exp(np.log(ratios).mean()),
        "coverage_error": "mean",
        "violations": "max",
        "seconds": "max",
    }
    available = {name: value for name, value in aggregations.items() if name in results}
    print("\n`is_worse` counts losses by more than two standard errors.")
    print(results.groupby(["experiment", "objective"]).agg(available).round(4).to_string())


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus", type=Path)
    parser.add_argument("results", type=Path)
    parser.add_argument("--experiments", nargs="+", choices=EXPERIMENTS, default=list(EXPERIMENTS))
    parser.add_argument("--tables", type=int, default=6, help="for each experiment")
    parser.add_argument("--seconds", type=float, default=5)
    parser.add_argument("--max-evaluations", type=int, help="replaces --seconds")
    parser.add_argument("--peers", type=Path)
    args = parser.parse_args()
    warnings.simplefilter("ignore")
    args.results.touch()
    records = map(json.loads, args.results.read_text().splitlines())
    finished = {(record["experiment"], record["table"]) for record in records}
    for index in range(args.tables):
        for experiment in args.experiments:
            name = EXPERIMENTS[experiment][1].split()[index]
            if (experiment, name) not in finished:
                lines = [json.dumps(r) + "\n" for r in run_experiment(experiment, name, args)]
                with args.results.open("a") as file:
                    file.writelines(lines)
    results = pd.read_json(args.results, lines=True)
    if args.peers:
        results = results.merge(pd.read_csv(args.peers), "left", ["table", "objective"])
        results["peer_ratio"] = results["loss"] / results.pop("peer_loss")
    print_summary(results)


if __name__ == "__main__":
    main()
