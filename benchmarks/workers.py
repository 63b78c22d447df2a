"""A simulation: the time to a given loss on 1 to 64 workers, by replay with recorded costs.

The search is the bundled portfolio, then the rest of the pool. The loss to reach is that of the
whole pool's ensemble, plus a margin. Sending tables and results, starting workers and choosing the
ensemble take no time here, and each pipeline's effort is the recorded one.
"""

import argparse
from pathlib import Path

import numpy as np
import pandas as pd

from pipeseer.provenance.store import Store
from pipeseer.search.fidelity import remove_fidelity
from pipeseer.search.portfolio import PortfolioSearch
from pipeseer.space.grammar.grammar import Grammar
from pipeseer.space.registry import PRIMITIVE_VERSIONS
from pipeseer.training.pool import pool_on, read_pool
from pipeseer.training.replay import FixedOrder, Replay, simulate

WORKERS = (1, 2, 4, 8, 16, 32, 64)


def build_search_order(profile, pool):
    """The pool, with the portfolio's pipelines first, at whatever effort they were recorded."""
    grammar = Grammar.default().for_table(profile.task, profile.block_names)
    proposals = iter(PortfolioSearch(grammar, profile, lambda pipeline: pipeline).ask, None)
    recorded = {remove_fidelity(pipeline): pipeline for pipeline in reversed(pool)}
    keys = (remove_fidelity(proposal.pipeline) for proposal in proposals)
    return [recorded[key] for key in keys if key in recorded] + pool


def simulate_table(replay, pool, margin):
    order = build_search_order(replay.profile, pool)
    traces = {workers: simulate(FixedOrder(order), replay, workers) for workers in WORKERS}
    target_loss = traces[1].losses[-1] * (1 + margin)
    serial_seconds = traces[1].find_time_to_loss(target_loss)
    for workers, trace in traces.items():
        seconds = trace.find_time_to_loss(target_loss)
        costs = replay.seconds[[replay.index[pipeline] for pipeline in trace.pipelines]]
        starts = trace.times - costs
        busy = (np.minimum(trace.times, seconds) - starts).clip(0).sum()
        last = trace.times.searchsorted(seconds)
        yield {
            "workers": workers,
            "seconds": seconds,
            "speed_up": serial_seconds / seconds,
            "busy": busy / workers / seconds,
            "training": costs[last] / seconds,
        }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("store", type=Path)
    parser.add_argument("--pool", default="core")
    parser.add_argument("--margin", type=float, default=0.01)
    args = parser.parse_args()

    lines, rows = read_pool(args.pool), []
    with Store(args.store, create=False) as store:
        for table_id in store.tables().index:
            replay = Replay.of(store, table_id, PRIMITIVE_VERSIONS)
            pool = pool_on(lines, replay.profile) if replay.is_usable.any() else []
            if pool and all(pipeline in replay.index for pipeline in pool):
                rows += simulate_table(replay, pool, args.margin)
    if not rows:
        parser.error(f"no table in {args.store} has all the pool's runs")
    by_workers = pd.DataFrame(rows).groupby("workers")
    statistics = by_workers.agg(
        median_seconds=("seconds", "median"),
        ninth_decile=("seconds", lambda seconds: seconds.quantile(0.9)),
        speed_up=("speed_up", lambda ratios: np.exp(np.log(ratios).mean())),
        busy=("busy", "mean"),
        training=("training", "mean"),
    )
    print(
        f"SIMULATION on {len(rows) // len(WORKERS)} tables: the time to come within "
        f"{args.margin:.1%} of the test loss of the ensemble of {len(lines)} pipelines"
    )
    print(statistics.round(2).to_string())
    print(
        "speed_up: the geometric mean, over one worker.\n"
        "busy: the share of the workers' time in use; below 1, the pool has run out.\n"
        "training: the share of the time for which the pipeline that reached the loss was\n"
        "training, not waiting for a worker. At 1, more workers cannot start it any sooner."
    )


if __name__ == "__main__":
    main()
