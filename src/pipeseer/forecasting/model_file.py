"""Save and load a forecaster, with the codec and the archive of every model file."""

import os
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from pipeseer.forecasting.model import ForecastEnsemble, ForecastModel
from pipeseer.forecasting.panel import Covariate, Origins, Panel, PanelSchema, get_recorded_future
from pipeseer.forecasting.pipeline import ForecastPipeline
from pipeseer.forecasting.primitives import LOCAL_MODELS, TRANSFORMERS
from pipeseer.forecasting.quantiles import QuantileCalibration
from pipeseer.forecasting.time_grid import TimeGrid
from pipeseer.saving.archive import ModelFileError, write_archive
from pipeseer.saving.codec import Decoder, encode_parts
from pipeseer.saving.model_file import (
    LIBRARIES,
    TOLERANCE,
    VERIFICATION_ROW_COUNT,
    Path,
    describe_version_changes,
    get_installed_version,
)
from pipeseer.saving.registry import State, build_registry, create_instance

_CLASSES = (
    Covariate,
    ForecastEnsemble,
    ForecastModel,
    ForecastPipeline,
    Panel,
    PanelSchema,
    QuantileCalibration,
    TimeGrid,
    *TRANSFORMERS.values(),
    *LOCAL_MODELS.values(),
)


def save_forecaster(state: State, model: ForecastModel, path: Path) -> None:
    """`state` holds the estimator's attributes, among them `model`."""
    portable = {name: _to_portable_value(value) for name, value in state.items()}
    root = {"state": portable, "outputs": _compute_verification_outputs(model)}
    schema = model.schema
    manifest = {
        "versions": {name: get_installed_version(name) for name in (*LIBRARIES, "python")},
        "task": model.findings.task,
        "target": schema.target.name,
        "metric": model.metric_name,
        "horizon": schema.horizon,
        "frequency": str(schema.grid),
    }
    write_archive(path, manifest, encode_parts(root, "model", build_registry(_CLASSES)))


def load_forecaster(
    cls: type, path: Path, manifest: dict[str, Any], parts: Mapping[str, bytes]
) -> Any:
    """Restore an instance of `cls` from an archive's contents, and verify its stored forecasts."""
    try:
        root = Decoder(build_registry(_CLASSES)).decode_parts(parts, "model", [])
        estimator = create_instance(cls, root["state"])
        outputs, expected = _compute_verification_outputs(estimator.model_), root["outputs"]
        if not np.allclose(outputs, expected, TOLERANCE, TOLERANCE * np.abs(expected).mean()):
            raise ValueError("its forecasts differ from the stored forecasts")
    except ImportError, MemoryError, OSError:  # Pretrained weights may be unavailable.
        raise
    except Exception as error:
        cause = f"{type(error).__name__}: {error}"
        if version_changes := describe_version_changes(manifest.get("versions", {})):
            raise ModelFileError(
                f"{path} was saved with {version_changes}, and fails here ({cause}). Install those "
                "versions to load it, or fit the model again."
            ) from error
        raise ModelFileError(f"{path} is damaged ({cause}).") from error
    return estimator


def _to_portable_value(value: Any) -> Any:
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    is_native = isinstance(value, dict | tuple | np.ndarray)
    return list(value) if pd.api.types.is_list_like(value) and not is_native else value


def _compute_verification_outputs(model: ForecastModel) -> np.ndarray:
    schema, panel = model.schema, model.panel
    series, lengths = panel.get_final_origins().take(slice(VERIFICATION_ROW_COUNT))
    origins = Origins(series, np.maximum(lengths - schema.horizon, 1))
    future = get_recorded_future(schema, panel, origins)
    outputs = [item.forecast(schema, panel, origins, future, [0.9]) for item in model.ensembles]
    return np.array(outputs)
