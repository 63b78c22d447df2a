"""Detect the dialect of delimited or space-aligned text from its first lines."""

import re
from bisect import bisect_left, bisect_right
from functools import partial
from itertools import chain, groupby

from pipeseer.data.files.cells import (
    SAMPLE_ROW_COUNT,
    Row,
    find_numeric_columns,
    get_modal_length,
    is_numeric,
    is_text,
)
from pipeseer.data.files.dialect import Dialect

SEPARATORS = "\t;|,"  # A tie goes to the earlier one, which is rarer inside values.
# Remains inside a cell when quoted text is split at the wrong separator.
MISPLACED_QUOTE = re.compile(f'"[{SEPARATORS}]|[{SEPARATORS}]"')
DECIMAL_COMMA_COLUMN = re.compile(r"[^\d\n,;\t|][^\n,;\t|]*\n(?:(?:-?[\d.]++(?:,\d++)?)?\n)++")
TOKEN = re.compile(r'(?:"[^"\n]*")+(?![^ \t])|[^ \t]+')
ALIGNMENT_GAP = re.compile(r"\S[ \t]{2,}\S")

Span = tuple[int, int]


def detect_dialect(text: str) -> Dialect:
    """Return the dialect of the text. A single column gets a separator that it does not use."""
    if DECIMAL_COMMA_COLUMN.fullmatch(text):
        return Dialect(";")
    if '\\"' in text:  # R's write.table and MySQL escape quotes with a backslash.
        unescaped = unescape_quotes(text)
        dialect = detect_dialect(unescaped) if '\\"' not in unescaped else Dialect(",")
        unescaped = unescaped[: dialect.find_last_row_end(unescaped)]
        is_valid = dialect.is_well_formed(text[: dialect.find_last_row_end(text)] or text)
        if not is_valid and len(unescaped) > len(text) / 2 and dialect.is_well_formed(unescaped):
            return Dialect(dialect.separator, lambda raw: dialect.normalize(unescape_quotes(raw)))
    return detect_whitespace_dialect(text) or Dialect(detect_separator(text))


def unescape_quotes(text: str) -> str:
    return text.replace('\\"', '""')


def detect_separator(text: str) -> str:
    """Return the separator that gives the earliest run of rows of equal length."""
    ranks = {}
    for separator in filter(text.__contains__, SEPARATORS):
        rows = Dialect(separator).sample_rows(text)
        length = get_modal_length(rows)
        if length > 1:
            start = next(index for index, row in enumerate(rows) if len(row.cells) == length)
            has_length = [len(row.cells) == length for row in rows[start:]]
            has_names = not any(map(is_numeric, rows[start].cells))
            is_regular = all(has_length[:3])
            first_cells = chain.from_iterable(row.cells for row in rows[:3])
            ranks[separator] = (
                is_regular or has_names,
                is_regular,
                -rows[start].line,
                sum(has_length) / len(has_length),
                not any(map(MISPLACED_QUOTE.search, first_cells)),
            )
    if ranks:
        return max(ranks, key=ranks.__getitem__)
    return max(",;\t", key=text.lstrip().partition("\n")[0].count)


