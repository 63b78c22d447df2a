"""Read Weka's ARFF format, dense or sparse."""

import re
from collections.abc import Iterable, Iterator
from itertools import islice
from typing import Literal, NamedTuple

import pyarrow as pa

from pipeseer.data.files.java_dates import DatePattern
from pipeseer.data.files.source import FileError, check_table_size, format_excerpt
from pipeseer.runtime.text import format_count

BATCH_CELL_COUNT = 1 << 20
QUOTED = r"""'(?:[^'\\]|\\.)*+'|"(?:[^"\\]|\\.)*+\""""
ATTRIBUTE = re.compile(rf"(?i)@attribute\s+({QUOTED}|[^\s{{]+)\s*(\S.*)")
BEFORE_COMMENT = re.compile(rf"(?:(?<![^\s,{{])(?:{QUOTED})|[^%])*+")
COMMA_SEPARATED_VALUE = re.compile(rf"\s*+((?:\d+\s+)?(?:{QUOTED})|[^,]*+)\s*+(,|$)")
TOKEN = re.compile(rf"{QUOTED}|[^\s,]+")
ESCAPES = {"n": "\n", "r": "\r", "t": "\t"}

NumberedLines = Iterator[tuple[int, str]]


class Attribute(NamedTuple):
    name: str
    type: Literal["numeric", "nominal", "date", "string"]
    sparse_default: str = "?"  # The value that a sparse row omits.
    date_pattern: DatePattern | None = None


def is_arff(head: str) -> bool:
    return re.match(r"(?i)(?:\s|%.*+)*+@(?:relation|attribute)\s", head) is not None


def read_arff(text_lines: Iterable[str]) -> tuple[list[str], Iterator[pa.Table]]:
    """Return the attribute names and at least one batch."""
    lines = (
        (number, line) for number, line in enumerate(map(strip_comment, text_lines), 1) if line
    )
    attributes: list[Attribute] = []
    for line_number, line in lines:
        if line.lower().startswith("@data") and attributes:
            return [attribute.name for attribute in attributes], iter_batches(lines, attributes)
        if not line.lower().startswith("@relation"):
            attributes.append(parse_attribute(line, line_number))
            check_table_size(0, len(attributes))
    raise FileError("it has no @data line.")


def strip_comment(line: str) -> str:
    match = BEFORE_COMMENT.match(line) if "%" in line else None
    return (match[0] if match else line).strip()


def parse_attribute(line: str, line_number: int) -> Attribute:
    match = ATTRIBUTE.fullmatch(line)
    if not match:
        raise FileError(
            f"line {line_number} must be `@attribute NAME TYPE`, got {format_excerpt(line)}."
        )
    name, declaration = unquote_value(match[1]) or "?", match[2]
    if declaration.startswith("{") and "}" in declaration:
        categories = declaration[1 : declaration.rindex("}")]
        values = split_at_commas(categories) or []
        values = values if len(values) > 1 else TOKEN.findall(categories)
        return Attribute(name, "nominal", values[0] if values else "?")
    type_name, *arguments = declaration.split(None, 1)
    if type_name.lower().startswith(("numeric", "real", "integer")):
        return Attribute(name, "numeric", "0")
    if type_name.lower() == "string":
        return Attribute(name, "string")
    if type_name.lower() == "date":
        pattern = unquote_value(arguments[0]) if arguments else None
        try:
            return Attribute(name, "date", date_pattern=DatePattern(pattern) if pattern else None)
        except ValueError as error:
            raise FileError(
                f"line {line_number} has the date pattern {pattern!r}: {error}."
            ) from None
    raise FileError(
        f"line {line_number} declares the type {format_excerpt(declaration)}. The supported types "
        "are numeric, nominal, string and date."
    )


def split_at_commas(line: str) -> list[str] | None:
    """Return the values with their quotes, or None if a quoted value does not end at a comma."""
    if "'" not in line and '"' not in line:
        return [value.strip() for value in line.split(",")]
    values, offset = [], 0
    while match := COMMA_SEPARATED_VALUE.match(line, offset):
        values.append(match[1].strip())
        if has_unbalanced_quote(values[-1]):
            break
        if not match[2]:
            return values
        offset = match.end()
    return None


