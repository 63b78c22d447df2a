"""The ML4ML paper's Table 1 and Figures 7 and 8, on the classification tables of the second pool.

STORE holds the runs of `pipeseer collect CORPUS STORE --pool alphad3m`, and is configured as
`pipeseer configure` does it. For the figures, each table is then ranked by a P3M that has seen no
table of its family. Times are CPU seconds: the recorded ones for pipelines, and fresh for the rest.
"""

import argparse
import time
import warnings
from dataclasses import replace
from importlib import import_module
from pathlib import Path

import numpy as np
import pandas as pd

from pipeseer.prediction.ml4ml.configuration import DEFAULT_P3M_STEPS, Configuration, DDNet
from pipeseer.prediction.ml4ml.notes import DatasetMetadata
from pipeseer.prediction.ml4ml.predictor import Ml4mlPredictor, NoSimilarTableWarning
from pipeseer.prediction.ml4ml.runs import DatasetRuns, RunReader
from pipeseer.prediction.ml4ml.targets import ScoreTransform
from pipeseer.provenance.store import Store
from pipeseer.training.manifest import read_manifest, select_entries
from pipeseer.training.ml4ml_selection import (
    RunSelection,
    attach_missing_metadata,
    load_collected_task,
)
from pipeseer.training.ml4ml_tuning import ConfigurationSearch
from pipeseer.training.pool import read_pool

RESULTS = Path(__file__).with_name("results")
BUDGETS = {5: (0.90, 0.05), 10: (0.95, 0.10)}  # The paper's shares of the accuracy and the time.
UNCAPPED = 10**9
IMPORTS = {
    "network": "torch",
    "adam": "torch._dynamo",
    "meta-features": "pymfe.mfe",
}


def predict_from_rows(difficulties, pipelines, scores, difficulty, candidates, **settings):
    """The candidates' scores, from 0 to 1, on a table of this difficulty number.

    P3M trains on those of the (difficulty, pipeline, score) rows that the filter leaves.
    `settings` are fields of a `Configuration`, such as `threshold` and `steps`.
    """
    difficulties, scores, tables = np.asarray(difficulties), np.asarray(scores, float), []
    for number in np.unique(difficulties):
        rows, notes = (
            np.flatnonzero(difficulties == number),
            DatasetMetadata({str(DDNet()): number}),
        )
        tables.append(
            DatasetRuns("", "", "", notes, [pipelines[row] for row in rows], scores[rows])
        )
    notes, configuration = DatasetMetadata({str(DDNet()): difficulty}), Configuration(**settings)
    with warnings.catch_warnings(action="ignore", category=NoSimilarTableWarning):
        predictor = Ml4mlPredictor(notes, ScoreTransform("accuracy"), tables, configuration)
    return predictor.predict(list(candidates)).score


def time_call(function, *arguments, **settings):
    start = time.process_time()
    return function(*arguments, **settings), time.process_time() - start


def load(store, metric, configuration):
    provenance, ddnets = RunReader(store), [configuration.ddnet]
    return provenance.read_datasets(ScoreTransform(metric), True, ddnets, configuration.pool)


def predict(table, notes, tables, pipelines, metric, configuration):
    others = [other for other in tables if other.family != table.family]
    with warnings.catch_warnings(action="ignore", category=NoSimilarTableWarning):
        predictor = Ml4mlPredictor(notes, ScoreTransform(metric), others, configuration)
    return predictor.predict(pipelines)


def get_pool_runs(store, table, configuration):
    """Failed pipelines too: they are candidates, and cost their time."""
    pool = set(configuration.pool)
    runs = {run.pipeline: run for run in store.results(table.table_id) if str(run.pipeline) in pool}
    accuracy = [run.scores.get("accuracy", np.nan) for run in runs.values()]
    return list(runs), np.array(accuracy), np.array([run.seconds for run in runs.values()])


