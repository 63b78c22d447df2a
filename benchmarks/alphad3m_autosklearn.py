"""One run of auto-sklearn 0.15, from `table.csv` to `trace.csv`. `alphad3m.py` starts it.

It keeps to the primitives that AlphaD3M's grammar has too, and builds no ensemble.
"""

import json
import sys
import time

import numpy as np
import pandas as pd
from autosklearn import metrics
from autosklearn.classification import AutoSklearnClassifier
from autosklearn.regression import AutoSklearnRegressor
from sklearn.model_selection import PredefinedSplit

SHARED_LEARNERS = [
    "adaboost",
    "decision_tree",
    "extra_trees",
    "gradient_boosting",
    "k_nearest_neighbors",
]
SHARED_LEARNERS += ["mlp", "random_forest", "sgd"]
TRANSFORMERS = ["no_preprocessing", "nystroem_sampler", "pca"]
CLASSIFIERS = {
    "classifier": [*SHARED_LEARNERS, "gaussian_nb", "lda", "liblinear_svc", "libsvm_svc"],
    "feature_preprocessor": [*TRANSFORMERS, "select_percentile_classification"],
}
REGRESSORS = {
    "regressor": [*SHARED_LEARNERS, "ard_regression", "liblinear_svr", "libsvm_svr"],
    "feature_preprocessor": [*TRANSFORMERS, "select_percentile_regression"],
}


def run(categories, classify, train_rows, seconds, seed):
    X = pd.read_csv("table.csv")
    y = X.pop("target").to_numpy()
    model = (AutoSklearnClassifier if classify else AutoSklearnRegressor)(
        time_left_for_this_task=seconds,
        per_run_time_limit=seconds // 4,  # As much as one of our pipelines may take.
        include=CLASSIFIERS if classify else REGRESSORS,
        metric=metrics.f1_macro if classify else metrics.r2,
        resampling_strategy=PredefinedSplit(np.where(np.arange(len(y)) < train_rows, -1, 0)),
        ensemble_class=None,
        memory_limit=8000,
        n_jobs=1,
        seed=seed + 1,
    )
    feature_types = ["Categorical" if name in categories else "Numerical" for name in X]
    started = time.time()
    model.fit(X.to_numpy(float), y, feat_type=feature_types)
    history, rows = model.automl_.runhistory_, []
    for key, outcome in history.data.items():
        if outcome.status.name not in ("RUNNING", "STOP"):
            chosen = history.ids_config[key.config_id].get_dictionary()
            is_ok = outcome.status.name == "SUCCESS"
            rows.append(
                {
                    "finished": round(outcome.endtime - started, 3),
                    "status": "ok" if is_ok else outcome.status.name.lower(),
                    "score": 1 - outcome.cost if is_ok else None,
                    "pipeline": " ".join(v for k, v in chosen.items() if k.endswith("__choice__")),
                }
            )
    pd.DataFrame(rows).sort_values("finished").to_csv("trace.csv", index=False)


if __name__ == "__main__":
    run(**json.loads(sys.argv[1]))
