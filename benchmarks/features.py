"""Time each feature, from Python and from the command line, beside a baseline library call.

The first run writes synthetic tables, models and a store into the directory, and later runs use
them again. So two versions of pipeseer are timed on the same models, and only their code differs.
"""

import argparse
import csv
import pickle
import sqlite3
import subprocess
import sys
import time
import warnings
from collections.abc import Callable
from contextlib import chdir, closing
from functools import cache, partial
from itertools import product
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from lightgbm import LGBMClassifier
from pyarrow.csv import read_csv
from ranking import LEARNERS, STEPS, compute_cv_score, time_call
from sklearn.inspection import permutation_importance
from sklearn.pipeline import make_pipeline
from synthetic import make_categorical

from pipeseer import AutoClassifier, Store, load, rank
from pipeseer.data.dataset import build_dataset
from pipeseer.data.files import read_table
from pipeseer.training.bundled import get_bundled_run_paths

ROWS = {"small": 2000, "large": 200_000, "text": 2000, "trees": 10_000}
SETTINGS = {  # Of the models that are timed after their fit.
    "small": {"time_budget": 3},
    "large": {"time_budget": 6},
    "text": {"time_budget": 3},
    "trees": {"time_budget": 10, "include": ["lightgbm", "forest"]},
}
SIZES = ("small", "large")
FIT_BUDGET, EXPLAINED_ROWS = 2, 20
MIN_TIMING_SECONDS = 0.3  # Seconds for which a quick call is repeated.
KEY = ["feature", "interface", "table"]

# What one would write by hand in place of each command. `baseline` is a LightGBM of 100 trees.
READ = """
import pickle, sys, lightgbm, pandas
X = pandas.read_csv(sys.argv[2], engine="pyarrow")
y, X = X.pop("target"), X.astype({name: "category" for name in X if name[0] == "c"})
"""
LOAD = "import pickle, sys; baseline = pickle.load(open(sys.argv[1], 'rb'))\n"
FIT = READ + "pickle.dumps(lightgbm.LGBMClassifier(n_estimators=1, verbose=-1).fit(X, y))"
PREDICT = READ + LOAD + "pandas.DataFrame(baseline.predict_proba(X)).to_csv(sys.argv[3])"
EXPLAIN = (
    READ + LOAD + "pandas.DataFrame(baseline.predict(X, pred_contrib=True)).to_csv(sys.argv[3])"
)
PLOT = LOAD + "import lightgbm; lightgbm.plot_importance(baseline).figure.savefig(sys.argv[2])"
DUMP = LOAD + "baseline.booster_.save_model(sys.argv[2])"
COUNT = "SELECT table_id, count(*) FROM runs GROUP BY 1"
LIST = f"import sqlite3, sys; print(*sqlite3.connect(sys.argv[1]).execute({COUNT!r}))"


class Case(NamedTuple):
    feature: str
    interface: str
    table: str
    candidate: Callable
    plain_call: str
    baseline: Callable
    budget: float = 0  # Seconds of `candidate` that are not counted.


def make_table(name):
    """Twenty columns of numbers, ten of categories with 3 to 4,000 levels, and two classes."""
    rng = np.random.default_rng(ROWS[name])
    table = make_categorical(ROWS[name], rng)
    y = (table["target"] > table["target"].median()).astype(int)
    table = table[[*(f"x{i}" for i in range(20)), *(f"c{i}" for i in range(0, 20, 2))]].round(4)
    if name == "text":
        words = np.array(
            ["".join(letters) for letters in product("bdgklmnprst", "aeiou", repeat=2)]
        )
        word_indices = len(words) * rng.random((len(y), 20)) ** (3 + y.to_numpy()[:, None])
        table["note"] = [" ".join(row) for row in words[word_indices.astype(int)]]
    return table.assign(target=y)


def convert_to_categorical(X):
    return X.astype(dict.fromkeys(X.select_dtypes(exclude="number"), "category"))


