"""Deferred imports take effect only in a fresh process."""

import io
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd

import pipeseer

FORMAT_1_DIRECTORY = Path(__file__).parents[1] / "fixtures" / "format_1"


def run_python(*arguments):
    result = subprocess.run([sys.executable, *arguments], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr[-2000:]
    return result


def test_predict_does_not_import_training_code(model_directory, customers):
    paths = [model_directory / "churn.seer", model_directory / "customers.csv"]
    result = run_python("-X", "importtime", "-m", "pipeseer", "predict", *paths)
    imported = {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}
    assert "sklearn.base" in imported
    unused = {"scipy.stats._stats_py", "scipy.linalg._basic", "pipeseer.engine.search_loop"}
    assert not imported & unused
    expected = pipeseer.load(paths[0]).predict_proba(customers)
    np.testing.assert_allclose(pd.read_csv(io.StringIO(result.stdout)).iloc[:, 1:], expected)


def test_every_primitive_works_with_deferred_imports():
    """Loading a model verifies its stored predictions."""
    paths = [*FORMAT_1_DIRECTORY.glob("builtin_*.seer"), *FORMAT_1_DIRECTORY.glob("sklearn_*.seer")]
    script = (
        "import sys, pipeseer\n"
        "from pipeseer.cli.startup import defer_imports\n"
        "with defer_imports():\n"
        "    print(len([pipeseer.load(path) for path in sys.argv[1:]]))\n"
    )
    assert run_python("-c", script, *paths).stdout == "6\n"
