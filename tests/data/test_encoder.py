import datetime as dt
import decimal
import pickle

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_array_equal
from scipy import sparse
from sklearn.base import clone

from pipeseer.data.blocks import MISSING_CODE, UNSEEN_CODE, take_rows
from pipeseer.data.dataset import build_dataset
from pipeseer.data.findings import DriftWarning

pytestmark = pytest.mark.filterwarnings("error")


def encode_table(X, **options):
    row_count = X.shape[0] if hasattr(X, "shape") else len(X)
    return build_dataset(
        X, np.random.default_rng(5).normal(size=row_count), classify=False, **options
    )


def assert_blocks_equal(actual, expected):
    assert actual.keys() == expected.keys()
    for column_type, block in actual.items():
        assert_array_equal(block, expected[column_type], strict=True)
        assert block.flags.c_contiguous


@pytest.fixture
def X():
    rng = np.random.default_rng(0)
    X = pd.DataFrame(
        {
            "größe (m²)": rng.normal(size=60).round(3),
            "rooms": rng.integers(1, 5, 60),
            "lift": rng.random(60) < 0.5,
            "town": rng.choice(["Ayr", "Bath", "Cork"], 60, p=[0.2, 0.5, 0.3]),
            "built": pd.Timestamp("2000") + pd.to_timedelta(rng.integers(0, 900, 60), "D"),
            "remark": [f"a flat with {n} windows" for n in range(60)],
            "flat": 1,
        }
    )
    X.loc[3, ["größe (m²)", "town", "built", "remark"]] = None
    return X


@pytest.mark.parametrize(
    "convert",
    [
        pd.DataFrame.convert_dtypes,
        lambda X: X.convert_dtypes(dtype_backend="pyarrow"),
        lambda X: X.astype(object),
        lambda X: X.astype(str).where(X.notna()),
        lambda X: X.astype({"town": "category", "rooms": "float16", "built": "M8[ns]"}),
        lambda X: X.assign(rooms=X.rooms.map(decimal.Decimal), built=X.built.dt.date),
        lambda X: X.assign(built=X.built.dt.tz_localize("UTC")),
        lambda X: X.assign(rooms=pd.to_timedelta(X.rooms, "s"), built=X.built.dt.to_period("D")),
        lambda X: X.astype({"rooms": pd.SparseDtype(int, 1)}),
        lambda X: X.to_dict("records"),
        pa.Table.from_pandas,
        pl.from_pandas,
        lambda X: pl.from_pandas(X).cast({"town": pl.Categorical, "rooms": pl.Decimal(9, 2)}),
    ],
)
def test_encoding_is_independent_of_dtype(X, convert):
    expected_dataset, other = encode_table(X), encode_table(convert(X))
    column_types = [column.column_type for column in expected_dataset.findings.columns]
    assert column_types == ["number", "number", "number", "category", "date", "text", "dropped"]
    assert other.findings == expected_dataset.findings
    assert_blocks_equal(other.blocks, expected_dataset.blocks)
    assert_blocks_equal(expected_dataset.encoder.transform(convert(X)), expected_dataset.blocks)
    assert_blocks_equal(other.encoder.transform(X), expected_dataset.blocks)


def test_unnamed_columns_are_matched_by_position(X):
    dataset = encode_table(X)
    for bare in (X.to_numpy(), X.to_numpy().tolist(), pd.DataFrame(X.to_numpy())):
        assert_blocks_equal(dataset.encoder.transform(bare), dataset.blocks)
        assert_blocks_equal(encode_table(bare).blocks, dataset.blocks)
    with pytest.raises(ValueError, match=r"X has 3 features, but \w+ is expecting 7 features"):
        dataset.encoder.transform(X.to_numpy()[:, :3])


@pytest.mark.parametrize(
    "convert", [np.asfortranarray, sparse.csr_matrix, sparse.dok_array, pd.DataFrame]
)
def test_large_matrices_are_copied_exactly(convert):
    rng = np.random.default_rng(0)
    matrix = rng.normal(size=(2500, 140)) * (rng.random((2500, 140)) < 0.2)
    matrix[:, 5:7] = 0
    matrix[1234, 6] = 3
    weight = np.arange(2500) % 7
    dataset = encode_table(convert(matrix), sample_weight=weight)
    expected = np.delete(matrix, 5, axis=1).astype(np.float32)
    assert_array_equal(dataset.blocks["numbers"], expected[weight > 0])
    assert_array_equal(dataset.encoder.transform(convert(matrix))["numbers"], expected)


