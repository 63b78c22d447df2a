"""Built-in selectors and transformers."""

import pickle

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

from pipeseer.space.primitives.categorical import (
    CategoryCrosses,
    FrequencyEncoder,
    OutOfFoldTargetEncoder,
    TopOneHotEncoder,
)
from pipeseer.space.primitives.date_parts import DateParts
from pipeseer.space.primitives.group_by import GroupMeanDeviations
from pipeseer.space.primitives.ngrams import (
    CharacterNGramVectorizer,
    NGramVectorizer,
    hash_character_ngrams,
    hash_word_ngrams,
    split_words,
)
from pipeseer.space.primitives.numeric import (
    ArcsinhScaler,
    ClippedStandardScaler,
    IntegerCategorizer,
    LinearSplines,
    MedianImputer,
    QuantileBinner,
    QuantileNormalizer,
)
from pipeseer.space.primitives.pairs import ArithmeticFeatures, UnivariateSelector
from pipeseer.space.primitives.random_features import HashedCrosses, RandomFormulas
from pipeseer.space.primitives.selectors import ColumnSelector
from pipeseer.space.registry import BUILTIN_PRIMITIVES

pytestmark = pytest.mark.filterwarnings("error")

NUMERIC = ["impute", "standardize", "squash", "rank", "bins", "levels", "splines"]
NUMERIC += ["pairs", "screen", "nearby", "formulas", "group_by"]
NORMAL = np.random.default_rng(0).normal(size=(400, 5)).astype(np.float32)
DATASETS = {
    "normal": NORMAL,
    "one column": NORMAL[:, :1],
    "ten rows": NORMAL[:10],
    "two rows": NORMAL[:2],
    "constant": np.ones((30, 2), np.float32),
    "all missing": np.full((30, 2), np.nan, np.float32),
    "some missing": np.where(NORMAL > 1, np.nan, NORMAL),
    "huge": NORMAL * 1e30,
    "tiny": NORMAL * 1e-35,
}


def make_column(*values, dtype=np.float32):
    return np.array(values, dtype)[:, None]


@pytest.mark.parametrize("dataset", DATASETS)
@pytest.mark.parametrize("name", NUMERIC)
def test_numeric_steps_are_row_independent_and_finite(name, dataset):
    X = DATASETS[dataset].copy()
    step = BUILTIN_PRIMITIVES[name].create_estimator("squared_error").fit(X, np.arange(len(X)) % 3)
    X_test = np.vstack([X[:5], np.tile(make_column(np.nan, 0, 1e30, -1e30), X.shape[1])])
    with np.errstate(over="ignore"):
        batch = step.transform(X_test)
        row_by_row = np.vstack([step.transform(X_test[i : i + 1]) for i in range(len(X_test))])
    assert batch.shape[1] >= 1
    assert not np.isinf(batch).any()
    np.testing.assert_array_equal(row_by_row, batch)
    np.testing.assert_array_equal(X, DATASETS[dataset])
    if name not in ("pairs", "formulas"):  # Their ratios can be 0 / 0.
        assert not np.isnan(batch[~np.isnan(X_test).any(axis=1)]).any()


def test_impute_uses_median_and_one_indicator_per_pattern():
    values = make_column(1, 2, 9, np.nan, np.nan, np.nan)
    result = MedianImputer().fit_transform(np.hstack([values, 10 * values]))
    assert result[2:4].tolist() == [[9, 90, 0], [2, 20, 1]]


@pytest.mark.parametrize("step", [MedianImputer(), ArithmeticFeatures()], ids=["impute", "pairs"])
def test_steps_accept_sparse_input(step):
    X = np.where(NORMAL > 0, NORMAL, 0)
    dense = step.fit_transform(X, NORMAL[:, 0])
    np.testing.assert_array_equal(step.fit_transform(sparse.csr_array(X), NORMAL[:, 0]), dense)


