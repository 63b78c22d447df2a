"""Console output: results on stdout, and one line for each warning or error on stderr."""

import json
import math
import os
import re
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import click

INTERRUPTED_EXIT_CODE = 130


def escape_control_characters(text: str) -> str:
    """Keep terminal escape sequences in column names and labels from taking effect."""
    return re.sub(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]", lambda match: repr(match[0])[1:-1], text)


def print_message(text: str, err: bool = False) -> None:
    encoding = (sys.stderr if err else sys.stdout).encoding or "utf-8"
    text = escape_control_characters(text)
    click.echo(text.encode(encoding, "backslashreplace").decode(encoding), err=err)


def join_lines(message: object) -> str:
    return " ".join(line.strip() for line in str(message).splitlines() if line.strip())


def to_json_value(value: Any) -> Any:
    """Convert to JSON types. NaN and infinity become null."""
    if isinstance(value, dict):
        return {str(key): to_json_value(item) for key, item in value.items()}
    if hasattr(value, "tolist"):
        value = value.tolist()
    if isinstance(value, list | tuple):
        return [to_json_value(item) for item in value]
    if isinstance(value, float) and not math.isfinite(value):
        return None
    return value


def print_json(fields: dict[str, Any]) -> None:
    click.echo(json.dumps(to_json_value(fields), default=str))


def format_error(error: Exception) -> str:
    if isinstance(error, OSError) and error.strerror:
        return f"{error.filename}: {error.strerror}" if error.filename else error.strerror
    if isinstance(error, MemoryError):
        return f"Out of memory. {error}"
    if isinstance(error, ValueError | OSError | ImportError | RuntimeError):
        return str(error) or type(error).__name__
    return f"{type(error).__name__}: {error} (PIPESEER_TRACEBACK=1 prints the traceback)"


@contextmanager
def report_messages() -> Iterator[None]:
    """Print each distinct warning once, and convert exceptions to a message and an exit code."""
    printed_keys = set()

    def show_warning(message: Warning | str, category: type[Warning], *_: Any, **__: Any) -> None:
        is_note = category.__name__ == "FileWarning"  # Importing the class would import pandas.
        # Each batch of a file repeats its warnings with different counts.
        key = str(message) if is_note else re.sub(r"('[^']*')|\d[\d,.]*", r"\1", str(message))
        if key not in printed_keys:
            printed_keys.add(key)
            print_message(f"{'Note' if is_note else 'Warning'}: {join_lines(message)}", err=True)

    with warnings.catch_warnings():
        warnings.showwarning = show_warning
        warnings.filterwarnings("always", module=r"pipeseer\.data\.files")
        try:
            yield
        except KeyboardInterrupt:
            print_message("Interrupted.", err=True)
            raise click.exceptions.Exit(INTERRUPTED_EXIT_CODE) from None
        except click.exceptions.NoArgsIsHelpError, click.exceptions.Exit, click.Abort:
            raise
        except BrokenPipeError:
            raise  # For example after `| head`. Click exits without a message.
        except click.ClickException as error:
            print_message(f"Error: {join_lines(error.format_message())}", err=True)
            raise click.exceptions.Exit(error.exit_code) from None
        except Exception as error:
            if os.environ.get("PIPESEER_TRACEBACK"):
                raise
            print_message(f"Error: {join_lines(format_error(error))}", err=True)
            raise click.exceptions.Exit(1) from None
