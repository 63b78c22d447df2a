import numpy as np
import pandas as pd
import pytest

from pipeseer.cli.fit import resolve_task
from pipeseer.cli.labelled import infer_positive_label, map_to_classes, read_labelled_data


def build_strings(*values):
    return pd.Series(values, dtype="string")


@pytest.mark.parametrize(
    ("cells", "classify", "target"),
    [
        (["yes", " no ", "n/a"], True, ["yes", "no", None]),
        (["0", "1", "", "1.0"], True, [0, 1, None, 1]),
        (["1.0", "0.0", "1"], True, ["1.0", "0.0", "1.0"]),
        (["01", "02", "01"], True, ["01", "02", "01"]),
        (["TRUE", "FALSE", "true"], True, ["TRUE", "FALSE", "TRUE"]),
        (["1.5", "2", "", "7.25"], False, [1.5, 2, None, 7.25]),
        (["1.200,50 €", "3,25 €", "7 €"], False, ["1.200,50 €", "3,25 €", "7 €"]),
        (
            ["Ca", "K", "Na", "NA"] + ["Ca", "K", "Na"] * 9,
            True,
            ["Ca", "K", "Na", None] + ["Ca", "K", "Na"] * 9,
        ),
    ],
)
def test_target_is_parsed_as_labels_or_numbers(cells, classify, target, tmp_path):
    (tmp_path / "a.csv").write_text("x;y\n" + "".join(f"1;{cell}\n" for cell in cells))
    rows = read_labelled_data(tmp_path / "a.csv", "Y")
    assert resolve_task(rows, None)[0] == classify
    actual = [None if pd.isna(value) else value for value in rows.y.tolist()]
    assert (actual, rows.y.name) == (target, "y")
    assert not classify or list(map(type, actual)) == list(map(type, target))


def test_weight_and_group_columns_are_not_features(tmp_path):
    (tmp_path / "a.csv").write_text("x;w;g;y\n1;0,5;1.10;a\n2;2;1.1;b\n")
    rows = read_labelled_data(tmp_path / "a.csv", "y", weight="w", group="g")
    assert list(rows.X) == ["x"]
    assert (rows.sample_weight.tolist(), rows.groups.tolist()) == ([0.5, 2], ["1.10", "1.1"])


@pytest.mark.parametrize(
    ("column", "classes", "expected"),
    [
        (build_strings("1", "2"), ["1", "2", "other"], ["1", "2"]),
        (build_strings("1.0", "0.00"), [0, 1], [1, 0]),
        (build_strings("TRUE", "false"), [False, True], [True, False]),
        (build_strings("0.50", "new"), [0.5, 1.5], [0.5, "new"]),
        (pd.Series([1.0, 0.0]), ["0.0", "1.0"], ["1.0", "0.0"]),
    ],
)
def test_labels_are_mapped_to_model_classes(column, classes, expected):
    assert list(map(repr, map_to_classes(column, np.array(classes)).tolist())) == list(
        map(repr, expected)
    )


def test_positive_label_ignores_sort_order():
    assert infer_positive_label(build_strings("-1", "+1", None)) == "+1"
    assert infer_positive_label(build_strings("no", "Yes")) == "Yes"
    assert infer_positive_label(build_strings("no", "yes")) is None
