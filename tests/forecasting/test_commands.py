import json
import shlex

import pandas as pd
import pytest
from click.testing import CliRunner

from pipeseer import load
from pipeseer.cli import main

FIT = "fit sales.csv -t units --time-column day --max-evaluations 4 --seed 0"


def run_command(command, exit_code=0):
    result = CliRunner().invoke(main, shlex.split(command), catch_exceptions=False)
    assert result.exit_code == exit_code, result.output
    return result


@pytest.fixture(autouse=True)
def future(create_sales, split_table, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    past, future = split_table(create_sales(2))
    past.to_csv("sales.csv", index=False)
    future.to_csv("future.csv", index=False, sep=";", decimal=",")
    return future


def test_fit_and_forecast(future):
    output = run_command(f"{FIT} --id-column store --horizon 7 --known promotion").output
    assert "Frequency: 1 day. Seasons: 7." in output
    run_command("forecast sales.seer future.csv --output forecast.csv --quantiles 0.25")
    forecast = pd.read_csv("forecast.csv", dtype={"store": str}, parse_dates=["day"])
    expected = load("sales.seer").set_params(quantiles=[0.25]).predict(future)
    pd.testing.assert_frame_equal(forecast, expected, check_dtype=False)
    assert "'promotion'" in run_command("forecast sales.seer", 1).stderr
    assert "pipeseer forecast" in run_command("predict sales.seer future.csv", 1).stderr
    assert "Saved sales.html" in run_command("report sales.seer").output


def test_forecast_from_history(future):
    fields = json.loads(run_command(f"{FIT} --id-column store --horizon 3 --json").stdout)
    assert (fields["task"], fields["seasons"]) == ("forecasting", [7])
    run_command("forecast sales.seer --history future.csv -o forecast.csv")
    expected = load("sales.seer").predict(history=future)["prediction"]
    pd.testing.assert_series_equal(pd.read_csv("forecast.csv")["prediction"], expected)


@pytest.mark.parametrize(
    ("command", "message"),
    [
        (f"{FIT} --id-column store", "--id-column needs --horizon"),
        (f"{FIT} --horizon 3 --weight visitors", "--weight cannot be used with --horizon"),
        ("fit sales.csv -t units --horizon 3", "--horizon needs --time-column"),
    ],
)
def test_options_of_the_other_task_are_rejected(command, message):
    assert message in run_command(command, 2).stderr
