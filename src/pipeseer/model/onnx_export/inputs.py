"""Graph inputs, and the `TableEncoder` transform in ONNX."""

import re
import unicodedata
from dataclasses import dataclass
from typing import Any

import numpy as np

from pipeseer.data.blocks import FIRST_CATEGORY_CODE, MISSING_CODE, UNSEEN_CODE
from pipeseer.data.categories import (
    BOOLEAN_LABELS,
    BOOLEAN_VALUES,
    MISSING_TOKENS,
    format_number,
    lookup_category_codes,
    normalize_category,
    normalize_label,
)
from pipeseer.data.columns import to_seconds
from pipeseer.data.encoder import MAX_ABS_VALUE, TableEncoder
from pipeseer.data.schema import ColumnSchema
from pipeseer.data.sentinels import SENTINELS_FLOAT32
from pipeseer.model.onnx_export.graph import Graph, Tensor, ValueInfo, hstack

OUTPUT_NAMES = ("prediction", "probabilities", "quantiles")
BOOLEAN_NUMBERS = {"True": 1.0, "False": 0.0}
MISSING_PATTERN = rf"(?i)[\s\pZ]*(?:{'|'.join(map(re.escape, sorted(MISSING_TOKENS)))})[\s\pZ]*"
TIMESTAMP_FORMAT = "seconds since 1970-01-01 00:00, in UTC if it has a time zone"


@dataclass(frozen=True)
class Input:
    """The graph input for one column.

    For a categorical column, `categories` holds the input value of each code from
    `FIRST_CATEGORY_CODE` on, and `codes` maps those values and their variants to codes.
    """

    name: str
    schema: ColumnSchema
    categories: np.ndarray | None = None
    codes: dict[Any, int] | None = None

    @property
    def is_string(self) -> bool:
        return self.categories is not None and self.categories.dtype == object

    @property
    def is_timestamp(self) -> bool:
        column_type, source = self.schema.column_type, self.schema.source
        return column_type == "date" or (column_type == "category" and source == "timestamp")

    def describe_format(self) -> str:
        if self.is_string:
            return "The category as a string. A missing value is the empty string."
        if self.is_timestamp:
            return f"The date as {TIMESTAMP_FORMAT}. A missing value is NaN."
        notes = [f"The {self.schema.column_type} as a double (true is 1, false is 0)."]
        if self.schema.source == "string":
            notes = ["The numeric value of the string (a time such as 1:30 in seconds)."]
        if unit := self.schema.unit:
            notes.append(f"Omit the unit {unit!r}.")
        if self.schema.notation == "percent":
            notes.append("12% is 12.")
        return " ".join([*notes, "A missing value is NaN."])

    def to_value_info(self) -> ValueInfo:
        dtype = np.dtype(object if self.is_string else float)
        return ValueInfo(self.name, dtype, ("rows", 1), self.describe_format())

    def to_metadata(self) -> dict[str, Any]:
        return {
            "input": self.name,
            "column": self.schema.name,
            "position": self.schema.position,
            "kind": self.schema.column_type,
            "type": "string" if self.is_string else "double",
            "feed": self.describe_format(),
        }


def list_inputs(encoder: TableEncoder) -> dict[str, list[Input]]:
    """List the inputs of each block except free text."""
    reserved_names = {schema.name for schema in encoder.columns} | set(OUTPUT_NAMES)

    def get_input_name(schema: ColumnSchema) -> str:
        """An ONNX input name must be non-empty and differ from the output names."""
        name = schema.name
        if name in ("", *OUTPUT_NAMES):
            while not name or name in reserved_names:
                name += "_input"
        return name

    inputs = {
        block_name: [
            Input(get_input_name(schema), schema)
            for schema in encoder.get_block_columns(block_name)
        ]
        for block_name in ("numbers", "dates")
    }
    mapping = zip(
        encoder.get_block_columns("categories"),
        encoder.categories_,
        encoder.category_aliases_,
        strict=True,
    )
    inputs["categories"] = [
        _create_categorical_input(get_input_name(item[0]), *item) for item in mapping
    ]
    return inputs