def evaluate_ranking(prediction, baseline, accuracy, seconds):
    predicted, expected = prediction.score, prediction.get_expected_score(baseline)
    ok, reached = np.isfinite(accuracy), np.nan_to_num(accuracy)
    order, rng = np.argsort(-expected, kind="stable"), np.random.default_rng(0)
    row = {
        "accuracy": reached.max(),
        "seconds": seconds.sum(),
        "error": abs(predicted - accuracy)[ok].mean(),
        "correlation": pd.Series(predicted).corr(pd.Series(accuracy), method="spearman"),
    }
    for k in BUDGETS:
        row[f"accuracy_{k}"] = reached[order[:k]].max()
        row[f"seconds_{k}"] = seconds[order[:k]].sum()
        row[f"random_{k}"] = np.mean([rng.permutation(reached)[:k].max() for _ in range(200)])
    return row


def evaluate_deployment(store, listings, configuration, uncapped):
    """A row of figures for each table, and every prediction."""
    tables, loading = time_call(load, store, "accuracy", configuration)
    losses, rows, predictions = load(store, "log_loss", configuration), [], []
    ordered = sorted(tables, key=lambda table: table.metadata.difficulty[str(configuration.ddnet)])
    evenly = [ordered[(2 * n + 1) * len(tables) // (2 * uncapped)] for n in range(uncapped)]
    for table in tables:
        pipelines, accuracy, seconds = get_pool_runs(store, table, configuration)
        problem = load_collected_task(listings[table.name], store.profile(table.table_id)).context
        needed = configuration.data_encoding == "meta-features"
        data = (problem.blocks, problem.y, None, [configuration.ddnet])
        notes, metadata_seconds = time_call(
            DatasetMetadata().compute_missing, *data, with_meta_features=needed
        )
        given = (table, notes, tables, pipelines, "accuracy")
        prediction, ranking = time_call(predict, *given, configuration)
        baseline = np.bincount(problem.y).max() / len(problem.y)
        row = {"table": table.name, "difficulty": notes.difficulty[str(configuration.ddnet)]}
        row |= {"loading": loading, "noting": metadata_seconds, "ranking": ranking}
        row |= evaluate_ranking(prediction, baseline, accuracy, seconds)
        if table in evenly:
            longer, row["uncapped_ranking"] = time_call(
                predict, *given, replace(configuration, steps=UNCAPPED)
            )
            statistics = evaluate_ranking(longer, baseline, accuracy, seconds)
            row |= {f"uncapped_{k}": statistics[k] for k in ("error", "correlation", "accuracy_5")}
        rows.append(row)
        log_loss = predict(table, notes, losses, pipelines, "log_loss", configuration).score
        for metric, scores in {"accuracy": prediction.score, "log_loss": log_loss}.items():
            columns = {"table": table.name, "pipeline": list(map(str, pipelines)), "metric": metric}
            predictions.append(pd.DataFrame(columns | {"predicted": scores}))
    return pd.DataFrame(rows).set_index("table").sort_values("seconds"), pd.concat(predictions)


def print_report(rows, import_seconds):
    overhead = rows[["loading", "noting", "ranking"]]
    print(f"\nError of accuracy {rows['error'].mean():.3f} (the paper: 0.089)")
    print(f"Rank correlation within a table {rows['correlation'].mean():.2f}")
    print(
        f"Median seconds: all pipelines {rows['seconds'].median():.1f}, imports "
        f"{import_seconds:.1f},"
    )
    print(overhead.median().round(2).to_dict())
    for k, (accurate, quick) in BUDGETS.items():
        fraction, random_values = (
            rows[f"{quantity}_{k}"] / rows["accuracy"] for quantity in ("accuracy", "random")
        )
        print(f"\nTop {k}; the paper: {accurate:.0%} of the accuracy in {quick:.0%} of the time")
        for name, item in {"ML4ML": fraction, "at random": random_values}.items():
            reached = f"{(item >= accurate).sum()} of {len(rows)} tables"
            print(f"  {name}: mean {item.mean():.1%}, median {item.median():.1%}, {reached}")
        if (failed := fraction == 0).any():
            print(
                f"  none finished on {failed.sum()} tables; the rest: "
                f"{fraction[~failed].mean():.1%}"
            )
        elapsed = rows[f"seconds_{k}"]
        times = {"pipelines alone": elapsed, "with the overhead": elapsed + overhead.sum(axis=1)}
        times["and the imports"] = times["with the overhead"] + import_seconds
        for name, seconds in times.items():
            part = seconds / rows["seconds"]
            print(f"  time, {name}: median {part.median():.1%}, {(part < quick).sum()} tables")
    if "uncapped_error" in rows:
        longer = rows.filter(like="uncapped_").dropna()
        capped = rows.loc[longer.index, longer.columns.str.removeprefix("uncapped_")]
        print(f"\nWith the cap on P3M's steps and for all 200 epochs, on {len(longer)} tables")
        means = {"capped": capped.mean(), "200 epochs": longer.mean().to_numpy()}
        print(pd.DataFrame(means).round(4))


def draw_figures(rows, directory):
    from matplotlib.figure import Figure

    overhead = rows[["loading", "noting", "ranking"]].sum(axis=1)
    summary, detail = Figure((9, 3.2), layout="tight"), Figure((9, 8), layout="tight")
    fractions, item = summary.subplots(1, 2), detail.subplots(1, 2, sharey=True)
    accuracy = {f"top {k}": rows[f"accuracy_{k}"] for k in BUDGETS}
    seconds = {f"top {k}": rows[f"seconds_{k}"] + overhead for k in BUDGETS}
    for index, (name, values) in enumerate({"accuracy": accuracy, "seconds": seconds}.items()):
        fractions[index].hist(
            [100 * v / rows[name] for v in values.values()], 12, label=list(values)
        )
        fractions[index].set(xlabel=f"% of the {name} of training all", ylabel="tables")
        for (label, value), marker in zip(
            (values | {"all": rows[name]}).items(), "ox|", strict=True
        ):
            item[index].plot(value, rows.index, marker, label=label)
        item[index].grid(alpha=0.2)
    item[0].set(xlabel="best accuracy")
    item[1].set(xlabel="CPU seconds, with the overhead", xscale="log")
    fractions[0].legend(), item[1].legend()
    summary.savefig(directory / "ml4ml_figure_7.png", dpi=80)
    detail.savefig(directory / "ml4ml_figure_8.png", dpi=80)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus", type=Path)
    parser.add_argument("store", type=Path)
    parser.add_argument(
        "--steps", type=int, default=DEFAULT_P3M_STEPS, help="the most steps of one P3M"
    )
    parser.add_argument("--uncapped", type=int, default=0, help="tables to try 200 epochs on")
    parser.add_argument("--predicted", type=Path, help="a CSV file for the left-out predictions")
    parser.add_argument("--results", type=Path, default=RESULTS)
    options = parser.parse_args()
    imports = {need: time_call(import_module, module)[1] for need, module in IMPORTS.items()}
    listings = select_entries(read_manifest(options.corpus), "train", (), ())

    with Store(options.store, create=False) as store:
        system = RunSelection.from_store(store, "accuracy", read_pool("alphad3m"))
        for name, notes in attach_missing_metadata(store, system, listings, [DDNet()]):
            if isinstance(notes, Exception):
                raise SystemExit(f"{name}: {notes}")
        study = ConfigurationSearch(store, system, steps=options.steps)
        (best, error), configure_seconds = time_call(study.save_best)
        families = {table.family for table in study.datasets}
        print(
            f"Table 1: {len(study.datasets)} tables, {len(families)} families, "
            f"{configure_seconds:.0f} s"
        )
        print(study.tabulate_errors().round(3).to_string(), f"\n{best}: {error:.3f}", flush=True)
        study.tabulate_errors().round(4).to_csv(options.results / "ml4ml_table_1.csv")
        by_name = {listing.name: listing for listing in listings}
        rows, predictions = evaluate_deployment(store, by_name, best, options.uncapped)
    rows.round(4).to_csv(options.results / "ml4ml.csv")
    if options.predicted:
        predictions.round(5).to_csv(options.predicted, index=False)
    needs = ("network", "adam", best.data_encoding, best.pipeline_encoding)
    print_report(rows, sum(imports.get(need, 0) for need in needs))
    draw_figures(rows, options.results)


if __name__ == "__main__":
    main()
