"""A TPOT evolver that evaluates a few selected pipelines at a time, instead of whole generations.

A generation is still `population_size` evaluations, followed by TPOT's survivor selection, early
stopping and checkpoint. But each pipeline is generated and selected when a worker becomes idle,
given all results so far, and no generation waits for its slowest evaluation.
"""

import pickle
import threading
import time
import warnings
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass
from math import inf
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from distributed import Future
from sklearn.model_selection import check_cv
from tpot import TPOTEstimator
from tpot.evolvers import BaseEvolver
from tpot.utils.utils import beta_interpolation

from pipeseer.evaluation.context import format_exception
from pipeseer.integrations.scorers import list_scorers, map_scorer
from pipeseer.integrations.tpot.offspring import Candidate, OffspringGenerator
from pipeseer.integrations.tpot.racing import Incumbent, RaceContext, RaceResult, race_pipeline
from pipeseer.integrations.tpot.selection import CandidateSelector
from pipeseer.ranking.ranker import Ranker

EVAL_ERRORS = {"ok": None, "dropped": "DROPPED", "timeout": "TIMEOUT", "failed": "INVALID"}
MIN_TIMEOUT = 2.0  # Seconds. After that, the timeout equals the elapsed time of the run.
TIMEOUT_FRACTION = 0.6  # The limit on predicted cost, since selection favors underestimates.
SHUTDOWN_SECONDS = 0.4  # Reserved for the work after the search, excluding the final refit.
GRACE_SECONDS = 5.0  # How long after its timeout a worker's result is still awaited.
MAX_FAILURES = 150


@dataclass(frozen=True)
class _PendingEvaluation:
    candidate: Candidate
    generation: int
    submit_timestamp: float  # Unix time, like TPOT's timestamps.
    deadline: float  # Monotonic time.


