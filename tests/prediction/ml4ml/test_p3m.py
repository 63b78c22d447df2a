import numpy as np
import pytest
import torch

from pipeseer.prediction.ml4ml.configuration import ENCODINGS, Configuration, DDNet
from pipeseer.prediction.ml4ml.gin import get_edges
from pipeseer.prediction.ml4ml.p3m import P3M
from pipeseer.prediction.ml4ml.runs import filter_by_difficulty
from pipeseer.space.syntax import parse_pipeline


@pytest.mark.parametrize(
    ("difficulty", "expected_difficulties", "expected_match"),
    [(0.88, [0.83, 0.9, 0.93], True), (0.2, [0.5, 0.82, 0.83], False)],
)
def test_filter_keeps_similar_datasets_or_the_nearest(
    make_runs, difficulty, expected_difficulties, expected_match
):
    datasets = [make_runs(number) for number in (0.5, 0.82, 0.83, 0.9, 0.93, 0.94)]
    similar, has_match = filter_by_difficulty(
        datasets, make_runs(difficulty).metadata, DDNet(), 0.05
    )
    assert ([float(dataset.name) for dataset in similar], has_match) == (
        expected_difficulties,
        expected_match,
    )


def test_edges_follow_unions():
    pipeline = parse_pipeline("impute [pca scale, select] linear")
    assert get_edges(pipeline) == [(0, 1), (1, 2), (0, 3), (2, 4), (3, 4)]
    assert get_edges(parse_pipeline("linear")) == []


@pytest.mark.parametrize(("data", "pipeline"), ENCODINGS)
def test_p3m_learns_dataset_and_pipeline_effects(make_runs, data, pipeline):
    def make_scores(difficulty):
        return {
            "forest": difficulty + 0.1,
            "scale linear": difficulty,
            "[pca, scale] linear": difficulty - 0.1,
        }

    datasets = [
        make_runs(difficulty, make_scores(difficulty)) for difficulty in (0.4, 0.5, 0.7, 0.8)
    ]
    p3m = P3M(datasets, Configuration(data_encoding=data, pipeline_encoding=pipeline, steps=80))
    new = make_runs(0.6, make_scores(0.6))
    assert p3m.predict(new.metadata, new.pipelines)[0] == pytest.approx([0.7, 0.6, 0.5], abs=0.04)
    assert np.isfinite(p3m.predict(new.metadata, [parse_pipeline("never_seen")])).all()


def test_only_gin_encodes_step_order(make_runs):
    runs = make_runs(0.5, {"scale pca linear": 0.8, "pca scale linear": 0.4})
    for encoding, expected in {"gin": [0.8, 0.4], "one-hot": [0.6, 0.6]}.items():
        p3m = P3M([runs], Configuration(pipeline_encoding=encoding, steps=100))
        assert p3m.predict(runs.metadata, runs.pipelines)[0] == pytest.approx(expected, abs=0.03)


def test_training_is_deterministic_and_restores_torch_state(make_runs):
    datasets, state, threads = (
        [make_runs(0.5), make_runs(0.7)],
        torch.get_rng_state(),
        torch.get_num_threads(),
    )
    with torch.no_grad():
        first, second = (P3M(datasets, Configuration(steps=5)) for _ in range(2))
    arguments = (datasets[0].metadata, datasets[0].pipelines)
    np.testing.assert_array_equal(first.predict(*arguments), second.predict(*arguments))
    assert torch.equal(state, torch.get_rng_state())
    assert torch.get_num_threads() == threads
