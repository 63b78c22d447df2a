import numpy as np
import pytest
from sklearn import metrics
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin

from pipeseer.tasks.metrics import resolve_metric
from pipeseer.tasks.objectives import ABSOLUTE_ERROR, LOG_LOSS, SQUARED_ERROR

RNG = np.random.default_rng(0)
WEIGHT = RNG.uniform(0.1, 3, 120)
SCORER_NAMES = {
    "log_loss": "neg_log_loss",
    "rmse": "neg_root_mean_squared_error",
    "mae": "neg_mean_absolute_error",
    "brier": "neg_brier_score",
    "gamma": "neg_mean_gamma_deviance",
    "mape": "neg_mean_absolute_percentage_error",
    "mcc": "matthews_corrcoef",
    "poisson": "neg_mean_poisson_deviance",
    "pr_auc": "average_precision",
    "rmsle": "neg_root_mean_squared_log_error",
}


class Classifier(ClassifierMixin, BaseEstimator):
    """Its rows are its probabilities."""

    def predict_proba(self, X):
        return X

    def predict(self, X):
        return X.argmax(axis=1)


class Regressor(RegressorMixin, BaseEstimator):
    def predict(self, X):
        return X


def create_predictions(class_count):
    rng = np.random.default_rng(class_count)
    if not class_count:
        y = rng.gamma(2, 3, 120)
        return None, Regressor(), y, y * rng.uniform(0.5, 2, 120)
    y, model = rng.integers(class_count, size=120), Classifier()
    probabilities = (
        rng.integers(1, 6, (120, class_count)) + 2 * np.eye(class_count)[y]
    )  # With ties.
    model.classes_ = np.arange(class_count)
    return model.classes_, model, y, probabilities / probabilities.sum(axis=1, keepdims=True)


def iterate_applicable_metrics(class_count):
    for name in [*SCORER_NAMES, *metrics.get_scorer_names()]:
        try:
            resolve_metric(name, np.arange(class_count) if class_count else None, None)
        except ValueError:
            continue
        yield class_count, name


CASES = [case for class_count in (0, 2, 4) for case in iterate_applicable_metrics(class_count)]


def test_every_single_target_scorer_is_accepted_for_some_task():
    missing = set(metrics.get_scorer_names()) - {name for _, name in CASES}
    assert missing == {name for name in metrics.get_scorer_names() if name.endswith("_samples")}


@pytest.mark.filterwarnings("ignore:.*perfect score")
@pytest.mark.parametrize(("class_count", "name"), CASES)
def test_metric_equals_scikit_learn(class_count, name):
    classes, model, y, outputs = create_predictions(class_count)
    metric = resolve_metric(name, classes, 1 if class_count == 2 else None)
    scorer = metrics.get_scorer({**SCORER_NAMES, "roc_auc": "roc_auc_ovr"}.get(name, name))
    assert metric.sign * metric(y, outputs) == pytest.approx(scorer(model, outputs, y))
    try:
        weighted = scorer(model, outputs, y, sample_weight=WEIGHT)
    except (TypeError, ValueError) as error:
        with pytest.raises(type(error)):
            metric(y, outputs, WEIGHT)
    else:
        assert metric.sign * metric(y, outputs, WEIGHT) == pytest.approx(weighted)


def test_first_class_can_be_positive():
    classes, _, y, probabilities = create_predictions(2)
    labels = (probabilities[:, 1] > 0.4).astype(int)
    f1 = resolve_metric("f1", classes, 0)(y, probabilities, labels=labels)
    assert f1 == pytest.approx(metrics.f1_score(y, labels, pos_label=0))
    precision = resolve_metric("average_precision", classes, 0)(y, probabilities)
    assert precision == pytest.approx(metrics.average_precision_score(y == 0, probabilities[:, 0]))


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    "name",
    [
        *("roc_auc", "roc_auc_ovr", "roc_auc_ovr_weighted", "roc_auc_ovo"),
        *("average_precision", "balanced_accuracy", "f1_macro"),
    ],
)
def test_absent_class_is_ignored(name):
    y = np.array([0, 0, 2, 2, 3])
    assert resolve_metric(name, np.arange(4), None)(y, 0.1 + 0.6 * np.eye(4)[y]) == 1


def test_scorer_receives_original_labels_rows_and_probabilities():
    seen = {}

    def profit(model, X, y, sample_weight=None):
        seen.update(X=X, y=y.tolist(), labels=model.predict(X).tolist(), weight=sample_weight)
        return model.predict_proba(X)[0, 1]

    metric, weight = resolve_metric(profit, np.array(["no", "yes"]), 0), np.ones(1)
    assert metric(np.array([0]), np.array([[0.7, 0.3]]), weight, ["row"], np.array([1])) == 0.3
    assert seen == {"X": ["row"], "y": ["no"], "labels": ["yes"], "weight": weight}
    assert (metric.name, metric.sign) == ("profit", 1)


def test_scorer_cannot_predict_other_rows():
    metric = resolve_metric(lambda model, X, y: model.predict(X[:2]).mean(), None, None)
    with pytest.raises(ValueError, match="exactly the 5 rows"):
        metric(np.ones(5), np.ones(5), None, np.ones((5, 1)))


def test_negated_scorer_name_has_prefix():
    metric = resolve_metric(metrics.get_scorer("neg_mean_absolute_error"), None, None)
    assert (metric.name, metric.objective) == ("neg_mean_absolute_error", ABSOLUTE_ERROR)


@pytest.mark.parametrize(
    ("name", "tunes"),
    [("f1", True), ("balanced_accuracy", True), ("accuracy", False), ("neg_brier_score", False)],
)
def test_only_label_metrics_need_a_threshold(name, tunes):
    classes, _, y, probabilities = create_predictions(2)
    assert resolve_metric(name, classes, 1).needs_threshold(y, probabilities) == tunes


@pytest.mark.parametrize(
    ("metric", "class_count", "message"),
    [
        ("ROC_AUC", 2, "did you mean 'roc_auc'"),
        ("zzz", 0, "try one of rmse, mae, r2"),
        ("rmse", 2, "is for regression"),
        ("accuracy", 0, "is for classification"),
        ("f1", 3, "use 'f1_macro'"),
        ("f1_samples", 3, "several labels"),
        (metrics.f1_score, 2, "make_scorer"),
    ],
)
def test_unsuitable_metric_is_rejected(metric, class_count, message):
    with pytest.raises(ValueError, match=message):
        resolve_metric(metric, np.arange(class_count) if class_count else None, None)


def test_baseline_predictions():
    y, weight = np.array([0, 1, 1, 9]), np.array([5.0, 1, 1, 1])
    assert SQUARED_ERROR.predict_baseline(y, weight, 0)[0] == 11 / 8
    assert ABSOLUTE_ERROR.predict_baseline(y, weight, 0)[0] == 0
    assert LOG_LOSS.predict_baseline(y[:3], None, 3)[0].tolist() == [1 / 3, 2 / 3, 0]
