import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from sklearn.exceptions import DataConversionWarning

from pipeseer.data.dataset import build_dataset
from pipeseer.data.findings import TargetWarning
from pipeseer.data.target import infer_task

pytestmark = pytest.mark.filterwarnings("error")


def encode_target(y, classify=True, row_count=None, **options):
    X = pd.DataFrame(np.random.default_rng(0).normal(size=(row_count or len(y), 2)))
    return build_dataset(X, y, classify=classify, **options)


@pytest.mark.parametrize(
    ("y", "classes"),
    [
        (["b", "a", None, "b"], ["a", "b"]),
        (np.array(["b", "a", " ", "b"]), ["a", "b"]),
        (["b", "None", "N/A", "b"], ["None", "b"]),
        ([7, 3, None, 7], [3, 7]),
        ([1.5, 0.5, np.nan, 1.5], [0.5, 1.5]),
        (["x", 1, None, "x"], [1, "x"]),
        (pd.Series([7, 3, None, 7], dtype="Int64"), [3, 7]),
        (pd.Series([True, False, None, True], dtype="boolean"), [False, True]),
        (pd.Series(pd.Categorical([7, 3, None, 7], [9, 7, 3])), [3, 7]),
        (pl.Series([7, 3, None, 7]), [3, 7]),
        (pl.Series(["b", "a", None, "b"], dtype=pl.Categorical), ["a", "b"]),
        (pa.array([True, False, None, True]), [False, True]),
    ],
)
def test_labels_keep_their_type_and_missing_labels_are_excluded(y, classes):
    dataset = encode_target(y)
    assert repr(dataset.classes.tolist()) == repr(classes)
    assert (dataset.y.tolist(), dataset.y.dtype, dataset.task) == ([1, 0, 1], np.int32, "binary")
    assert dataset.row_mask.tolist() == [True, True, False, True]
    assert len(dataset.blocks["numbers"]) == 3
    assert "Excluded 1 of 4 rows with a missing target" in str(dataset.findings)


def test_class_with_one_row_is_kept():
    dataset = encode_target(["a", "a", "b", "b", "c"])
    assert (dataset.classes.tolist(), dataset.task, dataset.positive_index) == (
        ["a", "b", "c"],
        "multiclass",
        None,
    )


def test_positive_class_follows_pos_label():
    assert "The positive class is 'yes'" in str(encode_target(["yes", "no"]).findings)
    assert encode_target(["yes", "no"], pos_label="no").positive_index == 0
    assert encode_target([1.0, 2.0], pos_label="1").positive_index == 0
    assert encode_target([True, False], pos_label="false").positive_index == 0


def test_numeric_target_is_parsed_from_strings():
    assert encode_target(["1.200,50 €", "-", "3,5 €"], classify=False).y.tolist() == [1200.5, 3.5]


def test_weights_and_groups_follow_included_rows():
    dataset = encode_target(
        [0, 1, 0, 1, None, 1],
        sample_weight=[1, 0, 2, 3, 4, 5],
        groups=["u", "v", None, "u", "w", "z"],
    )
    assert dataset.weight.tolist() == [1, 2, 3, 5]
    assert dataset.groups.tolist() == [0, 2, 0, 1]
    assert "Excluded 1 of 6 rows with a weight of zero" in str(dataset.findings)


@pytest.mark.parametrize(
    ("y", "options", "message"),
    [
        (None, {"row_count": 2}, "requires y to be passed, but the target y is None"),
        ("churn", {"row_count": 2}, "y should be a 1d array"),
        (["a", "a", None], {}, "only one class, 'a'"),
        ([1.5], {"classify": False}, "1 sample"),
        ([np.nan, np.nan], {}, "missing value in every row"),
        (np.eye(3), {}, "several targets"),
        ([[1], [1, 2]], {}, "several targets"),
        ([0, 1], {"row_count": 3}, "inconsistent numbers of samples"),
        (pd.Series([0, 1], index=[1, 0]), {}, "X and y have different indexes"),
        (np.linspace(0, 1, 30), {}, "Unknown label type: continuous"),
        ([0, 0.5, 1.7, 3], {}, "Unknown label type: continuous"),
        ([0, np.inf], {}, "infinity"),
        ([0, np.inf], {"classify": False}, "infinity"),
        ([1j, 2j], {"classify": False}, "Complex data not supported"),
        (["1", "tall"], {"classify": False}, "1 of its 2 rows hold other values: tall"),
        (pd.date_range("2020", periods=3), {"classify": False}, "holds dates"),
        (np.arange(1001), {}, "1,001 classes, and the limit is 1,000"),
        ([0, 1], {"pos_label": 2}, "not one of the classes"),
        ([0, 1, 2], {"pos_label": 2}, "two classes, not 3"),
        ([0, 1], {"sample_weight": [0, 0]}, "weight is zero"),
        ([0, 1], {"sample_weight": [1, -1]}, "not negative"),
        ([0, 1], {"sample_weight": [1, np.inf]}, "finite numbers"),
        ([0, 1], {"sample_weight": np.ones((2, 2))}, "sample_weight should have the shape"),
        ([0, 1], {"groups": [1]}, "groups should have the shape"),
    ],
)
def test_invalid_targets_are_rejected(y, options, message):
    with pytest.raises(ValueError, match=message):
        encode_target(y, **options)


def test_column_vector_is_flattened_with_warning():
    with pytest.warns(DataConversionWarning, match="A column-vector y was passed"):
        assert encode_target(np.array([[1], [0]])).y.tolist() == [1, 0]


def test_counts_as_classes_raise_warning():
    with pytest.warns(TargetWarning, match="25 distinct numbers are treated as unordered"):
        encode_target(np.arange(25))


@pytest.mark.parametrize(
    ("y", "classify", "words"),
    [
        (["a", "b", "c"], True, "3 labels"),
        ([0.5, 1.5, None], True, "binary"),
        ([1, 2, 3, 4, 5] * 4, True, "counts or ratings"),
        (["1", "2", "3.0", "?"] * 4, True, "counts or ratings"),
        (pd.Series(np.arange(50), dtype="category"), True, "50 labels"),
        (np.arange(60) % 30, False, "codes for classes"),
        (np.arange(500), False, "regression"),
        (["$1,200.50", "$3.10", "$7"], False, "fractions"),
        (["1,5", "2,5", "3"], False, "fractions"),
    ],
)
def test_infer_task(y, classify, words):
    actual, sentence = infer_task(y)
    assert actual is classify
    assert words in sentence
