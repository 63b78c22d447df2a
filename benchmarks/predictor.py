"""How well the default predictor does on families of tables that it was not trained on.

It trains one predictor for each fifth of the families, and keeps them in DIRECTORY, so a second run
only measures. Beside it stand the paper's predictor, a fixed order and a random one.
"""

import argparse
from collections import Counter, defaultdict
from pathlib import Path
from zlib import crc32

import numpy as np
import pandas as pd
import torch
from scipy.stats import spearmanr

from pipeseer.prediction.surrogate import SurrogateModel
from pipeseer.provenance.store import Store
from pipeseer.training.pool import pool_on, read_pool
from pipeseer.training.predictor import DEFAULT_STEPS, train_predictor
from pipeseer.training.recorded import load_recorded_datasets

PARTS, TOP = 5, 5


def iter_family_folds(tables, directory, steps):
    """Each fifth of the families: its tables, the others, and the predictor of the others."""
    directory.mkdir(parents=True, exist_ok=True)
    for part in range(PARTS):
        held = [t for t in tables if crc32(t.family.encode()) % PARTS == part]
        rest = [t for t in tables if crc32(t.family.encode()) % PARTS != part]
        if not (path := directory / f"{part}.npz").exists():
            path.write_bytes(train_predictor(rest, steps).to_bytes())
        yield held, rest, SurrogateModel.from_bytes(path.read_bytes())


def condition_on_probes(predictor, table, metric, probes):
    surrogate = predictor.bind_dataset(table.replay.profile, table.normalizers[metric])
    for run in probes:
        tell(surrogate, table, metric, run)
    return surrogate


def tell(surrogate, table, metric, run):
    result = table.replay.results[run]
    surrogate.observe(result.pipeline, result.scores.get(metric), result.seconds, result.status)


def simulate_selection(surrogate, table, metric, runs):
    """What `select` would train: one that fails does not count."""
    left, tried, scores = list(runs), [], []
    best = max if table.normalizers[metric].optimum else min
    while left and len(tried) - np.sum(table.statuses[tried] == "failed") < TOP:
        threshold = best(scores, default=None)
        tried.append(
            left.pop(surrogate.select_batch([table.pipelines[i] for i in left], 1, threshold)[0])
        )
        tell(surrogate, table, metric, tried[-1])
        scores += [score for score in table.scores[metric][tried[-1:]] if np.isfinite(score)]
    return tried


def evaluate_predictions(table, metric, runs, probes, predicted, tried=None):
    """`tried` is by default the top five. A run that failed or timed out has no score."""
    scores, higher = table.scores[metric], table.normalizers[metric].optimum > 0
    sign, ok = 1 if higher else -1, np.isfinite(scores[runs])
    if tried is None:
        tried = runs[np.argsort(-sign * predicted, kind="stable")[:TOP]]
    best = sign * np.nanmax(sign * scores[runs])
    found = sign * np.nanmax(sign * np.append(scores[tried], table.normalizers[metric].baseline))
    seconds = table.replay.seconds
    varied = np.ptp(predicted[ok]) > 0 and np.ptp(scores[runs][ok]) > 0
    statistics = {
        "error": np.abs(predicted - scores[runs])[ok].mean() if higher else np.nan,
        "rank correlation": spearmanr(predicted[ok], scores[runs][ok])[0] if varied else np.nan,
        "share of best": found / best if higher and best > 0 else np.nan,
        "regret": best - found if higher else np.log(min((found + 1e-4) / (best + 1e-4), 2)),
    }
    return statistics | {"time": seconds[[*tried, *probes]].sum() / seconds[runs].sum()}


def get_pool_runs(pool, table):
    """The pool's runs on the table, or None if it lacks any, or the probes."""
    runs = [table.replay.index.get(p) for p in pool_on(pool, table.replay.profile)]
    return None if None in runs or not len(table.landmarker_indices) else np.array(runs)


