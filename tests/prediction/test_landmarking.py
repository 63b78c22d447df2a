import numpy as np
import pytest
from sklearn.model_selection import LeaveOneOut

from pipeseer import Ranker
from pipeseer.prediction import landmarking
from pipeseer.prediction.meta_features import profile_dataset


def run_landmarkers(X, y, **options):
    scoring = Ranker(X, y, random_state=0, **options).scoring
    return landmarking.evaluate_landmarkers(scoring.evaluation, profile_dataset(scoring.dataset))


def test_large_dataset_is_subsampled_with_its_minority_class(monkeypatch):
    monkeypatch.setattr(landmarking, "TRAINING_ROW_RANGE", (50, 50))
    monkeypatch.setattr(landmarking, "VALIDATION_ROWS", 50)
    X = np.random.default_rng(0).normal(size=(6000, 2))
    runs = run_landmarkers(X, np.arange(6000) < 3)
    assert [(run.result.rows, len(run.validation_indices)) for run in runs] == [(50, 500)] * 5
    assert all(run.seconds > 50 * run.result.seconds for run in runs[:3])
    assert [run.seconds for run in runs[3:]] == [None, None]


@pytest.mark.filterwarnings("ignore:overflow", "ignore:invalid value")
def test_raises_if_every_landmarker_fails():
    X = np.random.default_rng(0).normal(size=(40, 2))
    with pytest.raises(
        ValueError, match="landmarking pipeline failed on this dataset: its predictions"
    ):
        Ranker(X, 1e200 * (X[:, 0] + X[:, 1]))


def test_leave_one_out_folds_are_merged():
    X = np.random.default_rng(0).normal(size=(40, 2))
    assert sorted(
        run_landmarkers(X, X[:, 0] + X[:, 1], cv=LeaveOneOut())[0].validation_indices
    ) == list(range(40))