def test_standardize():
    result = ClippedStandardScaler().fit_transform(100 + 7 * NORMAL)
    np.testing.assert_allclose(result.mean(axis=0), 0, atol=1e-4)
    np.testing.assert_allclose(result.std(axis=0), 1, atol=1e-4)


@pytest.mark.parametrize(
    "step",
    [ClippedStandardScaler(), ArcsinhScaler(), QuantileNormalizer()],
    ids=lambda s: type(s).__name__,
)
def test_scalers_preserve_order_and_nan_and_bound_outliers(step):
    result = step.fit(NORMAL[:, :1]).transform(make_column(-1e20, -1, 0, 1, 1e20, np.nan))[:, 0]
    assert (np.diff(result[:5]) > 0).all()
    assert np.abs(result[:5]).max() < 20
    assert np.isnan(result[5])


def test_rank_normalizes_skewed_column():
    result = QuantileNormalizer().fit_transform(np.exp(2 * NORMAL[:, :1]))
    np.testing.assert_allclose(np.quantile(result, [0.16, 0.5, 0.84]), [-1, 0, 1], atol=0.1)


def test_bins_have_equal_frequency():
    bins = QuantileBinner(n_bins=5).fit(make_column(*range(101)))
    assert bins.transform(make_column(np.nan, -5, 24, 25, 60, 99)).ravel().tolist() == [
        1,
        2,
        2,
        3,
        4,
        5,
    ]


def test_levels_codes_each_integer_value():
    codes = np.tile([10, 20, 30, 45, 99], 80)
    result = IntegerCategorizer().fit_transform(np.column_stack([NORMAL[:, 0], codes]))
    assert result[:5].tolist() == [[2], [3], [4], [5], [6]]


def test_splines_are_consecutive_ramps():
    splines = LinearSplines(n_knots=2).fit(make_column(*range(101)))
    expected = [[-0.5, -0.5], [0, -0.5], [0.5, -0.5], [0.5, 0.5]]
    np.testing.assert_allclose(splines.transform(make_column(-9, 25, 50, 500)), expected, atol=0.01)


def test_pairs_finds_product():
    y = NORMAL[:, 1] * NORMAL[:, 3]
    np.testing.assert_allclose(
        ArithmeticFeatures(max_features=1).fit_transform(NORMAL, y)[:, -1], y
    )


def test_screen_is_independent_of_row_order():
    y = NORMAL[:, 3].astype(float) ** 2 + NORMAL[:, 4]
    order = np.argsort(y)
    X = np.hstack([np.zeros((400, 1), np.float32), NORMAL[order, :4]])
    assert UnivariateSelector(max_features=1).fit(X, y[order]).columns_.tolist() == [4]


CODES = make_column(2, 2, 2, 3, 3, 4, 4, 6, dtype=np.int32)


def test_one_hot_encodes_repeated_categories():
    indicators = (
        TopOneHotEncoder().fit(CODES).transform(make_column(2, 3, 4, 6, 0, 99, dtype=np.int32))
    )
    assert indicators.tolist() == [[1, 0, 0], [0, 1, 0], [0, 0, 1], *[[0, 0, 0]] * 3]


def test_counts_increase_with_frequency_and_are_zero_if_unseen():
    values = (
        FrequencyEncoder().fit(CODES).transform(make_column(2, 3, 6, 5, 99, dtype=np.int32)).ravel()
    )
    np.testing.assert_allclose(values, np.log([3, 2, 1, 1, 1]) / np.log(9), atol=1e-6)


def test_target_encoding_is_smoothed_mean():
    encoder = OutOfFoldTargetEncoder(smooth=2.0).fit(
        make_column(2, 2, 3, 3, dtype=np.int32), [0.0, 0, 8, 8]
    )
    assert encoder.transform(make_column(2, 3, 0, 99, dtype=np.int32)).tolist() == [
        [-0.5],
        [0.5],
        [0],
        [0],
    ]


