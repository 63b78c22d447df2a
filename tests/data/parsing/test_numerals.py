import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pipeseer.data.columns import StringColumn
from pipeseer.data.parsing.numerals import parse_number, parse_numbers, parse_plain_numbers


@pytest.mark.parametrize(
    ("text", "decimal", "expected"),
    [
        ("1,234.5", ".", 1234.5),
        ("1.234,5", ",", 1234.5),
        ("1\u202f234,5 €", ",", 1234.5),
        ("1’234.50", ".", 1234.5),
        ("12,34,567", ".", 1234567),
        ("-$1,200", ".", -1200),
        ("$-5", ".", -5),
        ("($1,200.50)", ".", -1200.5),
        ("$ (3.00)", ".", -3),
        ("(12%)", ".", -12),
        ("12,5-", ",", -12.5),
        ("−3", ".", -3),
        ("12.5 %", ".", 12.5),
        ("R$ 1.000,00", ",", 1000),
        ("USD 7", ".", 7),
        ("1,5E-03", ",", 0.0015),
        (".5", ".", 0.5),
        ("￥１，２３４．５", ".", 1234.5),
        ("TRUE", ".", 1),
        ("-inf", ",", -np.inf),
        ("1:30", ".", 5400),
        ("12:00:01 AM", ".", 1),
        ("1:00 pm", ".", 46800),
    ],
)
def test_number_notations(text, decimal, expected):
    assert parse_number(text, decimal) == expected


@pytest.mark.parametrize(
    "text",
    ["", "$", "1,5", "0,123", "1.2.3", "10-20", "--5", "(5", "1_000", "0x1F", "10²", "5 apples"],
)
def test_non_numbers_parse_as_nan(text):
    assert np.isnan(parse_number(text, "."))


@settings(derandomize=True, deadline=None, database=None)
@given(st.lists(st.text("0123456789.,' -+e$%€(", max_size=9), min_size=1), st.sampled_from(".,"))
def test_vectorized_parser_agrees_with_scalar_parser(texts, decimal):
    texts = [*texts, "1"]
    batch = parse_plain_numbers(pa.array(texts), decimal)
    single = np.array([parse_number(text, decimal) for text in texts])
    read = ~np.isnan(batch)
    assert read[-1]
    np.testing.assert_array_equal(batch[read], single[read])


@settings(derandomize=True, deadline=None, database=None)
@given(st.integers(-(10**12), 10**12), st.sampled_from([".,", ",.", ", ", ".'"]))
def test_formatted_amounts_round_trip(cents, marks):
    text = f"{cents / 100:,.2f}".translate(str.maketrans(".,", marks))
    assert parse_number(text, marks[0]) == cents / 100
    assert parse_plain_numbers(pa.array([text]), marks[0])[0] == cents / 100


@pytest.mark.parametrize("decimal", [".", ","])
def test_affix_groups_agree_with_scalar_parser(decimal):
    templates = ["USD {}", "({} €)", "-${}", "{} DR", "<{}%", "${}K", " {} ", "{}-", "x{}", "-{}"]
    amounts = np.random.default_rng(0).normal(0, 900, 3000)
    marks = str.maketrans(".,", decimal + {".": ",", ",": "."}[decimal])
    texts = [templates[i % 10].format(f"{a:,.2f}".translate(marks)) for i, a in enumerate(amounts)]
    parsed = parse_numbers(StringColumn(np.arange(3000), pa.array(texts)), decimal)
    np.testing.assert_allclose(parsed.values, [parse_number(t, decimal) for t in texts], rtol=1e-6)
    assert set(parsed.markers) == {"", "USD", "€", "$", "%"}
