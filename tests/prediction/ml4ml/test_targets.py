import numpy as np
import pytest
from sklearn.metrics import accuracy_score, make_scorer

from pipeseer.prediction.ml4ml.targets import ScoreTransform, compute_baseline_losses
from pipeseer.tasks.metrics import resolve_metric


def test_baseline_losses():
    assert compute_baseline_losses(np.array([0, 1, 0, 1])) == pytest.approx({"log_loss": np.log(2)})
    assert compute_baseline_losses(np.array([1.0, 1.0, 4.0])) == pytest.approx(
        {"rmse": 2**0.5, "mae": 1}
    )


def test_loss_target_transfers_across_units_and_variants():
    value = ScoreTransform("rmse").encode({"neg_mean_squared_error": -4.0}, {"rmse": 8.0})
    assert value == pytest.approx(np.log(0.25))
    assert ScoreTransform("rmse").decode(np.array([value]), {"rmse": 100.0}) == pytest.approx([25])
    squared = ScoreTransform("neg_mean_squared_error").decode(np.array([value]), {"rmse": 100.0})
    assert squared == pytest.approx([-625])


def test_scores_are_clipped_to_their_range():
    assert ScoreTransform("accuracy").decode(np.array([-0.2, 0.5, 1.2]), {}).tolist() == [0, 0.5, 1]
    assert ScoreTransform("r2").encode({"r2": -1e9}, {}) == -1
    assert np.isnan(ScoreTransform("r2").encode({"rmse": 1.0}, {}))


def test_unsupported_metrics_raise():
    with pytest.raises(ValueError, match="cannot predict 'neg_max_error'"):
        ScoreTransform("neg_max_error")
    with pytest.raises(ValueError, match="the custom scorer"):
        ScoreTransform.from_metric(resolve_metric(make_scorer(accuracy_score), np.arange(2), 1))
