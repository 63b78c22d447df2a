import numpy as np
import pytest

from pipeseer.prediction.context import compute_meta_features
from pipeseer.prediction.encoding import UNKNOWN_TOKEN_BUCKETS, Vocabulary
from pipeseer.provenance.records import Profile
from pipeseer.space.pipeline import PipelineSpec, StepSpec
from pipeseer.space.syntax import parse_pipeline

RECORDED = ["scale svm(C=0.1)", "scale svm(C=10)", "[numbers scale, dates scale] tree(best=True)"]
PIPELINES_BY_DATASET = [list(map(parse_pipeline, RECORDED))] * 3 + [[parse_pipeline("rare")]]
VOCABULARY = Vocabulary.from_pipelines(PIPELINES_BY_DATASET)


def encode_texts(*texts):
    return VOCABULARY.encode(map(parse_pipeline, texts)).toarray()


def test_rare_tokens_are_excluded_from_the_vocabulary():
    assert {"learner svm", "svm.C", "tree.best=True", "dates scale"} <= VOCABULARY.tokens.keys()
    assert "learner rare" not in VOCABULARY.tokens
    assert VOCABULARY.tokens["svm.C"] == pytest.approx((0, np.log(10)))


def test_magnitudes_are_logarithmic_and_clipped():
    low, middle, high, extreme, more_extreme = encode_texts(
        *(f"svm(C={C})" for C in (0.1, 1, 10, 1e6, 1e9))
    )
    assert set((high - low).round(4)) == {0, 2}
    assert np.linalg.norm(high - middle) == pytest.approx(np.linalg.norm(middle - low))
    assert (extreme == more_extreme).all()


def test_only_unknown_tokens_use_the_hash_buckets():
    known, first, second = encode_texts(
        "scale svm(C=3)", "scale first_custom", "scale second_custom"
    )
    assert not known[-UNKNOWN_TOKEN_BUCKETS:].any()
    assert (first[:-UNKNOWN_TOKEN_BUCKETS] == second[:-UNKNOWN_TOKEN_BUCKETS]).all()
    assert (first[-UNKNOWN_TOKEN_BUCKETS:] != second[-UNKNOWN_TOKEN_BUCKETS:]).any()


def test_steps_are_counted_and_date_branches_have_separate_tokens():
    once, twice, on_dates = encode_texts(
        "numbers scale svm", "numbers scale scale svm", "dates scale svm"
    )
    assert (twice - once).sum() == 1
    assert on_dates[(twice - once).argmax()] == 0


def test_encoding_is_independent_of_the_batch():
    pipelines = [PipelineSpec((), StepSpec("tree", (("best", value),))) for value in (1, True)]
    pipelines += PIPELINES_BY_DATASET[0]
    separate = np.vstack([VOCABULARY.encode([pipeline]).toarray() for pipeline in pipelines])
    assert (VOCABULARY.encode(pipelines).toarray() == separate).all()
    assert (separate[0] != separate[1]).any()


def test_embedding_is_a_matrix_product():
    embedding = np.random.default_rng(0).normal(size=(VOCABULARY.width, 4))
    assert VOCABULARY.encode(PIPELINES_BY_DATASET[0], embedding) == pytest.approx(
        encode_texts(*RECORDED) @ embedding
    )


def test_missing_statistic_is_nan():
    features = compute_meta_features(Profile("binary", {"rows": 99}))
    assert features[0] == pytest.approx(np.log(100))
    assert np.isnan(features[1])