def test_target_encoding_has_no_target_leakage():
    codes, y = np.arange(2, 402, dtype=np.int32)[:, None], NORMAL[:, 0]
    assert not OutOfFoldTargetEncoder().fit_transform(codes, y).any()


def test_target_encoding_column_order_is_consistent():
    codes = np.random.default_rng(0).integers(2, 5, size=(900, 2)).astype(np.int32)
    encoder = OutOfFoldTargetEncoder("log_loss")
    trained = encoder.fit_transform(codes, np.array(["a", "b", "c"])[codes[:, 1] - 2])
    assert trained.shape == (900, 6)
    np.testing.assert_allclose(trained, encoder.transform(codes), atol=0.2)


@pytest.mark.parametrize("name", ["counts", "one_hot", "target_encode"])
def test_encoders_accept_constant_codes_and_reject_floats(name):
    step = BUILTIN_PRIMITIVES[name].create_estimator("log_loss")
    result = step.fit(np.ones((10, 1), np.int32), np.arange(10) % 2).transform(CODES)
    assert result.tolist() == [[0]] * 8
    with pytest.raises(ValueError, match="takes the integer codes"):
        step.fit(NORMAL, np.arange(400) % 2)


def test_crosses_select_informative_pair_and_code_unseen_as_zero():
    codes = np.random.default_rng(0).integers(2, 8, (2000, 4)).astype(np.int32)
    codes = codes[(codes[:, 1] != 2) | (codes[:, 3] != 2)]
    y = (codes[:, 1] + codes[:, 3]) % 2
    step = CategoryCrosses("log_loss", max_pairs=1).fit(codes, y)
    crossed = step.transform(codes)
    np.testing.assert_array_equal(crossed[:, :4], codes)
    assert len(set(crossed[:, 4])) == len(set(zip(crossed[:, 4], y, strict=True))) == 35
    assert step.transform(np.array([[3, 2, 3, 2], [3, 99, 3, 3]]))[:, 4].tolist() == [0, 0]


def test_crosses_pass_single_column_through():
    np.testing.assert_array_equal(
        CategoryCrosses().fit_transform(CODES, np.arange(len(CODES))), CODES
    )


def test_date_parts():
    iso_dates = [["2024-03-01T06:00", "2024-03-11T06:00"], ["1969-12-31T18:00", "NaT"]]
    timestamps = np.array(iso_dates, "M8[m]")
    days = (timestamps - np.datetime64(0, "D")) / np.timedelta64(1, "D")
    parts = DateParts().fit_transform(days)
    assert parts[0, 2::2].tolist() == [60, 0, 4, 6, 10]  # A Friday in a leap year.
    assert parts[1, :10:2].tolist() == [0, 364, 30, 2, 18]
    assert np.isnan(parts[1, 1::2]).all()


def make_texts(*values):
    return np.array(values, object)[:, None]


def test_terms_are_unigrams_and_bigrams_within_row():
    texts = np.array(["Good, cheap!", "", "好吃", "cheap good"], object)
    assert split_words(texts)[0].to_pylist() == ["good", "cheap", "好", "吃", "cheap", "good"]
    hashes, rows = hash_word_ngrams(texts)
    assert pd.factorize(hashes)[0].tolist() == [0, 1, 2, 3, 1, 0, 4, 5, 6]
    assert rows.tolist() == [0, 0, 2, 2, 3, 3, 0, 2, 3]


def test_ascii_tokenization_is_independent_of_other_rows():
    ascii_text = "a".join(map(chr, range(128)))
    terms, rows = split_words(np.array([ascii_text, "é"], object))
    assert split_words(np.array([ascii_text], object))[0] == terms.filter(rows == 0)


@pytest.mark.parametrize("size", [128, 2000])
def test_ngrams_keep_repeated_terms(size):
    ngrams = NGramVectorizer(size).fit(make_texts("red fox", "red hen", "blue hen", ""))
    result = ngrams.transform(make_texts("RED!", "hen red", "fox", ""))
    assert sparse.issparse(result) == (size > 256)
    result = sparse.csr_array(result).toarray()
    np.testing.assert_allclose(result / result.max(), [[1, 0], [0.5**0.5] * 2, [0, 0], [0, 0]])


