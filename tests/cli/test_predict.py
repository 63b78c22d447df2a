import io
import json
import os
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import accuracy_score

import pipeseer
from pipeseer.data.files import delimited


def parse_stdout(result):
    return pd.read_csv(io.StringIO(result.stdout), dtype={"id": str})


def test_predictions_include_id_and_match_the_model(
    run_command, model_directory, customers, monkeypatch
):
    monkeypatch.setattr(delimited, "HEAD_SIZE", 500)
    monkeypatch.setattr(delimited, "CHUNK_SIZE", 8000)
    rows = pd.concat([customers] * 4).iloc[::-1, ::-1]
    rows.rename(columns=str.upper).rename(columns={"ID": "id"}).to_csv("new.csv", index=False)
    actual = parse_stdout(run_command(f"predict {model_directory}/churn.seer new.csv --id id"))
    model = pipeseer.load(model_directory / "churn.seer")
    assert list(actual) == ["id", "prediction", "probability_no", "probability_yes"]
    assert actual["id"].tolist() == rows["id"].tolist()
    assert actual["prediction"].tolist() == model.predict(rows).tolist()
    np.testing.assert_allclose(actual.iloc[:, 2:], model.predict_proba(rows), atol=1e-6)


@pytest.mark.parametrize(
    "text",
    [
        "income,plan,visits\n2.345,1.10,7\n",
        "income;plan;visits\n2.345;1.10;7\n",
        "income;plan;visits\n2,345;1.10;7\n",
    ],
)
def test_one_row_is_read_as_in_training(text, run_command, model_directory):
    row = pd.DataFrame({"income": [2.345], "plan": ["1.10"], "visits": [7]})
    expected = pipeseer.load(model_directory / "spend.seer").predict(row)[0]
    actual = json.loads(
        run_command(f"predict {model_directory}/spend.seer - --json", input=text).stdout
    )
    assert actual == {"prediction": pytest.approx(expected)}


def test_empty_table_writes_only_the_header(run_command, model_directory):
    result = run_command(f"predict {model_directory}/churn.seer -", input="income,plan,visits\n")
    assert result.stdout == "prediction,probability_no,probability_yes\n"


def test_formula_in_id_column_is_escaped(run_command, model_directory):
    text = "id,income,plan,visits\n=1+1,2,basic,3\n"
    assert (
        parse_stdout(run_command(f"predict {model_directory}/churn.seer - --id id", input=text))[
            "id"
        ][0]
        == "'=1+1"
    )


def test_error_preserves_existing_output(run_failing_command, model_directory, customers):
    customers.drop(columns="income").to_csv("new.csv", index=False)
    Path("out.csv").write_text("earlier")
    assert "'income'" in run_failing_command(
        f"predict {model_directory}/churn.seer new.csv -o out.csv"
    )
    assert (sorted(os.listdir()), Path("out.csv").read_text()) == (
        ["new.csv", "out.csv"],
        "earlier",
    )


def test_intervals_are_for_regression(run_command, run_failing_command, model_directory, customers):
    run_command(
        f"predict {model_directory}/spend.seer {model_directory}/customers.csv "
        "--interval 0.9 -o out.parquet"
    )
    actual = pd.read_parquet("out.parquet")
    assert list(actual) == ["prediction", "lower", "upper"]
    assert 0.8 < customers["spend"].between(actual["lower"], actual["upper"]).mean() < 1
    bounds = pipeseer.load(model_directory / "spend.seer").predict_interval(customers, 0.9)
    np.testing.assert_allclose(actual[["lower", "upper"]], bounds)
    command = f"predict {model_directory}/churn.seer {model_directory}/customers.csv --interval 0.9"
    assert "is for regression" in run_failing_command(command, 2)


def test_evaluate_scores_the_rows_that_have_a_label(run_command, model_directory, customers):
    labelled = customers[10:]
    customers.assign(churn=labelled["churn"]).to_csv("new.csv", index=False)
    actual = json.loads(run_command(f"evaluate {model_directory}/churn.seer new.csv --json").stdout)
    predicted = pipeseer.load(model_directory / "churn.seer").predict(labelled)
    assert (actual["rows"], actual["left_out"]) == (230, 10)
    assert actual["scores"]["accuracy"] == pytest.approx(
        accuracy_score(labelled["churn"], predicted)
    )


@pytest.mark.parametrize("command", ["predict", "explain"])
@pytest.mark.parametrize("name", ["new.csv", "new.xlsx"])
def test_empty_row_keeps_its_position(command, name, run_command, model_directory, customers):
    rows = customers[["income", "plan", "visits"]].reindex([-1, 0, -1, 1])
    rows.to_parquet("new.parquet", index=False)
    (rows.to_csv if name.endswith("csv") else rows.to_excel)(name, index=False)
    actual, expected = (
        parse_stdout(run_command(f"{command} {model_directory}/spend.seer {path}"))
        for path in (name, "new.parquet")
    )
    assert len(actual) == 4
    pd.testing.assert_frame_equal(actual, expected)


def test_boolean_spellings_are_two_classes(run_command, run_fit, customers):
    spellings = {"yes": ["Yes", "YES", "y "], "no": ["no", "No", "N"]}
    seen = customers.groupby("churn").cumcount()
    typed = [spellings[label][row % 3] for label, row in zip(customers["churn"], seen, strict=True)]
    customers.assign(churn=typed).to_csv("typed.csv", index=False)
    customers.to_csv("clean.csv", index=False)
    assert "The positive class is 'Yes'" in run_fit("typed.csv -t churn --ignore spend").stdout
    assert pipeseer.load("typed.seer").classes_.tolist() == ["Yes", "no"]
    scores = [run_command(f"evaluate typed.seer {name}.csv").stdout for name in ("typed", "clean")]
    assert scores[0] == scores[1]


def test_postcode_without_leading_zero_is_the_same_category(run_command, run_fit, customers):
    codes = customers["plan"].map({"1.10": "01067", "1.1": "80331", "basic": "50667"})
    rows = customers[["income", "spend"]].assign(postcode=codes)
    rows.to_csv("clean.csv", index=False)
    rows.astype({"postcode": int}).to_csv("resaved.csv", index=False)
    run_fit("clean.csv -t spend")
    clean, resaved = (
        parse_stdout(run_command(f"predict clean.seer {name}.csv")) for name in ("clean", "resaved")
    )
    pd.testing.assert_frame_equal(resaved, clean)


def test_model_or_report_does_not_overwrite_a_parse_stdout(run_failing_command, model_directory):
    Path("test.csv").write_text("a,b")
    for command in (
        f"fit {model_directory}/customers.csv -t churn",
        f"report {model_directory}/churn.seer",
    ):
        assert "test.csv is a table" in run_failing_command(f"{command} -o test.csv", 2)
    assert Path("test.csv").read_text() == "a,b"
