"""Class and group labels: which are missing, which are equal, and their codes."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from pipeseer.data.blocks import FIRST_CATEGORY_CODE, MISSING_CODE, UNSEEN_CODE
from pipeseer.data.categories import (
    PROPER_NOUNS,
    count_labels,
    find_label_aliases,
    find_missing_labels,
    has_boolean_pair,
    is_missing_token,
    lookup_category_codes,
    lookup_numeric_codes,
    normalize_label,
)
from pipeseer.data.columns import convert_polars_series, is_polars
from pipeseer.data.parsing.number_inference import resemble_numbers
from pipeseer.data.sentinels import is_certain_sentinel
from pipeseer.data.table import has_categorical_dtype


def unwrap_series(y: Any) -> Any:
    """Return the only column of a DataFrame, and convert a Polars series."""
    if isinstance(y, pd.DataFrame) and y.shape[1] == 1:
        return y.iloc[:, 0]
    is_arrow = hasattr(y, "__arrow_c_stream__") and not isinstance(y, pd.Series)
    if is_arrow and len(getattr(y, "shape", (0,))) == 1:
        return convert_polars_series(y) if is_polars(y) else pa.chunked_array(y)
    return y


def to_label_array(y: Any) -> np.ndarray:
    """Convert `y` without turning integers into floats for a missing value, or 1 into "1"."""
    if isinstance(y, pd.DataFrame) and y.shape[1] == 1:
        return to_label_array(y.iloc[:, 0])[:, None]
    y = unwrap_series(y)
    if isinstance(y, pd.Series | pd.Index | pd.api.extensions.ExtensionArray):
        if isinstance(y.dtype, pd.CategoricalDtype):
            categorical = pd.Categorical(y)
            return np.append(categorical.categories.to_numpy(object), [None])[categorical.codes]
        if not isinstance(y.dtype, np.dtype) and y.dtype.kind in "iub" and pd.isna(y).any():
            return y.to_numpy(dtype=object)
    if isinstance(y, pa.Array | pa.ChunkedArray) and (y.null_count or has_categorical_dtype(y)):
        y = y.to_pylist()
    if isinstance(y, np.ma.MaskedArray):
        y = y.tolist()
    return np.array(y, dtype=object) if isinstance(y, list | tuple) else np.asarray(y)


def find_missing_classes(counts: Mapping[str, int], is_from_file: bool) -> set[str]:
    """Return the labels of a target that denote a missing value, given each label's row count.

    `NA` and `null` may also name a class. Raises ValueError if the data does not tell. A text file
    has no other way to write a missing value, so more of them are plausible there.
    """
    missing = {label for label in counts if is_missing_token(label)}
    words = {label for label in missing if label.isalpha() and label not in ("nan", "NaN", "NaT")}
    others = {label: count for label, count in counts.items() if label not in missing}
    if not words or not others or has_boolean_pair(others):
        return missing
    if len(others) > 1 and resemble_numbers(list(others)[:24]):
        return missing
    max_missing_count = max(4, (0.1 if is_from_file else 0.03) * sum(counts.values()))
    classes = words - find_missing_labels(counts)
    for word in words - classes:
        relative_size = counts[word] / np.median(list(others.values()))
        if word in PROPER_NOUNS or relative_size >= 0.6 or len(others) == 1:
            classes.add(word)
        elif counts[word] > max_missing_count:
            raise ValueError(
                f"The target is {word!r} in {counts[word]:,} rows, which may be a class or a "
                "missing value. To keep it, rename the class or pass a categorical dtype. To "
                "exclude those rows, leave their target empty."
            )
    return missing - classes


def find_sentinel_labels(labels: np.ndarray) -> np.ndarray:
    """Return the mask of codes such as -9999 among labels that are otherwise at least -1."""
    if pd.api.types.infer_dtype(labels) not in ("integer", "floating"):
        return np.zeros(len(labels), bool)
    mask = is_certain_sentinel(numbers := labels.astype(float))
    return mask & (numbers[~mask] >= -1).all()


def get_labeled_mask(y: Any, sample_weight: Any = None) -> np.ndarray:
    """Return the mask of the rows whose target is not missing and whose weight is positive."""
    values = to_label_array(y).ravel()
    if values.dtype.kind in "OUT":
        codes, distinct = pd.factorize(values.astype(object, copy=False))
        labels = [str(label).strip() for label in distinct]
        if has_categorical_dtype(unwrap_series(y)):  # Every declared word is a class.
            missing = {"", "?"}
        else:
            is_from_file = "decimal" in getattr(y, "attrs", ())
            missing = find_missing_classes(count_labels(codes[codes >= 0], labels), is_from_file)
        mask = np.array([label not in missing for label in labels] + [False])[codes]
    else:
        mask = ~pd.isna(values)
    if not has_categorical_dtype(unwrap_series(y)):
        mask[mask] = ~find_sentinel_labels(values[mask])
    if sample_weight is not None:
        mask &= np.asarray(sample_weight, dtype=float) > 0
    return mask


def encode_labels(y: Any, mask: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the sorted classes in their own type, and the class index of each row in `mask`.

    Labels that differ only in type, surrounding spaces, letter case or boolean notation are one
    class. The last two stay distinct in a categorical dtype.
    """
    values = to_label_array(y).ravel()[mask]
    codes, distinct = pd.factorize(values)
    distinct = distinct.astype(values.dtype, copy=False)
    if distinct.dtype.kind in "OUT":
        merges_aliases = not has_categorical_dtype(unwrap_series(y))
        representatives = find_representatives(distinct.tolist(), codes, merges_aliases)
        used, merged_codes = np.unique(representatives, return_inverse=True)
        distinct, codes = distinct[used], merged_codes[codes]
    numeric = ("integer", "floating", "mixed-integer-float", "boolean")
    if distinct.dtype == object and pd.api.types.infer_dtype(distinct) in numeric:
        distinct = np.array(distinct.tolist())
    try:
        order = np.argsort(distinct)
    except TypeError:  # Labels of several types are not comparable.
        order = np.argsort([f"{label} {type(label).__name__}" for label in distinct])
    return distinct[order], np.argsort(order).astype(np.int32)[codes]


