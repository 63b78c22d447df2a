"""Run one fit: choose the splits, create the search and the executor, and run the loop."""

import time
from collections.abc import Callable
from contextlib import ExitStack, closing
from dataclasses import dataclass, field, replace
from math import inf
from typing import Any

import joblib
from sklearn.base import clone

from pipeseer.data.dataset import Dataset, take_raw_rows
from pipeseer.data.monotonic import add_monotonic_constraints
from pipeseer.engine.callbacks import (
    CheckpointCallback,
    ProgressCallback,
    StoreCallback,
    open_fit_store,
)
from pipeseer.engine.candidate_pool import CandidatePool
from pipeseer.engine.config import FitConfig, derive_seed
from pipeseer.engine.quantile_search import (
    get_main_fraction,
    get_search_seconds,
    search_quantiles,
    select_quantile_objectives,
)
from pipeseer.engine.search_loop import SearchLoop
from pipeseer.engine.shift_validation import ShiftValidator
from pipeseer.engine.warm_start import check_same_constraints, restore_results
from pipeseer.evaluation.feature_cache import FeatureStore
from pipeseer.evaluation.scoring import ScoringContext, create_scoring_context
from pipeseer.evaluation.splitting import FoldSplitter, resolve_splitter
from pipeseer.execution.evaluation_handler import EvaluationHandler
from pipeseer.execution.factory import create_executor
from pipeseer.model.ensemble_selection import EnsembleLimits
from pipeseer.model.fitted_model import FittedModel
from pipeseer.model.quantiles import add_quantiles, parse_quantile_levels
from pipeseer.prediction.meta_features import add_validation_statistics, profile_dataset
from pipeseer.provenance.records import Profile
from pipeseer.runtime.clock import measure_min_seconds
from pipeseer.runtime.machine_speed import measure_slowdown
from pipeseer.runtime.resources import resolve_memory_limit, resolve_n_jobs
from pipeseer.runtime.threads import limit_blas_threads
from pipeseer.search.budget import Budget
from pipeseer.search.factory import SEARCH_FACTORIES, SearchConfig
from pipeseer.search.plan import NOMINAL_CPU_SECONDS, ResourcePlan, choose_fold_counts
from pipeseer.search.portfolio import get_initial_pipeline
from pipeseer.search.protocol import Search
from pipeseer.search.scheduler import Scheduler
from pipeseer.space.grammar.grammar import Grammar
from pipeseer.space.grammar.restriction import restrict_to_monotonic, restrict_to_objective
from pipeseer.tasks.metrics import Metric
from pipeseer.tasks.objectives import Objective

MIN_SEARCH_SECONDS = 0.1


@dataclass(frozen=True)
class _Resources:
    """`memory` is the limit in bytes on one machine, and `cpu_seconds` the usable total.

    `slowdown` is the factor on estimated times.
    """

    slot_count: int
    machine_count: int
    memory: int
    cpu_seconds: float
    slowdown: float


@dataclass
class SharedState:
    """What the fits of several targets share."""

    features: FeatureStore = field(default_factory=FeatureStore)
    is_interrupted: bool = False


def run_fit(
    config: FitConfig,
    dataset: Dataset,
    X: Any,
    metric: Metric,
    start_time: float,
    previous: FittedModel | None = None,
    save_checkpoint: Callable[[FittedModel], None] | None = None,
    shared: SharedState | None = None,
) -> FittedModel:
    """Search from `start_time` on the monotonic clock, continuing from `previous` if given."""
    dataset = add_monotonic_constraints(dataset, config.monotonic_cst)
    check_same_constraints(dataset, previous, "A warm start")
    levels = parse_quantile_levels(config.quantiles, dataset.classes is not None)
    objectives = select_quantile_objectives(levels, metric.objective)
    search_seconds = get_search_seconds(config.time_budget, levels)
    fraction, profile = get_main_fraction(objectives), profile_dataset(dataset)
    grammar = config.build_grammar().for_table(dataset.task, profile.block_names)
    grammar = restrict_to_monotonic(grammar) if dataset.monotonic_signs else grammar
    if config.exportable:
        from pipeseer.model.onnx_export.exportable import restrict_to_exportable

        grammar = restrict_to_exportable(grammar, previous)
    resources = _get_resources(config)
    reference_seconds = fraction * resources.cpu_seconds / resources.slowdown
    splitter = _create_splitter(config, profile, reference_seconds, previous)
    scoring = create_scoring_context(dataset, X, splitter, metric, grammar.primitives)
    session = _Session(config, X, profile, grammar, resources, start_time, shared)
    model = session.search(
        scoring,
        start_time,
        fraction * search_seconds,
        previous,
        save_checkpoint and (lambda model: save_checkpoint(add_quantiles(model, levels, []))),
        ShiftValidator(scoring, X),
    )
    if previous is not None and model.summary.reference is None:
        model = replace(model, summary=replace(model.summary, reference=previous.summary.reference))

    def search_quantile(objective: Objective, seconds: float) -> FittedModel:
        return session.search(scoring.with_objective(objective), time.monotonic(), seconds)

    # Every search trains one pipeline to the end, however short its budget is.
    results = (entry.result for entry in model.summary.entries if entry.score is not None)
    min_seconds = MIN_SEARCH_SECONDS + 2 * min((result.seconds for result in results), default=0)
    deadline = start_time + search_seconds
    submodels = search_quantiles(
        objectives, search_quantile, deadline, min_seconds, lambda: session.is_interrupted
    )
    if shared is not None:
        shared.is_interrupted |= session.is_interrupted
    return add_quantiles(model, levels, submodels)


