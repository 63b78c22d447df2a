"""Run one forecasting fit on the engine's search loop."""

import time
from collections import Counter
from collections.abc import Iterable
from contextlib import ExitStack, closing
from dataclasses import dataclass, field
from math import inf
from typing import Any

import numpy as np

from pipeseer.data.findings import DataDiagnostics, DiagnosticCode
from pipeseer.engine.callbacks import ProgressCallback, StoreCallback, open_fit_store
from pipeseer.engine.candidate_pool import MAX_CANDIDATES
from pipeseer.engine.search_loop import SearchLoop
from pipeseer.evaluation.context import Evaluation
from pipeseer.execution.local import LocalExecutor
from pipeseer.forecasting.backtest import METRICS, ForecastMetric, create_backtest
from pipeseer.forecasting.chronos import check_chronos_installed
from pipeseer.forecasting.evaluation import BacktestEvaluator
from pipeseer.forecasting.model import ForecastEnsemble, ForecastModel
from pipeseer.forecasting.panel import TASK, Panel, PanelSchema, take_tails
from pipeseer.forecasting.primitives import CHRONOS_BOLT, KNOWN_COVARIATES, PRIMITIVES, load_grammar
from pipeseer.forecasting.search import ForecastScheduler, ForecastSearch, reads_future_covariates
from pipeseer.model.ensemble_selection import EnsembleLimits, select_weights
from pipeseer.model.fit_summary import LeaderboardEntry
from pipeseer.provenance.records import Profile, Result
from pipeseer.runtime.resources import resolve_memory_limit
from pipeseer.runtime.text import format_count
from pipeseer.runtime.threads import limit_blas_threads
from pipeseer.space.builder import PipelineBuilder
from pipeseer.space.grammar.grammar import Grammar
from pipeseer.space.pipeline import PipelineSpec

NOMINAL_CPU_SECONDS = 20  # Sizes the samples of a fit without a time budget.
MIN_TRAINING_ROWS, MAX_TRAINING_ROWS, TRAINING_ROWS_PER_SECOND = 5000, 400_000, 1500
MIN_WINDOWS, MAX_WINDOWS, WINDOW_CELLS_PER_SECOND = 50, 4000, 30_000
NOMINAL_WIDTH = 30  # With more covariate columns, training samples have fewer rows.
PLOTTED_SERIES_COUNT = 12


@dataclass(frozen=True)
class ForecastConfig:
    """The parameters of `AutoForecaster` that control the search."""

    time_budget: float | None
    max_evaluations: int | None
    metric: ForecastMetric
    cv: int | None
    ensemble: bool
    include: Iterable[str] | None
    exclude: Iterable[str] | None
    requires_future: bool
    store: Any
    slot_count: int
    seed: int
    verbose: int | None


@dataclass(frozen=True)
class BacktestScoring:
    """Scores predictions for the search loop, as `ScoringContext` does for tables."""

    evaluation: BacktestEvaluator
    metric: ForecastMetric

    def score(self, predictions: np.ndarray) -> float:
        return self.metric.function(self.evaluation.backtest, predictions)


@dataclass
class BacktestPool:
    """The results of a search, and the ensembles of them. It replaces `CandidatePool`."""

    scoring: BacktestScoring
    config: ForecastConfig
    entries: list[LeaderboardEntry] = field(default_factory=list)
    candidates: dict[int, Evaluation] = field(default_factory=dict)

    def add(self, entry: LeaderboardEntry, evaluation: Evaluation | None) -> Result:
        if evaluation is not None:
            self.candidates[len(self.entries)] = evaluation
        self.entries.append(entry)
        if len(self.candidates) > MAX_CANDIDATES:
            self._evict_candidate()
        return entry.result

    def estimate_selection_seconds(self) -> float:
        evaluator = self.scoring.evaluation
        cell_count = len(evaluator.backtest.y)
        seconds = 0.03 + cell_count * 1e-6 + min(cell_count, 20_000) * len(self.candidates) * 2e-7
        return seconds * (2 if evaluator.schema.get_covariate_indices("known") else 1)

    def select_ensemble(self, allows_future: bool, plotted: np.ndarray) -> ForecastEnsemble:
        indices = [
            index
            for index, evaluation in self.candidates.items()
            if allows_future or not reads_future_covariates(evaluation.result.pipeline)
        ]
        if not indices:
            reasons = Counter(entry.result.reason for entry in self.entries).most_common(3)
            raise RuntimeError(f"No pipeline could be used: {'; '.join(r for r, _ in reasons)}")
        backtest, metric = self.scoring.evaluation.backtest, self.scoring.metric
        outputs: list[Any] = [self.candidates[index].predictions for index in indices]
        limits = EnsembleLimits(inf if self.config.ensemble else 1)
        weights, predictions = select_weights(
            metric.objective, outputs, backtest.y, metric.get_weights(backtest), limits
        )
        members = [index for index, weight in zip(indices, weights, strict=True) if weight]
        return ForecastEnsemble(
            [self.candidates[index].models[0] for index in members],
            weights[weights > 0].tolist(),
            members,
            backtest.fit_calibration(predictions),
            {name: other.function(backtest, predictions) for name, other in METRICS.items()},
            backtest.to_matrix(predictions)[plotted],
        )

    def _evict_candidate(self) -> None:
        """Drop the worst of the largest group, so that every type of pipeline stays available."""
        groups: dict[tuple[str, bool], list[int]] = {}
        for index, evaluation in self.candidates.items():
            pipeline = evaluation.result.pipeline
            key = pipeline.learner.name, reads_future_covariates(pipeline)
            groups.setdefault(key, []).append(index)
        largest = max(groups.values(), key=len)
        del self.candidates[max(largest, key=lambda index: self.entries[index].score or 0)]


