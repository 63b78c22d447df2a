"""Arguments and options that several commands share."""

import functools
import math
import re
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypedDict

import click

if TYPE_CHECKING:
    from pipeseer.estimators import AutoEstimator

Decorator = Callable[[Any], Any]

SECONDS_PER_UNIT = {"ms": 1e-3, "s": 1, "": 1, "m": 60, "min": 60, "h": 3600}


class FileOptions(TypedDict):
    """The keyword arguments of `read_table` that a command's TABLE options set."""

    encoding: str | None
    sheet: str | None
    header: bool
    header_row: int | tuple[int, int] | None


class Duration(click.ParamType):
    name = "seconds"

    def convert(self, value: Any, param: Any, ctx: Any) -> float:
        match = re.fullmatch(r"(\d*\.?\d+(?:e[-+]?\d+)?) ?(ms|s|m|min|h|)", str(value))
        if not match or not 0 < float(match[1]) < math.inf:
            self.fail(f"{value!r} is not a positive duration, such as 30, 5m or 10ms.", param, ctx)
        return float(match[1]) * SECONDS_PER_UNIT[match[2]]


class RowRange(click.ParamType):
    name = "n"

    def convert(self, value: Any, param: Any, ctx: Any) -> int | tuple[int, int]:
        match = re.fullmatch(r"([1-9][0-9]*)(?:-([0-9]+))?", str(value))
        if not match or int(match[2] or match[1]) < int(match[1]):
            self.fail(f"{value!r} is not a row number from 1 or a range, such as 3-4.", param, ctx)
        return (int(match[1]), int(match[2])) if match[2] else int(match[1])


def get_single_value(ctx: click.Context, param: Any, values: tuple[str, ...]) -> str | None:
    if len(set(values)) > 1:
        raise click.BadParameter(f"it takes one value, got {', '.join(map(repr, values))}.")
    return values[0] if values else None


def split_commas(ctx: click.Context, param: Any, values: tuple[str, ...]) -> list[str]:
    return [item.strip() for value in values for item in value.split(",") if item.strip()]


def parse_quantiles(ctx: click.Context, param: Any, values: tuple[str, ...]) -> list[float]:
    return [click.FLOAT(item, param, ctx) for item in split_commas(ctx, param, values)]


def load_model(
    model_file: str | Path, trust: tuple[str, ...], recipe_only: bool = False
) -> AutoEstimator:
    """Load the classifier or regressor that the MODEL argument names."""
    from pipeseer.estimators.loading import load_tabular_model

    return load_tabular_model(model_file, list(trust), recipe_only=recipe_only)


def combine_decorators(*decorators: Decorator) -> Decorator:
    def decorate(command: Any) -> Any:
        for decorator in reversed(decorators):
            command = decorator(command)
        return command

    return decorate


def create_single_option(*names: str, default: str | None = None, **settings: Any) -> Decorator:
    """Create an option that rejects a second value, where Click would keep the last one."""
    if default is not None:
        settings["default"] = [default]
    return click.option(*names, multiple=True, callback=get_single_value, **settings)


def create_column_option(*names: str, multiple: bool = False, **settings: Any) -> Decorator:
    if multiple:
        return click.option(*names, metavar="COLUMN", multiple=True, **settings)
    return create_single_option(*names, metavar="COLUMN", **settings)


def create_output_option(**settings: Any) -> Decorator:
    return create_single_option("-o", "--output", metavar="FILE", **settings)


def group_file_options(command: Callable[..., None]) -> Callable[..., None]:
    """Pass the TABLE options to the command as one `file_options` argument."""

    @functools.wraps(command)
    def invoke(no_header: bool, **arguments: Any) -> None:
        if no_header and arguments["header_row"]:
            raise click.UsageError("--header-row and --no-header cannot be used together.")
        file_options = {name: arguments.pop(name) for name in ("encoding", "sheet", "header_row")}
        command(file_options=file_options | {"header": not no_header}, **arguments)

    return invoke


trust = click.option(
    "--trust",
    multiple=True,
    metavar="TYPE",
    help="A custom type that the model file may contain. Repeatable.",
)
model_argument = click.argument("model_file", metavar="MODEL")
model = combine_decorators(model_argument, trust)
file_options = combine_decorators(
    click.option("--encoding", metavar="NAME", help="The table's encoding.  [default: UTF-8]"),
    create_single_option(
        "--sheet", metavar="NAME", help="The sheet of a workbook.  [default: the largest]"
    ),
    click.option(
        "--header-row",
        type=RowRange(),
        help="The line or sheet row of the column names, from 1, or all header rows as a range "
        "such as 3-4.  [default: detected]",
    ),
    click.option(
        "--no-header", is_flag=True, help="The table has no header: use column_1, column_2, ..."
    ),
    group_file_options,
)
table = combine_decorators(click.argument("table"), file_options)
table_output = combine_decorators(
    create_output_option(default="-", help="A .csv, .tsv or .parquet file.  [default: stdout]"),
    create_column_option(
        "--id", "id_columns", multiple=True, help="A column to copy to the output. Repeatable."
    ),
)
target = create_column_option(
    "-t", "--target", multiple=True, help="The target. Repeatable.  [default: as in training]"
)
weight = create_column_option("--weight", help="The sample weights.")
group = create_column_option("--group", help="Rows with the same value stay in one fold.")
validation = create_single_option(
    "--validation", metavar="FILE", help="A validation set, which replaces cross-validation."
)
as_json = click.option("--json", "as_json", is_flag=True, help="Print the result as JSON.")
