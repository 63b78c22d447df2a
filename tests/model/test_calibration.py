import numpy as np
import pytest
from scipy.special import expit

from pipeseer.model.calibration import fit_decision_weights, fit_inverse_temperature
from pipeseer.tasks.metrics import resolve_metric

RNG = np.random.default_rng(0)
LOGITS = RNG.normal(-2.5, 1.5, 20_000)
Y = (RNG.random(len(LOGITS)) < expit(LOGITS)).astype(np.int32)


def to_probabilities(logits):
    return np.column_stack([expit(-logits), expit(logits)])


def fit_threshold(metric, probabilities, y, weight=None):
    decision_weights, score = fit_decision_weights(
        resolve_metric(metric, np.arange(2), 1), probabilities, y, weight, None
    )
    return decision_weights[0] / decision_weights.sum(), score


@pytest.mark.parametrize("confidence", [0.7, 1, 1.6])
def test_inverse_temperature_corrects_confidence(confidence):
    power = fit_inverse_temperature(to_probabilities(confidence * LOGITS), Y, None, 1e-9)
    assert power * confidence == pytest.approx(1, abs=0.05)


def test_inverse_temperature_is_regularized_on_small_samples():
    y = np.arange(10) % 2
    assert 1 < fit_inverse_temperature(to_probabilities(2.0 * y - 1), y, None, 1e-9) < 1.3


@pytest.mark.parametrize("weight", [None, np.full(len(Y), 1e-9)])
def test_balanced_accuracy_threshold_is_the_base_rate(weight):
    threshold, _ = fit_threshold("balanced_accuracy", to_probabilities(LOGITS), Y, weight)
    assert threshold == pytest.approx(Y.mean(), abs=0.04)


def test_f1_threshold_is_half_the_best_f1():
    threshold, score = fit_threshold("f1", to_probabilities(LOGITS), Y)
    assert threshold == pytest.approx(score / 2, abs=0.06)


def test_scorer_costs_determine_the_threshold():
    def savings(model, X, y):
        predicted = model.predict(X)
        return -np.mean(49 * (predicted < y) + (predicted > y))

    assert fit_threshold(savings, to_probabilities(LOGITS), Y)[0] == pytest.approx(0.02, abs=0.012)


def test_tied_thresholds_resolve_to_the_middle():
    y = np.arange(40) % 2
    assert fit_threshold("f1", to_probabilities(20.0 * y - 10), y) == pytest.approx((0.5, 1))


def test_threshold_score_is_unbiased_on_noise():
    rng, y = np.random.default_rng(1), np.arange(40) % 2
    scores = [
        fit_threshold("balanced_accuracy", to_probabilities(rng.normal(size=40)), y)[1]
        for _ in range(100)
    ]
    assert np.mean(scores) == pytest.approx(0.5, abs=0.02)
