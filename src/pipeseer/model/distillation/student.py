"""Train a LightGBM and an MLP on an ensemble's predictions, and weight them."""

import time
from dataclasses import dataclass, replace
from math import inf

import numpy as np
from sklearn.pipeline import Pipeline

from pipeseer.data.blocks import BLOCK_NAMES, Blocks, take_rows
from pipeseer.data.encoder import TableEncoder
from pipeseer.model.distillation.agreement import estimate_loss_ratio
from pipeseer.model.distillation.redaction import mask_rare_categories, redact_pipelines
from pipeseer.model.distillation.transfer_set import TransferSampler, concatenate_rows
from pipeseer.model.ensemble import EnsembleMember, WeightedEnsemble
from pipeseer.model.fitted_model import FittedModel
from pipeseer.model.inspection.perturbation import predict_by_fold
from pipeseer.provenance.records import Result
from pipeseer.runtime.threads import limit_blas_threads
from pipeseer.space.applying import apply_transformers, predict_pipeline
from pipeseer.space.pipeline import PipelineSpec
from pipeseer.space.syntax import parse_pipeline
from pipeseer.tasks.objectives import SQUARED_ERROR

TREE_PIPELINE = (
    "[numbers, categories [target_encode, one_hot], dates date_parts, "
    "texts ngrams(max_features=256)] "
    "lightgbm(learning_rate=0.12, min_data_in_leaf=10, feature_fraction=0.7, max_bin=127)"
)
MLP_PIPELINE = (
    "[numbers squash impute, categories [target_encode, one_hot], dates date_parts squash impute, "
    "texts ngrams(max_features=256)] mlp(width=128, frequency_count=4, weight_decay=0.05)"
)
MAX_TREES, MIN_BOOSTING_ROUNDS = 300, 60
ROWS_PER_TRAINING_ROW, MIN_ROWS, MAX_CELLS = 10, 2000, 10_000_000
MAX_ROWS, MAX_ROWS_WITH_BUDGET = 20_000, 150_000
ROWS_PER_MLP_STEP = 20
EVALUATION_ROWS, MAX_FEATURE_FIT_ROWS = 2000, 20_000
LABELING_FRACTION, TREE_FRACTION, TRAINING_FRACTION = 0.35, 0.55, 0.93  # Cumulative, of the budget.
MIN_LABEL_WEIGHT = 0.05
MIN_BLENDING_GAIN = 0.003  # Less does not justify predicting with two models.


@dataclass(frozen=True)
class Student:
    """A trained student. `predictions` are those for the evaluation rows."""

    member: EnsembleMember
    pipeline: Pipeline
    result: Result
    predictions: np.ndarray


@dataclass(frozen=True)
class DistillationContext:
    """What all students of one model share.

    Attributes
    ----------
    encoder : the redacted encoder, whose codes the students read.
    evaluation_rows : synthetic rows that no student trains on, with the teacher's category codes.
    start_time, time_budget : without a budget, the amount of training is fixed.
    """

    model: FittedModel
    encoder: TableEncoder
    sampler: TransferSampler
    evaluation_rows: Blocks
    start_time: float
    time_budget: float | None

    def get_deadline(self, fraction: float) -> float:
        return inf if self.time_budget is None else self.start_time + fraction * self.time_budget

    def get_masked_rows(self) -> Blocks:
        return mask_rare_categories(self.evaluation_rows, self.encoder)


