"""How much sooner accelerated TPOT reaches the score that plain TPOT ends with.

The directory is as for `compare.py`. Each run is a fresh process on one core, and appends a line of
JSON to the results. Runs that the file holds are skipped. `ours` and `random` need `plain`'s run
first.
"""

import argparse
import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd

SYSTEMS = {"plain": "TPOT", "ours": "accelerated", "random": "with random predictions"}
SCRIPT_DIRECTORY = Path(__file__).resolve().parent
PROTOCOL = ("rows", "folds", "seconds", "early")


def read_runs(path):
    lines = path.read_text().splitlines() if path.exists() else []
    return {(run["table"], run["seed"], run["system"]): run for run in map(json.loads, lines)}


def get_final_score(run):
    return run["trace"][-1][1] if run["trace"] else None


def run_in_subprocess(job, core):
    offline = [str(SCRIPT_DIRECTORY.parent / "tests" / "offline"), os.environ.get("PYTHONPATH")]
    environment = {f"{name}_NUM_THREADS": "1" for name in ("OMP", "OPENBLAS", "MKL")}
    environment["PYTHONPATH"] = os.pathsep.join(filter(None, offline))
    completed = subprocess.run(
        [sys.executable, SCRIPT_DIRECTORY / "tpot_run.py", json.dumps(job)],
        env=os.environ | environment,
        preexec_fn=lambda: os.sched_setaffinity(0, {core}),
        capture_output=True,
        text=True,
    )
    _, matches, result = completed.stdout.rpartition("\nRESULT")
    if not matches:
        print(completed.stderr[-2000:], file=sys.stderr)
    return json.loads(result.splitlines()[0]) if matches else None


def run_comparison(args):
    manifest = pd.read_csv(args.directory / "manifest.csv", index_col="name")
    protocol = {name: getattr(args, name) for name in PROTOCOL}
    order = [system for system in SYSTEMS if system in args.systems]
    for key in ((t, seed, system) for seed in args.seeds for t in args.tables for system in order):
        (table, seed, system), runs = key, read_runs(args.results)
        if any(run[name] != protocol[name] for run in runs.values() for name in PROTOCOL):
            sys.exit(f"{args.results} holds runs with other values of {', '.join(PROTOCOL)}")
        if key in runs:
            continue
        plain = runs.get((table, seed, "plain"))
        if system != "plain" and plain is None:
            print(*key, "waits for plain TPOT's run")
            continue
        run = {"table": table, "seed": seed, "system": system, **protocol}
        job = {
            "path": str((args.directory / f"{table}.parquet").resolve()),
            "task": manifest["task"][table],
            "train_rows": int(manifest["train_rows"][table]),
            "target": plain and get_final_score(plain),
        }
        if (result := run_in_subprocess(run | job, args.core)) is None:
            print(*key, "crashed, and is not recorded")
            continue
        with args.results.open("a") as file:
            file.write(json.dumps(run | result) + "\n")
        print(*key, result["trace"][-1:], "test", result["test"], flush=True)


def build_summary(runs):
    """A row for each table and seed on which plain TPOT has a score."""
    rows = {}
    for (table, seed, system), run in runs.items():
        plain = runs[table, seed, "plain"]
        if (target := get_final_score(plain)) is None:
            continue
        row = rows.setdefault((table, seed), {})
        when = next((time for time, score in run["trace"] if score >= target), np.inf)
        row |= {f"{system}_s": when, f"{system}_test": run["test"]}
        if system != "plain":
            row[f"{system}_speedup"] = max(run["seconds"] / when, 1)
            first = plain["trace"][-1][0]
            row[f"{system}_over_first"] = first / min(when, max(first, run["seconds"]))
    return pd.DataFrame.from_dict(rows, "index", float).sort_index()


def print_summary(runs):
    table = build_summary(runs)
    print(table.round(3).to_string())
    empty_trace = [key[:2] for key, run in runs.items() if key[2] == "plain" and not run["trace"]]
    print(f"\nLeft out, as plain TPOT had no score: {empty_trace or 'none'}")
    for system in ("ours", "random"):
        if f"{system}_s" in table:
            ran = table[table[f"{system}_s"].notna()]
            tested = ran[ran[f"{system}_test"].notna()]
            print(
                f"{SYSTEMS[system]}: reached the score in {np.isfinite(ran[f'{system}_s']).sum()} "
                f"of {len(ran)} runs; median speed-up {ran[f'{system}_speedup'].median():.1f}, or "
                f"{ran[f'{system}_over_first'].median():.1f} against when TPOT first had it; "
                f"mean test score {tested[f'{system}_test'].mean():.4f} early against TPOT's "
                f"{tested['plain_test'].mean():.4f} at the end, in the {len(tested)} runs with one"
            )


def save_plot(runs, path):
    from matplotlib.figure import Figure

    table = build_summary(runs)
    figure = Figure(figsize=(7, 1.3 + 0.25 * len(table)), layout="constrained")
    axes, positions = figure.subplots(), np.arange(len(table))
    for system, marker in (("ours", "o"), ("random", "x")):
        if f"{system}_speedup" in table:
            axes.scatter(
                table[f"{system}_speedup"], positions, marker=marker, label=SYSTEMS[system]
            )
    axes.set(xscale="log", xlabel="times sooner at the score that plain TPOT ends with")
    axes.set_yticks(positions, [f"{name}, seed {seed}" for name, seed in table.index])
    axes.set_xticks([1, 3, 10, 30, 100], ["1", "3", "10", "30", "100"])
    axes.invert_yaxis()
    axes.grid(alpha=0.3)
    figure.legend(loc="outside upper center", ncols=2, frameon=False)
    figure.savefig(path, dpi=110)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", type=Path)
    parser.add_argument("results", type=Path)
    parser.add_argument("--tables", nargs="+", default=[], help="without any, only summarise")
    parser.add_argument("--systems", nargs="+", choices=SYSTEMS, default=list(SYSTEMS))
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1])
    parser.add_argument("--rows", type=int, default=5000)
    parser.add_argument("--folds", type=int, default=10, help="TPOT's default is 10")
    parser.add_argument("--seconds", type=float, default=120)
    parser.add_argument("--early", type=float, default=12, help="when ours and random are tested")
    parser.add_argument("--core", type=int, default=min(os.sched_getaffinity(0)))
    parser.add_argument("--plot", type=Path)
    args = parser.parse_args()

    run_comparison(args)
    if runs := read_runs(args.results):
        print_summary(runs)
        if args.plot:
            save_plot(runs, args.plot)


if __name__ == "__main__":
    main()
