import shlex

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner

from pipeseer.cli import main

FAST_FIT_OPTIONS = "--max-evaluations 2 --seed 0 --cv 3"


def invoke(command, status=0, **settings):
    result = CliRunner().invoke(main, shlex.split(command), catch_exceptions=False, **settings)
    assert result.exit_code == status, result.output
    return result


@pytest.fixture
def run_command(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return invoke


@pytest.fixture
def run_fit(run_command):
    return lambda arguments, **settings: run_command(
        f"fit {arguments} {FAST_FIT_OPTIONS}", **settings
    )


@pytest.fixture
def run_failing_command(run_command):
    def run_failing_command(command, status=1):
        result = run_command(command, status)
        *_, last = result.stderr.splitlines()
        assert last.startswith("Error: ")
        return last

    return run_failing_command


@pytest.fixture(scope="session")
def customers():
    rng, n = np.random.default_rng(0), 240
    frame = pd.DataFrame(
        {
            "id": [f"{i:05}" for i in range(n)],
            "income": rng.uniform(1, 9, n).round(3),
            "plan": rng.choice(["1.10", "1.1", "basic"], n),
            "visits": rng.integers(0, 50, n),
        }
    )
    signal = frame["income"] + 3 * (frame["plan"] == "1.10") + rng.normal(0, 0.5, n)
    return frame.assign(spend=(100 * signal).round(2), churn=np.where(signal > 6, "yes", "no"))


@pytest.fixture(scope="session")
def model_directory(customers, tmp_path_factory):
    """Contains customers.csv, with a classifier churn.seer and a regressor spend.seer."""
    model_directory = tmp_path_factory.mktemp("models")
    customers.to_csv(model_directory / "customers.csv", index=False)
    for target, other in (("churn", "spend"), ("spend", "churn")):
        files = f"{model_directory}/customers.csv -o {model_directory}/{target}.seer"
        invoke(f"fit {files} -t {target} --ignore {other} {FAST_FIT_OPTIONS}")
    return model_directory
