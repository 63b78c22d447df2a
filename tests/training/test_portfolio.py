import numpy as np
import pytest
from click.testing import CliRunner

from pipeseer.cli import main
from pipeseer.provenance.records import Profile
from pipeseer.provenance.store import Store
from pipeseer.search.portfolio import select_portfolio_lines
from pipeseer.space.registry import PRIMITIVE_VERSIONS
from pipeseer.space.syntax import parse_pipeline
from pipeseer.training.portfolio import (
    LOG_RATIO_BOUNDS,
    PoolRuns,
    build_order,
    select_variant,
    validate_variants,
)

LINES = [
    "numbers impute forest",
    "numbers lightgbm(learning_rate=0.1)",
    "numbers lightgbm(learning_rate=0.05)",
    "numbers squash impute mlp",
    "numbers standardize impute linear",
]
POOL = [parse_pipeline(line) for line in LINES]
FOREST, FAST, SLOW, MLP, LINEAR = range(5)


def create_profile(rows):
    statistics = {"numbers": 5, "categories": 0, "dates": 0, "texts": 0}
    return Profile("regression", statistics | {"rows": rows, "test_rows": 5, "constant_loss": 0})


@pytest.fixture
def store(tmp_path):
    with Store(tmp_path / "runs.db") as store:
        yield store


@pytest.fixture
def add_dataset(store, create_result):
    def add_dataset(family, errors, seconds, rows=100):
        """The errors are collinear, so the best ensemble is the best single pipeline."""
        table = store.add_table(create_profile(rows), f"table {len(store.tables())}", family)
        for pipeline, error, cost in zip(POOL, errors, seconds, strict=False):
            store.add(table, create_result(pipeline, [error], seconds=cost), PRIMITIVE_VERSIONS)

    return add_dataset


def test_order_starts_with_linear_then_ranks_by_gain_per_cost(store, add_dataset):
    add_dataset("a", [1.0, 1.1, 1.09, 1.35, 1.3], [9, 0.5, 1, 0.01, 0.3])
    assert build_order(PoolRuns.from_store(store, POOL), POOL) == [LINEAR, FAST, FOREST]


def test_pipelines_that_exceed_the_budgets_come_last(store, add_dataset):
    add_dataset("a", [1.0, 1.1, 1.1, 1.35, 1.3], [40, 0.5, 1, 0.01, 0.3])
    runs = PoolRuns.from_store(store, POOL)
    assert build_order(runs, POOL, budget_factors=[1]) == [LINEAR, FAST]
    assert build_order(runs, POOL) == [LINEAR, FAST, FOREST]


def test_order_is_scored_by_the_prefix_within_each_budget(store, add_dataset):
    add_dataset("a", [1.0, 1.1, 1.1, 1.35, 1.3], [6, 1, 1, 1, 1.5])
    ratios = PoolRuns.from_store(store, POOL).evaluate_order([LINEAR, FAST, FOREST])
    assert ratios[0] == pytest.approx([LOG_RATIO_BOUNDS[1], *np.log([1.3, 1.1, 1.1, 1.1, 1])])


def test_families_have_equal_weight(store, add_dataset):
    for family, errors in [("a", [1, 1.2, 2, 2, 1.2])] * 5 + [
        (f, [1.2, 1, 2, 2, 1.2]) for f in "bc"
    ]:
        add_dataset(family, errors, [1] * 5)
    assert build_order(PoolRuns.from_store(store, POOL), POOL)[1] == FAST


def test_dataset_with_missing_runs_is_excluded(store, add_dataset):
    add_dataset("a", [1, 1], [1, 1])
    with pytest.raises(ValueError, match=r"no table in .* has all the pool's runs"):
        PoolRuns.from_store(store, POOL)
    add_dataset("b", [1] * 5, [1] * 5)
    assert list(PoolRuns.from_store(store, POOL).families) == ["b"]


def test_validation_holds_out_whole_families(store, add_dataset):
    add_dataset("a", [1.0, 1.3, 1.3, 1.3, 1.3], [0.1] * 5)
    add_dataset("b", [1.3, 1.3, 1.3, 1.0, 1.3], [0.1] * 5)
    log_ratios = validate_variants(PoolRuns.from_store(store, POOL), POOL)
    np.testing.assert_allclose(log_ratios["one order"], np.log(1.3), 1e-5)
    assert select_variant(log_ratios) == "one order"


def test_tags_get_separate_orders_when_that_lowers_the_loss(store, add_dataset, tmp_path):
    for family in range(13):
        add_dataset(f"small {family}", [1.2, 1.2, 1.2, 1.0, 1.2], [2, 2, 2, 2, 0.1])
        add_dataset(f"large {family}", [1.0, 1.2, 1.2, 1.2, 1.2], [2, 2, 2, 2, 0.1], rows=5000)
    pool, output = tmp_path / "pool.txt", tmp_path / "order.txt"
    pool.write_text("\n".join(LINES))
    result = CliRunner().invoke(main, ["portfolio", str(store.path), "--pool", pool, "-o", output])
    assert result.exit_code == 0, result.output
    assert result.stdout.endswith("order.txt: by size\n")
    assert "\nrandom order " in result.stdout
    assert select_portfolio_lines(output.read_text(), create_profile(100))[:2] == [
        LINES[LINEAR],
        LINES[MLP],
    ]
    large = select_portfolio_lines(output.read_text(), create_profile(9000))
    assert large[:2] == [LINES[LINEAR], LINES[FOREST]]
    # The rest of the pool follows, with one line for all fidelities.
    assert sorted(large) == sorted({line.partition("(")[0] for line in LINES})


def test_dataset_without_matching_tags_gets_the_default_order():
    text = "# Note.\nlinear\n\nregression large:\nmlp\n\nbinary:\nforest\n"
    assert select_portfolio_lines(text, create_profile(100)) == ["linear"]
    assert select_portfolio_lines(text, create_profile(9000)) == ["mlp"]