def detect_whitespace_dialect(text: str) -> Dialect | None:
    """Return a dialect for columns separated by single spaces, runs of spaces or position."""
    all_lines = text.split("\n", SAMPLE_ROW_COUNT)[:-1]
    indices, is_aligned = find_table_lines(all_lines)
    lines = [all_lines[index] for index in indices]
    # After an odd number of quotes, the paragraph is part of a multi-line cell.
    if len(lines) < 2 or "".join(all_lines[: indices[0]]).count('"') % 2:
        return None
    first_line = re.sub(r'"[^"]*"', "x", lines[0])
    if re.search(r"[;|]|,(?!\d)|(?<!\d)," if is_aligned else "[;|,]", first_line):
        return None
    is_below_title = any(line.strip() and line[0] != "#" for line in all_lines[: indices[0]])
    block = "\n".join(lines) + "\n"

    def is_table(dialect: Dialect, allow_row_names: bool = False) -> bool:
        header, *rows = dialect.sample_rows(dialect.normalize(block)) or [Row(0, [])]
        length = len(header.cells) + allow_row_names
        if length < 2 or {len(row.cells) for row in rows} != {length}:
            return False
        if lines[0].startswith('"') and lines[0].endswith('"'):
            return length > 2 or not allow_row_names or '"' in lines[1]
        if is_aligned:
            return length > 2 or (not allow_row_names and bool(find_numeric_columns(rows)))
        if is_below_title and not all(map(is_text, header.cells)):
            return False
        if allow_row_names:  # Without quotes or alignment, only R's default row names count.
            return length > 2 and all(row.cells[0] == str(row.line - 1) for row in rows)
        return len(find_numeric_columns(rows)) >= (1 if length > 2 else 2)

    space_runs = Dialect("\t", replace_space_runs)
    if "\t" in first_line:
        tab_counts = {line.rstrip().count("\t") for line in lines}
        has_more_cells = is_aligned and len(TOKEN.findall(lines[0])) > max(tab_counts) + 1
        has_multi_line_cells = any(line.count('"') % 2 for line in lines)
        is_candidate = (len(tab_counts) > 1 or has_more_cells) and not has_multi_line_cells
        return space_runs if is_candidate and is_table(space_runs) else None
    is_padded = is_aligned or lines[0] != lines[0].strip() or text.startswith("# ")
    candidates = [space_runs] if is_padded else [Dialect(" "), space_runs]
    fixed_width = []
    if is_aligned and "\t" not in block:
        fixed_width = [Dialect("\t", partial(split_fixed_width, find_field_spans(lines)))]
    return next(filter(is_table, candidates + fixed_width), None) or next(
        (dialect for dialect in candidates if is_table(dialect, allow_row_names=True)), None
    )


def find_table_lines(lines: list[str]) -> tuple[list[int], bool]:
    """Return the line indices of the longest paragraph, and whether it is aligned with spaces."""
    groups = groupby(range(len(lines)), lambda index: lines[index].strip()[:1] in ("", "#"))
    indices = max(
        (list(group) for is_skipped, group in groups if not is_skipped), key=len, default=[]
    )
    aligned = [index for index in indices if ALIGNMENT_GAP.search(lines[index])]
    if aligned and len({len(lines[index]) for index in indices}) == 1:
        return indices, True
    if 2 * len(aligned) <= len(indices):
        return indices, False
    start = aligned[0]
    if start > indices[0] and len(lines[start - 1].split()) >= len(lines[start].split()):
        start -= 1  # The widest cells of a column, often its name, have no padding.
    return list(range(start, aligned[-1] + 1)), True


def replace_space_runs(text: str) -> str:
    """Convert to TSV. The `#` that NumPy writes before a header is dropped."""
    lines = (line.removeprefix("# ") for line in text.split("\n"))
    return "\n".join("\t".join(TOKEN.findall(line)) for line in lines)


def find_field_spans(lines: list[str]) -> list[Span]:
    """Return the character ranges between the positions that are blank in every line."""
    token_spans = sorted({token.span() for line in lines for token in TOKEN.finditer(line)})
    blocks: list[Span] = []
    for start, end in token_spans:
        if blocks and start <= blocks[-1][1]:
            blocks[-1] = (blocks[-1][0], max(end, blocks[-1][1]))
        else:
            blocks.append((start, end))
    spans: list[Span] = []
    previous_has_data = True
    for start, end in blocks:
        has_name = bool(lines[0][start:end].strip())
        has_data = any(line[start:end].strip() for line in lines[1:])
        is_adjacent = bool(spans) and start == spans[-1][1] + 1
        # The words of one name or value can line up in every row.
        if spans and (not has_name or (is_adjacent and not (has_data and previous_has_data))):
            spans[-1] = (spans[-1][0], end)
            previous_has_data |= has_data
        else:
            spans.append((start, end))
            previous_has_data = has_data
    first_cells = [line[: spans[0][1]].strip() for line in lines]
    if len(spans) > 1 and not first_cells[0] and len(set(first_cells)) < len(lines):
        spans[:2] = [(0, spans[1][1])]  # An unnamed first field is an index only if it is unique.
    return spans


def split_fixed_width(spans: list[Span], text: str) -> str:
    """Convert to TSV. A line with a token in two fields stays one cell, to be reported later."""
    starts, ends = zip(*spans, strict=True)

    def split_line(line: str) -> str:
        cells: list[list[str]] = [[] for _ in spans]
        for token in TOKEN.finditer(line):
            first, last = bisect_right(ends, token.start()), bisect_left(starts, token.end()) - 1
            if first < last:
                return line
            cells[max(last, 0)].append(token[0])
        return "\t".join(map(" ".join, cells)) if line.strip() else ""

    return "\n".join(map(split_line, text.split("\n")))
