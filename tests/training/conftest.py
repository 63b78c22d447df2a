import numpy as np
import pandas as pd
import pytest

from pipeseer.provenance.records import Result
from pipeseer.provenance.sketch import compute_residuals, compute_sketch


@pytest.fixture(scope="session")
def dataset_directory(tmp_path_factory):
    """Three small training datasets, one per task, and one with the role `dev`."""
    dataset_directory, rng = tmp_path_factory.mktemp("tables"), np.random.default_rng(0)
    X = pd.DataFrame({"x": rng.normal(size=180), "z": rng.normal(size=180)})
    signal = 3 * X["x"] + rng.normal(size=180)
    X.assign(target=np.where(signal > 0, "yes", "no")).to_parquet(dataset_directory / "two.parquet")
    X.assign(target=np.digitize(signal, [-1, 1])).to_parquet(dataset_directory / "three.parquet")
    X.assign(target=signal).to_parquet(dataset_directory / "held.parquet")
    town = rng.choice(["Secretville", "Hushton"], 180)
    X.assign(town=town, target=signal).to_parquet(dataset_directory / "amount.parquet")
    (dataset_directory / "manifest.csv").write_text(
        "name,role,task,train_rows,family\n"
        "two,train,binary,120,steps\n"
        "three,train,multiclass,120,steps\n"
        "amount,train,regression,120,\n"
        "held,dev,regression,120,\n"
    )
    return dataset_directory


@pytest.fixture
def create_result():
    """Create a regression result from its out-of-fold and test residuals."""

    def create_result(pipeline, valid, test=None, seconds=1.0):
        valid, test = (
            compute_residuals(np.zeros(len(e)), e) for e in (valid, valid if test is None else test)
        )
        return Result(
            pipeline,
            "ok",
            loss=valid @ valid,
            seconds=seconds,
            scores={"rmse": np.linalg.norm(valid)},
            test_scores={"rmse": np.linalg.norm(test)},
            sketch=compute_sketch(valid),
            test_sketch=compute_sketch(test),
        )

    return create_result
