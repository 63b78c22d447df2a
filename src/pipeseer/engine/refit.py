"""Train a fitted model's pipelines on other rows, with its weights, and validate them there."""

import time
import warnings
from dataclasses import replace
from typing import Any

import joblib
import numpy as np
from sklearn.pipeline import Pipeline
from sklearn.utils.validation import has_fit_parameter

from pipeseer.data.dataset import Dataset
from pipeseer.data.findings import DiagnosticCode, format_names
from pipeseer.data.monotonic import add_monotonic_constraints
from pipeseer.engine.config import FitConfig
from pipeseer.engine.shift_validation import ShiftValidator
from pipeseer.engine.warm_start import check_same_constraints
from pipeseer.evaluation.context import Evaluation, EvaluationContext, Job
from pipeseer.evaluation.evaluator import NOT_FINITE, Evaluator
from pipeseer.evaluation.scoring import ScoringContext, create_scoring_context
from pipeseer.evaluation.splitting import FoldSplitter, resolve_splitter
from pipeseer.model.assembly import calibrate_and_score, create_ensemble
from pipeseer.model.ensemble import EnsembleMember
from pipeseer.model.fit_summary import LeaderboardEntry
from pipeseer.model.fitted_model import FittedModel
from pipeseer.model.inference import deduplicate_steps
from pipeseer.model.quantiles import add_quantiles, parse_quantile_levels
from pipeseer.provenance.records import Result
from pipeseer.runtime.resources import resolve_n_jobs
from pipeseer.runtime.threads import create_thread_pool, limit_blas_threads
from pipeseer.search.plan import REFERENCE_PIPELINE
from pipeseer.space.primitives.log_target import unwrap_estimator
from pipeseer.tasks.metrics import Metric

MIN_REFERENCE_ROWS = 2000


def run_refit(
    config: FitConfig, dataset: Dataset, X: Any, metric: Metric, previous: FittedModel
) -> FittedModel:
    """Return a new model. `previous` is not modified."""
    start_time, thread_count = time.monotonic(), resolve_n_jobs(config.n_jobs)
    if previous.summary.has_groups and dataset.groups is None and dataset.validation is None:
        raise ValueError(
            "The model was fitted with groups. Pass them again (groups=, or --group), or rows of "
            "one group would both train and validate, and inflate the score."
        )
    _compare_findings(previous, dataset)
    dataset = add_monotonic_constraints(dataset, config.monotonic_cst)
    check_same_constraints(dataset, previous, "refit")
    levels = parse_quantile_levels(config.quantiles, dataset.classes is not None)
    splitter = _create_splitter(config.cv, previous, len(dataset.y))
    scoring = create_scoring_context(dataset, X, splitter, metric)
    model, evaluations = _refit_ensemble(scoring, previous, thread_count, start_time)
    shift_validator = ShiftValidator(scoring, X)
    shift_validator.measure(evaluations)
    submodels = [
        _refit_ensemble(scoring.with_objective(old.metric.objective), old, thread_count, start_time)
        for old in (previous.quantile_submodels if levels else ())
    ]
    return add_quantiles(shift_validator.add_scores(model), levels, [new for new, _ in submodels])


def _refit_ensemble(
    scoring: ScoringContext, previous: FittedModel, thread_count: int, start_time: float
) -> tuple[FittedModel, list[Evaluation]]:
    context, metric = scoring.evaluation, scoring.metric
    members, results = list(previous.ensemble.members), previous.summary.member_results
    with limit_blas_threads():
        evaluations = _train_members(scoring, members, results, thread_count)
        reference = None if previous.summary.reference is None else _evaluate_reference(context)
    models = [evaluation.models for evaluation in evaluations]
    for pipelines in zip(*models, strict=True):
        deduplicate_steps(pipelines)
    outputs: list[Any] = [evaluation.predictions for evaluation in evaluations]
    weights = [member.weight for member in members]
    predictions = context.objective.aggregate(zip(weights, outputs, strict=True))
    seconds = time.monotonic() - start_time
    entries = [
        LeaderboardEntry(result, result.scores[metric.stored_name], None, seconds)
        for result in (evaluation.result for evaluation in evaluations)
    ]
    ensemble, indices = create_ensemble(scoring, members, models), list(range(len(members)))
    model = calibrate_and_score(
        scoring, ensemble, predictions, entries, indices, reference, seconds
    )
    return model, evaluations