def fit_baseline(X, y, trees=100):
    return LGBMClassifier(n_estimators=trees, verbose=-1).fit(convert_to_categorical(X), y)


def make_files():
    for name in ROWS:
        X = make_table(name)
        X.to_parquet(f"{name}.parquet")
        X.to_csv(f"{name}.csv", index=False)
        X.to_csv(f"{name}_quoted.csv", index=False, quoting=csv.QUOTE_NONNUMERIC)
        X[:EXPLAINED_ROWS].to_csv(f"{name}_few.csv", index=False)
        y = X.pop("target")
        AutoClassifier(**SETTINGS[name], random_state=0).fit(X, y).save(f"{name}.seer")
        Path(f"{name}.pickle").write_bytes(pickle.dumps(fit_baseline(X, y)))
    with Store("runs.db") as store:
        for path in get_bundled_run_paths():
            store.import_parquet(path)


@cache
def load_dataset(name):
    X = pd.read_parquet(f"{name}.parquet")
    return X.drop(columns="target"), X["target"]


@cache
def load_models(name):
    return load(f"{name}.seer"), pickle.loads(Path(f"{name}.pickle").read_bytes())


def create_process_call(*arguments):
    """A fresh process, as a function."""
    line = [sys.executable, *arguments]
    return partial(subprocess.run, line, check=True, capture_output=True)


def create_cli_call(line):
    return create_process_call("-m", "pipeseer", *line.split())


def create_script_call(text, *files):
    return create_process_call("-c", text, *files)


def create_import_cases(_):
    candidate, baseline = "from pipeseer import AutoClassifier", "import lightgbm, pandas"
    yield Case(
        "import",
        "Python",
        "",
        create_script_call(candidate),
        baseline,
        create_script_call(baseline),
    )
    yield Case(
        "help",
        "command",
        "",
        create_cli_call("--help"),
        "import click",
        create_script_call("import click"),
    )


def create_read_cases(name):
    arrow = "Arrow's read_csv", lambda path: read_csv(path).to_pandas()
    for form, path, description, baseline in (
        ("CSV", f"{name}.csv", *arrow),
        ("CSV, strings in quotes", f"{name}_quoted.csv", *arrow),
        ("Parquet", f"{name}.parquet", "pandas' read_parquet", pd.read_parquet),
    ):
        candidate = partial(read_table, path)
        yield Case(f"read {form}", "Python", name, candidate, description, partial(baseline, path))
    y = load_dataset(name)[1]
    values = np.random.default_rng(0).lognormal(9, 1, (len(y), 5))
    prices = pd.DataFrame(values).map("${:,.2f}".format)
    yield Case(
        "type five columns like $1,234.50",
        "Python",
        name,
        lambda: build_dataset(prices, y, classify=True),
        "pandas' str.replace and astype",
        lambda: [
            prices[column].str.replace("[$,]", "", regex=True).astype(float) for column in prices
        ],
    )


def create_fit_cases(name):
    feature, description = "fit, beyond its budget", "LightGBM, one tree"
    candidate = partial(AutoClassifier(FIT_BUDGET, random_state=0).fit, *load_dataset(name))
    baseline = partial(fit_baseline, *load_dataset(name), trees=1)
    yield Case(feature, "Python", name, candidate, description, baseline, FIT_BUDGET)
    candidate = create_cli_call(
        f"fit {name}.csv -t target --time {FIT_BUDGET} --seed 0 -o out.seer"
    )
    yield Case(
        feature,
        "command",
        name,
        candidate,
        description,
        create_script_call(FIT, "", f"{name}.csv"),
        FIT_BUDGET,
    )


