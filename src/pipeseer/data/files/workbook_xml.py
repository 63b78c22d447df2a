"""Read the properties of an XLSX or ODS sheet that calamine does not report."""

import datetime as dt
import re
from dataclasses import dataclass, field
from pathlib import PurePosixPath
from typing import IO
from xml.etree import ElementTree
from zipfile import ZipFile, is_zipfile

from pipeseer.data.files.source import FileError

CellRange = tuple[tuple[int, int], tuple[int, int]]  # First and last (row, column), from 0.

ODS_TABLE = "{urn:oasis:names:tc:opendocument:xmlns:table:1.0}"
ODS_OFFICE = "{urn:oasis:names:tc:opendocument:xmlns:office:1.0}"
XLSX_RELATIONSHIP_ID = re.compile(r"\{.*relationships\}id")


@dataclass
class SheetDetails:
    epoch: dt.datetime = dt.datetime(1899, 12, 30)  # Day 0 of serial dates.
    merged_ranges: list[CellRange] = field(default_factory=list)  # For ODS only.
    uncached_formulas: list[tuple[int, str]] = field(default_factory=list)  # Row number, cell.


def read_sheet_details(stream: IO[bytes], sheet_name: str) -> SheetDetails:
    """Return the sheet's details, or the defaults for the binary formats XLS and XLSB."""
    if not is_zipfile(stream):
        return SheetDetails()
    try:
        with ZipFile(stream) as archive:
            if "xl/workbook.xml" in archive.namelist():
                return read_xlsx_details(archive, sheet_name)
            if "content.xml" in archive.namelist():
                return read_ods_details(archive, sheet_name)
    except (ElementTree.ParseError, KeyError) as error:
        raise FileError(f"the workbook is corrupt ({error}).") from error
    return SheetDetails()


def contains_pattern(archive: ZipFile, member: str, pattern: bytes) -> bool:
    """Search an archive member for a short pattern, which is much faster than parsing it."""
    with archive.open(member) as file:
        data = b""
        while block := file.read(1 << 22):
            if re.search(pattern, data := data[-32:] + block):
                return True
    return False


def read_xlsx_details(archive: ZipFile, sheet_name: str) -> SheetDetails:
    details = SheetDetails()
    workbook = ElementTree.fromstring(archive.read("xl/workbook.xml"))
    flags = {
        name for element in workbook for name, value in element.items() if value in ("1", "true")
    }
    if "date1904" in flags:
        details.epoch = dt.datetime(1904, 1, 1)
    relationships = ElementTree.fromstring(archive.read("xl/_rels/workbook.xml.rels"))
    targets = {element.get("Id"): element.get("Target", "") for element in relationships}
    sheet = {sheet.get("name"): sheet for sheet in workbook.iterfind(".//{*}sheet")}[sheet_name]
    ids = [value for name, value in sheet.items() if XLSX_RELATIONSHIP_ID.fullmatch(name)]
    member = str(PurePosixPath("/xl", *(targets[key] for key in ids))).lstrip("/")
    if not contains_pattern(archive, member, rb"</(?:\w{1,9}:)?f>"):
        return details
    zero_formulas, has_results, line = [], False, 0
    with archive.open(member) as file:
        for _, row in ElementTree.iterparse(file):
            if not row.tag.endswith("}row"):
                continue
            line = int(row.get("r", line + 1))
            for cell in row:
                if cell.find("{*}f") is None:
                    continue
                value, location = cell.findtext("{*}v"), (line, cell.get("r", f"in row {line}"))
                if not value and not (cell.get("t") == "str" and value is not None):
                    details.uncached_formulas.append(location)
                elif value == "0":
                    zero_formulas.append(location)
                else:
                    has_results = True
            row.clear()
    if "fullCalcOnLoad" in flags and not has_results:  # XlsxWriter stores 0 as a placeholder.
        details.uncached_formulas += zero_formulas
    return details


def read_ods_details(archive: ZipFile, sheet_name: str) -> SheetDetails:
    details = SheetDetails()
    if not contains_pattern(archive, "content.xml", rb"-spanned=|:formula="):
        return details

    def get_count(element: ElementTree.Element, name: str) -> int:
        return int(element.get(f"{ODS_TABLE}number-{name}", 1))

    tables = ElementTree.fromstring(archive.read("content.xml")).iter(f"{ODS_TABLE}table")
    table = {table.get(f"{ODS_TABLE}name"): table for table in tables}[sheet_name]
    top = 0
    for row in table.iter(f"{ODS_TABLE}table-row"):
        left = 0
        for cell in row:
            height, width = get_count(cell, "rows-spanned"), get_count(cell, "columns-spanned")
            if height * width > 1:
                details.merged_ranges.append(((top, left), (top + height - 1, left + width - 1)))
            has_value = len(cell) or cell.get(f"{ODS_OFFICE}value") is not None
            if cell.get(f"{ODS_TABLE}formula") and not has_value:
                details.uncached_formulas.append((top + 1, f"R{top + 1}C{left + 1}"))
            left += get_count(cell, "columns-repeated")
        top += get_count(row, "rows-repeated")
    return details
