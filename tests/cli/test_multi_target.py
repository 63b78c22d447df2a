import io
import json
import runpy

import numpy as np
import pandas as pd
import pytest


def test_commands_handle_repeated_targets(run_command, run_fit, customers, capsys):
    table = customers.drop(columns="spend").assign(
        busy=np.where(customers["visits"] > 20, "+1", "-1")
    )
    table.loc[:9, "busy"] = None
    table.to_csv("a.csv", index=False)
    assert "Mean over the targets" in run_fit("a.csv -t churn -t BUSY").stdout
    output = run_command("predict a.seer a.csv --threshold 0.3").stdout
    rows = pd.read_csv(io.StringIO(output))
    assert (rows["busy_prediction"] == 1).equals(rows["busy_probability_+1"] > 0.3)
    assert (rows["churn_prediction"] == table["churn"]).mean() > 0.85
    result = json.loads(run_command("evaluate a.seer a.csv -t busy -t churn --json").stdout)
    assert [(item["target"], item["rows"]) for item in result["targets"]] == [
        ("churn", 240),
        ("busy", 230),
    ]
    losses = [item["scores"]["log_loss"] for item in result["targets"]]
    assert result["scores"]["log_loss"] == pytest.approx(np.mean(losses))
    assert (
        "busy_reason_1"
        in run_command("explain a.seer - --top-k 1", input=table[:3].to_csv(index=False)).stdout
    )
    refitted = json.loads(
        run_command("refit a.seer a.csv -o b.seer --validation a.csv --json").stdout
    )
    assert refitted["task"] == "multi-label"
    run_command("export a.seer -o train.py")
    script = runpy.run_path("train.py")
    script["train_and_predict"](script["build"], ["a.csv", "churn", "busy", "a.csv"])
    assert capsys.readouterr().out.startswith("churn_prediction,busy_prediction\n")


def test_targets_of_different_tasks_are_rejected(run_failing_command, customers):
    customers.to_csv("a.csv", index=False)
    assert "Pass --task" in run_failing_command("fit a.csv -t churn -t spend", 2)
