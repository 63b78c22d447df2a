"""The experiments of the AlphaD3M paper on its own grammar, and Figure 9 of the ML4ML paper.

`run` gives each table and mode a fresh process on one core, and keeps its whole trace in a file.
Runs that have a file are skipped, so it can be resumed. `summary` prints a table and draws the
plots. The directory of tables is as for `compare.py`.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd

SCRIPT_DIRECTORY = Path(__file__).resolve().parent
TABLES = ["blood_transfusion", "credit_g", "eucalyptus", "phoneme", "steel_plates_fault", "vehicle"]
TABLES += ["abalone", "concrete"]
SEARCHES = ["mcts", "self-play", "edits", "alphad3m"]
RANKINGS = ["top-random", "top-default", "top-ml4ml"]  # These need the run of `alphad3m`.
TOP, SEED = 20, 0


class BenchmarkDataset:
    """Every pipeline trains on the first `train_rows` rows, and is scored on the rest."""

    def __init__(self, directory, name):
        manifest_row = pd.read_csv(directory / "manifest.csv", index_col="name").loc[name]
        self.task, self.train_rows = manifest_row["task"], int(manifest_row["train_rows"])
        self.X = pd.read_parquet(directory / f"{name}.parquet")
        self.y = self.X.pop("target")
        self.classify = self.task != "regression"
        self.metric = "f1_macro" if self.classify else "r2"


def get_trace_path(results, table, mode):
    return results / f"{table}.{mode}.csv.gz"


def create_game(mode, table):
    from pipeseer import Grammar
    from pipeseer.search.edits import EditGame
    from pipeseer.search.game import GrammarGame

    grammar = Grammar.alphad3m().for_table(table.task, ["numbers"])
    return EditGame(grammar.primitives) if mode == "edits" else GrammarGame(grammar)


def count_choices(game, derivation):
    """Count a derivation's choices and their legal actions. Finishing is not an edit."""
    state, sizes = game.get_initial_state(), []
    for move in derivation:
        actions = {str(action): action for action in game.get_legal_actions(state)}
        if len(actions) > 1 and "finish" not in actions:
            sizes.append(len(actions))
        state = game.apply_action(state, actions[move.production])
    return {"depth": len(sizes), "actions": sum(sizes)}


def fit(table, search, seconds):
    """The leaderboard's entries, in the order in which they ended."""
    from pipeseer import AutoClassifier, AutoRegressor

    rows = np.arange(len(table.y))
    model = (AutoClassifier if table.classify else AutoRegressor)(
        seconds,
        metric=table.metric,
        cv=[(rows[: table.train_rows], rows[table.train_rows :])],
        ensemble=False,
        search=search,
        grammar="alphad3m",
        n_jobs=1,
        random_state=SEED,
    )
    entries = model.fit(table.X, table.y).record_.entries
    return [entry for entry in entries if entry.result.status != "skipped"]


def build_trace(entries):
    return pd.DataFrame(
        {
            "finished": round(entry.elapsed_seconds, 3),
            "status": entry.result.status,
            "score": entry.score,
            "loss": entry.result.loss,
            "pipeline": str(entry.result.pipeline),
        }
        for entry in entries
    )


def search(table, mode, seconds):
    entries, game = fit(table, mode, seconds), create_game(mode, table)
    return build_trace(entries).join(
        pd.DataFrame(count_choices(game, e.result.derivation) for e in entries)
    )


def train_top_pipelines(table, mode, seconds, full_trace):
    """Ranks the pipelines that the whole search trained, and trains the first few in order."""
    from pipeseer.search.factory import SEARCH_FACTORIES
    from pipeseer.training.replay import FixedOrder

    top = []
    SEARCH_FACTORIES["top"] = lambda config: FixedOrder(
        top
    )  # Before the estimators read the modes.

    from pipeseer.provenance.records import Profile, Result
    from pipeseer.ranking.ranker import Ranker
    from pipeseer.search.policy import load_pretrained_policy
    from pipeseer.search.tree import TreeSearch
    from pipeseer.space.syntax import parse_pipeline

    pipelines = [parse_pipeline(text) for text in full_trace["pipeline"]]
    started = time.monotonic()
    # Proposing them is part of the cost, so a search of as many steps is timed too.
    tree = TreeSearch(
        create_game("alphad3m", table), load_pretrained_policy(Profile(table.task, {})), SEED
    )
    for status, loss in zip(full_trace["status"], full_trace["loss"], strict=True):
        tree.tell(Result(tree.ask().pipeline, status, loss=loss))
    if mode == "top-random":
        order = np.random.default_rng(SEED).permutation(len(pipelines))
    else:
        ranker = Ranker(
            table.X[: table.train_rows],
            table.y[: table.train_rows],
            # The paper's predictor knows only the metrics that were recorded.
            "accuracy" if table.classify and mode == "top-ml4ml" else table.metric,
            classify=table.classify,
            predictor=mode.removeprefix("top-"),
            random_state=SEED,
        )
        order = ranker.rank(pipelines).index
    top += [pipelines[index] for index in order[:TOP]]
    overhead = round(time.monotonic() - started, 3)
    trace = build_trace(fit(table, "top", seconds))
    return trace.assign(finished=trace["finished"] + overhead, overhead=overhead)


