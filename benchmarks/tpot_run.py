"""One TPOT run on one core, in this process. `tpot_compare.py` starts it.

The clock runs from just before the estimator is made. Only importing TPOT is free.
"""

import json
import sys
import threading
import time
import warnings
from contextlib import ExitStack
from logging import CRITICAL

import numpy as np
import pandas as pd
from sklearn.base import clone
from sklearn.impute import SimpleImputer
from sklearn.metrics import get_scorer
from sklearn.preprocessing import LabelEncoder, OrdinalEncoder


class RandomRanker:
    """Random predictions, in place of a `Ranker`."""

    def __init__(self, *table, random_state, **settings):
        self.rng = np.random.default_rng(random_state)

    def rank(self, pipelines):
        columns = ["predicted_score", "uncertainty"]
        ranking = pd.DataFrame(self.rng.random((len(pipelines), 2)), columns=columns)
        return ranking.assign(predicted_seconds=0.0).sort_values(columns[0], ascending=False)

    def choose(self, pipelines, k, seconds):
        return list(self.rng.permutation(len(pipelines))[:k])

    def tell(self, *result, **details):
        pass


def read_table(job):
    """Numeric columns without missing values, as TPOT needs them."""
    X = pd.read_parquet(job["path"])
    y = X.pop("target").to_numpy()
    y = y.astype(float) if job["task"] == "regression" else LabelEncoder().fit_transform(y)
    train, test = slice(min(job["train_rows"], job["rows"])), slice(job["train_rows"], None)
    if string_columns := list(X.select_dtypes(exclude=["number", "bool"])):
        encoder = OrdinalEncoder(handle_unknown="use_encoded_value", unknown_value=-1)
        X[string_columns] = encoder.fit(X[string_columns][train].astype(str)).transform(
            X[string_columns].astype(str)
        )
    X = X.to_numpy(float, na_value=np.nan)
    X = SimpleImputer().fit(X[train]).transform(X)
    return X[train], y[train], X[test], y[test]


def create_baseline_client(stack, seconds):
    """The cluster that TPOT would start, on loopback.

    TPOT waits for the pipeline that is running when its time is up, for as long as ten minutes.
    This client gives that pipeline up instead.
    """
    from distributed import Client, LocalCluster

    class DeadlineClient(Client):
        latest = None

        def submit(self, *task, **options):
            if self.latest is None:
                timer = threading.Timer(seconds, lambda: self.latest.cancel())
                timer.start()
                stack.callback(timer.cancel)
            self.latest = super().submit(*task, **options)
            return self.latest

    loopback = {"host": "127.0.0.1", "dashboard_address": None, "silence_logs": CRITICAL}
    cluster = LocalCluster(n_workers=1, threads_per_worker=1, memory_limit=None, **loopback)
    return stack.enter_context(DeadlineClient(stack.enter_context(cluster)))


def run_accelerated(estimator, job, started):
    """Ends the search, as Ctrl-C does, once it has both reached the target and run `early` s."""
    from pipeseer.integrations.scorers import map_scorer
    from pipeseer.integrations.tpot import accelerate
    from pipeseer.ranking.ranker import Ranker

    regression, target = job["task"] == "regression", job["target"]

    class StoppingRanker(Ranker if job["system"] == "ours" else RandomRanker):
        reached = target is None

        def tell(self, pipeline, score, seconds, status):
            super().tell(pipeline, score, seconds, status=status)
            if status == "ok" and not self.reached:
                bar = map_scorer(estimator.scorers[0]).convert(target)
                self.reached = score <= bar if regression else score >= bar
            if self.reached and time.time() - started >= job["early"]:
                raise KeyboardInterrupt

    return accelerate(estimator, ranker=StoppingRanker)


def run(job):
    from tpot import TPOTClassifier, TPOTRegressor

    X, y, X_test, y_test = read_table(job)
    regression, plain = job["task"] == "regression", job["system"] == "plain"
    with ExitStack() as stack:
        started = time.time()
        estimator = (TPOTRegressor if regression else TPOTClassifier)(
            cv=job["folds"],
            max_time_mins=job["seconds"] / 60,
            client=create_baseline_client(stack, job["seconds"]) if plain else None,
            random_state=job["seed"],
            verbose=0,
        )
        if not plain:
            estimator = run_accelerated(estimator, job, started)
        try:
            estimator.fit(X, y)
        except Exception as error:
            if "No individuals could be evaluated" not in str(error):
                raise
            return {"evaluated": 0, "trace": [], "test": None}

    table = estimator.evaluated_individuals
    scores = table[estimator.objective_names[0]].astype(float)
    table = table.assign(score=scores, time=table["Completed Timestamp"] - started)
    finished = table[scores.notna()].sort_values("time")
    if not plain:
        finished = finished[finished["time"] <= job["seconds"]]
    records = finished[finished["score"] > finished["score"].cummax().shift(fill_value=-np.inf)]
    tested = records if plain else records[records["time"] <= job["early"]]
    test = None
    if len(tested):
        pipeline = estimator.fitted_pipeline_
        if tested.index[-1] != estimator.selected_best_score.name:
            pipeline = clone(tested["Instance"].iloc[-1]).fit(X, y)
        test = get_scorer("r2" if regression else "roc_auc_ovr")(pipeline, X_test, y_test)
    return {
        "evaluated": int((scores.notna() | table["Eval Error"].notna()).sum()),
        "trace": [[round(t, 2), score] for t, score in records[["time", "score"]].to_numpy()],
        "test": test,
    }


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    print("\nRESULT", json.dumps(run(json.loads(sys.argv[1]))), flush=True)