def create_predict_cases(name):
    (X, _), (model, baseline) = load_dataset(name), load_models(name)
    for feature, rows in (("predict one row", X[:1]), ("predict all rows", X)):
        candidate = partial(model.predict_proba, rows)
        baseline_call = partial(baseline.predict_proba, convert_to_categorical(rows))
        yield Case(feature, "Python", name, candidate, "LightGBM", baseline_call)
    if name in SIZES:
        candidate = create_cli_call(f"predict {name}.seer {name}.csv -o out.csv")
        baseline_call = create_script_call(PREDICT, f"{name}.pickle", f"{name}.csv", "out.csv")
        yield Case("predict all rows", "command", name, candidate, "LightGBM", baseline_call)


def create_save_cases(name):
    model, row, description = (
        load_models(name)[0],
        load_dataset(name)[0][:1],
        "pickle, of the same model",
    )
    path, pickled = Path("out.seer"), Path("out.pickle")
    candidate, baseline_call = (
        partial(model.save, path),
        lambda: pickled.write_bytes(pickle.dumps(model)),
    )
    yield Case("save", "Python", name, candidate, description, baseline_call)
    yield Case(
        "load, and predict one row",
        "Python",
        name,
        lambda: load(path).predict(row),
        description,
        lambda: pickle.loads(pickled.read_bytes()).predict(row),
    )


def create_rank_cases(name):
    X, y = load_dataset(name)
    X, pipelines = X.select_dtypes("number"), [make_pipeline(*p) for p in product(STEPS, LEARNERS)]
    candidate, baseline_call = (
        partial(rank, X, y, pipelines, "accuracy"),
        partial(compute_cv_score, pipelines[0], X, y),
    )
    yield Case(
        "rank 50 pipelines",
        "Python",
        name,
        candidate,
        "cross-validate the linear one",
        baseline_call,
    )


def create_explain_cases(name):
    rows, (model, baseline) = load_dataset(name)[0][:EXPLAINED_ROWS], load_models(name)
    feature, description = f"explain {EXPLAINED_ROWS} rows", "LightGBM's pred_contrib"
    baseline_call = partial(baseline.predict, convert_to_categorical(rows), pred_contrib=True)
    yield Case(feature, "Python", name, partial(model.explain, rows), description, baseline_call)
    candidate = create_cli_call(f"explain {name}.seer {name}_few.csv -o out.csv")
    baseline_call = create_script_call(EXPLAIN, f"{name}.pickle", f"{name}_few.csv", "out.csv")
    yield Case(feature, "command", name, candidate, description, baseline_call)


def create_report_cases(name):
    (X, y), baseline = load_dataset(name), load_models(name)[1]
    yield Case(
        "load and report",  # A model remembers its importances, so each report needs a new one.
        "Python",
        name,
        lambda: load(f"{name}.seer").report("out.html"),
        "LightGBM's permutation importance, 500 rows",
        partial(
            permutation_importance, baseline, convert_to_categorical(X[:500]), y[:500], n_repeats=1
        ),
    )
    candidate, baseline_call = (
        create_cli_call(f"report {name}.seer -o out.html"),
        (PLOT, f"{name}.pickle", "out.svg"),
    )
    yield Case(
        "load and report",
        "command",
        name,
        candidate,
        "LightGBM, one chart",
        create_script_call(*baseline_call),
    )


def create_export_cases(feature, suffix, name):
    (model, baseline), description = load_models(name), "LightGBM's save_model"
    candidate = partial(model.export, Path(f"out.{suffix}"))
    baseline_call = partial(baseline.booster_.save_model, Path("out.txt"))
    yield Case(feature, "Python", name, candidate, description, baseline_call)
    candidate = create_cli_call(f"export {name}.seer -o out.{suffix}")
    yield Case(
        feature,
        "command",
        name,
        candidate,
        description,
        create_script_call(DUMP, f"{name}.pickle", "out.txt"),
    )