def _create_categorical_input(
    name: str, schema: ColumnSchema, categories: list[str], aliases: list[str]
) -> Input:
    values = _parse_float_categories(categories, schema.source)
    if values is None:
        return Input(
            name, schema, np.array(categories, object), _map_string_variants(categories, aliases)
        )
    codes = {}
    with np.errstate(over="ignore"):
        for code, value in enumerate(values.astype(np.float32), FIRST_CATEGORY_CODE):
            # A float32 column's 0.1 differs from 0.1 once it is a double.
            if format_number(value) == categories[code - FIRST_CATEGORY_CODE]:
                codes[float(value)] = code
    codes |= {value: code for code, value in enumerate(values.tolist(), FIRST_CATEGORY_CODE)}
    return Input(name, schema, values, codes | {np.nan: MISSING_CODE})


def _parse_float_categories(categories: list[str], source: str) -> np.ndarray | None:
    """Return None for strings, and for integers that float64 cannot represent exactly."""
    try:
        if source == "timestamp":
            return to_seconds(np.array(categories, "M8[us]"))
        values = np.array(
            [BOOLEAN_NUMBERS.get(category, category) for category in categories], float
        )
    except ValueError:
        return None
    return values if source == "number" and (np.abs(values) < 2**53).all() else None


def _map_string_variants(categories: list[str], aliases: list[str]) -> dict[str, int]:
    """Map the training spellings and common variants to the codes that the encoder assigns."""
    texts = [*categories, *(text.strip(" ") for text in aliases), *BOOLEAN_LABELS]
    texts += [case(word) for word in BOOLEAN_VALUES for case in (str.lower, str.upper, str.title)]
    texts += [f"{category}.0" for category in categories if category.removeprefix("-").isdecimal()]
    texts += [
        unicodedata.normalize("NFD", category) for category in categories if not category.isascii()
    ]
    texts += [
        case(category)
        for category in categories
        for case in (normalize_category, str.upper, str.title)
    ]
    codes = lookup_category_codes([normalize_label(text) for text in texts], categories)
    return {"": MISSING_CODE} | {
        t: code for t, code in zip(texts, codes, strict=True) if code != UNSEEN_CODE
    }


def gather_block(graph: Graph, inputs: list[Input]) -> Tensor:
    """Encode and concatenate the inputs of one block."""
    tensors = [Tensor(graph, item.name, item.to_value_info().dtype) for item in inputs]
    return hstack(
        [_encode_categories(t, i) if i.codes else t for t, i in zip(tensors, inputs, strict=True)]
    )


def _encode_categories(values: Tensor, source: Input) -> Tensor:
    mapping = source.codes or {}
    codes = (_strip_spaces(values) if source.is_string else values).apply(
        "LabelEncoder",
        dtype=np.int64,
        keys_tensor=np.array(list(mapping), values.dtype),
        values_tensor=np.array(list(mapping.values()), np.int64),
        default_tensor=np.array([UNSEEN_CODE], np.int64),
    )
    if source.is_string:
        is_missing = values.apply("RegexFullMatch", dtype=bool, pattern=MISSING_PATTERN)
        codes = codes.replace_where(
            is_missing.apply("And", codes.equals(UNSEEN_CODE)), MISSING_CODE
        )
    return codes.cast(np.int32)


def _strip_spaces(values: Tensor) -> Tensor:
    """Strip spaces. A non-empty sentinel row keeps the result one column wide."""
    graph = values.graph
    padded = values.reshape(-1).apply("Concat", ["."], axis=0)
    stripped = padded.apply("StringSplit", extra_output_count=1, maxsplit=0)
    return stripped.apply("Slice", graph.add_int64_constant([0]), graph.add_int64_constant([-1]))


def encode_numbers(numbers: Tensor, encoder: TableEncoder) -> Tensor:
    schemas = encoder.get_block_columns("numbers")
    if not schemas:
        return numbers.cast(np.float32)
    is_sentinel = numbers.cast(np.float32).apply(
        "LabelEncoder",
        dtype=np.int64,
        keys_tensor=np.unique(SENTINELS_FLOAT32),
        values_tensor=np.ones(len(np.unique(SENTINELS_FLOAT32)), np.int64),
        default_tensor=np.zeros(1, np.int64),
    )
    low, high = encoder.sentinel_limits_
    is_outside = (numbers < low).apply("Or", numbers > high)
    numbers = numbers.replace_where(is_outside.apply("And", is_sentinel.cast(bool)), np.nan)
    offset, scale = np.array([(schema.offset, schema.scale) for schema in schemas]).T
    if offset.any() or (scale != 1).any():
        numbers = (numbers - offset) * scale
    block, (low, high) = numbers.cast(np.float32), encoder.clip_values_
    block = block.replace_where(block < -MAX_ABS_VALUE, low)
    return block.replace_where(block > MAX_ABS_VALUE, high)
