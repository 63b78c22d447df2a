import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pipeseer.space.pipeline import PipelineSpec, StepSpec, UnionSpec
from pipeseer.space.syntax import ParseError, parse_pipeline

names = st.sampled_from(["a", "linear", "sk_pca", "größe", "d3m.x.Y"])
values = st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | st.text()
params = st.dictionaries(st.sampled_from(["C", "alpha", "base__depth"]), values)
steps = st.builds(lambda name, arguments: StepSpec(name).with_params(**arguments), names, params)


def generate_chains(nodes):
    return st.lists(nodes, max_size=3).map(tuple)


nodes = st.recursive(
    steps,
    lambda inner: (
        st.lists(generate_chains(inner), min_size=1, max_size=3).map(tuple).map(UnionSpec)
    ),
    max_leaves=6,
)


@settings(derandomize=True, database=None, deadline=None, max_examples=100)
@given(st.builds(PipelineSpec, generate_chains(nodes), steps))
def test_str_and_parse_pipeline_round_trip(pipeline):
    assert repr(parse_pipeline(str(pipeline))) == repr(pipeline)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "expected a learner, found the end"),
        ("[a, b]", "expected a learner"),
        ("[a, b linear", "expected ',' or ']'"),
        ("a(x=1, x=2)", "'x' is given twice"),
        ("a(x=rbf)", "a quoted string"),
        ("a(x='rbf)", "a quoted string"),
        ("a(x=<y>)", "found '<y>'"),
        ("[" * 1000, "nested more than 64 deep"),
    ],
)
def test_syntax_error_names_the_cause(text, message):
    with pytest.raises(ParseError, match=message):
        parse_pipeline(text)
