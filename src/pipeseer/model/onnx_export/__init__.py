"""Export a fitted model as one ONNX graph, from raw columns to predictions."""

import json
import os
import sys
import warnings
from collections.abc import Sequence
from dataclasses import asdict
from importlib.util import find_spec
from typing import Any, NamedTuple

from pipeseer.model.distillation.agreement import Agreement
from pipeseer.model.fitted_model import FittedModel
from pipeseer.model.onnx_export.compiler import compile_ensemble, convert_class_labels
from pipeseer.model.onnx_export.exportable import check_exportable
from pipeseer.model.onnx_export.graph import ExportError, Graph
from pipeseer.model.onnx_export.inputs import list_inputs
from pipeseer.model.onnx_export.merging import merge_graphs
from pipeseer.runtime.atomic_write import check_writable, open_atomic

__all__ = ["ExportError", "export_onnx"]

MAX_SILENT_LOSS_RATIO = 1.02
LATEST_RUNTIME_PYTHON = (3, 14)  # ONNX Runtime 1.32 has no wheels for later versions.


class _CompiledModel(NamedTuple):
    graph: Graph
    metadata: dict[str, Any]
    serialized: bytes
    agreement: Agreement


def export_onnx(
    models: Sequence[FittedModel],
    path: str | os.PathLike[str],
    *,
    include_training_data: bool = False,
) -> Agreement:
    """Write `path` only if ONNX Runtime reproduces the predictions of each target's ensemble.

    Return the agreement of the target that is approximated worst.
    """
    _check_dependencies()
    for model in models:
        check_exportable(model)
    check_writable(path)
    parts = {str(m.target_name): _compile_model(m, include_training_data) for m in models}
    worst = max(parts.values(), key=lambda p: (p.agreement.estimated_loss_ratio, -p.agreement.r2))
    serialized, agreement = worst.serialized, worst.agreement
    if len(parts) > 1:
        targets = {name: dict(part.metadata) for name, part in parts.items()}
        inputs = {item["input"]: item for data in targets.values() for item in data.pop("inputs")}
        graph = merge_graphs({name: part.graph for name, part in parts.items()})
        serialized = _serialize(graph, {"inputs": list(inputs.values()), "targets": targets})
    with open_atomic(path) as file:
        file.write(serialized)
    if agreement.estimated_loss_ratio > MAX_SILENT_LOSS_RATIO:
        warnings.warn(
            f"{os.fspath(path)} holds no training data, and so approximates the model. {agreement} "
            "Pass include_training_data=True (--include-training-data) for an exact export.",
            UserWarning,
            stacklevel=4,
        )
    return agreement


def _compile_model(model: FittedModel, include_training_data: bool) -> _CompiledModel:
    from pipeseer.model.distillation.distiller import remove_training_data
    from pipeseer.model.onnx_export.parity import check_parity

    ensemble, agreement = model.ensemble, None
    if not (include_training_data or model.summary.is_distilled):
        ensemble, agreement = remove_training_data(model)
    inputs = list_inputs(ensemble.encoder_)
    graph, used_inputs = compile_ensemble(ensemble, inputs)
    metadata: dict[str, Any] = {"inputs": [item.to_metadata() for item in used_inputs]}
    if ensemble.is_classifier:
        metadata["classes"] = convert_class_labels(ensemble.classes_).tolist()
    if ensemble.quantile_model is not None:
        metadata["quantiles"] = ensemble.quantile_model.levels
    if agreement is not None:
        metadata["agreement"] = asdict(agreement)
    serialized = _serialize(graph, metadata)
    parity = check_parity(serialized, ensemble, model.summary.held_out, inputs)
    return _CompiledModel(graph, metadata, serialized, agreement or parity)


def _serialize(graph: Graph, metadata: dict[str, Any]) -> bytes:
    from pipeseer.model.onnx_export.serialization import serialize_graph

    return serialize_graph(graph, {key: json.dumps(value) for key, value in metadata.items()})


def _check_dependencies() -> None:
    missing = [name for name in ("onnx", "onnxruntime") if find_spec(name) is None]
    if not missing:
        return
    message = f"Exporting to ONNX needs {' and '.join(missing)}: pip install 'pipeseer[onnx]'"
    if "onnxruntime" in missing and sys.version_info[:2] > LATEST_RUNTIME_PYTHON:
        current, supported = ("{}.{}".format(*v) for v in (sys.version_info, LATEST_RUNTIME_PYTHON))
        message += (
            f". ONNX Runtime had no build for Python {current} when this pipeseer was released. If "
            f"the installation fails, save the model, and run `pipeseer export MODEL -o "
            f"model.onnx` under Python {supported}."
        )
    raise ModuleNotFoundError(message, name=missing[0])