@dataclass
class _Session:
    """What the searches of one fit share: the main search, and one for each trained quantile."""

    config: FitConfig
    X: Any
    profile: Profile
    grammar: Grammar
    resources: _Resources
    start_time: float
    shared: SharedState | None
    is_interrupted: bool = False

    def search(
        self,
        scoring: ScoringContext,
        start_time: float,
        seconds: float,
        previous: FittedModel | None = None,
        save_checkpoint: Callable[[FittedModel], None] | None = None,
        shift_validator: ShiftValidator | None = None,
    ) -> FittedModel:
        config, resources = self.config, self.resources
        context, metric = scoring.evaluation, scoring.metric
        grammar = restrict_to_objective(self.grammar, metric.objective)
        profile = add_validation_statistics(self.profile, context)
        plan = ResourcePlan(
            profile,
            context.splits.max_train_size,
            context.splits.model_count,
            resources.cpu_seconds * (seconds / config.time_budget if config.time_budget else 1),
            resources.memory,
            context.in_thread,
            resources.machine_count,
            config.max_evaluations or inf,
            resources.slowdown,
        )
        with ExitStack() as stack:
            stack.enter_context(limit_blas_threads())
            store = stack.enter_context(open_fit_store(config.store))

            def create_search(budget: Budget) -> Search:
                search_config = SearchConfig(
                    grammar,
                    budget,
                    context,
                    metric,
                    scoring.X_valid,
                    has_time_budget=config.time_budget is not None,
                    has_custom_grammar=config.grammar is not None,
                    is_open_ended=previous is not None or config.max_evaluations is not None,
                    has_included_learners=config.include is not None,
                    store=store,
                    exit_stack=stack,
                    sliced_slot_count=resources.slot_count if _allows_slices(config) else 0,
                )
                return SEARCH_FACTORIES[config.search](search_config)

            loop = SearchLoop(
                CandidatePool(scoring, _get_ensemble_limits(config, scoring.dataset, self.X)),
                Scheduler(plan, create_search),
                start_time - (previous.summary.seconds if previous else 0),
                start_time + seconds,
                plan.max_evaluations,
                None if config.time_budget is None else get_initial_pipeline(profile),
            )
            if previous is not None:
                restore_results(loop, previous)
            loop.callbacks.append(
                stack.enter_context(closing(ProgressCallback(config, self.start_time)))
            )
            if store is not None:
                callback = StoreCallback(store, profile, loop)
                loop.callbacks.append(stack.enter_context(closing(callback)))
            if save_checkpoint is not None:
                loop.callbacks.append(CheckpointCallback(save_checkpoint, loop))
            if shift_validator is not None:
                loop.callbacks.append(shift_validator)
            local_slot_count = resources.slot_count if config.client is None else 1
            handler = EvaluationHandler(context, resources.memory, local_slot_count)
            if self.shared is not None:
                handler.evaluator.cache.share(self.shared.features, _hash_split_rows(scoring))
            executor = create_executor(
                handler, resources.slot_count, resources.memory, config.client, loop.deadline
            )
            with closing(handler.evaluator):
                loop.run(stack.enter_context(closing(executor)))
            self.is_interrupted |= loop.interrupted
            if shift_validator is None:
                return loop.build_model()
            shift_validator.finish(loop)
            return shift_validator.add_scores(loop.build_model())


def _allows_slices(config: FitConfig) -> bool:
    """A paused pipeline lives in this process, and its slices depend on the clock."""
    is_unrestricted = config.ensemble and config.max_latency is None
    return is_unrestricted and config.client is None and config.time_budget is not None


def _hash_split_rows(scoring: ScoringContext) -> str:
    """Targets with other missing values have other rows, and so cannot share features."""
    dataset, splits = scoring.dataset, scoring.evaluation.splits
    validation = None if dataset.validation is None else dataset.validation.indices
    return joblib.hash((dataset.row_mask, validation, splits.validation_indices, splits.fold_ends))


def _get_resources(config: FitConfig) -> _Resources:
    budget, machine_count = config.time_budget, 1
    slot_count, memory = resolve_n_jobs(config.n_jobs), resolve_memory_limit(config.memory_limit)
    if config.client is not None:
        from pipeseer.execution.dask import get_cluster_capacity

        cluster = get_cluster_capacity(config.client, 5 if budget is None else budget / 5)
        slot_count, machine_count = max(1, cluster.slot_count), max(1, cluster.worker_count)
        memory = int(min(memory, cluster.memory_limit))
    speedup = min(slot_count, 4 + slot_count / 4)
    cpu_seconds = NOMINAL_CPU_SECONDS if budget is None else budget * speedup
    slowdown = 1.0 if budget is None or config.client is not None else measure_slowdown()
    return _Resources(slot_count, machine_count, memory, cpu_seconds, slowdown)


def _create_splitter(
    config: FitConfig, profile: Profile, cpu_seconds: float, previous: FittedModel | None
) -> FoldSplitter:
    if previous is not None:
        return clone(previous.ensemble.splitter)
    seed = derive_seed(config.random_state)
    if config.cv is None:
        counts = choose_fold_counts(profile, cpu_seconds, get_initial_pipeline(profile))
        return FoldSplitter(*counts, seed=seed)
    return resolve_splitter(config.cv, seed)


def _get_ensemble_limits(config: FitConfig, dataset: Dataset, X: Any) -> EnsembleLimits:
    max_latency = inf
    if config.max_latency is not None:  # Members get 80% of what encoding the row leaves.
        row = take_raw_rows(X, [0])
        encoding_seconds = measure_min_seconds(lambda: dataset.encoder.transform(row))
        max_latency = 0.8 * (config.max_latency - encoding_seconds)
    return EnsembleLimits(inf if config.ensemble else 1, max_latency)