def create_store_cases(_):
    with Store("runs.db") as store, closing(sqlite3.connect(store.path)) as database:
        first, runs = (
            store.tables().index[0],
            "SELECT * FROM runs JOIN pipelines USING (pipeline_id)",
        )
        for feature, candidate, query in (
            ("list tables", store.tables, COUNT),
            ("runs of one table", partial(store.runs, first), f"{runs} WHERE table_id = '{first}'"),
            ("all runs", store.runs, runs),
        ):
            baseline_call = partial(pd.read_sql, query, database)
            yield Case(feature, "Python", "store", candidate, "pandas' read_sql", baseline_call)
    candidate = create_cli_call("store list runs.db")
    yield Case(
        "list tables", "command", "store", candidate, "sqlite3", create_script_call(LIST, "runs.db")
    )


# Each yields cases for the name of a table.
GROUPS = {
    "import": (create_import_cases, [None]),
    "read": (create_read_cases, SIZES),
    "fit": (create_fit_cases, SIZES),
    "predict": (create_predict_cases, ROWS),
    "save": (create_save_cases, [*SIZES, "trees"]),
    "rank": (create_rank_cases, SIZES),
    "explain": (create_explain_cases, SIZES),
    "report": (create_report_cases, SIZES),
    "script": (partial(create_export_cases, "export a script", "py"), SIZES),
    "onnx": (partial(create_export_cases, "export ONNX", "onnx"), SIZES),
    "store": (create_store_cases, [None]),
}


def measure_min_seconds(call, min_calls):
    """The best of at least `min_calls` calls, and of more if they are quick."""
    durations, started = [], time.perf_counter()
    while len(durations) < min_calls or time.perf_counter() - started < MIN_TIMING_SECONDS:
        durations.append(time_call(call)[1])
    return min(durations)


def measure(groups, label, results):
    if not Path("runs.db").exists():
        make_files()
    if not results.exists():
        results.write_text(",".join(["label", *KEY, "seconds", "plain_call", "plain_seconds\n"]))
    for cases, names in map(GROUPS.get, groups):
        for case in (case for name in names for case in cases(name)):
            candidate = measure_min_seconds(case.candidate, 2) - case.budget
            baseline = measure_min_seconds(case.baseline, 1)
            row = [label, *case[:3], f"{candidate:.4g}", case.plain_call, f"{baseline:.4g}"]
            with results.open("a", newline="") as file:
                csv.writer(file, lineterminator="\n").writerow(row)
            print(*row, sep=", ", file=sys.stderr)


def format_seconds(seconds):
    if np.isnan(seconds):
        return ""
    return f"{seconds:.2f} s" if abs(seconds) >= 0.0995 else f"{float(f'{seconds * 1e3:.2g}'):g} ms"


def print_table(results):
    """A column for each label. Where a case was timed again, its latest row counts."""
    rows = pd.read_csv(results, keep_default_na=False)
    labels = rows["label"].unique()
    print("| feature | from | table |", " | ".join(labels), "| baseline | baseline call |")
    print("|---" * (len(labels) + 5) + "|")
    for _, feature_rows in rows.groupby("feature", sort=False):
        for key, case in feature_rows.sort_values("interface", kind="stable").groupby(
            KEY, sort=False
        ):
            times = case.groupby("label")["seconds"].last().reindex(labels)
            baseline = format_seconds(case["plain_seconds"].min()), case["plain_call"].iloc[-1]
            print("|", " | ".join([*key, *map(format_seconds, times), *baseline]), "|")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", type=Path)
    parser.add_argument("results", type=Path)
    parser.add_argument("--label", help="names the code under test; without it, nothing is timed")
    parser.add_argument("--only", nargs="+", choices=GROUPS, default=list(GROUPS))
    args = parser.parse_args()
    warnings.simplefilter("ignore", UserWarning)
    results = args.results.absolute()
    if args.label:
        args.directory.mkdir(parents=True, exist_ok=True)
        with chdir(args.directory):
            measure(args.only, args.label, results)
    print_table(results)


if __name__ == "__main__":
    main()
