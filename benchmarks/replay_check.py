"""Does replay order ensembles as their real test scores do?

Reads a store and the directory that `pipeseer collect --keep-predictions` filled. On each table it
draws random ensembles, and gives the rank correlation of replay's test error with each real score.
`close` ensembles draw on the better half of the pipelines alone, and are harder to order. `exact`
puts the real squared error in replay's place, and so shows what the sketches cost. `gain` is the
log ratio of the best single pipeline's loss to a greedy ensemble's, by replay's weights or live
ones.
"""

import argparse
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.stats import spearmanr

from pipeseer.model.ensemble_selection import EnsembleLimits, select_weights
from pipeseer.provenance.sketch import compute_residuals
from pipeseer.provenance.store import Store
from pipeseer.search.slicing.gram import compute_gram_errors
from pipeseer.space.syntax import parse_pipeline
from pipeseer.tasks.metrics import Metric
from pipeseer.training.replay import Replay

METRICS = {"binary": ["roc_auc", "log_loss"], "multiclass": ["log_loss"], "regression": ["rmse"]}


def sample_weights(rng, members, size, count):
    weights = np.zeros((count, size))
    for row in weights:
        drawn = rng.choice(members, min(rng.integers(2, 7), len(members)), replace=False)
        row[drawn] = rng.dirichlet(np.ones(len(drawn)))
    return weights


def check_table(store, saved, ensembles):
    """A row for each of the task's metrics."""
    replay = Replay.of(store, str(saved["table_id"]))
    pipelines = [parse_pipeline(str(text)) for text in saved["pipelines"]]
    replay = Replay(replay.profile, [replay.results[replay.index[p]] for p in pipelines])
    y, test, valid = saved["y_test"], saved["test"], saved["valid"]
    ranked = np.argsort([result.loss for result in replay.results])
    rng = np.random.default_rng(0)
    draws = {
        "any": sample_weights(rng, ranked, len(ranked), ensembles),
        "close": sample_weights(rng, ranked[: max(2, len(ranked) // 2)], len(ranked), ensembles),
    }
    objective = "squared_error" if replay.profile.task == "regression" else "log_loss"
    greedy = {
        "single": np.eye(len(ranked))[ranked[0]],
        "replayed": replay.select_weights(replay.is_usable[None])[0],
        "live": select_weights(objective, list(valid), saved["y_valid"], None, EnsembleLimits())[0],
    }
    for metric in map(Metric, METRICS[replay.profile.task]):

        def loss(outputs, metric=metric):
            return 1 - metric(y, outputs) if metric.sign > 0 else metric(y, outputs)

        row = {"metric": metric.name}
        for name, weights in draws.items():
            outputs = np.tensordot(weights.astype(test.dtype), test, 1)
            real = [loss(each) for each in outputs]
            exact = [np.square(compute_residuals(y, each)).sum() for each in outputs]
            if np.ptp(real):  # Every ensemble may have a perfect AUC.
                row[name] = spearmanr(
                    compute_gram_errors(np, replay.test_gram, weights), real
                ).statistic
                row[f"{name}_exact"] = spearmanr(exact, real).statistic
        losses = {name: loss(np.tensordot(w, test, 1)) + 1e-9 for name, w in greedy.items()}
        yield row | {
            f"gain_{n}": np.log(losses["single"] / losses[n]) for n in ("replayed", "live")
        }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("store", type=Path)
    parser.add_argument("predictions", type=Path)
    parser.add_argument("--tables", type=int, default=15, help="the first so many of the store")
    parser.add_argument("--ensembles", type=int, default=200)
    args = parser.parse_args()

    paths = {}
    for path in args.predictions.glob("*.npz"):
        with np.load(path) as saved:
            paths[str(saved["table_id"])] = path
    rows = []
    with Store(args.store, create=False) as store:
        for path in [paths[key] for key in store.tables().index if key in paths][: args.tables]:
            with np.load(path) as saved:
                rows += [
                    {"table": path.stem} | r for r in check_table(store, saved, args.ensembles)
                ]
    if not rows:
        parser.error(f"{args.predictions} holds the predictions of no table in {args.store}")
    statistics = pd.DataFrame(rows).set_index(["metric", "table"]).sort_index()
    print(statistics.round(3).to_string())
    print("\nMedians")
    print(statistics.groupby("metric").median().round(3).to_string())


if __name__ == "__main__":
    main()
