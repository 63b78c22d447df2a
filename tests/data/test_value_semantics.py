"""A value means the same in every notation, in training and at prediction, or is rejected."""

import datetime as dt
import decimal
import pickle
import warnings

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone

from pipeseer import AutoClassifier, AutoRegressor
from pipeseer.data.blocks import UNSEEN_CODE
from pipeseer.data.dataset import build_dataset
from pipeseer.data.findings import DriftWarning
from pipeseer.data.target import infer_task, match_target

pytestmark = pytest.mark.filterwarnings("error")
UNIFORM = np.random.default_rng(0).random(300)
NOISE = np.random.default_rng(1).normal(size=300)
TARGET = np.random.default_rng(2).normal(size=300)
FAST_PARAMETERS = {"time_budget": None, "max_evaluations": 1, "cv": 2, "random_state": 0}


def encode_column(values, column_type=None):
    X = values if isinstance(values, pl.DataFrame | pa.Table) else pd.DataFrame({"a": values})
    column_types = column_type and {"a": column_type}
    dataset = build_dataset(X, TARGET[: len(X)], classify=False, column_types=column_types)
    for blocks in (dataset.encoder.transform(X), clone(dataset.encoder).fit_transform(X)):
        for name, block in blocks.items():
            assert_array_equal(block, dataset.blocks[name])
    return dataset


def transform_column(training, values, block="numbers"):
    return encode_column(training).encoder.transform(pd.DataFrame({"a": values}))[block][:, 0]


def encode_target(y, classify=True, **options):
    return build_dataset(UNIFORM[: len(y), None], y, classify=classify, **options)


def format_all(template, values):
    return [template.format(value) for value in values]


