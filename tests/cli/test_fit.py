import errno
import gzip
import json
import os
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import pipeseer


def test_fit_prints_summary_and_removes_checkpoint(run_fit, model_directory):
    lines = run_fit(f"{model_directory}/customers.csv -t churn --ignore spend").stdout.splitlines()
    model = pipeseer.load("customers.seer")
    assert os.listdir() == ["customers.seer"]
    assert "binary classification" in lines[1]
    assert {"Number: income, visits", "Category: plan", "Dropped (ignored): spend"} <= set(lines)
    assert lines[-2:] == [
        f"Expected log_loss on new rows: {model.best_score_:.5g}",
        "Saved customers.seer",
    ]


def test_default_output_is_not_overwritten(run_failing_command, model_directory):
    Path("customers.seer").write_text("earlier")
    assert "--output" in run_failing_command(f"fit {model_directory}/customers.csv -t churn", 2)
    assert Path("customers.seer").read_text() == "earlier"


def test_failed_save_keeps_checkpoint(run_fit, model_directory, monkeypatch):
    def save(model, path):
        if path == "a.seer":
            raise OSError(errno.ENOSPC, "No space left on device", path)

    monkeypatch.setattr(pipeseer.AutoClassifier, "save", save)
    Path("a.seer.partial").write_text("checkpoint")
    result = run_fit(f"{model_directory}/customers.csv -t churn -o a.seer --ignore spend", status=1)
    assert result.stderr.endswith("Error: a.seer: No space left on device\n")
    assert os.listdir() == ["a.seer.partial"]


def test_stdout_contains_only_json(run_fit, model_directory):
    result = json.loads(
        run_fit(f"{model_directory}/customers.csv -t spend --metric r2 --json").stdout
    )
    assert (result["task"], result["metric"], result["rows"]) == ("regression", "r2", 240)
    assert 0.8 < result["score"] < 1
    assert result["leaderboard"][0]["score"] > 0.8


def test_spreadsheet_csv_gives_the_same_model_as_clean_csv(run_fit, model_directory, customers):
    formatted = customers.assign(
        spend=[f"{v:,.2f} €".translate({44: 46, 46: 44}) for v in customers["spend"]]
    )
    text = "\ufeffKunden\n\n" + formatted.add_suffix(" ").to_csv(sep=";", decimal=",", index=False)
    result = run_fit("- -t spend --ignore churn", input=gzip.compress(text.encode()))
    assert "Note: The header is line 3" in result.stderr
    clean, actual = pipeseer.load(model_directory / "spend.seer"), pipeseer.load("model.seer")
    np.testing.assert_allclose(actual.predict(customers), clean.predict(customers))


def test_options_set_estimator_parameters(run_fit, customers, monkeypatch):
    table = customers.assign(shop=np.arange(240) // 8, weight=np.arange(240) % 3)
    table.to_csv("a.csv", index=False)
    calls, original_fit = [], pipeseer.AutoClassifier.fit

    def record_fit(model, X, y, **rows):
        calls.append((model.get_params(), list(X), rows))
        return original_fit(model, X, y, **rows)

    monkeypatch.setattr(pipeseer.AutoClassifier, "fit", record_fit)
    run_fit(
        "a.csv -t CHURN --ignore id,Spend --group shop --weight weight --type visits=category "
        "--pos-label no --metric f1 --no-ensemble --jobs 1 --memory-limit 2GB --max-latency 500ms"
    )
    ((settings, names, rows),) = calls
    expected = {
        "ignore": ["id", "spend"],
        "column_types": {"visits": "category"},
        "pos_label": "no",
        "metric": "f1",
        "ensemble": False,
        "n_jobs": 1,
        "memory_limit": "2GB",
        "max_latency": 0.5,
        "time_budget": None,
        "random_state": 0,
        "checkpoint": "a.seer.partial",
    }
    assert {name: settings[name] for name in expected} == expected
    assert names == ["id", "income", "plan", "visits", "spend"]
    assert rows["sample_weight"].tolist() == table["weight"].tolist()
    assert rows["groups"].tolist() == table["shop"].astype(str).tolist()


@pytest.mark.parametrize("earlier", ["a.seer", "a.seer.partial"])
def test_resume_extends_the_search(earlier, run_fit, model_directory):
    shutil.copy(model_directory / "churn.seer", earlier)
    before = set(pipeseer.load(earlier).leaderboard_["pipeline"])
    run_fit(f"{model_directory}/customers.csv -t churn -o a.seer --resume")
    after = pipeseer.load("a.seer").leaderboard_["pipeline"]
    assert after.is_unique
    assert before < set(after)
    assert os.listdir() == ["a.seer"]


def test_refit_trains_the_same_pipelines_on_new_rows(run_command, model_directory, customers):
    customers.assign(spend=customers["spend"] + 1000).to_csv("new.csv", index=False)
    run_command(f"refit {model_directory}/spend.seer new.csv -o new.seer")
    old, new = pipeseer.load(model_directory / "spend.seer"), pipeseer.load("new.seer")
    assert (new.predict(customers) - old.predict(customers)).mean() == pytest.approx(1000, abs=30)


def test_demo_files_reproduce_its_scores(run_command, run_failing_command):
    demo = json.loads(run_command("demo wine --time 1 --keep wine --json").stdout)
    evaluation = json.loads(run_command("evaluate wine/model.seer wine/test.csv --json").stdout)
    assert demo["test_scores"]["accuracy"] > 0.85
    assert evaluation["scores"] == pytest.approx(demo["test_scores"])
    assert len(pd.read_csv("wine/train.csv")) == demo["rows"] == 133
    assert "already exists" in run_failing_command("demo --keep wine", 2)


def test_scheduler_option_trains_on_the_cluster(run_fit, model_directory, customers):
    from distributed import LocalCluster

    settings = {"processes": False, "protocol": "tcp", "host": "127.0.0.1"}
    with LocalCluster(n_workers=1, dashboard_address=None, **settings) as cluster:
        address = cluster.scheduler_address
        run_fit(f"{model_directory}/customers.csv -t spend --ignore churn --scheduler {address}")
        assert cluster.workers[0].state.executed_count > 0
    local_model, cluster_model = (
        pipeseer.load(model_directory / "spend.seer"),
        pipeseer.load("customers.seer"),
    )
    np.testing.assert_allclose(
        cluster_model.predict(customers), local_model.predict(customers), rtol=1e-4
    )


def test_target_in_feature_option_is_recognized(run_fit, run_failing_command, model_directory):
    run_fit(f"{model_directory}/customers.csv -t churn --ignore Churn,spend")
    assert pipeseer.load("customers.seer").ignore == ["spend"]
    command = f"fit {model_directory}/customers.csv -t churn -o a.seer --type churn=category"
    assert "'churn' is the target" in run_failing_command(command, 2)
