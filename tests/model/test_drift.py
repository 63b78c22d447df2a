import json

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner

import pipeseer
from pipeseer.cli import main
from pipeseer.data.findings import DriftWarning


def create_frame(row_count, seed):
    rng = np.random.default_rng(seed)
    words = ["late", "paid", "called", "moved", "new", "old", "good", "risk"]
    return pd.DataFrame(
        {
            "income": rng.lognormal(10.8, 0.6, row_count),
            "noise": rng.normal(size=row_count),
            "is_owner": (rng.random(row_count) < 0.95).astype(int),
            "plan": rng.choice(["basic", "plus", "gold"], row_count, p=[0.6, 0.3, 0.1]),
            "town": [f"town {number}" for number in rng.zipf(1.5, row_count)],
            "joined": pd.Timestamp("2020")
            + pd.to_timedelta(rng.integers(900, size=row_count), "D"),
            "note": [" ".join(rng.choice(words, 9)) for _ in range(row_count)],
        }
    )


@pytest.fixture(scope="module")
def model_path(tmp_path_factory):
    X = create_frame(1000, 0)
    y = np.log(X["income"]) + np.random.default_rng(1).normal(0, 0.3, len(X))
    text = "<pipeline> ::= [numbers, categories one_hot] lightgbm(steps=15)"
    grammar = pipeseer.Grammar.from_text(text)
    model = pipeseer.AutoRegressor(None, max_evaluations=1, cv=2, grammar=grammar, random_state=0)
    model.fit(X, y).save(path := tmp_path_factory.mktemp("drift") / "model.seer")
    return path


@pytest.fixture(scope="module")
def model(model_path):
    return pipeseer.load(model_path)


@pytest.mark.parametrize("row_count", [1, 10, 100, 2000])
def test_training_distribution_is_rarely_flagged(model, row_count):
    reports = [model.check_drift(create_frame(row_count, seed)) for seed in range(1, 21)]
    assert sum(report["drifted"].any() for report in reports) <= 1


@pytest.mark.parametrize(
    ("name", "change"),
    [
        ("income", lambda values: values * 1.5),
        ("income", lambda values: values.where(values.index % 4 > 0)),
        ("noise", lambda values: values * 2),
        ("is_owner", lambda values: values.where(values.index % 3 > 0, 0)),
        ("plan", lambda values: values.replace("basic", "gold")),
        ("plan", lambda values: values.replace("plus", "premium")),
        ("town", lambda values: "new " + values),
        ("joined", lambda values: values + pd.Timedelta(days=400)),
        ("note", lambda values: values + " and more"),
    ],
)
def test_only_the_changed_column_is_flagged(model, name, change):
    X = create_frame(400, 1)
    X[name] = change(X[name])
    assert model.check_drift(X).query("drifted").index.tolist() == [name]


def test_drift_is_weighted_by_importance(model):
    X = create_frame(400, 1)
    report = model.check_drift(X.assign(income=X["income"] * 1.5, noise=X["noise"] + 2))
    assert report.loc["noise", "psi"] > report.loc["income", "psi"]
    assert report.index[0] == "income"
    assert report["importance"].sum() == pytest.approx(1)


def test_psi_matches_its_definition(model):
    X = create_frame(3000, 1).assign(is_owner=np.arange(3000) % 2)
    rate = create_frame(1000, 0)["is_owner"].mean()
    expected = (0.5 - rate) * np.log(0.5 / rate) + (rate - 0.5) * np.log(0.5 / (1 - rate))
    assert model.check_drift(X).loc["is_owner", "psi"] == pytest.approx(expected, rel=0.03)


def test_unit_error_is_reported_by_predict_and_check_drift(model):
    X = create_frame(50, 1)
    X["income"] *= 100
    with pytest.warns(DriftWarning, match="unit.*'income'"):
        model.predict(X)
    row = model.check_drift(X).loc["income"]
    assert row["scale_factor"] == pytest.approx(100, rel=0.25)
    assert row["median"] == pytest.approx(X["income"].median())


def test_empty_table_is_rejected(model):
    with pytest.raises(ValueError, match="X has 0 rows"):
        model.check_drift(create_frame(5, 1)[:0])


def test_command(model_path, tmp_path):
    def run_drift(*options):
        return CliRunner().invoke(main, ["drift", str(model_path), str(path), *options])

    X, path = create_frame(200, 1), tmp_path / "new.csv"
    X.to_csv(path, index=False)
    result = run_drift("--fail-above", "0")
    assert (result.exit_code, result.stdout[:23]) == (0, "Drifted columns: 0 of 7")
    X.assign(income=X["income"] * 100).to_csv(path, index=False)
    assert "income" in run_drift().stdout
    result = run_drift("--json", "--fail-above", "0.25")
    first = json.loads(result.stdout)["columns"][0]
    assert (result.exit_code, first["column"], first["drifted"]) == (3, "income", True)
