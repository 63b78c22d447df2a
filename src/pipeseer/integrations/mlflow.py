"""Save, log, load and serve pipeseer models with MLflow.

The MLflow model has the `python_function` flavor, and wraps an ordinary `.seer` file.
"""

import os
import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

try:
    import mlflow
except ImportError as error:
    raise ImportError(f"{__name__} needs MLflow: pip install 'pipeseer[mlflow]'") from error

from pipeseer.estimators import AutoEstimator
from pipeseer.estimators.loading import load_tabular_model
from pipeseer.saving import read_library_versions
from pipeseer.saving.skops_io import get_trusted_names

__all__ = ["load_model", "log_model", "save_model"]

_FILE_NAME = "model.seer"
_PREDICT_METHODS = ("predict", "predict_proba", "predict_interval", "predict_quantiles")


def save_model(
    model: AutoEstimator,
    path: str | os.PathLike[str],
    *,
    predict_method: str = "predict",
    trusted: Iterable[Any] = (),
    **options: Any,
) -> None:
    """Save a fitted model as an MLflow model directory.

    Parameters
    ----------
    model : AutoClassifier or AutoRegressor
        A fitted model.
    path : str or path-like
        The directory to create.
    predict_method : {"predict", "predict_proba", "predict_interval", "predict_quantiles"}
        The method that `mlflow.pyfunc` and `mlflow models serve` call.
    trusted : iterable of classes, functions or dotted names, default=()
        The custom types that serving may load, as in `pipeseer.load`.
    **options
        Passed to `mlflow.pyfunc.save_model`, such as `input_example`, `signature`, `code_paths` and
        `extra_pip_requirements`.
    """
    _write_model(mlflow.pyfunc.save_model, model, predict_method, trusted, path=path, **options)


def log_model(
    model: AutoEstimator,
    name: str = "model",
    *,
    predict_method: str = "predict",
    trusted: Iterable[Any] = (),
    **options: Any,
) -> mlflow.models.model.ModelInfo:
    """Log a fitted model to the active MLflow run, which is started if there is none.

    The run also gets the metric `validation_<metric>`, which is `best_score_`, and the artifact
    `<name>/leaderboard.csv`.

    Parameters
    ----------
    model : AutoClassifier or AutoRegressor
        A fitted model.
    name : str, default="model"
        The name of the logged model.
    predict_method, trusted
        As in `save_model`.
    **options
        Passed to `mlflow.pyfunc.log_model`, such as `registered_model_name` and `input_example`.

    Returns
    -------
    model_info : mlflow.models.model.ModelInfo
        Its `model_uri` identifies the model to `load_model` and `mlflow models serve`.
    """
    leaderboard = model.leaderboard_.to_csv(index=False)
    params = {key: str(value) for key, value in model.get_params(deep=False).items()}
    options["params"] = params | options.get("params", {})
    if mlflow.active_run() is None:
        mlflow.start_run()
    info = _write_model(
        mlflow.pyfunc.log_model, model, predict_method, trusted, name=name, **options
    )
    metric_name = re.sub(r"[^\w.-]", "_", f"validation_{model.metric_}")
    mlflow.log_metric(metric_name, model.best_score_, model_id=info.model_id)
    mlflow.log_text(leaderboard, f"{name}/leaderboard.csv")
    return info


def load_model(model_uri: str | os.PathLike[str], trusted: Iterable[Any] = ()) -> AutoEstimator:
    """Load the estimator that `save_model` or `log_model` wrote. No code from the model runs.

    Parameters
    ----------
    model_uri : str or path-like
        A directory, or a URI such as `models:/churn/1`.
    trusted : iterable of classes, functions or dotted names, default=()
        As in `pipeseer.load`. The names that were saved for serving are not trusted here.

    Returns
    -------
    model : AutoClassifier or AutoRegressor
    """
    with TemporaryDirectory() as directory:
        local_path = mlflow.artifacts.download_artifacts(os.fspath(model_uri), dst_path=directory)
        if not (path := Path(local_path, "data", _FILE_NAME)).is_file():
            raise ValueError(f"model_uri={os.fspath(model_uri)!r} was not written by {__name__}.")
        return load_tabular_model(path, trusted)


@dataclass(frozen=True)
class _PyfuncModel:
    model: AutoEstimator
    predict_method: str

    def __post_init__(self) -> None:
        allowed = [name for name in _PREDICT_METHODS if hasattr(self.model, name)]
        if self.predict_method not in allowed:
            raise ValueError(
                f"predict_method must be one of {allowed}, got {self.predict_method!r}."
            )

    def predict(self, model_input: Any, params: dict[str, Any] | None = None) -> Any:
        return getattr(self.model, self.predict_method)(model_input)

    def get_raw_model(self) -> AutoEstimator:
        return self.model


def _load_pyfunc(path: str, model_config: dict[str, Any]) -> _PyfuncModel:
    """The entry point of a `loader_module`, which `mlflow.pyfunc.load_model` calls."""
    return _PyfuncModel(
        load_tabular_model(path, model_config["trusted"]), model_config["predict_method"]
    )


def _write_model(
    write: Callable[..., Any],
    model: AutoEstimator,
    predict_method: str,
    trusted: Iterable[Any],
    **options: Any,
) -> Any:
    config = {"predict_method": predict_method, "trusted": sorted(get_trusted_names(trusted))}
    with TemporaryDirectory() as directory:
        model.save(path := os.path.join(directory, _FILE_NAME))
        pyfunc_model = _load_pyfunc(path, config)  # Fails now if serving would fail.
        if (example := options.get("input_example")) is not None and "signature" not in options:
            outputs = pyfunc_model.predict(example)
            options["signature"] = mlflow.models.infer_signature(example, outputs)
        if not options.keys() & {"pip_requirements", "conda_env"}:
            extra_requirements = options.pop("extra_pip_requirements", [])
            options["pip_requirements"] = [*_list_requirements(path), *extra_requirements]
        return write(loader_module=__name__, data_path=path, model_config=config, **options)


def _list_requirements(path: str) -> list[str]:
    """Pin the versions that the model was saved with. Serving needs only `mlflow-skinny`."""
    versions = read_library_versions(path) | {"mlflow-skinny": mlflow.__version__}
    return [f"{name}=={number}" for name, number in versions.items() if name != "python"]
