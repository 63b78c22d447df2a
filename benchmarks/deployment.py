"""Fit each dataset once, and measure prediction, saving, reports, exports and intervals.

The directory is as for `compare.py`. Datasets already in the results are skipped.
A measurement that fails is left empty, and its error is recorded.
"""

import argparse
import csv
import json
import runpy
import subprocess
import sys
import tempfile
import time
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from compare import read_rows, select_datasets
from systems import create_pipeseer, load_split

from pipeseer.data.parsing.date_columns import convert_to_timestamps
from pipeseer.data.parsing.number_columns import convert_to_numbers
from pipeseer.data.table import Table

KEY = ["dataset", "budget_s"]
# Each measurement, and the aggregate that gives its worst value.
MEASURES = {
    "members": "max",
    "one_row_ms": "max",
    "rows_per_s": "min",
    "one_row_error": "max",
    "save_s": "max",
    "file_mb": "max",
    "load_s": "max",
    "first_row_s": "max",
    "report_s": "max",
    "script_error": "max",
    "onnx_match_rate": "min",
    "coverage": "min",
}
SINGLE_ROWS, PARITY_ROWS = 30, 2000
LOAD_SCRIPT = """
import json, sys, time
import pandas as pd
from pipeseer import load

row = pd.read_parquet(sys.argv[2])
start = time.perf_counter()
model = load(sys.argv[1])
loaded = time.perf_counter()
model.predict(row)
print(json.dumps({"load_s": loaded - start, "first_row_s": time.perf_counter() - loaded}))
"""


def time_call(function, *arguments):
    start = time.perf_counter()
    result = function(*arguments)
    return time.perf_counter() - start, result


class ModelBenchmark:
    """A fitted model. Each `measure_` method returns some of `MEASURES`."""

    def __init__(self, path, entry, budget, directory):
        self.X, self.y, self.X_test, self.y_test = load_split(path, int(entry["train_rows"]))
        self.model, fit, self.predict = create_pipeseer(entry["task"], budget, 0)
        self.is_regression, self.directory = entry["task"] == "regression", directory
        fit(self.X, self.y)
        self.rows = self.X_test[:PARITY_ROWS]
        self.expected = self.predict(self.rows)

    def compute_errors(self, outputs):
        """Absolute for probabilities; otherwise relative to max(|value|, 1% of y's deviation)."""
        expected = self.expected[: len(outputs)]
        scale = np.maximum(np.abs(expected), self.y.std() / 100) if self.is_regression else 1
        return np.abs(outputs - expected) / scale

    def measure_prediction(self):
        rows = [self.rows[i : i + 1] for i in range(min(SINGLE_ROWS, len(self.rows)))]
        seconds, outputs = zip(*(time_call(self.predict, row) for row in rows), strict=True)
        return {
            "members": len(self.model.blend_.members),
            "one_row_ms": 1e3 * np.median(seconds),
            "rows_per_s": len(self.X_test) / time_call(self.predict, self.X_test)[0],
            "one_row_error": self.compute_errors(np.concatenate(outputs)).max(),
        }

    def measure_saving(self):
        path, row = self.directory / "model.seer", self.directory / "row.parquet"
        seconds = time_call(self.model.save, path)[0]
        self.rows[:1].to_parquet(row)
        output = subprocess.check_output([sys.executable, "-c", LOAD_SCRIPT, path, row])
        return {"save_s": seconds, "file_mb": path.stat().st_size / 1e6, **json.loads(output)}

    def measure_report(self):
        return {"report_s": time_call(self.model.report, self.directory / "report.html")[0]}

    def measure_script(self):
        self.model.export(path := self.directory / "train.py")
        retrained = runpy.run_path(str(path))["build"]().fit(self.X, self.y)
        outputs = (retrained.predict if self.is_regression else retrained.predict_proba)(self.rows)
        return {"script_error": self.compute_errors(outputs).max()}

    def measure_onnx(self):
        import onnxruntime

        self.model.export(path := self.directory / "model.onnx", include_training_data=True)
        session = onnxruntime.InferenceSession(path)
        inputs = json.loads(session.get_modelmeta().custom_metadata_map["inputs"])
        feed = {spec["input"]: self.build_onnx_input(spec)[:, None] for spec in inputs}
        output = "prediction" if self.is_regression else "probabilities"
        outputs = session.run([output], feed or {"rows": np.zeros((len(self.rows), 1))})[0]
        return {"onnx_match_rate": (self.compute_errors(outputs) <= 1e-3).mean()}

    def build_onnx_input(self, input_spec):
        """Convert a raw column to the graph's input, as docs/onnx.md specifies."""
        values = self.rows.iloc[:, input_spec["position"]]
        if input_spec["type"] == "string":
            return np.array(["" if pd.isna(cell) else str(cell) for cell in values], object)
        encoder = self.model.encoder_
        column = next(c for c in encoder.columns if c.position == input_spec["position"])
        if column.column_type == "date" or column.source == "timestamp":
            return convert_to_timestamps(Table(values.to_frame()).get_column(0), column)
        if column.source == "string":
            return np.asarray(
                convert_to_numbers(Table(values.to_frame()).get_column(0), column, None), float
            )
        return values.to_numpy(float, na_value=np.nan)

    def measure_intervals(self):
        if not self.is_regression:
            return {}
        low, high = self.model.predict_interval(self.X_test, 0.9).T
        return {"coverage": ((low <= self.y_test) & (self.y_test <= high)).mean()}


