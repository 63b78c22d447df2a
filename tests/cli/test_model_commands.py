import ast
import json
from pathlib import Path

import numpy as np
import pandas as pd

import pipeseer


def test_contributions_sum_to_the_prediction(run_command, model_directory, customers):
    customers[:5].to_csv("new.csv", index=False)
    run_command(f"explain {model_directory}/spend.seer new.csv -o out.csv --id id")
    actual = pd.read_csv("out.csv", dtype={"id": str})
    assert actual.pop("id").tolist() == customers["id"][:5].tolist()
    expected = pipeseer.load(model_directory / "spend.seer").predict(customers[:5])
    np.testing.assert_allclose(actual.sum(axis=1), expected, rtol=1e-4)


def test_report_is_named_after_the_model(run_command, model_directory):
    assert json.loads(run_command(f"report {model_directory}/churn.seer --json").stdout) == {
        "output": "churn.html"
    }
    assert "income" in Path("churn.html").read_text(encoding="utf-8")


def test_export_writes_a_script(run_command, model_directory):
    run_command(f"export {model_directory}/churn.seer -o train.py")
    script = ast.parse(Path("train.py").read_text(encoding="utf-8"))
    assert "build" in [node.name for node in script.body if isinstance(node, ast.FunctionDef)]
