"""Fit on a local Dask cluster, kill one of its workers half way, and print what that cost."""

import argparse
import json
import threading
import time

import numpy as np
import psutil
from distributed import Client, LocalCluster
from synthetic import make_interactions

from pipeseer import AutoClassifier


def preload_modules():
    """Imports what an evaluation needs, as a cluster in daily use already has."""
    import pipeseer.engine.session  # noqa: F401

    return psutil.Process().pid


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=5000)
    parser.add_argument("--time", type=float, default=10)
    parser.add_argument("--workers", type=int, default=2)
    options = parser.parse_args()
    X = make_interactions(options.rows, np.random.default_rng(0), columns=20)
    y = X.pop("target")

    scheduler = {"dashboard": False, "dashboard_address": "127.0.0.1:0"}
    loopback = {"host": "127.0.0.1", "dashboard_address": None, "scheduler_kwargs": scheduler}
    with (
        LocalCluster(n_workers=options.workers, threads_per_worker=1, **loopback) as cluster,
        Client(cluster) as client,
    ):
        killed_worker = psutil.Process(min(client.run(preload_modules).values()))
        # With `max_evaluations`, the search goes on for as long as the budget lasts.
        model = AutoClassifier(options.time, max_evaluations=10_000, client=client, random_state=0)
        threading.Timer(options.time / 2, killed_worker.kill).start()
        started = time.monotonic()
        model.fit(X, y)
        seconds = time.monotonic() - started
        time.sleep(1)
        remaining_task_count = len(cluster.scheduler.tasks)

    entries = model.record_.entries
    finished = [entry.elapsed_seconds for entry in entries if entry.result.status == "ok"]
    outcome = {
        "budget": options.time,
        "seconds": round(seconds, 2),
        "worker_killed": not killed_worker.is_running(),
        "evaluations_before": sum(end_time < options.time / 2 for end_time in finished),
        "evaluations_after": sum(end_time >= options.time / 2 for end_time in finished),
        "failed": sum(entry.result.status == "failed" for entry in entries),
        "tasks_left_on_the_cluster": remaining_task_count,
        "log_loss": round(model.best_score_, 4),
    }
    print(json.dumps(outcome))


if __name__ == "__main__":
    main()