def test_columns_are_matched_by_name(X):
    dataset = encode_table(X)
    shuffled = X[X.columns[::-1]].drop(columns="flat").assign(extra=1j)
    assert_blocks_equal(
        dataset.encoder.transform(shuffled.rename(columns={"town": " town "})), dataset.blocks
    )
    with pytest.raises(ValueError, match="needs: 'rooms', 'town'"):
        dataset.encoder.transform(X.drop(columns=["town", "rooms"]))
    with pytest.raises(ValueError, match="2 columns named 'rooms'"):
        dataset.encoder.transform(pd.concat([X, X[["rooms"]]], axis=1))


def test_duplicate_and_integer_column_names():
    X = pd.DataFrame([[1, 2, 3], [4, 6, 8]], columns=["a", "a", 7])
    dataset = encode_table(X)
    assert dataset.encoder.get_block_names("numbers") == ["a", "a.1", "7"]
    assert_array_equal(dataset.encoder.transform(X.iloc[:, [2, 0, 1]])["numbers"], X)


def test_row_encoding_is_independent_of_batch(X):
    dataset = encode_table(X)
    for rows in (slice(0, 0), slice(0, 1), slice(3, 4), slice(10, 40)):
        for part in (X[rows], X.astype(str).where(X.notna())[rows], pl.from_pandas(X[rows])):
            assert_blocks_equal(dataset.encoder.transform(part), take_rows(dataset.blocks, rows))
    assert_blocks_equal(
        dataset.encoder.transform(X.iloc[3].to_dict()), take_rows(dataset.blocks, slice(3, 4))
    )


def test_categories_are_sorted_by_descending_frequency():
    dataset = encode_table(pd.DataFrame({"a": ["x", "y", " y", "z", "y", "z", None, "?"]}))
    assert dataset.encoder.categories_ == [["y", "z", "x"]]
    codes = dataset.encoder.transform(pd.DataFrame({"a": ["x ", "new", None, "NULL"]}))[
        "categories"
    ]
    assert codes[:, 0].tolist() == [4, UNSEEN_CODE, MISSING_CODE, MISSING_CODE]


def test_unicode_variants_are_one_category():
    towns = ["São Paulo", "Sa\u0303o Paulo", "São\u00a0Paulo", "Rio"]
    assert encode_table(pd.DataFrame({"a": towns * 2})).encoder.categories_ == [
        ["São Paulo", "Rio"]
    ]


def test_na_among_uppercase_codes_is_a_category():
    assert encode_table(pd.DataFrame({"a": ["EU", "NA", "APAC"] * 2})).encoder.categories_ == [
        ["APAC", "EU", "NA"]
    ]


@pytest.mark.parametrize(
    ("trained", "new"),
    [
        (["001", "007"], [1, 7]),
        ([1, 7], [1.0, 7.0]),
        ([1, 7], ["1", "07"]),
        ([False, True], [0, 1]),
    ],
)
def test_category_is_matched_across_dtypes(trained, new):
    dataset = encode_table(pd.DataFrame({"a": pd.Categorical(trained * 3)}))
    assert dataset.encoder.transform(pd.DataFrame({"a": new}))["categories"][:, 0].tolist() == [
        2,
        3,
    ]


def test_mixed_objects_are_categories():
    cells = [1, "1", "b", b"b", (1, 2), {"k": 1}, dt.time(9), None, 10**30, "\ud800"] * 2
    actual = encode_table(pd.DataFrame({"a": pd.Series(cells, dtype=object)})).encoder.categories_[
        0
    ]
    assert actual[:2] == ["1", "b"]
    assert "(1, 2)" in actual


def test_infinities_are_clipped_outside_training_range():
    dataset = encode_table(np.array([[-np.inf], [0], [1], [2], [4], [1e300], [np.inf], [np.nan]]))
    assert_array_equal(dataset.blocks["numbers"][:, 0], [-2, 0, 1, 2, 4, 6, 6, np.nan])
    assert dataset.encoder.transform([[np.inf]])["numbers"][0, 0] == 6


