"""Fit AutoML systems on a directory of datasets, and append the results to a CSV file.

The directory holds `manifest.csv` (name, role, task, train_rows) and `<name>.parquet`, with the
target in the column `target`. Runs that are already in the file are skipped, so a comparison can
be resumed. `summarize.py` reads the file.
"""

import argparse
import contextlib
import csv
import json
import os
import sys
import tempfile
from itertools import product
from pathlib import Path

import psutil

KEY_COLUMNS = ["dataset", "system", "budget_s", "seed"]
RESULT_COLUMNS = ["fit_s", "predict_s", "loss", "constant_loss", "expected_loss", "validated_loss"]
RESULT_COLUMNS += ["member_loss", "peak_mb", "error"]


def get_resident_mb(process):
    with contextlib.suppress(psutil.Error):
        return sum(p.memory_info().rss for p in [process, *process.children(recursive=True)]) / 1e6
    return 0


def run_in_subprocess(python, job, measure_memory):
    """Return the job's result or error. It runs in a temporary directory, as some systems write."""
    command = [python, str(Path(__file__).with_name("systems.py").resolve()), json.dumps(job)]
    environment = dict(os.environ)
    if python != sys.executable:  # PYTHONPATH would shadow the other environment's packages.
        environment.pop("PYTHONPATH", None)
    with tempfile.TemporaryDirectory() as directory, tempfile.TemporaryFile("w+") as output:
        process = psutil.Popen(
            command, cwd=directory, env=environment, stdout=output, stderr=output
        )
        peak_mb = 0
        while measure_memory and process.poll() is None:
            peak_mb = max(peak_mb, get_resident_mb(process))
            with contextlib.suppress(psutil.TimeoutExpired):
                process.wait(0.1)
        exit_code = process.wait()
        output.seek(0)
        lines = output.read().splitlines()
    records = [line for line in lines if line.startswith('{"fit_s"')]
    if exit_code or not records:
        return {"error": lines[-1] if lines else f"exit code {exit_code}"}
    return json.loads(records[-1]) | {"peak_mb": round(peak_mb) or ""}


def run_in_process(job):
    from systems import run_job

    try:
        return run_job(**job)
    except Exception as error:
        return {"error": " ".join(repr(error).split())}


def read_rows(path):
    with path.open() as file:
        return list(csv.DictReader(file))


def select_datasets(directory, role, names):
    """Return the rows of the manifest that have `role` and are in `names`. None selects all."""
    rows = read_rows(directory / "manifest.csv")
    return [r for r in rows if role in (None, r["role"]) and (not names or r["name"] in names)]


def parse_arguments():
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("directory", type=Path)
    add("results", type=Path)
    add("--system", default="pipeseer")
    add("--label", help="the system's name in the results")
    add("--options", type=json.loads, default={}, help="the system's parameters, as JSON")
    add("--python", default=sys.executable, help="the interpreter of the system's environment")
    add("--release-python", help="also run the pipeseer installed there, as the system `release`")
    add("--budgets", type=float, nargs="+", default=[6])
    add("--seeds", type=int, nargs="+", default=[0])
    add("--role", help="only the datasets of this role")
    add("--tables", nargs="+", help="only these datasets")
    add("--stride", type=int, default=1, help="only every n-th of the selected datasets")
    add("--max-test-rows", type=int, help="score only the first test rows")
    add("--memory", action="store_true", help="sample the peak memory of all processes")
    add("--in-process", action="store_true", help="run all fits in this process")
    args = parser.parse_args()
    if args.in_process and (args.release_python or args.memory or args.python != sys.executable):
        parser.error("--in-process excludes --python, --release-python and --memory")
    return args


def main():
    args = parse_arguments()
    if not args.results.exists():
        args.results.write_text(",".join([*KEY_COLUMNS, "task", *RESULT_COLUMNS]) + "\n")
    completed = {tuple(row[name] for name in KEY_COLUMNS) for row in read_rows(args.results)}
    datasets = select_datasets(args.directory, args.role, args.tables)[:: args.stride]
    systems = [(args.label or args.system, args.system, args.python)]
    if args.release_python:
        systems.append(("release", "release", args.release_python))
    for seed, budget, dataset in product(args.seeds, args.budgets, datasets):
        systems.reverse()  # Alternate which system runs first.
        for label, system, python in systems:
            key = (dataset["name"], label, f"{budget:g}", str(seed))
            if key in completed:
                continue
            job = {
                "path": str((args.directory / f"{dataset['name']}.parquet").resolve()),
                "train_rows": int(dataset["train_rows"]),
                "max_test_rows": args.max_test_rows,
                "task": dataset["task"],
                "system": system,
                "budget": budget,
                "seed": seed,
                "options": args.options,
            }
            if args.in_process:
                record = run_in_process(job)
            else:
                record = run_in_subprocess(python, job, args.memory)
            values = [record.get(name, "") for name in RESULT_COLUMNS]
            row = [*key, job["task"], *(f"{v:.6g}" if isinstance(v, float) else v for v in values)]
            with args.results.open("a", newline="") as file:
                csv.writer(file, lineterminator="\n").writerow(row)
            print(*row, flush=True)


if __name__ == "__main__":
    main()