def _compare_findings(previous: FittedModel, dataset: Dataset) -> None:
    findings = dataset.findings
    findings.columns = list(previous.findings.columns)
    findings.add_note(
        DiagnosticCode.REFIT,
        "Refitted with no search. The columns' types are those of the first fit.",
    )
    if previous.summary.held_out.weight is not None and dataset.weight is None:
        text = "The last fit had sample weights and this one has none, so all rows count alike."
        findings.add_note(DiagnosticCode.REFIT, text, prominent=True)
        warnings.warn(text, UserWarning, stacklevel=4)
    if dataset.classes is not None:
        old, new = previous.ensemble.classes_.tolist(), dataset.classes.tolist()
        for labels, others, change in ((new, old, "are new"), (old, new, "are gone")):
            if changed := [repr(label) for label in labels if label not in others]:
                text = f"Classes that {change} since the last fit: {format_names(changed)}."
                findings.add_note(DiagnosticCode.REFIT, text, prominent=True)


def _create_splitter(cv: Any, previous: FittedModel, row_count: int) -> FoldSplitter:
    old, old_row_count = previous.ensemble.splitter, previous.summary.row_count
    if cv is None:
        # A holdout suits only about as many rows as it was chosen for.
        if old.validation_fold_count < old.fold_count and row_count < old_row_count / 2:
            return FoldSplitter(seed=old.seed)
        return FoldSplitter(old.fold_count, old.validation_fold_count, seed=old.seed)
    splitter = resolve_splitter(cv, old.seed)
    if isinstance(splitter.cv, list) and not splitter.cv:  # The first fit exhausted a generator.
        splitter.cv = old.cv
    lists_rows = isinstance(splitter.cv, list) or hasattr(splitter.cv, "test_fold")
    is_stale = lists_rows and row_count != old_row_count
    if is_stale and joblib.hash(splitter.cv) == joblib.hash(old.cv):
        raise ValueError(
            f"cv lists rows of a table of {old_row_count:,}, and this one has {row_count:,}. "
            "Pass folds for it first, with set_params(cv=...)."
        )
    return splitter


def _train_members(
    scoring: ScoringContext, members: list[EnsembleMember], results: list[Result], thread_count: int
) -> list[Evaluation]:
    context, model_count = scoring.evaluation, scoring.evaluation.splits.model_count
    for member, result in zip(members, results, strict=True):
        learner = unwrap_estimator(member.pipeline[-1])
        if context.weight is not None and not has_fit_parameter(learner, "sample_weight"):
            raise ValueError(
                f"The model's {result.pipeline.learner.name} takes no sample weights. Refit "
                "without them, or call fit."
            )

    def train_fold(task_index: int) -> tuple[Pipeline, float]:
        index, fold = divmod(task_index, model_count)
        data = context.blocks, context.get_targets(fold), context.weight
        try:
            return members[index].train(fold, context.splits, *data)
        except Exception as error:
            cause = f"{type(error).__name__}: {error}"
            raise _create_training_error(results[index], cause) from error

    with create_thread_pool(thread_count) as threads:  # `map` cancels the rest on an exception.
        trained = list(threads.map(train_fold, range(len(members) * model_count)))
    return [
        _evaluate_member(scoring, result, trained[index * model_count : (index + 1) * model_count])
        for index, result in enumerate(results)
    ]


def _evaluate_member(
    scoring: ScoringContext, old: Result, trained: list[tuple[Pipeline, float]]
) -> Evaluation:
    context, models = scoring.evaluation, [pipeline for pipeline, _ in trained]
    predictions = context.predict_out_of_fold(models)
    if not np.isfinite(predictions).all():
        raise _create_training_error(old, NOT_FINITE)
    is_sampled = old.rows is not None and old.rows < context.splits.max_train_size
    result = replace(
        old,
        reason="",
        rows=old.rows if is_sampled else None,
        scores={scoring.metric.stored_name: scoring.score(predictions)},
        loss=context.compute_loss(predictions),
        fold_losses=context.compute_fold_losses(predictions),
        fold_seconds=tuple(seconds for _, seconds in trained),
        seconds=sum(seconds for _, seconds in trained),
    )
    return Evaluation(result, predictions, models)


def _evaluate_reference(context: EvaluationContext) -> np.ndarray | None:
    """Return a default LightGBM's predictions on the folds that reach `MIN_REFERENCE_ROWS`."""
    ends = context.splits.fold_ends
    fold_count = min(len(ends), int(ends.searchsorted(MIN_REFERENCE_ROWS)) + 1)
    return Evaluator(context)(Job(REFERENCE_PIPELINE, baseline_fold_count=fold_count)).predictions


def _create_training_error(result: Result, cause: str) -> ValueError:
    return ValueError(
        f"The pipeline `{result.pipeline}` cannot be trained on these rows ({cause}). The model "
        "is unchanged; call fit to search for pipelines that can."
    )
