"""Properties that hold for any well-trained surrogate weights."""

import numpy as np
import pytest

from pipeseer.prediction.landmarking import load_landmarkers
from pipeseer.prediction.normalization import ScoreNormalizer
from pipeseer.prediction.surrogate import (
    MAX_OBSERVATIONS,
    SURROGATE_ATTACHMENT_NAME,
    SurrogateModel,
)
from pipeseer.provenance.records import Profile
from pipeseer.provenance.store import Store
from pipeseer.space.syntax import parse_pipeline

PROFILE = Profile("binary", {"rows": 1500, "numbers": 12, "classes": 2, "folds": 3})
TEXTS = ["columns lightgbm", "columns impute forest", "sk_imputer sk_decision_tree", "acme_oracle"]
PIPELINES = BOOSTER, FOREST, TREE, UNKNOWN = list(map(parse_pipeline, TEXTS))


def create_landmarked_surrogate(slowdown=1, model=None):
    surrogate = (model or SurrogateModel.load()).bind_dataset(
        PROFILE, ScoreNormalizer("ranking", 1, 0.5)
    )
    for landmarker, score in zip(load_landmarkers(), (0.84, 0.87, 0.86, 0.86, 0.83), strict=True):
        surrogate.observe(landmarker, score, 0.05 * slowdown)
    return surrogate


def test_interval_contains_the_score_and_determines_uncertainty():
    prediction = create_landmarked_surrogate().predict(PIPELINES)
    assert ((prediction.low < prediction.score) & (prediction.score < prediction.high)).all()
    assert prediction.high - prediction.low == pytest.approx(
        2 * 1.28 * prediction.uncertainty, rel=0.01
    )
    assert prediction.score[:2] == pytest.approx(0.87, abs=0.04)


def test_observation_shifts_and_narrows_the_prediction():
    surrogate = create_landmarked_surrogate()
    before = surrogate.predict([UNKNOWN])
    surrogate.observe(UNKNOWN, score := before.score[0] - 0.02, 1.0)
    after = surrogate.predict([UNKNOWN])
    assert abs(after.score[0] - score) < 0.015
    assert after.uncertainty[0] < before.uncertainty[0]
    assert abs(np.log(after.seconds[0])) < abs(np.log(before.seconds[0]))


def test_unknown_learner_has_higher_uncertainty():
    uncertainty = create_landmarked_surrogate().predict(PIPELINES).uncertainty
    assert uncertainty[3] > uncertainty[:2].min()


def test_landmarker_times_affect_costs_but_not_scores():
    fast, slow = (
        create_landmarked_surrogate().predict(PIPELINES),
        create_landmarked_surrogate(slowdown=4).predict(PIPELINES),
    )
    assert (slow.seconds[:2] / fast.seconds[:2] > 2).all()
    assert (slow.seconds / fast.seconds < 8).all()
    assert (slow.score == fast.score).all()


def test_observed_failure_raises_failure_probability():
    surrogate = create_landmarked_surrogate()
    before = surrogate.predict([UNKNOWN]).failure_probability[0]
    surrogate.observe(UNKNOWN, None, None, "failed")
    assert surrogate.predict([UNKNOWN]).failure_probability[0] > before


def test_skip_removes_a_pending_entry_but_keeps_results():
    surrogate = create_landmarked_surrogate()
    surrogate.observe(BOOSTER, 0.95, 1.0)
    before = surrogate.predict(PIPELINES)
    for pipeline in (BOOSTER, FOREST):
        surrogate.add_pending(pipeline)
        surrogate.observe(pipeline, None, None, "skipped")
    assert np.array_equal(surrogate.predict(PIPELINES), before)


def test_predicts_with_zero_or_many_observations():
    surrogate = SurrogateModel.load().bind_dataset(
        Profile("regression", {}), ScoreNormalizer("squares", 0, 10)
    )
    assert np.isfinite(surrogate.predict(PIPELINES)).all()
    for leaves in range(2, MAX_OBSERVATIONS + 30):
        surrogate.observe(BOOSTER.with_params(leaves=leaves), 3.0, 1.0)
    assert surrogate.predict([BOOSTER.with_params(leaves=50)]).score == pytest.approx(3, rel=0.05)


def test_select_batch_returns_each_index_once():
    assert sorted(create_landmarked_surrogate().select_batch(PIPELINES * 2, 20, None)) == list(
        range(8)
    )


def test_weights_round_trip_through_a_store(tmp_path):
    bundled = SurrogateModel.load()
    with Store(tmp_path / "runs.db") as store:
        assert SurrogateModel.load(store) is bundled
        store.attach(SURROGATE_ATTACHMENT_NAME, bundled.to_bytes())
        copy = SurrogateModel.load(store)
    assert copy is not bundled
    assert np.array_equal(
        create_landmarked_surrogate(model=copy).predict(PIPELINES),
        create_landmarked_surrogate().predict(PIPELINES),
    )
