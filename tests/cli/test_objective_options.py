import numpy as np
import pandas as pd
import pytest

import pipeseer


@pytest.fixture
def claims(run_command):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"Engine Power": rng.uniform(0, 1, 200), "age": rng.normal(size=200)})
    frame["claims"] = rng.binomial(2, frame["Engine Power"])  # Three values look like classes.
    frame.to_csv("claims.csv", index=False)


def test_objective_and_constraint_reach_the_model(claims, run_fit):
    run_fit("claims.csv -t claims --objective 'tweedie(1.2)' --monotonic 'engine power=1'")
    model = pipeseer.load("claims.seer")
    assert (model.metric_, model.monotonic_cst) == ("tweedie(1.2)", {"Engine Power": 1})


def test_predict_writes_quantile_columns(claims, run_fit, run_command):
    run_fit("claims.csv -t claims --quantiles 0.1,0.9 --include linear")
    run_command("predict claims.seer claims.csv --interval 0.8 -o predictions.csv")
    result = pd.read_csv("predictions.csv")
    assert list(result) == ["prediction", "quantile_0.1", "quantile_0.9", "lower", "upper"]
    assert result["quantile_0.9"].equals(result["upper"])


@pytest.mark.parametrize(
    ("option", "status", "message"),
    [
        ("--monotonic age", 2, "COLUMN=1 or COLUMN=-1"),
        ("--monotonic age=1 --monotonic age=-1", 2, "both directions"),
        ("--quantiles 10%", 2, "not a valid float"),
        ("--quantiles 10,90", 1, "between 0 and 1"),
        ("--objective poison", 1, "objective must be one of"),
    ],
)
def test_invalid_options_are_named(claims, run_failing_command, option, status, message):
    assert message in run_failing_command(f"fit claims.csv -t claims {option}", status)