def has_unbalanced_quote(value: str) -> bool:
    return value.startswith(("'", '"')) and not re.fullmatch(QUOTED, value)


def split_tokens(line: str, line_number: int) -> list[str]:
    """Split as Weka does, at any run of commas, tabs and spaces."""
    tokens = TOKEN.findall(line)
    if any(map(has_unbalanced_quote, tokens)):
        raise FileError(f"line {line_number} has an unclosed quote: {format_excerpt(line)}.")
    return tokens


def unquote_value(value: str) -> str | None:
    if len(value) > 1 and value[0] == value[-1] and value[0] in "'\"":
        return re.sub(r"\\(.)", lambda escape: ESCAPES.get(escape[1], escape[1]), value[1:-1])
    return None if value in ("?", "") else value


def parse_dense_row(line: str, line_number: int, column_count: int) -> list[str]:
    # Many files have unquoted values with spaces, so commas take precedence over whitespace.
    values = split_at_commas(line)
    if values is None or (
        len(values) != column_count and (len(values) == 1 or "\t" in line or not values[-1])
    ):
        values = split_tokens(line, line_number)
    if len(values) != column_count:
        raise FileError(
            f"line {line_number} has {format_count(len(values), 'value')}, but the header declares "
            f"{column_count}: {format_excerpt(line)}."
        )
    return values


def parse_sparse_row(line: str, line_number: int, attributes: list[Attribute]) -> list[str]:
    values = [attribute.sparse_default for attribute in attributes]
    entries = [entry.split(None, 1) for entry in split_at_commas(line[1:-1]) or () if entry]
    if len(entries) < 2 or "\t" in line:
        tokens = split_tokens(line[1:-1], line_number)
        if len(tokens) % 2 == 0 or not entries:
            entries = [tokens[index : index + 2] for index in range(0, len(tokens), 2)]
    for entry in entries:
        if (
            len(entry) < 2
            or not re.fullmatch("[0-9]{1,9}", entry[0])
            or int(entry[0]) >= len(values)
        ):
            raise FileError(
                f"line {line_number} has {format_excerpt(' '.join(entry))}, expected an attribute "
                f"index below {len(values)} and a value."
            )
        values[int(entry[0])] = entry[1]
    return values


def iter_batches(lines: NumberedLines, attributes: list[Attribute]) -> Iterator[pa.Table]:
    batch_size = max(BATCH_CELL_COUNT // len(attributes), 1)
    while True:
        batch = list(islice(lines, batch_size))
        rows = [
            parse_sparse_row(line, line_number, attributes)
            if line.startswith("{") and line.endswith("}")
            else parse_dense_row(line, line_number, len(attributes))
            for line_number, line in batch
        ]
        columns = {}
        for index, attribute in enumerate(attributes):
            values = [unquote_value(row[index]) for row in rows]
            try:
                columns[str(index)] = build_column(values, attribute)
            except ValueError, OverflowError:
                for (line_number, _), value in zip(batch, values, strict=True):
                    check_value(value, attribute, line_number)
                raise
        yield pa.table(columns)
        if len(batch) < batch_size:
            return


def build_column(values: list[str | None], attribute: Attribute) -> pa.Array:
    if pattern := attribute.date_pattern:
        timestamps = [None if value is None else pattern.parse(value) for value in values]
        return pa.array(timestamps, pa.timestamp("us", "UTC" if pattern.has_zone else None))
    strings = pa.array(values, pa.string())
    if attribute.type == "numeric":
        strings.cast(pa.float64())  # Validates only: long integers and class labels stay exact.
    return strings.dictionary_encode() if attribute.type == "nominal" else strings


def check_value(value: str | None, attribute: Attribute, line_number: int) -> None:
    try:
        build_column([value], attribute)
    except ValueError, OverflowError:
        raise FileError(
            f"line {line_number} has {format_excerpt(str(value))} for the {attribute.type} "
            f"attribute {attribute.name!r}."
        ) from None