@pytest.mark.parametrize("training", [("", ""), ("one", "two"), ("!!", "?")])
def test_ngrams_without_repeated_terms(training):
    ngrams = NGramVectorizer().fit(make_texts(*training))
    assert ngrams.transform(make_texts("", "one")).tolist() == [[0], [0]]
    assert ngrams.transform(make_texts("")).tolist() == [[0]]


def test_selectors():
    blocks = {
        "numbers": make_column(1.5),
        "categories": make_column(3, dtype=np.int32),
        "dates": make_column(172_800, dtype=float),
        "texts": make_texts("four"),
    }
    assert ColumnSelector().transform(blocks).tolist() == [[1.5, 3, 2, 4]]
    assert ColumnSelector("dates").transform(blocks).tolist() == [[2]]
    assert ColumnSelector("texts").transform(blocks).tolist() == [["four"]]


def test_ngram_vocabulary_quotes_no_word():
    step = NGramVectorizer().fit(make_texts("call xavier on 5551234", "xavier 5551234"))
    assert step.transform(make_texts("Xavier")).any()
    assert not any(word in pickle.dumps(step) for word in (b"xavier", b"5551234"))


def test_ngrams_fit_transform_equals_fit_then_transform():
    X = make_texts("red fox", "red hen", "blue hen", "")
    np.testing.assert_array_equal(
        NGramVectorizer().fit_transform(X), NGramVectorizer().fit(X).transform(X)
    )


def test_character_ngrams_match_misspellings_and_stay_within_rows():
    step = CharacterNGramVectorizer().fit(make_texts(*["Corolla", "Avensis"] * 2))
    corolla, avensis, misspelled, empty = step.transform(
        make_texts("corolla", "avensis", "COROLA", "")
    )
    assert misspelled @ corolla > 0.7 * corolla @ corolla
    assert misspelled @ avensis == 0
    assert not empty.any()
    np.testing.assert_array_equal(step.transform(make_texts("COROLA"))[0], misspelled)
    assert np.bincount(hash_character_ngrams(np.array(["", "好吃"], object))[1]).tolist() == [1, 6]


def test_hashed_crosses_code_combinations_and_map_unseen_ones_to_zero():
    codes = np.random.default_rng(0).integers(2, 5, (900, 3)).astype(np.int32)
    step = HashedCrosses().fit(codes)
    crossed = step.transform(codes)
    assert sorted(len(set(column)) for column in crossed.T) == [9, 9, 9, 27]
    assert crossed.all()
    assert not step.transform(np.array([[5, 5, 5], [99, 99, 2]])).any()


def test_formulas_include_ratios_and_three_column_terms():
    X = np.exp(NORMAL[:, :3])
    result = RandomFormulas().fit_transform(X, NORMAL[:, 0])
    assert result.shape[1] == 3 + 12 + 36
    assert any(np.allclose(column, X[:, 0] / X[:, 2]) for column in result.T)
    step = RandomFormulas(max_features=9, max_inputs=2).fit(NORMAL, NORMAL[:, 1] + NORMAL[:, 4])
    assert {*step.layers_[0][0], *step.layers_[0][1], *step.layers_[1][1]} == {1, 4}


def test_group_by_subtracts_group_mean_or_overall_mean():
    keys = np.arange(400) % 4
    X = np.column_stack([keys, 10 * keys + NORMAL[:, 0]])
    step = GroupMeanDeviations().fit(X, X[:, 1])
    result = step.transform(np.array([[2, 30], [7, 30], [np.nan, 30], [2, np.nan]])).ravel()
    expected = [30 - X[keys == 2, 1].mean(), *[30 - X[:, 1].mean()] * 2, np.nan]
    np.testing.assert_allclose(result, expected, rtol=1e-5)