def format_duration(seconds):
    hours, minutes = divmod(seconds // 60, 60)
    return f"{hours}:{minutes:02}:{seconds % 60:02}" if hours else f"{minutes}:{seconds % 60:02}"


def to_epoch_seconds(timestamps):
    return [pd.Timestamp(timestamp).timestamp() for timestamp in timestamps]


@pytest.mark.parametrize("convert", [list, pd.Categorical, pl.Series])
@pytest.mark.parametrize(
    "classes",
    [["Ca", "K", "Na"], ["Asia", "Europe", "NA"], ["missense", "null", "silent"], ["Europe", "NA"]],
)
def test_class_named_like_a_missing_value_is_kept(classes, convert):
    dataset = encode_target(convert(classes * 20))
    assert dataset.classes.tolist() == classes
    indices, is_labeled = match_target([classes[-1], None, "N/A"], dataset.classes, None)
    assert (indices[0], is_labeled.tolist()) == (len(classes) - 1, [True, False, False])


@pytest.mark.parametrize(
    "labels", [["yes", "no", "NA"] * 9, ["1", "2", "null"] * 9, ["cat", "dog"] * 20 + ["NA"]]
)
def test_missing_token_is_not_a_class(labels):
    assert encode_target(labels).classes.tolist() == sorted(labels[:2])


def test_ambiguous_missing_token_is_rejected_unless_declared():
    labels = ["cat", "cat", "dog", "dog", "NA"] * 9
    with pytest.raises(ValueError, match="target is 'NA' in 9 rows"):
        encode_target(labels)
    assert encode_target(pd.Categorical(labels)).classes.tolist() == ["NA", "cat", "dog"]


@pytest.mark.parametrize(
    ("labels", "classes"),
    [
        ([1, "1", "1", 2, "2.0", 3], [1, 2, 3]),
        (["Yes", "Yes", "yes ", "Y", True, "no", "no", "N"], [True, "no"]),
        (["Spam", "Spam", "SPAM", "ham", "ham", "Ham"], ["Spam", "ham"]),
        (["a", "A", "b", "B"], ["A", "B", "a", "b"]),
        (["AaBb", "aaBb", "aabb"], ["AaBb", "aaBb", "aabb"]),
        (["hid", "hId", "hud"], ["hId", "hid", "hud"]),
        (["M", "M", "m", "F", "F", "f"], ["F", "M"]),
        ([0, 1, -9999, None], [0, 1]),
        (["n", "t", "o"], ["n", "o", "t"]),
    ],
)
def test_equivalent_labels_are_one_class(labels, classes):
    assert encode_target(labels).classes.tolist() == classes


@pytest.mark.parametrize(
    ("classes", "labels"),
    [
        (["no", "yes"], [False, True]),
        (["no", "yes"], [0, 1]),
        ([False, True], ["N", "Yes"]),
        ([0, 1], ["0", "1.0"]),
        (["0", "1"], [0, 1]),
        (["ham", "spam"], ["HAM", " Spam"]),
    ],
)
def test_scored_labels_match_classes_in_any_notation(classes, labels):
    assert match_target(labels, np.array(classes), None)[0].tolist() == [0, 1]
    with pytest.raises(ValueError, match="did not occur in training: 'other'"):
        match_target(["other"], np.array(classes), None)


def test_score_counts_every_class():
    X = pd.DataFrame({"x": UNIFORM})
    y = np.array(["Ca", "K", "Na"])[np.digitize(UNIFORM + NOISE / 5, [0.33, 0.66])]
    model = AutoClassifier(metric="accuracy", **FAST_PARAMETERS).fit(X, y)
    expected = np.mean(model.predict(X) == y)
    assert model.score(X, y) == model.evaluate(X, np.char.upper(y))["accuracy"] == expected


def test_score_parses_the_target_as_in_training():
    X, rates = pd.DataFrame({"x": UNIFORM}), (20 + 40 * UNIFORM + 4 * NOISE).round(1)
    model = AutoRegressor(**FAST_PARAMETERS).fit(X, format_all("{}%", rates))
    expected = -np.sqrt(np.mean((model.predict(X) - rates)[9:] ** 2))
    for y in (rates, rates / 100):
        assert model.score(X, np.r_[[-9999] * 9, y[9:]]) == pytest.approx(expected)


DURATIONS = (2400 + 2400 * UNIFORM).astype(int)


@pytest.mark.parametrize(
    ("training", "values", "expected"),
    [
        (0.4 * UNIFORM, ["1.5%", "0.5%"], [0.015, 0.005]),
        (0.4 * UNIFORM, ["0.3%"], [0.003]),
        (40 * UNIFORM, ["12%"], [12]),
        (0.5 + 2 * UNIFORM, ["150%"], [1.5]),
        (format_all("{:.1f}%", 10 + 140 * UNIFORM), [0.5, 1.4], [50, 140]),
        (format_all("{:.1f}%", 80 * UNIFORM), [12, 0], [12, 0]),
        (format_all("{:.1f}%", 80 * UNIFORM), UNIFORM[:9], 100 * UNIFORM[:9]),
        (["12%", "80%", "45%", 0.3] * 9, ["0.3", "30%"], [30, 30]),
        ([0.12, 0.8, 0.45, "30%"] * 9, ["0.3", "30%"], [0.3, 0.3]),
        ([f"{1 + 8 * u:.3f}".replace(".", ",") for u in UNIFORM], [5.1], [5100]),
        (list(map(format_duration, DURATIONS)), ["45:00", "1:15:00"], [2700, 4500]),
        (list(map(format_duration, DURATIONS // 2)), ["25:00", "0:30:00"], [1500, 1800]),
        (list(map(format_duration, DURATIONS // 4)), ["15:00", "0:15:00"], [54000, 54000]),
        (list(map(format_duration, DURATIONS + 1200)), ["59:30"], [3570]),
        (pd.to_timedelta(DURATIONS, "s"), ["45:00"], [2700]),
        (["09:30", "23:15", "08:15:30"] * 9, ["10:00"], [36000]),
        ([True, False] * 9, ["yes", "N"], [1, 0]),
        (format_all("${:.2f}", 900 * UNIFORM), ["USD 5", "$1.2K", "7"], [5, 1200, 7]),
        ([f"{1 + 9 * u:.1f}{'KM'[i % 2]}" for i, u in enumerate(UNIFORM)], ["2.5M"], [2.5e6]),
        (
            [f"{90 * u:.1f}".replace(".", ".,"[i % 2]) for i, u in enumerate(UNIFORM)],
            ["2,5"],
            [2.5],
        ),
        (2000 * NOISE, [-9999], [np.nan]),
        (format_all("{:.1f}%", 100 * UNIFORM), [0.25, 0.75], [25, 75]),
        (pd.to_timedelta(DURATIONS * 99, "s").astype(str), ["2 days 01:00:00"], [176400]),
        (1500 * UNIFORM, [-200, 999], [np.nan, 999]),
        (900 * NOISE, [-200, -999], [-200, -999]),
    ],
)
def test_number_is_converted_to_the_training_scale(training, values, expected):
    assert_allclose(transform_column(training, values), expected, rtol=1e-6)


def test_outlier_is_kept_where_missing_value_codes_are_removed():
    with pytest.warns(DriftWarning, match="another scale"):
        numbers = transform_column(20 + NOISE, [-9999, -200, 999.9, 150])
    assert_allclose(numbers, [np.nan, np.nan, np.nan, 150])


@pytest.mark.parametrize(
    ("training", "values", "message"),
    [
        (["0%", "80%"], [0.5], "'a' .* could mean 0.5 or 50"),
        (["$5", "€7", "$9"], ["$5"], r"'a' mixes \$ and €"),
        (["USD 5", "CAD 7"], ["$5"], "'a' mixes CAD and USD"),
        (["$5", "$9"], ["7 €"], r"'a' mixes \$ and €"),
        (["1,200.5", "3.5"], ["2,5", "1,234"], "'a' .* '1,234' is ambiguous"),
        (format_all("{:.1f} kg", 90 * UNIFORM), ["12 lb"], "'a' .* had the unit 'kg'"),
        (UNIFORM, pd.date_range("2020", periods=9), "'a' had the type 'number'"),
    ],
)
def test_ambiguous_number_is_rejected(training, values, message):
    with pytest.raises(ValueError, match=message):
        transform_column(training, values)


def test_declared_number_column_is_used_as_is():
    assert encode_column(["$5", "€7"], "number").blocks["numbers"][:, 0].tolist() == [5, 7]
    assert encode_column([-999, -999, *UNIFORM[:9]], "number").blocks["numbers"][0, 0] == -999


def test_unparsable_value_raises_drift_warning():
    with pytest.warns(DriftWarning, match="'a'.*'twelve'"):
        assert_array_equal(transform_column([1.5, 2], ["twelve", "3"]), [np.nan, 3])


def test_censored_values_are_ordered_around_their_bound():
    training = ["<0.3", ">4", *format_all("{:.2f}", 4 * UNIFORM[:50])]
    with pytest.warns(DriftWarning, match="another scale"):
        numbers = transform_column(training, ["<0.3", "0.3", "4", ">4", "≥ 4", "90+"])
    assert_allclose(numbers, [0.3, 0.3, 4, 4, 4, 90], rtol=1e-6)
    assert numbers[0] < numbers[1] < numbers[2] < numbers[3]


@pytest.mark.parametrize("code", [-200, -999, -9999, -999.25, -999.9, 9999, 99999])
@pytest.mark.parametrize("base", [20, 1013.25])
def test_missing_value_code_equals_nan(code, base):
    values = np.where(UNIFORM < 0.1, np.nan, base + NOISE)
    coded = encode_column(np.nan_to_num(values, nan=code))
    assert_array_equal(coded.blocks["numbers"], encode_column(values).blocks["numbers"])
    assert "Missing-value codes" in str(coded.findings)


@pytest.mark.parametrize(
    ("y", "message", "declared_type", "expected"),
    [
        (np.where(UNIFORM < 0.7, -200, 20 + NOISE), "target is -200", "number", -200),
        (["5,123", "7,250", "1,004"], "'5,123', are ambiguous", "decimal comma", 5.123),
        (["<5", "7", "9"], "censored values such as '<5'", "number", 5),
        (["1.250 €", "7.999 €"], "'1.250 €', are ambiguous", "decimal comma", 1250),
        (["$5", "€7"], r"'target' mixes \$ and €", "number", 5),
    ],
)
def test_ambiguous_target_is_rejected_unless_declared(y, message, declared_type, expected):
    with pytest.raises(ValueError, match=message):
        encode_target(y, False)
    dataset = encode_target(y, False, column_types={"target": declared_type})
    assert dataset.y[0] == pytest.approx(expected)


@pytest.mark.parametrize(
    ("y", "expected"),
    [
        (["$5,123", "$7,250"], [5123, 7250]),
        (["5,123", "987"], [5123, 987]),
        (["59:30", "1:00:30"], [3570, 3630]),
        (["12%", "80%", 0.5], [12, 80, 50]),
        ([-9999, -9999, 1, 2, 3, 4, 5], [1, 2, 3, 4, 5]),
    ],
)
def test_numeric_target_notations(y, expected):
    assert encode_target(y, False).y.tolist() == expected


def test_target_follows_the_decimal_mark_of_the_features():
    X = pd.DataFrame({"a": ["1,5", "2,25"]})
    assert build_dataset(X, ["5,123", "7,250"], classify=False).y.tolist() == [5.123, 7.25]


def test_task_inference_merges_equivalent_labels():
    assert "binary" in infer_task(["yes", "Yes", "no", "NO"])[1]


@pytest.mark.parametrize(
    ("training", "values"),
    [
        (["yes", "yes", "no"], [True, False]),
        (["Y", "Y", "N"], [1, 0]),
        (["yes", "yes", "yes", "no", "no", "maybe"], ["TRUE", "f"]),
        (["yes", "yes", True, "No", "n"], ["Yes", False]),
        (["Pro", "Pro", "PRO", "Basic", "basic"], ["pro", "BASIC"]),
        (["Na", "Na", "K", None], ["Na", "K"]),
    ],
)
def test_category_is_matched_in_any_notation(training, values):
    codes = transform_column(training * 5, [*values, "other"], "categories")
    assert codes.tolist() == [2, 3, UNSEEN_CODE]
    assert len(encode_column(training * 5).encoder.categories_[0]) == 2 + ("maybe" in training)


@pytest.mark.parametrize(
    "convert",
    [
        np.array,
        lambda codes: list(map(str, codes)),
        lambda codes: pd.array([*codes, None], "Int64"),
        lambda codes: list(map(decimal.Decimal, codes)),
        lambda codes: pl.DataFrame({"a": pl.Series(codes, dtype=pl.Int128)}),
    ],
)
def test_long_codes_stay_distinct(convert):
    codes = [1234567890123456780 + index % 6 for index in range(60)]
    encoder = encode_column(convert(codes)).encoder
    for values in (codes[:7], list(map(str, codes[:7]))):
        assert encoder.transform({"a": values})["categories"][:, 0].tolist() == [*range(2, 8), 2]
    with pytest.raises(ValueError, match="'a' holds long integer codes as floats"):
        encoder.transform({"a": [float(codes[0])]})


def test_codes_that_float32_would_merge_are_categorical():
    codes = 400_000_000 + np.arange(300) % 6 + 10**9 * (np.arange(300) % 2)
    assert len(set(transform_column(codes, codes[:6], "categories")) - {UNSEEN_CODE}) == 6


def test_amounts_in_several_units_are_not_compared():
    def format_amounts(period):
        return [
            f"{9 * u:.3f} {'kg' if index % period else 'lb'}" for index, u in enumerate(UNIFORM)
        ]

    numbers = encode_column(format_amounts(25)).blocks["numbers"][:, 0]
    assert_array_equal(np.isnan(numbers), np.arange(300) % 25 == 0)
    assert "'a' seems to hold amounts in several units" in str(
        encode_column(format_amounts(2)).findings
    )


def test_unique_integer_measurement_is_kept():
    values = np.argsort(UNIFORM) + 300

    def get_dropped(values, y, classify=True):
        X = pd.DataFrame({"reading": values, "other": NOISE})
        return build_dataset(X, y, classify=classify).findings.names("dropped")

    assert get_dropped(values, values + 150 * NOISE > 450) == []
    assert get_dropped(values - 300, values + 150 * NOISE > 450) == []
    assert get_dropped(values, UNIFORM > 0.5) == ["reading"]
    with pytest.warns(UserWarning, match="leakage"):
        assert get_dropped(np.arange(300), 2.0 * np.arange(300), classify=False) == []
    with pytest.raises(ValueError, match="'reading' holds unique integers"):
        get_dropped(values, values > 450)


TIMESTAMPS = pd.date_range("2019-01-01 01:02:03", periods=40, freq="293h")


@pytest.mark.parametrize(
    "date_format",
    [
        *("%d%b%Y %H:%M:%S", "%d%b%Y:%H:%M:%S", "%d%b%y:%H:%M:%S", "%Y%m%dT%H%M%S"),
        *("%Y%m%dT%H%M%SZ", "%Y%m%d%H%M%S", "%Y-%m-%d-%H:%M:%S", "%Y-%m-%d-%H.%M.%S"),
        *("%a %b %d %H:%M:%S %Y", "%a %b %d %H:%M:%S +0000 %Y", "%d/%b/%Y:%H:%M:%S +0000"),
        "%Y-%m-%d %H:%M:%S,%f",
    ],
)
def test_timestamp_formats(date_format):
    texts = TIMESTAMPS.strftime(date_format)
    assert transform_column(texts, texts, "dates").tolist() == to_epoch_seconds(TIMESTAMPS)
    assert transform_column(TIMESTAMPS, texts[:2], "dates").tolist() == to_epoch_seconds(
        TIMESTAMPS[:2]
    )


@pytest.mark.parametrize(
    "value",
    ["01apr2021", "01APR21", "APR21", "APR2021", "2021m4", "2021q2", "2021-W13-4", 20210401],
)
def test_date_formats(value):
    assert transform_column(TIMESTAMPS, [value], "dates").tolist() == to_epoch_seconds(["2021-04"])


def test_basic_iso_integers_are_dates():
    integers = TIMESTAMPS.strftime("%Y%m%d").astype(int)
    assert encode_column(integers).blocks["dates"][:, 0].tolist() == to_epoch_seconds(
        TIMESTAMPS.date
    )


BIRTHS = pd.date_range("1940-01-01", "2004-12-31", freq="97D")


@pytest.mark.parametrize("training_format", ["%d/%m/%y", "%d/%m/%Y", "%d-%b-%y"])
def test_two_digit_years_follow_the_training_range(training_format):
    training = BIRTHS.strftime(training_format)
    assert encode_column(training).blocks["dates"][:, 0].tolist() == to_epoch_seconds(BIRTHS)
    actual = transform_column(training, ["23/07/1955", "23/07/55", "23/07/38", "23/07/07"], "dates")
    assert actual.tolist() == to_epoch_seconds(f"{y}-07-23" for y in (1955, 1955, 1938, 2007))


def test_four_digit_year_follows_an_undetermined_century():
    training = pd.date_range("1920", "1935", freq="97D").strftime("%d/%m/%y")
    actual = transform_column(training, ["23/07/25", "23/07/1925"], "dates")
    assert actual[0] == actual[1]


@pytest.mark.parametrize(
    ("training", "expected"),
    [
        (TIMESTAMPS.tz_localize("Asia/Tokyo"), "2022-06-01 11:00"),
        (TIMESTAMPS.strftime("%F %T+09:00"), "2022-06-01 11:00"),
        (TIMESTAMPS.strftime("%F %T EST"), "2022-06-02 01:00"),
    ],
)
def test_naive_time_is_in_the_training_time_zone(training, expected):
    for values in (["2022-06-01 20:00"], pd.to_datetime(["2022-06-01 20:00"]), [expected + "Z"]):
        assert transform_column(training, values, "dates").tolist() == to_epoch_seconds([expected])


@pytest.mark.parametrize(
    ("training", "values"),
    [
        (TIMESTAMPS, TIMESTAMPS.tz_localize("Asia/Tokyo")),
        (TIMESTAMPS.astype(str), ["2022-06-01T20:00+09:00"]),
        (["2022-01-01 10:00 EST", "2022-06-01 10:00 EDT"], ["2022-06-01 20:00"]),
    ],
)
def test_undetermined_time_zone_is_rejected(training, values):
    with pytest.raises(ValueError, match=r"'a' .* time zone"):
        transform_column(training, values, "dates")


WORDS = ["".join(["level", "ab"[index % 2]]) for index in range(20)]


@pytest.mark.parametrize(
    ("array", "equivalent"),
    [
        (pl.Series(WORDS, dtype=pl.Object), WORDS),
        (pl.Series([1, 5, None], dtype=pl.Int128), [1, 5, None]),
        (pl.Series([dt.time(9), dt.time(10, 30)]), [32400, 37800]),
        (pl.concat([pl.Series(WORDS, dtype=pl.Categorical)] * 2, rechunk=False), WORDS * 2),
        (pa.array([*WORDS, None], pa.string_view()), [*WORDS, None]),
        (pa.array([word.encode() for word in WORDS], pa.binary_view()), WORDS),
        (pa.array([[1], [2]] * 5, pa.list_view(pa.int8())), ["[1]", "[2]"] * 5),
        (pa.compute.run_end_encode(pa.array(WORDS)), WORDS),
        (pa.array([10**9 + 1, None, 5], pa.time64("ns")), [1, None, 5e-9]),
        (pa.array([10**9 + 1, None, 5], pa.duration("ns")), [1, None, 5e-9]),
        (pa.array([10**18 + 1, None, 0], pa.timestamp("ns")), pd.to_datetime([10**18, None, 0])),
    ],
)
def test_polars_and_arrow_types_are_read_by_value(array, equivalent):
    if isinstance(array, pl.Series):
        inputs = [pl.DataFrame({"a": array})]
    else:
        inputs = [pa.table({"a": array}), pd.arrays.ArrowExtensionArray(array)]
    for values in inputs:
        actual = encode_column(values).blocks
        for name, block in encode_column(equivalent).blocks.items():
            assert_array_equal(actual[name], block)


def test_findings_and_encoder_hold_no_rare_free_text():
    X = pd.DataFrame(
        {
            "amount": ["SECRET1 on leave", *["pending"] * 5, *format_all("{:.3f}", UNIFORM[6:])],
            "price": [f"{1 + 8 * u:.3f}".replace(".", ",") for u in UNIFORM],
            "reason": ["called about SECRET2 again today", *["late", "lost", "other"] * 100][:300],
        }
    )
    dataset = build_dataset(X, NOISE, classify=False)
    assert "(6 of 300 rows): pending." in str(dataset.findings)
    assert b"SECRET" not in pickle.dumps((dataset.encoder, dataset.findings))
    assert not any(price in str(dataset.findings) for price in X["price"])
    assert dataset.encoder.frequent_category_counts_ == [3]
    assert_array_equal(dataset.encoder.transform(X)["categories"], dataset.blocks["categories"])


@pytest.mark.parametrize(
    ("labels", "expected_count"),
    [("T F N", 3), ("Y N T", 3), ("0 1 N", 3), ("yes no Y", 2), ("Y N T F", 2), ("Y N true", 2)],
)
def test_letter_from_another_boolean_notation_is_a_distinct_label(labels, expected_count):
    values = np.resize(labels.split(), 120)
    assert len(encode_target(values).classes) == expected_count
    assert len(np.unique(encode_column(values).blocks["categories"])) == expected_count


def test_later_time_is_not_a_missing_value_code():
    X = pd.DataFrame({"week": np.arange(300) % 20, "age": np.arange(300) % 19})
    encoder = build_dataset(X, TARGET, classify=False, time_column="week").encoder
    with warnings.catch_warnings(action="ignore", category=DriftWarning):
        numbers = encoder.transform(pd.DataFrame({"week": [99], "age": [99]}))["numbers"]
    assert_array_equal(numbers, [[99, np.nan]])
