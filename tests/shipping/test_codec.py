"""Seeded properties: any plain value, and any small model, is the same after a round trip."""

import datetime as dt

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

import pipeseer
from pipeseer.saving.codec import SKOPS_NAME, Decoder, encode_parts, strip_training_statistics
from pipeseer.space.primitives.lightgbm import LightGBM

ZONES = st.sampled_from([None, "UTC", "America/New_York", dt.timezone(dt.timedelta(hours=5.5))])
SECONDS = st.integers(-(10**9), 2 * 10**9)
TIMESTAMPS = st.builds(lambda seconds, tz: pd.Timestamp(seconds, unit="s", tz=tz), SECONDS, ZONES)
DTYPES = arrays.scalar_dtypes() | arrays.unicode_string_dtypes() | arrays.byte_string_dtypes()
KEYS = st.one_of(
    st.none(),
    st.booleans(),
    st.integers(),
    st.floats(allow_nan=False),
    st.text(st.characters()),
    st.text(st.characters(), min_size=1).map(lambda text: text * 1001),
    st.binary(),
    st.dates(),
    (st.times() | st.datetimes()).map(lambda value: value.replace(fold=0)),
    st.timedeltas(),
    st.decimals(allow_nan=False),
    st.fractions(),
    st.uuids(),
    TIMESTAMPS,
    TIMESTAMPS.map(pd.Timestamp.to_pydatetime),
    SECONDS.map(lambda seconds: pd.Timedelta(seconds=seconds)),
    st.integers(0, 600).map(lambda months: pd.Period("1990-01") + months),
)
ARRAYS = arrays.arrays(DTYPES, arrays.array_shapes(min_dims=0, min_side=0, max_side=3))
VALUES = st.recursive(
    KEYS | st.floats() | ARRAYS | ARRAYS.map(np.transpose) | DTYPES.flatmap(arrays.from_dtype),
    lambda inner: (
        st.lists(inner, max_size=3)
        | st.tuples(inner, inner)
        | st.dictionaries(KEYS, inner, max_size=3)
        | st.lists(inner, max_size=3).map(lambda items: np.fromiter(items, object))
    ),
    max_leaves=6,
)


def describe_value(value):
    if isinstance(value, np.ndarray):
        cells = describe_value(list(value.flat)) if value.dtype == object else value.tobytes()
        return "array", value.dtype, value.shape, cells
    if isinstance(value, dict):
        return dict, describe_value(list(value.items()))
    if isinstance(value, list | tuple):
        return type(value), [describe_value(item) for item in value]
    return type(value), repr(value)


@settings(max_examples=200, derandomize=True, deadline=None, database=None)
@given(VALUES)
def test_plain_values_round_trip(value):
    parts = encode_parts(value, "directory", {})
    assert f"directory/{SKOPS_NAME}" not in parts
    assert describe_value(Decoder({}).decode_parts(parts, "directory", [])) == describe_value(value)


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("seed", range(6))
def test_random_models_round_trip_twice(seed, create_table, fit_model, predict_outputs, tmp_path):
    rng = np.random.default_rng(seed)
    X, y = create_table(
        ["binary", "multiclass", "regression"][seed % 3], rng.integers(12, 90), seed
    )
    X = X[rng.permutation(X.columns)[: rng.integers(1, 8)]]
    X = X.to_numpy() if rng.random() < 0.3 else X
    weights = {"sample_weight": rng.random(len(y))} if rng.random() < 0.5 else {}
    options = {"search": "random", "include": ["lightgbm", "forest", "linear", "kernel_ridge"]}
    model = fit_model(X, y, fit=weights, max_evaluations=3, random_state=seed, **options)
    model.save(tmp_path / "first.seer")
    pipeseer.load(tmp_path / "first.seer").save(tmp_path / "second.seer")
    loaded = pipeseer.load(tmp_path / "second.seer")
    np.testing.assert_array_equal(predict_outputs(loaded, X), predict_outputs(model, X))
    pd.testing.assert_frame_equal(loaded.leaderboard_, model.leaderboard_)


def test_stripped_trees_keep_the_lines_that_prediction_needs():
    X = np.random.default_rng(0).normal(size=(200, 3))
    lines = strip_training_statistics(LightGBM(steps=1).fit(X, X[:, 0]).get_model_text()).split(
        "\n"
    )
    keys = {line.partition("=")[0] for line in lines}
    assert {"threshold", "decision_type", "leaf_value"} <= keys
    assert not {"split_gain", "leaf_count", "internal_value"} & keys
