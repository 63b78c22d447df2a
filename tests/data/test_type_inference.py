"""Column type inference, dropped columns and leakage detection."""

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

from pipeseer.data.dataset import build_dataset
from pipeseer.data.findings import LeakWarning

pytestmark = pytest.mark.filterwarnings("error")
ROW_COUNT = 400
SORTED = "a row number, in the order of the target"


def make_noise(seed=0, row_count=ROW_COUNT):
    return np.random.default_rng(seed).normal(size=row_count)


def encode_table(columns, y=None, classify=True, **options):
    X = pd.DataFrame(columns)
    y = make_noise(1, len(X)) > 0 if y is None else y
    return build_dataset(X.assign(other=make_noise(2, len(X))), y, classify=classify, **options)


def infer_outcome(*args, **options):
    column = encode_table(*args, **options).findings.columns[0]
    return column.reason or column.column_type


@pytest.mark.parametrize(
    ("name", "values", "expected"),
    [
        ("a", [np.nan] * ROW_COUNT, "empty"),
        ("a", ["", "NA"] * (ROW_COUNT // 2), "empty"),
        ("a", ["same"] * ROW_COUNT, "constant"),
        ("a", [pd.Timestamp("2020")] * ROW_COUNT, "constant"),
        ("a", [1, np.nan] * (ROW_COUNT // 2), "number"),
        ("a", [0] * 201 + [1] + [0] * 198, "number"),
        ("a", np.arange(ROW_COUNT) % 3, "number"),
        ("a", pd.Categorical(np.arange(ROW_COUNT) % 3), "category"),
        ("a", pd.Categorical([f"k{n}" for n in range(ROW_COUNT)]), "category"),
        ("a", [f"k{n // 2}" for n in range(ROW_COUNT)], "category"),
        ("a", [f"k{n}" for n in range(ROW_COUNT)], "a label for each row"),
        ("a", [f"it came {n} days late" for n in range(ROW_COUNT)], "text"),
        ("a", [f"it came {n} days late" if n < 40 else None for n in range(ROW_COUNT)], "text"),
        ("a", [f"商品が{n}日遅れて届いた" for n in range(ROW_COUNT)], "text"),
        ("a", ["agree to a degree", "do not agree at all"] * (ROW_COUNT // 2), "category"),
        ("CustomerId", (make_noise() * 1e8).astype(int), "an id"),
        ("paid", (make_noise() * 1e8).astype(int), "number"),
        ("store_id", np.arange(ROW_COUNT) % 20, "number"),
        ("Unnamed: 0", np.arange(ROW_COUNT), "an id"),
        ("a", np.arange(ROW_COUNT), "a row number"),
        ("day", np.arange(ROW_COUNT), "number"),
        ("dose", np.arange(ROW_COUNT) * 50, "number"),
    ],
)
def test_inferred_type_or_drop_reason(name, values, expected):
    assert infer_outcome({name: values}) == expected


@pytest.mark.parametrize("name", ["id", "a"])
@pytest.mark.parametrize("classify", [True, False])
def test_row_number_of_sorted_file_is_dropped(name, classify):
    y = np.arange(ROW_COUNT) * 3 // ROW_COUNT if classify else np.sort(make_noise())
    split = np.random.default_rng(0).permutation(ROW_COUNT)[:300]
    assert infer_outcome({name: np.arange(ROW_COUNT)}, y, classify) == SORTED
    assert infer_outcome({name: split + 1000}, y[split], classify) == SORTED
    assert infer_outcome({name: np.arange(2 * ROW_COUNT)}, np.tile(y, 2), classify) == SORTED


def test_counter_with_trend_is_kept():
    assert (
        infer_outcome({"a": np.arange(ROW_COUNT)}, np.arange(ROW_COUNT) / 50 + make_noise(), False)
        == "number"
    )


def test_column_types_override_inference():
    assert infer_outcome({"id": np.arange(ROW_COUNT)}, column_types={"id": "number"}) == "number"
    assert (
        infer_outcome({"a": np.arange(ROW_COUNT) % 3}, column_types={0: "category"}) == "category"
    )
    assert infer_outcome({"a": ["x", "y"] * 200}, column_types={"a": "text"}) == "text"
    assert (
        infer_outcome({"a": pd.Categorical([1, 2] * 200)}, column_types={"a": "number"}) == "number"
    )
    assert infer_outcome({"when": ["03/04/2021", "04/05/2021"] * 200}, ignore="when") == "ignored"


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"ignore": ["b"]}, "ignore names the column 'b'.*a, other"),
        ({"time_column": "b"}, "time_column names the column 'b'"),
        ({"column_types": {"a": "float"}}, "'a' must be one of 'number'"),
        ({"column_types": {"a": "%Q"}}, "date format of column 'a' is invalid"),
        ({"column_types": ["a"]}, "must map columns to types"),
    ],
)
def test_invalid_options_are_rejected(options, message):
    with pytest.raises(ValueError, match=message):
        encode_table({"a": make_noise()}, **options)


def test_table_without_usable_columns_encodes_a_constant():
    dataset = build_dataset(pd.DataFrame({"a": [1, 1, 1]}), [0, 1, 0], classify=True)
    assert dataset.blocks["numbers"].tolist() == [[0], [0], [0]]
    assert dataset.encoder.transform(pd.DataFrame({"b": [5]}))["numbers"].tolist() == [[0]]
    assert "WARNING: No column is usable" in str(dataset.findings)


def test_time_column_becomes_a_block():
    when = ["1970-01-03", "1970-01-01", "1970-01-02"]
    dataset = encode_table({"when": when}, [0, 1, None], time_column="when", ignore=["when"])
    assert dataset.blocks["time"].tolist() == [[172800], [0]]
    assert "time" not in dataset.encoder.transform(pd.DataFrame({"other": [1.0]}))
    assert (
        encode_table({"n": 10**9 + np.arange(ROW_COUNT)}, time_column="n").blocks["time"][1, 0]
        == 10**9 + 1
    )
    with pytest.raises(ValueError, match="'when' is missing in 1 of 4 rows"):
        encode_table({"when": [*when, None]}, [0, 1, 0, 1], time_column="when")
    with pytest.raises(ValueError, match="'when' must hold dates or numbers"):
        encode_table({"when": ["early", "late"] * 200}, time_column="when")


CLASSES = np.random.default_rng(3).integers(0, 3, ROW_COUNT)
RARE = np.arange(30_000) % 1000 == 7


@pytest.mark.parametrize(
    ("values", "y", "classify"),
    [
        (CLASSES * 7 % 3 + make_noise() / 100, CLASSES, True),
        (np.array(["won", "lost", "open"])[CLASSES], CLASSES, True),
        (np.where(CLASSES == 0, make_noise(), np.nan), CLASSES == 0, True),
        (np.where(CLASSES == 0, "2020-01-01", None), CLASSES == 0, True),
        (np.where(np.arange(ROW_COUNT) % 150 == 0, 0, CLASSES), CLASSES, True),
        (RARE * 1.0, RARE, True),
        (np.exp(make_noise()), make_noise(), False),
        (make_noise() + make_noise(7) / 100, make_noise(), False),
    ],
)
def test_target_leakage_is_reported(values, y, classify):
    with pytest.warns(LeakWarning, match="^Possible target leakage in 'outcome'"):
        dataset = encode_table({"outcome": values}, y, classify)
    assert "WARNING: Possible target leakage in 'outcome'" in str(dataset.findings)


@pytest.mark.parametrize(
    ("values", "y", "classify"),
    [
        (CLASSES + make_noise() / 3, CLASSES, True),
        (make_noise() + make_noise(7) / 5, make_noise(), False),
        (np.arange(ROW_COUNT) % 2, np.sort(CLASSES), True),
        (make_noise(0, len(RARE)), RARE, True),
        ([f"k{n // 2}" for n in range(ROW_COUNT)], np.repeat(CLASSES[:200], 2), True),
    ],
)
def test_predictive_column_is_not_reported_as_leakage(values, y, classify):
    assert not any(
        note.prominent for note in encode_table({"a": values}, y, classify).findings.notes
    )


def test_wide_noise_is_not_reported_as_leakage():
    X = np.random.default_rng(0).normal(size=(40, 3000))
    dataset = build_dataset(X, np.arange(40) % 2, classify=True)
    assert dataset.blocks["numbers"].shape == (40, 3000)
    assert not any(note.prominent for note in dataset.findings.notes)


@pytest.mark.parametrize(
    ("X", "message"),
    [
        (np.broadcast_to(1.0, (50_000_001, 1)), "50,000,001 rows, and the limit is 50,000,000"),
        (np.broadcast_to(1.0, (2, 100_001)), "100,001 columns, and the limit is 100,000"),
        (sparse.coo_array((10**6, 10**4)), "cells .* the limit is 2,000,000,000"),
        (pd.DataFrame({"a": ["x" * 1_000_001, "y"]}), "'a' has a cell of 1,000,001 characters"),
        (np.empty((2, 0)), r"0 feature\(s\) \(shape=\(2, 0\)\) while a minimum of 1 is required."),
        (np.empty((0, 2)), r"0 sample\(s\)"),
        ("train.csv", "X must be a table"),
        (np.ones(2), "Reshape your data"),
        (np.ones((2, 2), complex), "Complex data not supported"),
        ([[1, 2], [3]], "Row 1 of X"),
    ],
)
def test_invalid_tables_are_rejected(X, message):
    with pytest.raises(ValueError, match=message):
        build_dataset(X, [0, 1], classify=True)


def test_findings_are_printed_and_serialized():
    findings = encode_table({"id": np.arange(ROW_COUNT), "town": ["Ayr", "Bath"] * 200}).findings
    assert str(findings).splitlines() == [
        "Task: binary",
        "Number: other",
        "Category: town",
        "Dropped (an id): id",
        "Note: The positive class is True.",
    ]
    assert findings.to_dict()["columns"][0] == {"name": "id", "kind": "dropped", "reason": "an id"}
    assert [note["code"] for note in findings.to_dict()["notes"]] == ["classes"]


AMOUNTS = (2000 + 500 * make_noise()).round(2)


@pytest.mark.parametrize(
    ("format_value", "expected"),
    [
        (lambda a: f"£{a:,.2f} {'DR' if a > 2000 else 'Cr'}", AMOUNTS * np.sign(2000 - AMOUNTS)),
        (lambda a: f"kr {a:.0f},-", AMOUNTS.round()),
    ],
)
def test_ledger_amounts_are_parsed(format_value, expected):
    numbers = encode_table({"amount": [format_value(amount) for amount in AMOUNTS]}).blocks[
        "numbers"
    ]
    np.testing.assert_allclose(numbers[:, 0], expected, rtol=1e-6)


def test_text_present_in_one_class_is_leakage():
    left = make_noise(3) > 0
    reasons = np.where(left, [f"left after bill number {row}" for row in range(ROW_COUNT)], "")
    with pytest.warns(LeakWarning, match="Possible target leakage in 'reason'"):
        assert infer_outcome({"reason": reasons}, left) == "text"


@pytest.mark.parametrize("format_value", [int, "C{}".format])
def test_group_leakage_is_reported(format_value):
    customers = np.random.default_rng(0).integers(130, size=ROW_COUNT)
    columns = {"Customer ID": [format_value(customer) for customer in customers]}
    alike = 2 * make_noise(4)[customers] + make_noise(5) > 0
    assert "share a value of 'Customer ID'" in str(encode_table(columns, alike).findings)
    assert "share a value" not in str(encode_table(columns, alike, groups=customers).findings)
    assert "share a value" not in str(encode_table(columns, np.sort(make_noise(5)) > 0).findings)