def measure_dataset(path, entry, budget):
    measures, errors = {}, []
    with tempfile.TemporaryDirectory() as directory:
        try:
            benchmark = ModelBenchmark(path, entry, budget, Path(directory))
        except Exception as error:
            return {}, [f"fit: {error}"]
        for name in ("prediction", "saving", "report", "script", "onnx", "intervals"):
            try:
                measures |= getattr(benchmark, f"measure_{name}")()
            except Exception as error:
                errors.append(f"{name}: {error}")
    return measures, errors


def print_summary(results):
    for budget, rows in pd.read_csv(results, index_col="dataset").groupby("budget_s"):
        print(f"\n{len(rows)} tables at {budget:g} s")
        print(f"{'':12} {'tables':>6} {'median':>10} {'mean':>10} {'worst':>10}")
        for name, aggregate in MEASURES.items():
            if len(values := rows[name].dropna()):
                worst = getattr(values, f"idx{aggregate}")()
                statistics = (f"{v:10.4g}" for v in (values.median(), values.mean(), values[worst]))
                print(f"{name:12} {len(values):6}", *statistics, worst)
        for dataset, error in rows["error"].dropna().items():
            print(f"{dataset}: {error}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", type=Path)
    parser.add_argument("results", type=Path)
    parser.add_argument("--budget", type=float, default=6)
    parser.add_argument("--role", help="only the tables of this role")
    parser.add_argument("--tables", nargs="+", help="only these tables")
    args = parser.parse_args()
    warnings.simplefilter("ignore", UserWarning)

    if not args.results.exists():
        args.results.write_text(",".join([*KEY, "task", *MEASURES, "error"]) + "\n")
    completed = {tuple(row[name] for name in KEY) for row in read_rows(args.results)}
    for entry in select_datasets(args.directory, args.role, args.tables):
        key = entry["name"], f"{args.budget:g}"
        if key in completed:
            continue
        measures, errors = measure_dataset(
            args.directory / f"{entry['name']}.parquet", entry, args.budget
        )
        values = [f"{measures[name]:.5g}" if name in measures else "" for name in MEASURES]
        row = [*key, entry["task"], *values, " ".join("; ".join(errors).split())]
        with args.results.open("a", newline="") as file:
            csv.writer(file, lineterminator="\n").writerow(row)
        print(*row, flush=True)
    print_summary(args.results)


if __name__ == "__main__":
    main()
