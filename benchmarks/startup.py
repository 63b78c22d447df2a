"""Time `pipeseer predict` on 100 rows, for this checkout and for another one.

Each version fits its own model. The runs alternate, and the minimum of each is reported.
Usage: python benchmarks/startup.py PATH_TO_OTHER/src [--repeats N]
"""

import argparse
import compileall
import json
import os
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd


def run_command(source_directory, arguments, directory):
    """Return the wall-clock and CPU seconds of one command."""
    environment = os.environ | {"PYTHONPATH": str(source_directory)}
    command = [sys.executable, "-m", "pipeseer", *arguments.split()]
    cpu_start = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    wall_start = time.perf_counter()
    subprocess.run(command, cwd=directory, env=environment, check=True, capture_output=True)
    wall_seconds = time.perf_counter() - wall_start
    return wall_seconds, sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - cpu_start


def write_tables(directory, row_count=1000):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.normal(size=(row_count, 6)).round(3)).add_prefix("x")
    frame["plan"] = rng.choice(["basic", "plus", "pro"], row_count)
    frame["opened"] = pd.Timestamp("2024-01-01") + pd.to_timedelta(np.arange(row_count), "D")
    signal = frame["x0"] + frame["x1"] * frame["x2"] + (frame["plan"] == "pro")
    frame["churn"] = np.where(signal + rng.normal(size=row_count) > 0, "yes", "no")
    frame.to_csv(directory / "train.csv", index=False)
    frame[:100].to_csv(directory / "rows.csv", index=False)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("baseline", type=Path, help="The src directory of the other version.")
    parser.add_argument("--repeats", type=int, default=7)
    parser.add_argument("--time", default="3", help="The time budget of each fit.")
    args = parser.parse_args()
    sources = {"baseline": args.baseline.resolve(), "current": Path(__file__).parents[1] / "src"}
    timings = {name: [] for name in sources}
    with tempfile.TemporaryDirectory() as directory:
        write_tables(Path(directory))
        for name, source in sources.items():
            compileall.compile_dir(source, quiet=1)
            arguments = f"fit train.csv -t churn --time {args.time} --seed 0 -o {name}.seer"
            run_command(source, arguments, directory)
        for _ in range(args.repeats):
            for name, source in sources.items():
                timings[name].append(
                    run_command(source, f"predict {name}.seer rows.csv", directory)
                )
    seconds = {name: np.min(values, axis=0) for name, values in timings.items()}
    seconds["ratio"] = seconds["current"] / seconds["baseline"]
    for name, (wall, cpu) in seconds.items():
        print(json.dumps({"name": name, "wall": round(wall, 3), "cpu": round(cpu, 3)}))


if __name__ == "__main__":
    main()