def train_students(
    context: DistillationContext,
    teacher: WeightedEnsemble,
    expected: np.ndarray,
    weight: float = 1.0,
) -> list[Student]:
    """Return one or two students, whose weights sum to 1.

    `expected` holds the predictions of `teacher` for the evaluation rows. A teacher with a small
    `weight` in its ensemble needs fewer rows, because its students' errors are scaled by it.
    """
    blocks, targets = _label_rows(context, teacher, min(1, 2 * weight))
    blocks = mask_rare_categories(blocks, context.encoder)
    tree_count = teacher.class_count if teacher.class_count > 2 else 1
    tree_steps = max(MIN_BOOSTING_ROUNDS, min(MAX_TREES, len(targets) // 100) // tree_count)
    mlp_steps = len(targets) // ROWS_PER_MLP_STEP * (1 if context.time_budget is None else 4)
    with limit_blas_threads():
        trees = _train(context, TREE_PIPELINE, blocks, targets, tree_steps, TREE_FRACTION)
        if context.model.summary.monotonic_signs:  # The MLP cannot satisfy the constraints.
            return [trees]
        network = _train(context, MLP_PIPELINE, blocks, targets, mlp_steps, TRAINING_FRACTION)

    objective, sample = context.model.metric.objective, context.model.summary.held_out

    def estimate_cost(tree_weight: float) -> float:
        terms = [(tree_weight, trees.predictions), (1 - tree_weight, network.predictions)]
        ratio = estimate_loss_ratio(objective, sample, expected, objective.aggregate(terms))
        return ratio + MIN_BLENDING_GAIN * (0 < tree_weight < 1)

    tree_weight = min((0.0, 0.25, 0.5, 0.75, 1.0), key=estimate_cost)
    return [
        replace(student, member=replace(student.member, weight=fraction))
        for student, fraction in ((trees, tree_weight), (network, 1 - tree_weight))
        if fraction
    ]


def _label_rows(
    context: DistillationContext, teacher: WeightedEnsemble, row_fraction: float
) -> tuple[Blocks, np.ndarray]:
    """Draw rows and predict them in doubling batches, until there are enough or time is up."""
    column_count = sum(block.shape[1] for block in context.evaluation_rows.values())
    max_rows = min(MAX_ROWS, ROWS_PER_TRAINING_ROW * context.model.summary.row_count)
    if context.time_budget is not None:
        max_rows = min(
            MAX_ROWS_WITH_BUDGET, int(context.time_budget * 200_000 / (column_count + 20))
        )
    remaining = min(
        max(MIN_ROWS, int(row_fraction * max_rows)), max(500, MAX_CELLS // column_count)
    )
    deadline, size, uses_one_fold = context.get_deadline(LABELING_FRACTION), 256, False
    parts, targets = [], []
    while size > 0:
        start_time = time.monotonic()
        parts.append(blocks := context.sampler.sample(size))
        if uses_one_fold:
            folds = np.resize(teacher.predictor_indices_, size)
            targets.append(predict_by_fold(teacher, blocks, folds))
        else:
            targets.append(teacher.predict_blocks(blocks))
        remaining, now = remaining - size, time.monotonic()
        affordable = (deadline - now) * size / max(now - start_time, 1e-6)
        # One fold's models label several times as many rows, and the student averages their noise.
        uses_one_fold |= affordable < min(remaining, MAX_ROWS)
        size = int(min(2 * size, remaining, affordable if affordable > 100 else 0))
    order = np.random.default_rng(0).permutation(sum(map(len, targets)))
    return take_rows(concatenate_rows(parts), order), np.concatenate(targets)[order]


def _train(
    context: DistillationContext,
    text: str,
    blocks: Blocks,
    targets: np.ndarray,
    steps: int,
    budget_fraction: float,
) -> Student:
    start_seconds, rng = time.thread_time(), np.random.default_rng(0)
    objective, builder = context.model.metric.objective, context.model.create_builder()
    spec = _prune_pipeline(text, blocks)
    # The teacher's predictions have no noise to be robust to, so only a link function is kept.
    has_link = objective.apply_link(np.ones(1))[0] != 1
    training_objective = objective if has_link else SQUARED_ERROR
    pipeline = replace(builder, objective=training_objective.name).build_pipeline(spec, steps)

    y = targets[:MAX_FEATURE_FIT_ROWS]
    if objective.is_classification:
        y = (y.cumsum(axis=1)[:, :-1] < rng.random((len(y), 1))).sum(axis=1)
    pipeline[:-1].fit(take_rows(blocks, slice(len(y))), y)
    [pipeline] = redact_pipelines([pipeline], context.get_masked_rows())
    X, learner = apply_transformers(pipeline.steps[:-1], blocks, {}), pipeline[-1]
    y, weight = targets, None
    if objective.is_classification and not learner.allows_soft_targets:
        rows, y, weight = _expand_probabilities(targets, rng)
        X = X[rows]
    deadline, stages = context.get_deadline(budget_fraction), learner.iterate_stages(X, y, weight)
    for _ in stages:
        if learner.steps_ >= steps or time.monotonic() > deadline:
            learner.save_best_iteration()
            break
    stages.close()

    class_count = context.model.ensemble.class_count
    predictions = predict_pipeline(pipeline, context.get_masked_rows(), class_count, {})
    result = Result(spec, "ok", seconds=time.thread_time() - start_seconds, stages=learner.steps_)
    unfitted = builder.build_pipeline(spec, learner.steps_)
    return Student(EnsembleMember(1.0, unfitted), pipeline, result, predictions)


def _prune_pipeline(text: str, blocks: Blocks) -> PipelineSpec:
    spec = parse_pipeline(text).prune_column_types(
        [name for name in BLOCK_NAMES if blocks[name].shape[1]]
    )
    assert spec is not None  # A table without columns has a constant numeric one.
    return spec


def _expand_probabilities(
    probabilities: np.ndarray, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return row indices, labels and weights with the same expected log loss as `probabilities`.

    A label with less than `MIN_LABEL_WEIGHT` is sampled, which bounds the number of rows.
    """
    is_kept = probabilities >= MIN_LABEL_WEIGHT * rng.random(probabilities.shape)
    is_kept[probabilities.argmax(axis=0), np.arange(probabilities.shape[1])] = True
    rows, labels = np.nonzero(is_kept)
    return rows, labels, np.maximum(probabilities[rows, labels], MIN_LABEL_WEIGHT)