def autosklearn(table, seconds, python):
    """It runs in its own environment, which reads no Parquet."""
    categories = [
        f"c{i}" for i, column_type in enumerate(table.X.dtypes) if column_type.kind not in "iuf"
    ]
    columns = table.X.set_axis([f"c{i}" for i in range(table.X.shape[1])], axis=1)
    for name in categories:
        columns[name] = columns[name].astype("category").cat.codes.replace(-1, np.nan)
    target = pd.factorize(table.y, sort=True)[0] if table.classify else table.y
    job = {"categories": categories, "classify": table.classify, "train_rows": table.train_rows}
    job |= {"seconds": seconds, "seed": SEED}
    with tempfile.TemporaryDirectory() as directory:
        columns.assign(target=target).to_csv(Path(directory, "table.csv"), index=False)
        command = [python, SCRIPT_DIRECTORY / "alphad3m_autosklearn.py", json.dumps(job)]
        subprocess.run(command, cwd=directory, check=True, stdout=subprocess.DEVNULL)
        return pd.read_csv(Path(directory, "trace.csv"))


def run_one(options):
    (name,), (mode,) = options.tables, options.modes
    table = BenchmarkDataset(options.directory, name)
    if mode == "auto-sklearn":
        trace = autosklearn(table, options.seconds, options.python)
    elif mode in RANKINGS:
        full_trace = pd.read_csv(get_trace_path(options.results, name, "alphad3m"))
        trace = train_top_pipelines(table, mode, options.seconds, full_trace)
    else:
        trace = search(table, mode, options.seconds)
    path = get_trace_path(options.results, name, mode)
    trace.to_csv(path.with_suffix(".part"), index=False, float_format="%.6g", compression="gzip")
    path.with_suffix(".part").replace(path)
    print(f"{name}, {mode}: {len(trace)} pipelines, best {trace['score'].max():.4f}", flush=True)


def run(options):
    if options.core is not None:
        os.sched_setaffinity(0, {options.core})
    options.results.mkdir(parents=True, exist_ok=True)
    threads = dict.fromkeys(["OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"], "1")
    failed = []
    for mode in options.modes:
        for table in options.tables:
            if not get_trace_path(options.results, table, mode).exists():
                command = [sys.executable, __file__, "one", options.directory, "--tables", table]
                command += ["--modes", mode, "--seconds", str(options.seconds)]
                command += ["--results", options.results, "--python", options.python]
                if subprocess.run(command, env=os.environ | threads).returncode:
                    failed.append(f"{table}, {mode}")
    sys.exit(f"Failed: {'; '.join(failed)}" if failed else 0)


def print_summary(options):
    from alphad3m_figures import summarize

    summarize(options.results)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    commands = parser.add_subparsers(required=True)
    for name, action in [("run", run), ("one", run_one), ("summary", print_summary)]:
        command = commands.add_parser(name)
        command.set_defaults(action=action)
        command.add_argument(
            "--results", type=Path, default=SCRIPT_DIRECTORY / "results" / "alphad3m"
        )
        if action is not print_summary:
            modes = [*SEARCHES, *RANKINGS, "auto-sklearn"]
            command.add_argument("directory", type=Path)
            command.add_argument("--tables", nargs="+", default=TABLES)
            command.add_argument("--modes", nargs="+", choices=modes, default=modes)
            command.add_argument("--seconds", type=int, default=64)
            command.add_argument("--core", type=int, help="the core to stay on (Linux)")
            command.add_argument("--python", default="python3.9", help="one with auto-sklearn")
    options = parser.parse_args()
    options.action(options)


if __name__ == "__main__":
    main()
