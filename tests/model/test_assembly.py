import numpy as np
import pytest

from pipeseer.data.dataset import build_dataset
from pipeseer.evaluation.context import Evaluation
from pipeseer.evaluation.scoring import create_scoring_context
from pipeseer.evaluation.splitting import FoldSplitter
from pipeseer.model.assembly import select_ensemble
from pipeseer.model.ensemble_selection import EnsembleLimits
from pipeseer.model.fit_summary import LeaderboardEntry
from pipeseer.provenance.records import Result
from pipeseer.space.syntax import parse_pipeline
from pipeseer.tasks.metrics import resolve_metric

X = np.random.default_rng(0).normal(size=(100, 2))


def create_scoring(name, y):
    dataset = build_dataset(X, y, classify=y.dtype.kind == "i")
    metric = resolve_metric(name, dataset.classes, dataset.positive_index)
    return create_scoring_context(dataset, X, FoldSplitter(), metric)


def build_summary(scoring, outputs, limits):
    pipeline = parse_pipeline("linear")
    results = [
        Result(pipeline, "ok", loss=scoring.evaluation.compute_loss(values)) for values in outputs
    ]
    pairs = list(zip(results, outputs, strict=True))
    entries = [LeaderboardEntry(result, scoring.score(values)) for result, values in pairs]
    candidates = {index: Evaluation(*pair) for index, pair in enumerate(pairs)}
    return select_ensemble(scoring, entries, candidates, limits, None, 0).summary


def to_probabilities(positive):
    return np.column_stack([1 - positive, positive])


@pytest.mark.parametrize("limits", [EnsembleLimits(), EnsembleLimits(max_members=1)])
def test_expected_score_of_best_random_candidate_is_chance(limits):
    scoring, rng = create_scoring("roc_auc", np.arange(100) % 2), np.random.default_rng(0)
    records = [
        build_summary(
            scoring,
            [to_probabilities(values) for values in rng.uniform(0.3, 0.7, (30, 100))],
            limits,
        )
        for _ in range(12)
    ]
    assert np.mean([max(entry.score for entry in r.entries) for r in records]) > 0.6
    assert np.mean([r.expected_score for r in records]) == pytest.approx(0.5, abs=0.04)


def test_single_pipeline_is_selected_by_the_metric():
    scoring = create_scoring("roc_auc", np.arange(100) % 2)
    y = scoring.evaluation.y_valid
    low_confidence, high_confidence = (
        0.49 + 0.02 * y,
        np.where(np.arange(100) < 10, 0.9 - 0.8 * y, 0.1 + 0.8 * y),
    )
    record = build_summary(
        scoring,
        [to_probabilities(high_confidence), to_probabilities(low_confidence)],
        EnsembleLimits(max_members=1),
    )
    assert (record.member_indices, record.expected_score) == ([1], 1)


def test_single_pipeline_replaces_ensemble_if_metric_prefers_it():
    scoring = create_scoring("neg_max_error", np.random.default_rng(1).normal(size=100))
    y = scoring.evaluation.y_valid
    record = build_summary(scoring, [y + 4 * (np.arange(100) < 4), y + 1], EnsembleLimits())
    assert record.member_indices == [1]


def test_loss_breaks_score_ties():
    scoring = create_scoring("accuracy", np.arange(100) % 2)
    y = scoring.evaluation.y_valid
    record = build_summary(
        scoring,
        [to_probabilities(0.4 + 0.2 * y), to_probabilities(0.1 + 0.8 * y)],
        EnsembleLimits(1),
    )
    assert (record.rank_entries(1), record.member_indices) == ([1, 0], [1])
