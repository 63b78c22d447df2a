import pytest

from pipeseer.provenance.records import Profile
from pipeseer.space.grammar.grammar import Grammar
from pipeseer.training.pool import pool_on, read_pool, sample_pipelines

STATISTICS = {"numbers": 5, "categories": 0, "dates": 0, "texts": 0, "repeating": 0, "rows": 100}
PROFILE = Profile("binary", STATISTICS)


def write_and_read_pool(tmp_path, text):
    (tmp_path / "pool.txt").write_bytes(text.encode("utf-8-sig"))
    return read_pool(tmp_path / "pool.txt")


def test_pipelines_that_specialize_equally_are_deduplicated(tmp_path):
    lines = [
        "# Trees.",
        "[numbers, categories one_hot] lightgbm ",
        "[numbers, categories target_encode] lightgbm",
        "",
        "categories one_hot linear",
        "numbers log_target linear",
        "sk_imputer sk_lasso",
    ]
    pool = write_and_read_pool(tmp_path, "\r\n".join(lines))
    assert len(pool) == 5
    assert list(map(str, pool_on(pool, PROFILE))) == ["numbers lightgbm"]
    wide = Profile("binary", STATISTICS | {"numbers": 5000})
    assert list(map(str, pool_on(pool, wide))) == ["numbers screen(max_features=300) lightgbm"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("linear\nnumbers lightgmb", "line 2: there is no primitive 'lightgmb'"),
        ("lightgbm(leafs=3)", "line 1: .*'leafs'"),
        ("numbers impute", "line 1: a pipeline must end with a learner"),
        ("[numbers linear", "line 1"),
        ("# linear", "contains no pipeline"),
    ],
)
def test_invalid_pool_is_rejected(tmp_path, text, message):
    with pytest.raises(ValueError, match=message):
        write_and_read_pool(tmp_path, text)


def test_alphad3m_pool_is_derivable_from_its_grammar():
    pool = read_pool("alphad3m")
    assert len(pool_on(pool, PROFILE)) == 13 * 16
    assert len(pool_on(pool, Profile("regression", STATISTICS))) == 13 * 22
    assert all(Grammar.alphad3m().derive(pipeline) for pipeline in pool)


def test_core_pool_starts_with_a_linear_pipeline():
    assert read_pool("core")[0].learner.name == "linear"


def test_larger_sample_extends_a_smaller_one():
    grammar = Grammar.default().for_table("binary", ["numbers"])
    larger = sample_pipelines(grammar, PROFILE, 12, seed=1)
    assert len(set(larger)) == 12
    assert sample_pipelines(grammar, PROFILE, 5, seed=1) == larger[:5]
    assert sample_pipelines(grammar, PROFILE, 5, seed=2) != larger[:5]
