"""The fraction of a fit's time that the cores spend inside learners, by each thread's CPU clock.

Waiting, for the GIL too, does not count. Nor do preprocessing, scoring, search and ensembling.
It also gives the fraction of the wall time that goes to profiling, search and prediction.
"""

import argparse
import time
from collections import Counter
from contextlib import closing

import numpy as np
from synthetic import make_categorical, make_interactions, make_ten_classes

from pipeseer import AutoClassifier, AutoRegressor
from pipeseer.engine import session
from pipeseer.search.scheduler import Scheduler
from pipeseer.space.primitives.iterative import IterativeLearner


def time_stages(stages, durations):
    def wrapper(self, X, y, sample_weight=None, X_valid=None, stride=None):
        with closing(stages(self, X, y, sample_weight, X_valid, stride)) as run:
            started = time.thread_time()
            for outputs in run:
                if X_valid is not None:  # Otherwise it serves a step that makes features.
                    durations.append((type(self).__name__, time.thread_time() - started))
                yield outputs
                started = time.thread_time()

    return wrapper


def time_calls(function, durations):
    def wrapper(*arguments):
        started = time.thread_time()
        result = function(*arguments)
        durations.append(time.thread_time() - started)
        return result

    return wrapper


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=20_000)
    parser.add_argument("--time", type=float, default=6)
    args = parser.parse_args()
    durations = []
    IterativeLearner.iterate_stages = time_stages(IterativeLearner.iterate_stages, durations)
    search_durations = []
    session.profile_dataset = time_calls(session.profile_dataset, search_durations)
    for name in ("__init__", "create_job", "tell"):
        setattr(Scheduler, name, time_calls(getattr(Scheduler, name), search_durations))
    tables = {
        make_interactions: AutoClassifier,
        make_ten_classes: AutoClassifier,
        make_categorical: AutoRegressor,
    }
    for make, estimator in tables.items():
        X = make(args.rows, np.random.default_rng(0))
        y = X.pop("target")
        durations.clear()
        search_durations.clear()
        started, cpu = time.perf_counter(), time.process_time()
        estimator(args.time, n_jobs=2, random_state=0).fit(X, y)
        available, cpu = 2 * (time.perf_counter() - started), time.process_time() - cpu
        fractions = Counter()
        for name, seconds in durations:
            fractions[name] += seconds / available
        parts = ", ".join(f"{name} {fraction:.0%}" for name, fraction in fractions.most_common())
        learner_text = f"{fractions.total():.0%} in learners ({parts})"
        search = (
            f"{2 * sum(search_durations) / available:.1%} of the wall time in profiling and search"
        )
        print(f"{make.__name__}: {cpu / available:.0%} busy, {learner_text}; {search}")


if __name__ == "__main__":
    main()