def compute_probe_offsets(table, metric, runs):
    """As differences of accuracy or of log losses. A run without a score counts as a constant."""
    scale, scores = table.normalizers[metric], table.scores[metric]
    scores = np.nan_to_num(scores, nan=scale.baseline)
    if scale.optimum:
        return scores[runs] - scores[table.landmarker_indices].max(), scores[
            table.landmarker_indices
        ].max()
    return scale.normalize_score(scores[runs]) - scale.normalize_score(
        scores[table.landmarker_indices].min()
    ), None


def evaluate_pool(parts, name, metric, paper):
    pool, rows, rng = read_pool(name), defaultdict(list), np.random.default_rng(0)

    def having(tables):
        found = ((t, get_pool_runs(pool, t)) for t in tables if metric in t.normalizers)
        return [(table, runs) for table, runs in found if runs is not None]

    def line(table, run):
        """The same for one line of the pool on all tables."""
        return str(table.pipelines[run] if name == "alphad3m" else lines[table.name][run])

    for held, rest, predictor in parts:
        held, rest, offsets = having(held), having(rest), defaultdict(list)
        lines = {
            t.name: {
                t.replay.index[p]: item for item in pool for p in pool_on([item], t.replay.profile)
            }
            for t, _ in (held + rest if name != "alphad3m" else [])
        }
        for table, runs in rest:
            for run, distance in zip(
                runs, compute_probe_offsets(table, metric, runs)[0], strict=True
            ):
                offsets[line(table, run)].append(distance)
        for table, runs in held:
            pipelines, probes = [table.pipelines[run] for run in runs], table.landmarker_indices
            surrogate = condition_on_probes(predictor, table, metric, probes)
            surrogate_scores = surrogate.predict(pipelines).score
            fixed = np.array([np.mean(offsets[line(table, run)] or 0) for run in runs])
            if (probe := compute_probe_offsets(table, metric, runs)[1]) is not None:
                fixed = (fixed + probe).clip(0, 1)
            tried = simulate_selection(surrogate, table, metric, runs)
            rows["rank"].append(evaluate_predictions(table, metric, runs, probes, surrogate_scores))
            rows["select"].append(
                evaluate_predictions(table, metric, runs, probes, surrogate_scores, tried)
            )
            if (table.name, metric, str(pipelines[0])) in paper:
                reference_runs = np.array([paper[table.name, metric, str(p)] for p in pipelines])
                rows["ML4ML"].append(evaluate_predictions(table, metric, runs, [], reference_runs))
            rows["fixed order"].append(evaluate_predictions(table, metric, runs, [], fixed))
            draws = (
                evaluate_predictions(table, metric, runs, [], rng.permutation(fixed))
                for _ in range(20)
            )
            rows["random order"].append(pd.DataFrame(draws).mean().to_dict())
    print_results(f"{name} pool, {metric}", rows)


def evaluate_calibration(parts):
    """After the probes alone. A run cut short counts if half its seconds were foreseen."""
    rows = defaultdict(list)
    for held, _, predictor in parts:
        for table in (table for table in held if len(table.landmarker_indices)):
            for metric in set(table.normalizers) & {"accuracy", "log_loss", "rmse"}:
                prediction = condition_on_probes(
                    predictor, table, metric, table.landmarker_indices
                ).predict(table.pipelines)
                scores, ratios = table.scores[metric], prediction.seconds / table.replay.seconds
                for run in np.concatenate(table.groups):
                    learner = table.pipelines[run].learner.name
                    learner_group = (
                        "own learners" if "_" not in learner or "kernel" in learner else "others"
                    )
                    timed, scored = table.statuses[run] != "failed", np.isfinite(scores[run])
                    right = ratios[run] >= 0.5 and (ratios[run] <= 2 or table.is_censored[run])
                    gap = abs(scores[run] - prediction.score[run])
                    inside = gap <= 1.2816 * prediction.uncertainty[run]
                    row = {
                        "cost within 2x": float(right) if timed else np.nan,
                        "80% interval covers": float(inside) if scored else np.nan,
                    }
                    rows[learner_group].append(row)
                    rows["all"].append(row)
    print_results("all runs, by metric", rows)