class GuidedEvolver(BaseEvolver):
    def __init__(
        self, owner: TPOTEstimator, *, initial_population_size: int, **params: Any
    ) -> None:
        super().__init__(initial_population_size=1, **params)  # Each would cost a deep copy.
        self.cur_population_size = self.initial_population_size = initial_population_size
        sizes = beta_interpolation(
            initial_population_size,
            self.population_size,
            self.population_scaling,
            self.generations_until_end_population,
            self.stepwise_steps,
        )
        self.population_size_list = np.round(sizes).astype(int)
        self._owner, self._sign = owner, float(np.sign(self.objective_function_weights[0]))
        self._results: list[RaceResult] = []  # The complete evaluations, best first.
        self._unwritten_rows: dict[Any, dict[str, Any]] = {}
        self._pending: dict[Future, _PendingEvaluation] = {}
        self._result_event = threading.Event()
        self._failures: Counter[str] = Counter()
        self._previous_seconds = 0.0  # Of earlier fits, with `warm_start`.
        self._restore_checkpoint()

        X, y = (self.objective_kwargs[name] for name in "Xy")
        X, y = (data.result() if isinstance(data, Future) else data for data in (X, y))
        cv = check_cv(list(owner.cv_gen.split(X, y)))
        self._context = RaceContext(self.objective_functions[0], X, y, cv)
        self.ranker = self._create_ranker()
        space, flatten = owner.search_space_final, owner.export_graphpipeline
        generator = OffspringGenerator(self, space, flatten, owner.memory)
        generator.seen_keys.update(self.population.evaluated_individuals.index)
        self.candidate_selector = CandidateSelector(self.ranker, generator)

    def _restore_checkpoint(self) -> None:
        """Keep only the evaluated individuals. Without a checkpoint, there are none."""
        table = self.population.evaluated_individuals
        is_scored = table[self.objective_names].notna().all(axis=1)
        is_failed = table["Eval Error"].notna() if "Eval Error" in table else False
        self.population.evaluated_individuals = table[is_scored | is_failed]
        values = table.loc[is_scored, self.objective_names].to_numpy(float)
        self._objectives = dict(zip(table.index[is_scored], values, strict=True))
        members = self.population.population
        self.population.population = [m for m in members if m.unique_id() in self._objectives]

    def _create_ranker(self) -> Ranker:
        owner, context, options = self._owner, self._context, self._owner._acceleration
        if not (scorers := list_scorers(owner.scorers)):
            raise ValueError("accelerate predicts the first of `scorers`, but `scorers` is empty")
        self._scorer_mapping = map_scorer(scorers[0], maximize=self._sign > 0)
        with warnings.catch_warnings(action="ignore"):  # TPOT uses all columns regardless.
            return (options.ranker or Ranker)(
                context.X,
                context.y,
                self._scorer_mapping.metric,
                classify=owner.classification,
                cv=context.cv.get_n_splits(),
                store=options.store,
                name=options.name,
                predictor=options.predictor,
                random_state=int(self.rng.integers(2**31)),
            )

    def optimize(self, generations: int | None = None) -> None:
        owner = self._owner
        self.client, self._start_time = owner.client, owner._start_time
        minutes = inf if owner.max_time_mins is None else owner.max_time_mins
        self._deadline = self._start_time + 60 * minutes
        self.max_time_mins = inf  # TPOT's timer would exclude the setup before this call.
        self._context_future: Future | None = None
        self._interrupted = False
        try:
            # A worker thread also changes the warning filters of this process.
            with warnings.catch_warnings(action="ignore"):
                super().optimize(generations)
                with suppress(KeyboardInterrupt):
                    while self._pending and not self._interrupted and self._remaining_seconds > 0:
                        self._collect_results()
        finally:
            self.client.cancel(list(self._pending))
            self._pending.clear()
            self._context_future = None
            self._previous_seconds += time.monotonic() - self._start_time
            self._write_rows()
        if self.population_file is not None:  # TPOT's last checkpoint lacks the last results.
            Path(self.population_file).write_bytes(pickle.dumps(self.population))

    def generate_offspring(self) -> None:
        """Do nothing: offspring are generated when a worker becomes idle."""

    def evaluate_population(self) -> None:
        submitted_count = 0
        try:
            while submitted_count < self.cur_population_size or not self._objectives:
                if self._objectives and self._remaining_seconds <= 0:
                    self._stop_search()
                    break
                idle_count = max(1, sum(self.client.nthreads().values())) - len(self._pending)
                if self._objectives:
                    idle_count = min(idle_count, self.cur_population_size - submitted_count)
                submitted_count += self._submit_candidates(idle_count) if idle_count > 0 else 0
                if not self._pending:  # The search space is exhausted.
                    self._require_result()
                    self._stop_search()
                    break
                self._collect_results()
                if self._failures.total() >= MAX_FAILURES:
                    self._require_result()
        except KeyboardInterrupt:
            self._interrupted = True
            if self._objectives:
                self._stop_search()
            else:  # TPOT would try to select the best row of an empty table.
                raise RuntimeError("interrupted before any pipeline had been evaluated") from None
        finally:
            self._write_rows()

    def _stop_search(self) -> None:
        self.max_time_mins = -inf

    def _require_result(self) -> None:
        if not self._objectives:
            reasons = [reason for reason, _ in self._failures.most_common(1)]
            cause = f"most often: {reasons[0]}" if reasons else "none could be built"
            raise RuntimeError(f"no pipeline of the search space could be evaluated; {cause}")

    @property
    def _remaining_seconds(self) -> float:
        """The time until the deadline, minus the time to refit the best pipeline on all rows."""
        refit_seconds = 2 * self._results[0].max_fold_seconds if self._results else 0
        return self._deadline - SHUTDOWN_SECONDS - refit_seconds - time.monotonic()

    def _submit_candidates(self, count: int) -> int:
        timeout = max(MIN_TIMEOUT, self._previous_seconds + time.monotonic() - self._start_time)
        fold_count = self._context.cv.get_n_splits()
        cv_fraction = fold_count / (fold_count + 2)  # The rest is reserved for a final refit.
        max_cost = max(MIN_TIMEOUT, TIMEOUT_FRACTION * timeout)
        max_cost = min(max_cost, max(cv_fraction * self._remaining_seconds, 0.1))
        candidates = self.candidate_selector.select_candidates(
            count, max_cost, self._select_parents
        )
        total_timeout = 60 * (self.max_eval_time_mins or inf)
        if self._objectives:  # The first result may exceed the deadline.
            total_timeout = min(total_timeout, max(cv_fraction * self._remaining_seconds, 0))
        if self._context_future is None or self._context_future.status != "finished":
            self._context_future = self.client.scatter(self._context, hash=False)
        for candidate in candidates:
            future = self.client.submit(
                race_pipeline,
                self._context_future,
                candidate.estimator,
                self._get_incumbent(),
                first_fold_index=int(self.rng.integers(fold_count)),
                first_fold_timeout=timeout * max(1 / 4, 2 / fold_count),
                total_timeout=total_timeout,
                pure=False,
            )
            future.add_done_callback(lambda _: self._result_event.set())
            deadline = time.monotonic() + total_timeout + GRACE_SECONDS if self._objectives else inf
            pending = _PendingEvaluation(candidate, self.generation, time.time(), deadline)
            self._pending[future] = pending
        return len(candidates)

    def _get_incumbent(self) -> Incumbent | None:
        """Return None with several objectives, since a worse score may still be Pareto-optimal."""
        if not self._results or len(self.objective_names) > 1:
            return None
        best, *others = (result.scores for result in self._results[:6])
        stds = [0.6 * best.std(), *((best - scores).std() for scores in others)]
        return Incumbent(best, float(np.mean(stds)), self._sign)

    def _select_parents(self, count: int) -> list[list[Any]]:
        """Use TPOT's parent selector, but start every second pair with the best individual."""
        if not (members := self.population.population):
            return []
        scores = np.array([self._objectives[member.unique_id()] for member in members])
        scores = scores * self.objective_function_weights
        indices = np.array(self.parent_selector(scores, k=count, n_parents=2, rng=self.rng))
        indices[::2, 0] = scores[:, 0].argmax()
        return [[members[index] for index in pair] for pair in indices]

    def _collect_results(self) -> None:
        """Wait up to a second for a result, then record all that are done or overdue."""
        timeout = min(pending.deadline for pending in self._pending.values()) - time.monotonic()
        if self._objectives:
            timeout = min(timeout, self._remaining_seconds)
        self._result_event.wait(min(timeout, 1))  # Some platforms defer Ctrl-C during a wait.
        self._result_event.clear()
        for future, pending in list(self._pending.items()):
            if future.done() or time.monotonic() > pending.deadline:
                del self._pending[future]
                self._record_result(pending, _get_result(future, pending))

    def _record_result(self, pending: _PendingEvaluation, result: RaceResult) -> None:
        candidate, score = pending.candidate, None
        row = {
            "Parents": candidate.parents or np.nan,
            "Variation_Function": candidate.variation or np.nan,
            "Individual": candidate.individual,
            "Generation": pending.generation,
            "Submitted Timestamp": pending.submit_timestamp,
            "Completed Timestamp": time.time(),
            "Eval Error": EVAL_ERRORS[result.status],
        }
        if result.objectives is not None:
            row |= dict(zip(self.objective_names, result.objectives, strict=True))
            score = result.objectives[0]
            self._objectives[candidate.key] = result.objectives
            self.population.population.append(candidate.individual)
            self._results.append(result)
            self._results.sort(key=lambda other: -self._sign * other.scores.mean())
            if result is self._results[0]:
                self.candidate_selector.incumbent_steps = set(candidate.extra_steps)
        elif result.status != "failed" and result.folds and (incumbent := self._get_incumbent()):
            # Only the predictor receives this estimate.
            score = incumbent.rotate_folds(result.first_fold_index).estimate_mean(result.scores)
        else:
            self._failures[result.reason] += 1
        self._unwritten_rows[candidate.key] = row
        if self.verbose >= 4 and result.reason:
            print(f"{candidate.spec}: {result.reason}")
        score = None if score is None else self._scorer_mapping.convert(float(score))
        self.ranker.tell(candidate.spec, score, result.seconds, status=result.status)

    def _write_rows(self) -> None:
        """Append to `evaluated_individuals` in one batch, since TPOT takes 30 ms for each row."""
        if self._unwritten_rows:
            table = self.population.evaluated_individuals
            index = pd.Index(list(self._unwritten_rows), dtype=object)
            rows = pd.DataFrame(list(self._unwritten_rows.values()), index)
            rows = rows.reindex(columns=list(dict.fromkeys([*self.objective_names, *rows])))
            rows = rows.astype(
                dict.fromkeys(["Parents", "Variation_Function", "Eval Error"], object)
            )
            self.population.evaluated_individuals = pd.concat([table, rows]) if len(table) else rows
            self._unwritten_rows = {}


def _get_result(future: Future, pending: _PendingEvaluation) -> RaceResult:
    if not future.done():
        future.cancel()
        seconds = time.time() - pending.submit_timestamp
        return RaceResult("timeout", "the worker did not respond", seconds=seconds)
    try:
        return future.result()
    except Exception as error:
        return RaceResult("failed", f"the Dask task failed: {format_exception(error)}")
