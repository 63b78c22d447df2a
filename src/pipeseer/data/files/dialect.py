"""A tokenizer for delimited text that tracks line numbers.

Arrow's parser is much faster, but it reports no line numbers and merges rows after an unbalanced
quote. This one parses the first and last rows of a file, and chunks that are not well-formed.
"""

import re
from collections.abc import Callable, Iterator
from itertools import islice

from pipeseer.data.files.cells import SAMPLE_ROW_COUNT, Row
from pipeseer.data.files.source import FileError, format_excerpt

QUOTED_CONTENT = r'[^"]*+(?:""[^"]*+)*+'


class Dialect:
    """The syntax of a delimited file. All text passed to it must end in a line feed.

    Parameters
    ----------
    separator : str
        The character between cells.
    normalize : callable
        Rewrites whole lines of the file into this syntax, preserving the line count.
    """

    def __init__(self, separator: str, normalize: Callable[[str], str] = str) -> None:
        self.separator, self.normalize = separator, normalize
        sep, padding = re.escape(separator), "" if separator == " " else " *+"
        content = QUOTED_CONTENT
        quoted_cell = rf'{padding}"({content})"{padding}(?=[{sep}\n])'
        closed_cell = (
            rf'(?>{padding}"{content}"{padding}(?=[{sep}\n])'
            rf'|(?!{padding}"{content}\Z)[^{sep}\n]*+)'
        )
        self._cell = re.compile(rf"(?:{quoted_cell}|([^{sep}\n]*+))([{sep}\n])")
        self._complete_rows = re.compile(rf"(?:(?:{closed_cell}{sep})*+{closed_cell}\n)*+")
        self._well_formed = re.compile(
            rf'(?:[^"]*+(?:(?<![^{sep}\n])"{content}"(?=[{sep}\n])|(?<=[^{sep}\n ])"))*+[^"]*+'
        )

    def is_well_formed(self, text: str) -> bool:
        """Return whether every quote encloses a whole cell or is inside an unquoted one."""
        return '"' not in text or self._well_formed.fullmatch(text) is not None

    def find_last_row_end(self, text: str) -> int:
        """Return the offset after the last row whose quotes are all closed."""
        if '"' not in text:
            return len(text)
        match = self._complete_rows.match(text)
        return match.end() if match else 0

    def sample_rows(self, text: str, line: int = 1) -> list[Row]:
        """Return the first rows of `text`, which may end inside a multi-line cell."""
        if not self.is_well_formed(text):
            text = text[: self.find_last_row_end(text)] or text
        rows = self.iter_rows(text, line, strict=False)
        return [row for row, _ in islice(rows, SAMPLE_ROW_COUNT)]

    def iter_rows(self, text: str, line: int = 1, strict: bool = True) -> Iterator[tuple[Row, int]]:
        """Yield each row and its end offset, skipping empty lines."""
        start = 0
        while start < len(text):
            end = text.index("\n", start) + 1
            content = text[start : end - 1]
            if '"' in content:
                cells, end = self._split_quoted_row(text, start, line, strict)
                yield Row(line, cells), end
            elif content.strip(" \x1a"):  # Ctrl-Z is the end-of-file marker of DOS.
                yield Row(line, content.split(self.separator)), end
            line += text.count("\n", start, end)
            start = end

    def _split_quoted_row(
        self, text: str, start: int, line: int, strict: bool
    ) -> tuple[list[str], int]:
        cells = []
        for match in self._cell.finditer(text, start):
            quoted, unquoted, terminator = match.groups()
            cells.append(unquoted if quoted is None else quoted.replace('""', '"'))
            is_open = unquoted and unquoted.lstrip(" ").startswith('"') and unquoted.count('"') == 1
            # TSV is often written without quoting, so an unbalanced quote in it is data.
            if strict and is_open and self.separator != "\t":
                line += text.count("\n", start, match.start())
                raise FileError(
                    f"line {line} opens a quote that does not close at the end of a cell: "
                    f'{format_excerpt(unquoted)}. Escape a quote inside quotes by doubling it ("").'
                )
            if terminator == "\n":
                break
        return cells, match.end()
