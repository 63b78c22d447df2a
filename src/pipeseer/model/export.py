"""Export a model in a format that runs without pipeseer."""

import os
from collections.abc import Sequence
from pathlib import Path

from pipeseer.model.distillation.agreement import Agreement
from pipeseer.model.fitted_model import FittedModel
from pipeseer.runtime.atomic_write import open_atomic


def export_model(
    models: Sequence[FittedModel],
    path: str | os.PathLike[str],
    *,
    include_training_data: bool = False,
) -> Agreement | None:
    """Write a training script or an ONNX model of all targets, by the suffix of `path`."""
    suffix = Path(path).suffix.lower()
    if suffix == ".onnx":
        from pipeseer.model.onnx_export import export_onnx

        return export_onnx(models, path, include_training_data=include_training_data)
    if suffix != ".py":
        raise ValueError(
            f"path {Path(path).name!r} must end in .py, for a training script, or in .onnx, for an "
            "ONNX model. To write a pipeseer model file, use save."
        )
    if models[0].summary.is_distilled:
        raise ValueError(
            "A training script cannot reproduce a distilled model, which learned from another "
            "model's predictions. Export the original model, or export this one to .onnx."
        )
    from pipeseer.model.script import render_script

    text = render_script(models)
    with open_atomic(path) as file:
        file.write(text.encode())
    return None
