"""How reading, profiling and predicting grow with the rows.

Each step runs in a fresh process. Its memory is the peak above what the process held before it.
"""

import argparse
import subprocess
import sys
import tempfile
import threading
import time
from pathlib import Path

import numpy as np
import pandas as pd
import psutil
import pyarrow as pa
from pyarrow import csv
from synthetic import make_categorical

from pipeseer import AutoRegressor, load
from pipeseer.cli import main as command_line
from pipeseer.data.dataset import build_dataset
from pipeseer.data.files import read_table
from pipeseer.prediction.meta_features import profile_dataset

STEPS = ("read", "profile", "predict", "stream")


def prepare_step(step, directory):
    """The step as a function, with what it needs in memory."""
    if step == "read":
        return lambda: read_table(directory / "table.csv")
    if step == "stream":
        names = "model.seer", "table.csv", "predictions.csv"
        model, table, output = (str(directory / name) for name in names)
        sys.argv = ["pipeseer", "predict", model, table, "--output", output]
        return command_line
    X = pd.read_parquet(directory / "table.parquet")
    y, model = X.pop("target"), load(directory / "model.seer")
    pa.default_memory_pool().release_unused()
    if step == "profile":
        return lambda: profile_dataset(build_dataset(X, y, classify=False))
    return lambda: model.predict(X)


def measure_step(step, directory):
    run, process, done = prepare_step(step, directory), psutil.Process(), threading.Event()
    sizes = [process.memory_info().rss]

    def sample():
        while not done.wait(0.005):
            sizes.append(process.memory_info().rss)

    threading.Thread(target=sample, daemon=True).start()
    started = time.perf_counter()
    try:
        run()
    finally:
        done.set()
        print(f"{time.perf_counter() - started:.2f} s, {(max(sizes) - sizes[0]) / 1e6:.0f} MB")


def write_files(table, directory):
    table.to_parquet(directory / "table.parquet")
    csv.write_csv(pa.Table.from_pandas(table, preserve_index=False), directory / "table.csv")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, nargs="+", default=[100_000, 1_000_000])
    parser.add_argument("--step", nargs=2, help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.step:
        measure_step(args.step[0], Path(args.step[1]))
        return
    table = make_categorical(max(args.rows), np.random.default_rng(0))
    with tempfile.TemporaryDirectory() as name:
        directory = Path(name)
        X = table[:100_000].copy()
        y = X.pop("target")
        AutoRegressor(2, random_state=0).fit(X, y).save(directory / "model.seer")
        for rows in args.rows:
            write_files(table[:rows], directory)
            for step in STEPS:
                print(f"{step}, {rows:,} rows: ", end="", flush=True)
                subprocess.run([sys.executable, __file__, "--step", step, directory], check=True)


if __name__ == "__main__":
    main()
