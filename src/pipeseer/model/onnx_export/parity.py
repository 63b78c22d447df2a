"""Check that ONNX Runtime reproduces the predictions of the compiled ensemble."""

import copy
import warnings
from dataclasses import replace

import numpy as np
import onnxruntime
import pandas as pd

from pipeseer.data.columns import to_seconds
from pipeseer.data.findings import DriftWarning
from pipeseer.model.distillation.agreement import Agreement, compute_r2
from pipeseer.model.ensemble import WeightedEnsemble
from pipeseer.model.fit_summary import ValidationSample
from pipeseer.model.onnx_export.compiler import ROW_COUNT_INPUT, convert_class_labels
from pipeseer.model.onnx_export.graph import ExportError
from pipeseer.model.onnx_export.inputs import Input

TYPICAL_ROWS, EDGE_CASE_ROWS = 200, 40
ROW_COUNT = TYPICAL_ROWS + EDGE_CASE_ROWS
TOLERANCE = 1e-3


def check_parity(
    serialized: bytes,
    ensemble: WeightedEnsemble,
    sample: ValidationSample,
    inputs: dict[str, list[Input]],
) -> Agreement:
    """Compare the two on synthetic rows, and raise `ExportError` if any row differs."""
    values = _create_input_values(sample, inputs)
    table = pd.DataFrame(
        {i.schema.name: values[i.name] for group in inputs.values() for i in group}
    )
    encoder = copy.copy(ensemble.encoder_).set_params(has_names=True)
    # The inputs are already in the training notation, and in UTC.
    encoder.columns = [replace(item, notation=None, time_zone=None) for item in encoder.columns]
    table = table.reindex(range(ROW_COUNT), columns=[schema.name for schema in encoder.columns])
    if not encoder.columns:
        table[ROW_COUNT_INPUT.name] = values[ROW_COUNT_INPUT.name] = np.zeros(ROW_COUNT)
    with warnings.catch_warnings(action="ignore", category=DriftWarning):
        expected = ensemble.predict_blocks(blocks := encoder.transform(table))

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    session = onnxruntime.InferenceSession(serialized, options, ["CPUExecutionProvider"])
    feed = {name: to_seconds(v) if v.dtype.kind == "M" else v for name, v in values.items()}
    outputs = session.run(None, {i.name: feed[i.name][:, None] for i in session.get_inputs()})

    differences = np.abs(outputs[int(ensemble.is_classifier)] - expected)
    if ensemble.is_classifier:
        labels = convert_class_labels(ensemble.classes_)[ensemble.select_classes(outputs[1])]
        is_close = (outputs[0] == labels) & (differences <= TOLERANCE).all(axis=1)
    else:  # Near zero, the tolerance is relative to the target's standard deviation.
        scale = np.maximum(np.abs(expected), 0.1 * sample.y.std() or 1e-3)
        is_close = differences <= TOLERANCE * scale
    if ensemble.quantile_model is not None:
        quantiles = ensemble.quantile_model.combine(ensemble.stack_predictions(blocks))
        limits = TOLERANCE * np.maximum(np.abs(quantiles), scale[:, None])
        is_close &= (np.abs(outputs[1] - quantiles) <= limits).all(axis=1)
    # A custom pipeline with no imputer predicts NaN for a missing value, and so must its export.
    actual = outputs[int(ensemble.is_classifier)]
    is_undefined = (np.isnan(expected) & np.isnan(actual)).reshape(ROW_COUNT, -1).all(axis=1)
    is_close |= is_undefined
    if not is_close.all():
        raise ExportError(
            f"Nothing was written: in onnxruntime {onnxruntime.__version__}, the ONNX model "
            f"differs from the fitted one on {(~is_close).sum()} of {ROW_COUNT} rows, by up to "
            f"{differences.max():.3g}. Export to a .py script instead, or save the model."
        )
    expected, actual = expected[~is_undefined], actual[~is_undefined]
    if not ensemble.is_classifier:
        return Agreement(compute_r2(expected, actual), None)
    is_same = ensemble.select_classes(expected) == ensemble.select_classes(actual)
    return Agreement(compute_r2(expected, actual), float(is_same.mean()))


def _create_input_values(
    sample: ValidationSample, inputs: dict[str, list[Input]]
) -> dict[str, np.ndarray]:
    """Decode synthetic rows to raw values, and put edge cases into the last rows."""
    rng = np.random.default_rng(0)
    blocks, values = sample.get_distribution().sample(ROW_COUNT, rng), {}
    for block_name, block_inputs in inputs.items():
        for column, item in zip(blocks[block_name].T, block_inputs, strict=False):
            edge_cases = [np.nan]
            if block_name == "categories":
                column, edge_cases = _decode_categories(item, column)
            elif block_name == "numbers":
                column = column.astype(float) / item.schema.scale + item.schema.offset
                edge_cases += [np.inf, -np.inf, -9999]
            rows = TYPICAL_ROWS + np.flatnonzero(rng.random(EDGE_CASE_ROWS) < 0.3)
            column[rows] = rng.choice(np.array(edge_cases, column.dtype), len(rows))
            column[-1] = edge_cases[0]
            if item.is_timestamp:
                column = (column * 1e6).round().astype("m8[us]") + np.datetime64(0, "us")
            values[item.name] = column
    return values


def _decode_categories(item: Input, codes: np.ndarray) -> tuple[np.ndarray, list]:
    """Return the values of `codes`, and edge cases: missing, unseen, then other spellings."""
    categories = np.asarray(item.categories)
    if item.is_string:
        edge_cases: list = ["", "never seen", " N/A", *(f" {label}  " for label in categories[:2])]
        edge_cases += list(item.codes or ())[-2:]
    else:
        edge_cases = [np.nan, np.floor(categories.max(initial=0)) + 7]
    values = np.concatenate([np.array(edge_cases[1::-1], categories.dtype), categories])
    return values[codes], edge_cases
