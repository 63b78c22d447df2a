import subprocess
import sys
from itertools import combinations

import numpy as np
import pytest

from pipeseer import Ranker
from pipeseer.data.dataset import build_dataset
from pipeseer.prediction.ml4ml.configuration import CONFIGURATION_PREFIX, Configuration, DDNet
from pipeseer.prediction.ml4ml.notes import METADATA_PREFIX, DatasetMetadata
from pipeseer.prediction.ml4ml.predictor import (
    Ml4mlPredictor,
    NoSimilarTableWarning,
    UnconfiguredStoreWarning,
)
from pipeseer.prediction.ml4ml.targets import ScoreTransform
from pipeseer.provenance.records import Profile, Result
from pipeseer.provenance.store import Store
from pipeseer.space.syntax import parse_pipeline
from pipeseer.tasks.metrics import resolve_metric

SMALL = DDNet(1, 64)
FOREST, LINEAR, UNKNOWN = map(parse_pipeline, ["forest", "linear", "never_seen"])
X = np.random.default_rng(0).normal(size=(120, 2))
EASY = build_dataset(X, X[:, 0] + X[:, 1] > 0, classify=True)


def create_store(path, configured=True):
    """The forest is better on easy datasets, and the linear model on the hard one."""
    store = Store(path)
    for difficulty, accuracies in {0.95: (0.9, 0.7), 0.9: (0.9, 0.7), 0.3: (0.2, 0.4)}.items():
        table_id = store.add_table(Profile("binary", {"rows": 100}), str(difficulty))
        metadata = DatasetMetadata({str(SMALL): difficulty}, {"rows": 100}, {"log_loss": 2.0})
        store.attach(METADATA_PREFIX + table_id, metadata.to_bytes())
        for pipeline, score in zip((FOREST, LINEAR), accuracies, strict=True):
            scores = {"accuracy": score, "log_loss": 2 * (1 - score)}
            store.add(table_id, Result(pipeline, "ok", scores=scores), {})
        store.add(table_id, Result(FOREST, "dropped", scores={"accuracy": 0.0}), {})
    if configured:
        configuration = Configuration(threshold=0.2, ddnet=SMALL, steps=60, error=0.03)
        store.attach(CONFIGURATION_PREFIX + "accuracy", configuration.to_bytes())
    return store


def create_predictor(metric, bundled=(), store=None):
    return Ml4mlPredictor.from_dataset(
        EASY, resolve_metric(metric, EASY.classes, EASY.positive_index), bundled, store
    )


def test_p3m_trains_on_datasets_of_similar_difficulty(tmp_path):
    predictor = create_predictor("accuracy", store=create_store(tmp_path / "runs.db"))
    assert sorted(dataset.name for dataset in predictor.similar_datasets) == ["0.9", "0.95"]
    score, uncertainty, _ = predictor.predict([FOREST, LINEAR, UNKNOWN])
    assert score[:2] == pytest.approx([0.9, 0.7], abs=0.03)
    assert uncertainty[:2] == pytest.approx([0.03, 0.03])
    assert uncertainty[2] > 0.2
    assert predictor.predict([]).score.shape == (0,)


def test_unconfigured_store_falls_back_to_bundled_runs_and_rescales_loss(tmp_path):
    create_store(tmp_path / "runs.db").export_parquet(bundled := tmp_path / "runs.parquet")
    with pytest.warns(UnconfiguredStoreWarning, match="pipeseer configure"):
        predictor = create_predictor(
            "neg_log_loss", [bundled], create_store(tmp_path / "other.db", False)
        )
    expected = -np.log(2) * np.array([0.1, 0.3])
    assert predictor.predict([FOREST, LINEAR]).score == pytest.approx(expected, rel=0.15)


def test_missing_metric_or_configuration_raises(tmp_path):
    with pytest.raises(ValueError, match="no recorded run with metric='f1'"):
        create_predictor("f1", store=create_store(tmp_path / "runs.db"))
    with pytest.raises(ValueError, match="no runs that are configured for classification"):
        create_predictor("accuracy")


def test_empty_filter_warns_and_increases_uncertainty(make_runs):
    datasets, configuration = [make_runs(0.8), make_runs(0.9)], Configuration(steps=30, error=0.01)
    with pytest.warns(NoSimilarTableWarning, match="0.20, so ML4ML trains on the 2 nearest"):
        predictor = Ml4mlPredictor(
            make_runs(0.2).metadata, ScoreTransform("accuracy"), datasets, configuration
        )
    assert predictor.predict([FOREST]).uncertainty == pytest.approx([np.hypot(0.01, 0.05)])


def test_torch_is_imported_lazily():
    modules = "pipeseer.prediction.ml4ml.predictor, pipeseer.training.ml4ml_tuning"
    code = f"import sys, {modules}; print({{'torch', 'pymfe'}} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"


@pytest.mark.parametrize("status", ["failed", "timeout"])
def test_top_five_beat_a_random_five_if_the_best_learners_rarely_finish(tmp_path, status):
    unreliable = [parse_pipeline(f"scale unreliable_{index}") for index in range(5)]
    scores = {parse_pipeline(f"scale reliable_{index}"): 0.6 + index / 40 for index in range(10)}
    store = Store(tmp_path / "runs.db")
    for index in range(4):
        table_id = store.add_table(Profile("binary", {"rows": 100}), str(index))
        metadata = DatasetMetadata({str(SMALL): 0.9}, {"rows": 100})
        store.attach(METADATA_PREFIX + table_id, metadata.to_bytes())
        for pipeline, score in (scores | dict.fromkeys(unreliable, 0.9)).items():
            if index and pipeline in unreliable:
                store.add(table_id, Result(pipeline, status), {})
            else:
                store.add(table_id, Result(pipeline, "ok", scores={"accuracy": score}), {})
    configuration = Configuration(threshold=0.2, ddnet=SMALL, steps=100)
    store.attach(CONFIGURATION_PREFIX + "accuracy", configuration.to_bytes())

    pipelines = [*unreliable, *scores]
    prediction = create_predictor("accuracy", store=store).predict(pipelines)
    assert prediction.score[:5] == pytest.approx([0.9] * 5, abs=0.02)
    assert prediction.failure_probability == pytest.approx([0.75] * 5 + [0] * 10, abs=0.1)

    ranker = Ranker(X, EASY.y, "accuracy", store=store, predictor="ml4ml")
    top_indices = ranker.choose(pipelines, 5)
    assert top_indices == ranker.rank(pipelines).index[:5].tolist()
    outcomes = np.array([0] * 5 + list(scores.values()))
    random_score = np.mean([max(subset) for subset in combinations(outcomes, 5)])
    assert outcomes[top_indices].max() > random_score
