import numpy as np
import pytest
from sklearn import metrics
from sklearn.metrics import make_scorer

from pipeseer.evaluation.context import EvaluationContext
from pipeseer.evaluation.splitting import SplitPlan
from pipeseer.prediction.normalization import LOSS_RATIO_OFFSET, MAX_LOSS_RATIO, ScoreNormalizer
from pipeseer.provenance.records import Profile
from pipeseer.space.builder import PipelineBuilder
from pipeseer.tasks.metrics import resolve_metric
from pipeseer.tasks.target import TargetSpec

LABELS = np.repeat([0, 1], [25, 75]).astype(np.int32)
TARGETS = np.tile([1.0, 5.0], 50)


def create_normalizer(metric, y):
    classes = np.array(["no", "yes"]) if y is LABELS else None
    metric = resolve_metric(metric, classes, None if classes is None else 1)
    rows, builder = np.arange(len(y)), PipelineBuilder({}, metric.objective.name, 0)
    context = EvaluationContext(
        {}, y, None, TargetSpec(classes), SplitPlan([(rows, rows)]), builder
    )
    return ScoreNormalizer.from_metric(metric, context)


@pytest.mark.parametrize(
    ("normalizer", "scores"),
    [
        (ScoreNormalizer("probabilities", 0, 0.69), [0, 0.01, 0.69, 2]),
        (ScoreNormalizer("ranking", 1, 0.5), [1, 0.99, 0.5, 0.2]),
        (ScoreNormalizer("squares", 1, 0, 0.5), [1, 0.9, 0, -4]),
        (ScoreNormalizer("squares", 0, -1e12, 0.5), [-1e9, -1e12, -5e12]),
    ],
)
def test_normalization_is_invertible_and_increases_with_error(normalizer, scores):
    losses = normalizer.normalize_score(scores)
    assert (np.diff(losses) > 0).all()
    assert normalizer.denormalize_loss(losses) == pytest.approx(scores)


def test_losses_and_scores_are_bounded():
    loss, accuracy = ScoreNormalizer("distances", 0, 2), ScoreNormalizer("labels", 1, 0.5)
    assert loss.normalize_score([-1, 1e300]) == pytest.approx(
        np.log([LOSS_RATIO_OFFSET, MAX_LOSS_RATIO + LOSS_RATIO_OFFSET])
    )
    assert accuracy.denormalize_loss(np.array([-50.0, 1e6])).tolist() == [1, 0]


@pytest.mark.parametrize(
    ("metric", "y", "expected"),
    [
        ("log_loss", LABELS, ("probabilities", 0, 0.5623, 1)),
        ("neg_brier_score", LABELS, ("probabilities", 0, -0.1875, 1)),
        ("roc_auc", LABELS, ("ranking", 1, 0.5, 1)),
        ("accuracy", LABELS, ("labels", 1, 0.75, 1)),
        ("f1", LABELS, ("labels", 1, 6 / 7, 1)),
        (
            make_scorer(metrics.zero_one_loss, greater_is_better=False),
            LABELS,
            ("labels", 0, -0.25, 1),
        ),
        (
            lambda m, X, y: metrics.roc_auc_score(y, m.predict_proba(X)[:, 1]),
            LABELS,
            ("ranking", 1, 0.5, 1),
        ),
        ("rmse", TARGETS, ("squares", 0, 2, 1)),
        ("r2", TARGETS, ("squares", 1, 0, 0.5)),
        ("mae", TARGETS, ("distances", 0, 2, 1)),
        (lambda m, X, y: -np.mean((m.predict(X) - y) ** 2), TARGETS, ("squares", 0, -4, 0.5)),
        (lambda m, X, y: -np.std(m.predict(X) - y), TARGETS, ("squares", 0, -2, 1)),
    ],
)
def test_metric_type_optimum_and_baseline_are_inferred(metric, y, expected):
    normalizer = create_normalizer(metric, y)
    assert normalizer.metric_type == expected[0]
    assert (normalizer.optimum, normalizer.baseline, normalizer.exponent) == pytest.approx(
        expected[1:], abs=1e-4
    )


@pytest.mark.filterwarnings("ignore")
def test_shuffled_baseline_replaces_a_perfect_or_undefined_constant():
    assert create_normalizer("recall", LABELS).baseline == pytest.approx(0.75, abs=0.1)
    correlation = create_normalizer(
        make_scorer(lambda y, values: np.corrcoef(y, values)[0, 1]), TARGETS
    )
    assert (correlation.optimum, correlation.baseline) == pytest.approx((1, 0), abs=0.3)


@pytest.mark.filterwarnings("ignore")
def test_unbounded_metric_keeps_scores_distinct():
    normalizer = create_normalizer("positive_likelihood_ratio", LABELS)
    assert normalizer.denormalize_loss(normalizer.normalize_score([2, 5, 20])) == pytest.approx(
        [2, 5, 20]
    )


def test_constant_target_has_a_normalizer():
    assert create_normalizer("rmse", np.ones(10)) == ScoreNormalizer("squares", 0, 1)


def test_stored_metric_normalizer_is_derived_from_the_profile():
    profile = Profile("regression", {"constant_loss": 4.0})
    assert ScoreNormalizer.from_stored_metric("rmse", profile) == create_normalizer("rmse", TARGETS)
    assert ScoreNormalizer.from_stored_metric("custom", profile) is None
    assert ScoreNormalizer.from_stored_metric("rmse", Profile("regression", {})) is None