def evaluate_d3m(store, directory, steps):
    from ml4ml import predict_from_rows

    rows, rng = defaultdict(list), np.random.default_rng(0)
    tables = load_recorded_datasets(store, include_external=True)
    tables = [table for table in tables if len(table.pipelines) > 4 * TOP]
    metrics, probes, scored = {}, {}, {}
    for table in tables:
        counts = Counter({name: np.isfinite(item).sum() for name, item in table.scores.items()})
        metrics[table.name] = metric = counts.most_common(1)[0][0]
        runs = rng.permutation(np.flatnonzero(np.isfinite(table.scores[metric])))
        probes[table.name], scored[table.name] = runs[0], runs[1:]

    def get_scores(table):
        return table.scores[metrics[table.name]]

    for held, rest, predictor in iter_family_folds(tables, directory, steps):
        offsets, earlier = defaultdict(list), []
        for table in rest:
            scores, runs = get_scores(table), scored[table.name]
            dataset_runs = defaultdict(list)
            for run, offset in zip(runs, scores[runs] - scores[runs].mean(), strict=True):
                for key in (table.pipelines[run], *table.pipelines[run].steps()):
                    dataset_runs[key].append(offset)
            for key, item in dataset_runs.items():
                offsets[key].append(np.mean(item))
            earlier += [
                (scores[probes[table.name]], table.pipelines[i], scores[i]) for i in runs[:60]
            ]
        means = {key: np.mean(item) for key, item in offsets.items()}
        for table in held:
            metric, probe, runs = metrics[table.name], probes[table.name], scored[table.name]
            pipelines, level = [table.pipelines[run] for run in runs], get_scores(table)[probe]
            # Few pipelines ran on two datasets, so the others take their primitives' mean.
            fixed = np.array(
                [
                    means.get(p, np.mean([means.get(step, 0) for step in p.steps()]))
                    for p in [table.pipelines[probe], *pipelines]
                ]
            )
            fixed = (level + fixed[1:] - fixed[0]).clip(0, 1)
            surrogate = condition_on_probes(predictor, table, metric, [probe])
            surrogate_scores = surrogate.predict(pipelines).score
            reference_runs = predict_from_rows(*zip(*earlier, strict=True), level, pipelines)
            task = "regression" if table.replay.profile.task == "regression" else "classification"
            tried = simulate_selection(
                surrogate, table, metric, runs[np.argsort(-surrogate_scores)[:1000]]
            )
            rows[task, "select"].append(
                evaluate_predictions(table, metric, runs, [], surrogate_scores, tried)
            )
            for name, predicted in {
                "rank": surrogate_scores,
                "ML4ML": reference_runs,
                "fixed order": fixed,
            }.items():
                rows[task, name].append(evaluate_predictions(table, metric, runs, [], predicted))
            draws = (
                evaluate_predictions(table, metric, runs, [], rng.permutation(fixed))
                for _ in range(20)
            )
            rows[task, "random order"].append(pd.DataFrame(draws).mean().to_dict())
    print_results("D3M", dict(sorted(rows.items())))


def print_results(title, rows):
    means = {name: {"n": len(item), **pd.DataFrame(item).mean()} for name, item in rows.items()}
    print(f"\n{title}\n{pd.DataFrame(means).T.dropna(axis=1, how='all').round(4).to_string()}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("store", type=Path)
    parser.add_argument("directory", type=Path)
    parser.add_argument("--ml4ml", type=Path, help="the predictions that ml4ml.py wrote")
    parser.add_argument("--d3m", action="store_true", help="the store holds the D3M runs")
    parser.add_argument("--steps", type=int, default=DEFAULT_STEPS)
    args = parser.parse_args()
    torch.set_num_threads(1)
    with Store(args.store, create=False) as store:
        if args.d3m:
            return evaluate_d3m(store, args.directory, args.steps)
        parts = list(iter_family_folds(load_recorded_datasets(store), args.directory, args.steps))
    paper = {}
    if args.ml4ml:
        records = pd.read_csv(args.ml4ml).itertuples(index=False)
        paper = {(name, metric, pipeline): value for name, pipeline, metric, value in records}
    for pool in ("alphad3m", "core"):
        for metric in ("accuracy", "log_loss", "rmse"):
            evaluate_pool(parts, pool, metric, paper)
    return evaluate_calibration(parts)


if __name__ == "__main__":
    main()
