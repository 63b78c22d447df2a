"""AutoForecaster against AutoGluon-TimeSeries, on M3, Tourism and three tables with covariates.

    python benchmarks/forecasting_race.py CORPUS RESULTS.csv [--autogluon-python PYTHON]

Each series' last `horizon` points are the test set. Runs that RESULTS holds are skipped.
"""

import argparse
import subprocess
import tempfile
import time
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from forecasting import DATASETS, SEASONS, load_dataset

from pipeseer import AutoForecaster

# By table: the id columns, the covariates known in advance, the horizon and MASE's seasonal period.
CORPUS_TABLES = {
    "walmart_sales": (["Store"], ["Holiday_Flag", "Temperature", "Fuel_Price"], 12, 52),
    "avocado_price": (["region", "type"], [], 12, 52),
    "seoul_bike": ([], ["Temperature", "Humidity", "Rainfall", "Snowfall", "Holiday"], 72, 24),
}


def load_competition(name):
    """Return the training rows, the future rows with their targets, and MASE's seasonal period."""
    table, targets, _ = load_dataset(name)
    season = SEASONS[name.split("_")[1]]
    last_months = table.groupby("id")["time"].max().to_numpy().astype("M8[M]")
    months = last_months[:, None] + np.arange(1, targets.shape[1] + 1) * (12 // season)
    ids = np.repeat(np.arange(len(targets)), targets.shape[1])
    future = pd.DataFrame({"id": ids, "time": months.ravel().astype("M8[s]"), "y": targets.ravel()})
    return table, future, season


def load_corpus_table(corpus, name):
    id_columns, known, horizon, season = CORPUS_TABLES[name]
    table = pd.read_parquet(corpus / f"{name}.parquet").rename(columns={"target": "y"})
    dates = pd.to_datetime(table.pop("Date"), dayfirst=name != "avocado_price")
    table["time"] = dates + pd.to_timedelta(table.pop("Hour") if "Hour" in table else 0, "h")
    table["id"] = table.groupby(id_columns).ngroup() if id_columns else 0
    table = table.drop(columns=id_columns).sort_values(["id", "time"], ignore_index=True)
    is_test = table.groupby("id").cumcount(ascending=False) < horizon
    return table[~is_test], table.loc[is_test, ["id", "time", "y", *known]], season


def compute_mase(train, future, season, predictions):
    scales = train.groupby("id")["y"].diff(season).abs().groupby(train["id"]).mean()
    return ((future["y"] - predictions).abs().groupby(future["id"]).mean() / scales).mean()


def run_pipeseer(train, future, season, seconds):
    known = list(future.columns.drop(["id", "time", "y"]))
    horizon = int((future["id"] == 0).sum())
    model = AutoForecaster(
        horizon, time_column="time", id_column="id", time_budget=seconds, random_state=0
    ).set_params(known_covariates=known)
    start_time = time.monotonic()
    model.fit(train.drop(columns="y"), train["y"])
    fit_end = time.monotonic()
    forecast = model.predict(future.drop(columns="y")) if known else model.predict()
    predictions = forecast.sort_values(["id", "time"])["prediction"].to_numpy()
    return predictions, fit_end - start_time, time.monotonic() - fit_end


def run_autogluon(train, future, season, seconds, python):
    with tempfile.TemporaryDirectory() as directory:
        train.to_parquet(Path(directory, "train.parquet"))
        future.drop(columns="y").to_parquet(Path(directory, "future.parquet"))
        script = Path(__file__).with_name("forecasting_autogluon.py").resolve()
        subprocess.run([python, script, str(seconds), str(season)], cwd=directory, check=True)
        with np.load(Path(directory, "result.npz")) as result:
            return result["predictions"], *result["seconds"]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus", type=Path)
    parser.add_argument("results", type=Path)
    parser.add_argument("--autogluon-python", help="the interpreter of AutoGluon's environment")
    parser.add_argument("--datasets", nargs="+", default=[*DATASETS, *CORPUS_TABLES])
    parser.add_argument("--seconds", type=float, default=3)
    parser.add_argument("--autogluon-seconds", type=float, default=60)
    args = parser.parse_args()
    warnings.simplefilter("ignore")
    if not args.results.exists():
        args.results.write_text("dataset,system,mase,fit_s,predict_s\n")
    finished = set(pd.read_csv(args.results).set_index(["dataset", "system"]).index)
    systems = {"pipeseer": (run_pipeseer, args.seconds)}
    if args.autogluon_python:
        systems["autogluon"] = (run_autogluon, args.autogluon_seconds, args.autogluon_python)
    for name in args.datasets:
        data = load_competition(name) if name in DATASETS else load_corpus_table(args.corpus, name)
        for system, (run, *arguments) in systems.items():
            if (name, system) not in finished:
                predictions, fit_seconds, predict_seconds = run(*data, *arguments)
                values = compute_mase(*data, predictions), fit_seconds, predict_seconds
                with args.results.open("a") as file:
                    print(name, system, *(f"{value:.4g}" for value in values), sep=",", file=file)
    results = pd.read_csv(args.results).pivot(index="dataset", columns="system")
    print(results.to_string())
    if len(ratios := results["mase"].dropna()) and "autogluon" in ratios:
        ratios = ratios["pipeseer"] / ratios["autogluon"]
        mean = np.exp(np.log(ratios).mean())
        print(f"Wins: {(ratios < 1).sum()} of {len(ratios)}. MASE ratio: {mean:.3f}.")


if __name__ == "__main__":
    main()
