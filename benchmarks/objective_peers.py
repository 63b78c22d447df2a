"""The test losses of AutoGluon for quantiles, and of FLAML for deviances. Run it where they are.

    python benchmarks/objective_peers.py CORPUS PEERS.csv [--experiments quantiles poisson]

FLAML has no deviance of its own, so it tunes a LightGBM with that objective, by a custom metric.
AutoGluon fits the three quantiles at once. Runs that PEERS.csv holds are skipped.
"""

import argparse
import tempfile
from pathlib import Path

import pandas as pd
from objective_tables import EXPERIMENTS, LEVELS, convert_for_lightgbm, read_table
from sklearn.metrics import mean_pinball_loss, mean_tweedie_deviance

POWERS = {"poisson": 1, "gamma": 2, "tweedie": 1.5}


def run_autogluon(X, y, is_train, seconds):
    from autogluon.tabular import TabularPredictor

    X = X.astype({name: object for name in X if pd.api.types.is_string_dtype(X[name])})
    with tempfile.TemporaryDirectory() as path:
        predictor = TabularPredictor(
            "target", "quantile", path=path, verbosity=0, quantile_levels=LEVELS
        )
        predictor.fit(X[is_train].assign(target=y[is_train]), time_limit=seconds)
        quantiles = predictor.predict(X[~is_train])
    for level in LEVELS:
        yield f"quantile({level})", mean_pinball_loss(y[~is_train], quantiles[level], alpha=level)


def run_flaml(X, y, is_train, seconds, family):
    from flaml import AutoML

    def compute_loss(X_val, y_val, estimator, *args, **kwargs):
        return mean_tweedie_deviance(y_val, estimator.predict(X_val), power=POWERS[family]), {}

    X, automl = convert_for_lightgbm(X), AutoML()
    automl.fit(
        X[is_train],
        y[is_train],
        task="regression",
        time_budget=seconds,
        metric=compute_loss,
        estimator_list=["lgbm"],
        custom_hp={"lgbm": {"objective": {"domain": family}}},  # Its Tweedie power is 1.5.
        verbose=0,
    )
    yield EXPERIMENTS[family][0], compute_loss(X[~is_train], y[~is_train], automl)[0]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    names = ["quantiles", *POWERS]
    parser.add_argument("corpus", type=Path)
    parser.add_argument("results", type=Path)
    parser.add_argument("--experiments", nargs="+", choices=names, default=names)
    parser.add_argument("--tables", type=int, default=6, help="for each experiment")
    parser.add_argument("--seconds", type=float, default=60)
    args = parser.parse_args()
    if not args.results.exists():
        args.results.write_text("table,objective,peer,peer_loss\n")
    finished = set(pd.read_csv(args.results).set_index(["table", "objective"]).index)
    for index in range(args.tables):
        for experiment in args.experiments:
            objective, tables = EXPERIMENTS[experiment]
            name = tables.split()[index]
            if (name, objective or f"quantile({LEVELS[0]})") in finished:
                continue
            data = *read_table(args.corpus, name)[:3], args.seconds
            peer = "flaml" if experiment in POWERS else "autogluon"
            losses = run_flaml(*data, experiment) if peer == "flaml" else run_autogluon(*data)
            lines = [f"{name},{objective},{peer},{loss:.6g}\n" for objective, loss in losses]
            with args.results.open("a") as file:
                file.writelines(lines)


if __name__ == "__main__":
    main()