def run_forecast_fit(
    config: ForecastConfig,
    schema: PanelSchema,
    panel: Panel,
    findings: DataDiagnostics,
    start_time: float,
) -> ForecastModel:
    """Search from `start_time` on the monotonic clock, and select the ensembles."""
    has_known = bool(schema.get_covariate_indices("known"))
    search = ForecastSearch(
        _build_grammar(config, has_known), config.seed, lambda spec: _is_applicable(spec, schema)
    )
    tails = take_tails(panel, schema)
    with ExitStack() as stack:
        stack.enter_context(limit_blas_threads())
        evaluator = _create_evaluator(config, schema, panel)
        pool = BacktestPool(BacktestScoring(evaluator, config.metric), config)
        # The loop and its callbacks are annotated with the tabular counterparts of these.
        components: tuple[Any, Any, Any] = pool, ForecastScheduler(search), config
        deadline = start_time + (config.time_budget or inf)
        loop = SearchLoop(*components[:2], start_time, deadline, config.max_evaluations or inf)
        progress = ProgressCallback(components[2], start_time)
        loop.callbacks.append(stack.enter_context(closing(progress)))
        if (store := stack.enter_context(open_fit_store(config.store))) is not None:
            loop.callbacks.append(StoreCallback(store, _profile_panel(schema, panel), loop))
        executor = LocalExecutor(evaluator, config.slot_count, resolve_memory_limit(None))
        loop.run(stack.enter_context(closing(executor)))
        if loop.interrupted and not pool.candidates:
            raise KeyboardInterrupt
        origins = evaluator.backtest.origins
        distinct_series = np.unique(origins.series)
        stride = -(-len(distinct_series) // PLOTTED_SERIES_COUNT)
        plotted = np.isin(origins.series, distinct_series[::stride])
        needs_future = has_known and config.requires_future
        ensemble = None if needs_future else pool.select_ensemble(False, plotted)
        covariate_ensemble = pool.select_ensemble(True, plotted) if has_known else None
    findings.folds = (
        f"{format_count(evaluator.backtest.fold_count, 'rolling origin')} in each of "
        f"{len(distinct_series):,} series; the model then trains on all observations"
    )
    if ensemble and covariate_ensemble:
        name = config.metric.name
        findings.add_note(
            DiagnosticCode.OTHER,
            f"The backtest {name} is {ensemble.scores[name]:.4g} without the covariates' future "
            f"values, and {covariate_ensemble.scores[name]:.4g} with them.",
        )
    ticks = panel.get_ticks(origins.take(plotted), np.zeros(1, int), schema.grid.step)[:, 0]
    return ForecastModel(
        schema,
        tails,
        ensemble,
        covariate_ensemble,
        pool.entries,
        config.metric.name,
        findings,
        origins.series[plotted],
        ticks,
        time.monotonic() - start_time,
    )


def _build_grammar(config: ForecastConfig, has_known_covariates: bool) -> Grammar:
    grammar = load_grammar() if has_known_covariates else load_grammar().excluding(KNOWN_COVARIATES)
    if config.include is None:  # Importing PyTorch would take a large part of most budgets.
        grammar = grammar.excluding(CHRONOS_BOLT)
    else:
        grammar = grammar.including(config.include)
        if CHRONOS_BOLT in grammar.learners:
            check_chronos_installed()
    return grammar if config.exclude is None else grammar.excluding(config.exclude)


def _is_applicable(pipeline: PipelineSpec, schema: PanelSchema) -> bool:
    """Reject a pipeline that equals a simpler one on this dataset."""
    params = {name for step in pipeline.steps() for name, _ in step.params}
    if "longest" in params:
        return len(schema.seasons) > 1
    has_strategy = PRIMITIVES[pipeline.learner.name].is_iterative
    return has_strategy or "regression" not in params


def _create_evaluator(
    config: ForecastConfig, schema: PanelSchema, panel: Panel
) -> BacktestEvaluator:
    """Size the backtest and the training samples for the budget."""
    budget = config.time_budget
    cpu_seconds = NOMINAL_CPU_SECONDS if budget is None else budget * min(config.slot_count, 2)
    window_count = (
        cpu_seconds * WINDOW_CELLS_PER_SECOND / (schema.context_length + 5 * schema.horizon)
    )
    max_windows = int(min(max(window_count, MIN_WINDOWS), MAX_WINDOWS))
    row_count = min(cpu_seconds * TRAINING_ROWS_PER_SECOND, MAX_TRAINING_ROWS)
    max_rows = max(
        int(row_count / max(1, schema.covariate_width / NOMINAL_WIDTH)), MIN_TRAINING_ROWS
    )
    backtest = create_backtest(schema, panel, config.cv, max_windows, config.seed)
    builder = PipelineBuilder(PRIMITIVES, config.metric.objective.name, config.seed)
    return BacktestEvaluator(schema, panel, backtest, config.metric, builder, max_rows)


def _profile_panel(schema: PanelSchema, panel: Panel) -> Profile:
    statistics = {
        "rows": len(panel.values),
        "classes": 0,
        "series": len(panel.lengths),
        "horizon": schema.horizon,
        "season": schema.main_season,
        "covariates": len(schema.covariates),
    }
    return Profile(TASK, {name: float(value) for name, value in statistics.items()})
