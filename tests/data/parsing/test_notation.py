"""Numbers and dates stored as text, in training and at prediction."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from pipeseer.data.dataset import build_dataset
from pipeseer.data.findings import DriftWarning

pytestmark = pytest.mark.filterwarnings("error")
DAYS = pd.date_range("2020-01-01", periods=300, freq="3D")


def make_frame(values, hint=None, **others):
    X = pd.DataFrame({"a": values, **others})
    if hint:
        X.attrs["decimal"] = hint
    return X


def encode_table(values, hint=None, column_type=None, **others):
    y = np.random.default_rng(0).normal(size=len(values))
    return build_dataset(
        make_frame(values, hint, **others),
        y,
        classify=False,
        column_types=column_type and {"a": column_type},
    )


def transform_values(dataset, values, hint=None, block="numbers"):
    return dataset.encoder.transform(make_frame(values, hint))[block][:, 0]


def to_epoch_seconds(timestamps):
    return [pd.Timestamp(timestamp).timestamp() for timestamp in timestamps]


@pytest.mark.parametrize("row_count", [12, 500])
@pytest.mark.parametrize(
    "format_value",
    [
        "{}".format,
        " ${:,.2f} ".format,
        "{}%".format,
        "{} kg".format,
        lambda value: f"{value:,.2f} €".translate(str.maketrans(".,", ",.")),
        lambda value: f"({-value:,.2f})" if value < 0 else f"{value:,.2f}",
    ],
)
def test_formatted_numbers_equal_plain_numbers(format_value, row_count):
    values = np.random.default_rng(1).normal(0, 3000, row_count).round(2)
    texts = [format_value(value) for value in values]
    expected_dataset, formatted = encode_table([*values, np.nan]), encode_table([*texts, "N/A"])
    assert_array_equal(formatted.blocks["numbers"], expected_dataset.blocks["numbers"])
    assert formatted.findings == expected_dataset.findings
    assert_array_equal(
        transform_values(formatted, texts[:1]), expected_dataset.blocks["numbers"][0]
    )


def test_ambiguous_decimal_mark_follows_other_columns_then_hint():
    values = ["1,234", "2,500", "7,125"]
    assert encode_table(values).blocks["numbers"][0, 0] == 1234
    assert "1,234 would be 1234" in str(encode_table(values).findings)
    assert encode_table(values, ",").blocks["numbers"][0, 0] == np.float32(1.234)
    assert encode_table(values, ".", b=["1,5", "2", "3"]).blocks["numbers"][0, 0] == np.float32(
        1.234
    )
    assert encode_table(values, column_type="decimal comma").blocks["numbers"][0, 0] == np.float32(
        1.234
    )
    assert encode_table(["1,234", "2.5", "3"], ",").blocks["numbers"][0, 0] == 1234


def test_transform_uses_training_decimal_mark():
    assert_allclose(
        transform_values(encode_table(["1.200,5", "3,5"]), ["1.234", "1,234"], "."), [1234, 1.234]
    )
    assert_allclose(
        transform_values(encode_table(["1,200.5", "3.5"]), ["1.234", "1,234"], ","), [1.234, 1234]
    )
    assert_allclose(transform_values(encode_table([1.5, 4000.25], "."), ["1.234"], ","), [1.234])


def test_numeric_column_accepts_either_decimal_mark():
    assert_allclose(
        transform_values(encode_table([0.5, 9.25], "."), ["1,234", "2,5"], ","), [1.234, 2.5]
    )
    assert_allclose(transform_values(encode_table([500, 9000], "."), ["1,234"]), [1234])


def test_few_words_among_numbers_are_missing_values():
    dataset = encode_table([*map(str, np.linspace(0, 1, 60)), "pending", "-"])
    assert np.isnan(dataset.blocks["numbers"][:, 0]).sum() == 2
    assert "(1 of 62 rows)." in str(dataset.findings)
    assert np.isnan(transform_values(dataset, ["pending"])[0])


@pytest.mark.parametrize(
    "values",
    [
        ["1", "2", "3", "4+"] * 10,
        ["00501", "02134", "90210"] * 10,
        ["1.2.3", "1.2.10", "2.0.1"] * 10,
        ["10-20", "20-30", "30-40"] * 10,
        [*map(str, range(100, 200))] * 30 + [f"V{n}" for n in range(8)] * 5,
    ],
)
def test_codes_are_categorical(values):
    assert encode_table(values).encoder.categories_[0] == sorted(set(values))


def test_floats_among_decimal_commas_keep_their_value():
    assert_allclose(
        encode_table([1.234, "2,5", "3,75"]).blocks["numbers"][:, 0], [1.234, 2.5, 3.75]
    )


@pytest.mark.parametrize(
    "date_format",
    [
        *("%Y-%m-%d", "%Y/%m/%d", "%d/%m/%Y", "%m/%d/%Y", "%d.%m.%Y", "%m/%d/%y", "%d-%m-%y"),
        *("%d-%b-%y", "%B %d, %Y", "%d %b %Y", "%A, %d %B %Y", "%Y年%m月%d日", "%d/%m/%Y %H:%M"),
        *("%m/%d/%Y %I:%M:%S %p", "%Y-%m-%dT%H:%M:%S.%fZ", "%a, %d %b %Y %H:%M:%S GMT"),
    ],
)
def test_formatted_dates_equal_timestamps(date_format):
    expected_dataset, formatted = (
        encode_table([*DAYS, None]),
        encode_table([*DAYS.strftime(date_format), "n/a"]),
    )
    assert_array_equal(formatted.blocks["dates"][:-1, 0], to_epoch_seconds(DAYS))
    assert formatted.findings == expected_dataset.findings
    assert transform_values(
        formatted, [DAYS[1].strftime(date_format)], block="dates"
    ) == to_epoch_seconds(DAYS[1:2])


def test_one_column_may_mix_date_formats():
    texts = ["25/3/2021", "1/2/2021 9:30", "2021-02-03T00:00Z", "Sept 3rd, 2021"]
    expected = ["2021-03-25", "2021-02-01 09:30", "2021-02-03", "2021-09-03"]
    assert_array_equal(encode_table(texts).blocks["dates"][:, 0], to_epoch_seconds(expected))


@pytest.mark.parametrize(
    ("values", "message"),
    [
        (["03/04/2021", "05/06/2021"], "column 'a' are ambiguous.*'%d/%m/%Y'"),
        (["2021-01-01", "2021-01-02", "03/04/2021"], "column 'a' are ambiguous"),
        (["25/04/2021", "04/25/2021"], "'a' has dates with the day first"),
        (list(DAYS.strftime("%y/%m/%d")), "the year could be first or last"),
    ],
)
def test_ambiguous_dates_are_rejected(values, message):
    with pytest.raises(ValueError, match=message):
        encode_table(values)


def test_one_day_above_twelve_determines_the_order():
    texts = [f"{day}/{month}/2021" for day in range(1, 13) for month in range(1, 13)]
    texts.insert(77, "1/13/2021")
    assert encode_table(texts).blocks["dates"][1, 0] == to_epoch_seconds(["2021-01-02"])[0]


def test_declared_date_format_is_used():
    assert encode_table(["03/04/2021", "05/06/2021"], column_type="%d/%m/%Y").blocks["dates"][
        0
    ] == to_epoch_seconds(["2021-04-03"])
    assert encode_table([20210403, 20210605], column_type="%Y%m%d").blocks["dates"][
        0
    ] == to_epoch_seconds(["2021-04-03"])
    with pytest.raises(ValueError, match="none of its values, such as 'red'"):
        encode_table(["red", "blue"], column_type="date")


def test_transform_uses_training_day_order():
    dataset = encode_table(DAYS.strftime("%d/%m/%Y"))
    assert_array_equal(
        transform_values(dataset, ["03/04/2021", "2021-04-03"], block="dates"),
        to_epoch_seconds(["2021-04-03"] * 2),
    )
    for impossible in ("12/25/2021", "30/02/2021", "441970"):
        with pytest.warns(DriftWarning, match=impossible):
            assert np.isnan(transform_values(dataset, [impossible], block="dates")[0])


def test_strings_after_timestamps_must_be_unambiguous():
    dataset = encode_table(DAYS)
    assert transform_values(dataset, ["25/04/2021"], block="dates") == to_epoch_seconds(
        ["2021-04-25"]
    )
    with pytest.raises(ValueError, match="column 'a' are ambiguous"):
        transform_values(dataset, ["03/04/2021"], block="dates")
