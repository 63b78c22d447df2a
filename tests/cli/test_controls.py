import io
import json

import pandas as pd
import pytest


def test_threshold_option_replaces_the_threshold(run_command, run_failing_command, model_directory):
    table = f"{model_directory}/customers.csv"
    result = run_command(f"predict {model_directory}/churn.seer {table} --threshold 0.03")
    rows = pd.read_csv(io.StringIO(result.stdout))
    assert (rows["prediction"] == "yes").equals(rows["probability_yes"] > 0.03)
    assert rows["probability_yes"].between(0.03, 0.5).any()
    command = f"predict {model_directory}/spend.seer {table} --threshold 0.5"
    assert "two classes" in run_failing_command(command, 2)


def test_validation_file_is_read_like_the_training_file(
    run_command, run_failing_command, customers
):
    customers[:150].to_csv("train.csv", index=False)
    validation = customers[150:].query("plan != 'basic'")  # The plans now look like numbers.
    validation.rename(columns=str.upper).to_csv("validation.csv", index=False)
    command = "fit train.csv -t churn --ignore spend --max-evaluations 1 -o model.seer --validation"
    summary = json.loads(run_command(f"{command} validation.csv --json").stdout)
    assert f"validation set of {len(validation)} rows" in summary["findings"]["folds"]
    assert summary["threshold"] == 0.5
    assert summary["score"] < 0.3
    result = run_command("refit model.seer train.csv -o new.seer --validation validation.csv")
    assert "validation set of" in result.stdout
    assert "'yes' above a probability of 0.5 (the default)" in result.stdout
    validation.drop(columns="churn").to_csv("unlabeled.csv", index=False)
    assert "unlabeled.csv (--validation)" in run_failing_command(f"{command} unlabeled.csv")
    assert "--cv" in run_failing_command(f"{command} validation.csv --cv 3", 2)


def test_evaluate_scores_each_segment(run_command, model_directory, customers):
    customers.assign(zip=["007", "7"] * 120).to_csv("test.csv", index=False)
    command = f"evaluate {model_directory}/churn.seer test.csv --by ZIP"
    result = json.loads(run_command(f"{command} --json").stdout)
    accuracy = pd.DataFrame(result["segments"]).query("metric == 'accuracy'")
    assert accuracy["segment"].tolist() == ["007", "7"]
    assert accuracy["value"].mean() == pytest.approx(result["scores"]["accuracy"])
    assert len(result["gaps"]) == 5
    assert "equalized_odds_difference" in run_command(command).stdout