@pytest.mark.parametrize(
    ("base", "step"), [(1.7e9, 1), (20210000, 1), (0, 1e-60), (0, 1e200), (1e30, 1e20)]
)
def test_float32_encoding_preserves_differences(base, step):
    steps = np.random.default_rng(0).integers(0, 100, 300)
    block = encode_table((base + step * steps.astype(float))[:, None]).blocks["numbers"][:, 0]
    assert np.corrcoef(block, steps)[0, 1] > 0.999999
    assert 1e-3 < block.std() < 1e3


def test_drift_warning_names_columns(X):
    dataset = encode_table(X)
    with pytest.warns(DriftWarning, match=r"'rooms' \(100%, was 0%\), 'town'"):
        dataset.encoder.transform(X.assign(rooms=np.nan, town="Derry"))


def test_no_drift_warning_for_usual_missing_rate():
    def rows(start):
        names = [f"c{start + n}" if n % 4 else "common" for n in range(100)]
        return pd.DataFrame({"a": names, "b": [np.nan] * 90 + [1.5] * 10})

    assert (
        encode_table(rows(0)).encoder.transform(rows(100))["categories"] == UNSEEN_CODE
    ).sum() == 75


def test_input_table_is_not_modified(X):
    X = X.assign(price=["1,5", "inf"] * 30, rate=[np.inf, 1.0] * 30)
    before = X.copy(deep=True)
    encode_table(X, sample_weight=np.arange(60)).encoder.transform(X)
    pd.testing.assert_frame_equal(X, before)


def test_encoder_can_be_cloned_and_pickled(X):
    X = X.assign(stamp=1.7e9 + X.rooms, price=["1.200,5", "3,5"] * 30)
    dataset = encode_table(X)
    assert_blocks_equal(clone(dataset.encoder).fit_transform(X), dataset.blocks)
    assert_blocks_equal(pickle.loads(pickle.dumps(dataset.encoder)).transform(X), dataset.blocks)


@pytest.mark.parametrize(
    ("trained", "mark", "formatted", "read"),
    [(".", ",", "2.910", 2910), (",", ".", "2,910", 2910), (".", ".", "2.910", 2.91)],
)
def test_integers_survive_a_change_of_decimal_mark(trained, mark, formatted, read):
    first, later = (
        pd.DataFrame({"visits": [0, 40, 3000] * 9}),
        pd.DataFrame({"visits": [formatted]}),
    )
    first.attrs["decimal"], later.attrs["decimal"] = trained, mark
    assert encode_table(first).encoder.transform(later)["numbers"].item() == pytest.approx(read)


DAYS = pd.date_range("2021-01-01", periods=60, freq="5D")


def transform_days(training, values):
    actual = encode_table(pd.DataFrame({"day": training})).encoder.transform({"day": values})[
        "dates"
    ]
    return pd.to_datetime(actual[:, 0], unit="s").strftime("%F %H").fillna("").tolist()


@pytest.mark.parametrize("training", [DAYS, DAYS.strftime("%d/%m/%Y")])
def test_serial_date_near_training_range_is_parsed(training):
    for values in ([44636, 44636.5], ["44636", "44636,5"], ["2022-03-16", 44636.5]):
        assert transform_days(training, values) == ["2022-03-16 00", "2022-03-16 12"]
    with pytest.warns(DriftWarning, match="19067"):  # The same day, counted from 1970.
        assert transform_days(training, [19067, 2022]) == ["", ""]


def test_serial_date_is_parsed_alike_in_fit_and_transform():
    X = pd.DataFrame({"day": ["44636", *DAYS.strftime("%F")]})
    dataset = encode_table(X)
    assert dataset.blocks["dates"][0, 0] == pd.Timestamp("2022-03-16").timestamp()
    assert_blocks_equal(dataset.encoder.transform(X), dataset.blocks)


def test_swapped_day_and_month_are_rejected():
    training = DAYS.strftime("%d/%m/%Y")
    with pytest.raises(ValueError, match="now has the month first, as in '07/23/2022'"):
        transform_days(training, ["07/03/2022", "07/23/2022"])
    with pytest.warns(DriftWarning, match="07/23/2022"):  # One slip is no change of order.
        actual = transform_days(training, ["07/03/2022", "07/23/2022", "24/07/2022"])
    assert actual == ["2022-03-07 00", "", "2022-07-24 00"]
