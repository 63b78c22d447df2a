"""Against a real MLflow: a tracking database, the model registry, and a server on loopback."""

import json
import os
import socket
import subprocess
import sys
import time
from http.client import HTTPConnection

import numpy as np
import pandas as pd
import psutil
import pytest

from pipeseer import AutoClassifier

mlflow = pytest.importorskip("mlflow")

from pipeseer.integrations.mlflow import load_model, log_model, save_model  # noqa: E402


@pytest.fixture(scope="module")
def X():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"income": rng.normal(50, 10, 120), "plan": rng.choice(["a", "b"], 120)})
    frame.loc[1, "income"] = np.nan
    return frame.assign(joined=pd.date_range("2024", periods=120))


@pytest.fixture(scope="module")
def model(X):
    model = AutoClassifier(None, metric="roc_auc", max_evaluations=2, cv=2, random_state=0)
    noise = np.random.default_rng(1).normal(0, 5, len(X))
    return model.fit(X, np.where(X["income"] + noise > 50, "stays", "leaves"))


@pytest.fixture
def tracking(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{tmp_path / 'mlflow.db'}")


def test_saved_model_loads_as_estimator_and_as_pyfunc(model, X, tmp_path, tracking):
    save_model(model, tmp_path / "model", input_example=X[:3], extra_pip_requirements=["polars"])
    assert load_model(tmp_path / "model").leaderboard_.equals(model.leaderboard_)
    pyfunc_model = mlflow.pyfunc.load_model(tmp_path / "model")
    np.testing.assert_array_equal(pyfunc_model.predict(X), model.predict(X))
    assert pyfunc_model.metadata.signature.inputs.input_names() == list(X)
    requirements = (tmp_path / "model" / "requirements.txt").read_text().split()
    assert {f"numpy=={np.__version__}", "polars"} <= set(requirements)


def test_invalid_arguments_are_rejected(model, tmp_path, tracking):
    with pytest.raises(ValueError, match=r"predict_method must be one of .*got 'save'"):
        save_model(model, tmp_path / "model", predict_method="save")
    (tmp_path / "other").mkdir()
    (tmp_path / "other" / "MLmodel").write_text("flavors: {}")
    with pytest.raises(ValueError, match="was not written by"):
        load_model(tmp_path / "other")


def test_registered_model_is_loaded_and_served(model, X, tracking):
    with mlflow.start_run() as run:
        info = log_model(model, registered_model_name="churn", predict_method="predict_proba")
    assert mlflow.get_run(run.info.run_id).data.metrics == {"validation_roc_auc": model.best_score_}
    assert mlflow.get_logged_model(info.model_id).params["max_evaluations"] == "2"
    leaderboard = mlflow.artifacts.load_text(f"{run.info.artifact_uri}/model/leaderboard.csv")
    assert model.leaderboard_["pipeline"][0] in leaderboard
    np.testing.assert_array_equal(load_model("models:/churn/1").predict(X), model.predict(X))

    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    options = f"-m models:/churn/1 --env-manager local --host 127.0.0.1 --port {port}".split()
    path = os.pathsep.join([os.path.dirname(sys.executable), os.environ["PATH"]])
    server = psutil.Popen(
        [sys.executable, "-m", "mlflow", "models", "serve", *options],
        env=os.environ | {"PATH": path},
        stdout=subprocess.DEVNULL,
    )
    try:
        rows = json.loads(X[:4].to_json(orient="records", date_format="iso"))
        response = post_when_ready(server, port, {"dataframe_records": rows})
    finally:
        for process in [*server.children(recursive=True), server]:
            process.kill()
        server.wait()
    np.testing.assert_allclose(response["predictions"], model.predict_proba(X[:4]), atol=1e-6)


def post_when_ready(server, port, payload, timeout=300):
    deadline = time.monotonic() + timeout
    while server.poll() is None and time.monotonic() < deadline:
        connection = HTTPConnection("127.0.0.1", port)
        try:
            headers = {"Content-Type": "application/json"}
            connection.request("POST", "/invocations", json.dumps(payload), headers)
            return json.load(connection.getresponse())
        except ConnectionRefusedError:
            time.sleep(0.2)
        finally:
            connection.close()
    raise AssertionError(f"The server did not start (exit code {server.returncode}).")


@pytest.mark.parametrize("serialization_format", ["skops", "cloudpickle"])
def test_sklearn_flavor(serialization_format, model, X, tmp_path, tracking):
    import skops.io

    mlflow.sklearn.save_model(
        model,
        tmp_path / "model",
        serialization_format=serialization_format,
        skops_trusted_types=skops.io.get_untrusted_types(data=skops.io.dumps(model)),
        pip_requirements=["pipeseer"],
    )
    loaded = mlflow.sklearn.load_model(tmp_path / "model")
    np.testing.assert_array_equal(loaded.predict_proba(X), model.predict_proba(X))
    assert loaded.leaderboard_.equals(model.leaderboard_)