def find_representatives(distinct: list[Any], codes: np.ndarray, merges_aliases: bool) -> list[int]:
    """Map each label to the index of its most frequent equivalent, preferring non-strings."""
    keys = [normalize_label(str(label)) for label in distinct]
    aliases = find_label_aliases(count_labels(codes, keys)) if merges_aliases else {}
    keys, counts = [aliases.get(key, key) for key in keys], np.bincount(codes)
    order = sorted(
        range(len(keys)),
        key=lambda index: (not isinstance(distinct[index], str), counts[index], -index),
    )
    best = {keys[index]: index for index in order}
    return [best[key] for key in keys]


def lookup_class_codes(labels: np.ndarray, classes: np.ndarray) -> np.ndarray:
    """Match distinct `labels` to `classes` in any notation, with the codes of a category block."""
    indices = pd.Index(classes.astype(object), object).get_indexer(labels.astype(object))
    codes, is_unmatched = indices + FIRST_CATEGORY_CODE, indices < 0
    if is_unmatched.any():
        names = [normalize_label(str(label)) for label in classes]
        # "NA" is the class "Na" in upper case, unless "Na" itself occurs too.
        absent = {name.lower(): name for name in np.delete(names, indices[~is_unmatched]).tolist()}
        texts = [normalize_label(str(label)) for label in labels[is_unmatched]]
        texts = [
            absent.get(text.lower(), text) if is_missing_token(text) else text for text in texts
        ]
        codes[is_unmatched] = lookup_numeric_codes(
            texts, names, lookup_category_codes(texts, names)
        )
        codes[(codes == UNSEEN_CODE) & find_sentinel_labels(labels)] = MISSING_CODE
    return codes


def match_classes(y: Any, classes: np.ndarray) -> np.ndarray:
    """Return the index into `classes` of each label, or -1 for a missing value."""
    row_codes, labels = pd.factorize(to_label_array(y).ravel())
    codes = lookup_class_codes(labels, classes)
    if unseen := labels[codes == UNSEEN_CODE][:5].tolist():
        raise ValueError(
            f"y holds labels that did not occur in training: {', '.join(map(repr, unseen))}. The "
            f"classes are {', '.join(map(repr, classes[:10].tolist()))}."
        )
    return np.append(codes, MISSING_CODE)[row_codes] - FIRST_CATEGORY_CODE


def encode_groups(groups: np.ndarray) -> tuple[np.ndarray, int]:
    """Return codes from 0, and the number of rows without a group, which all get one code."""
    codes, distinct = pd.factorize(groups)
    if groups.dtype.kind in "OUT":
        labels = [normalize_label(str(label)) for label in distinct]
        missing = find_missing_labels(labels)
        keys = np.array([None if label in missing else label for label in labels], object)
        codes = np.append(pd.factorize(keys)[0], -1)[codes]
    return np.where(codes < 0, codes.max() + 1, codes).astype(np.int32), int((codes < 0).sum())
