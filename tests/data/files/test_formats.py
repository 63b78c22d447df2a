"""Workbook, Parquet and ARFF features, and the size limits."""

import datetime as dt
import gzip
import io
import zipfile

import openpyxl
import pandas as pd
import pyarrow as pa
import pytest
from openpyxl.utils.datetime import CALENDAR_MAC_1904
from pyarrow import parquet

from pipeseer.data import limits
from pipeseer.data.files import FileError, delimited, read_batches, read_table, reader

pytestmark = pytest.mark.filterwarnings("ignore::pipeseer.data.files.FileWarning")


def build_xlsx(rows, merged=(), epoch=None, replacements=()):
    """`replacements` edit the sheet's XML, to imitate other writers."""
    workbook, buffer, result = openpyxl.Workbook(), io.BytesIO(), io.BytesIO()
    workbook.epoch = epoch or workbook.epoch
    for row in rows:
        workbook.active.append(row)
    for cell_range in merged:
        workbook.active.merge_cells(cell_range)
    workbook.save(buffer)
    with zipfile.ZipFile(buffer) as source, zipfile.ZipFile(result, "w") as archive:
        for name in source.namelist():
            content = source.read(name).replace(b"<v />", b"<v></v>").replace(b"<v/>", b"<v></v>")
            for old, new in replacements:
                content = content.replace(old, new)
            archive.writestr(name, content)
    return result.getvalue()


def test_workbook_footnotes_are_skipped(write_file):
    rows = [[f"Region {index % 4}", "oats", index] for index in range(12)]
    footer = [[], ["1 Provisional figures."], ["Source:", "survey", "revised"]]
    path = write_file(build_xlsx([["Region", "Crop", "Area"], *rows, *footer], ["A15:C15"]))
    assert read_table(path).to_numpy().tolist() == rows
    assert sum(map(len, read_batches(path, keep_empty=True))) == 12


def test_workbook_header_options(write_file):
    path = write_file(build_xlsx([[], [None, "a", "b"], [None, "c", "d"], [None, "e", "f"]]))
    assert read_table(path, header_row=3).to_dict("list") == {"c": ["e"], "d": ["f"]}
    assert read_table(path, header=False)["column_1"].tolist() == ["a", "c", "e"]


@pytest.mark.parametrize("suffix", ["xlsx", "ods"])
def test_merged_cells_repeat_their_value(suffix, tmp_path):
    frame = pd.DataFrame({"region": list("nnnssw"), "shop": list("abcdef"), "sales": range(6)})
    frame.set_index(["region", "shop"]).to_excel(tmp_path / f"a.{suffix}", startrow=1, startcol=2)
    assert read_table(tmp_path / f"a.{suffix}").to_dict("list") == frame.to_dict("list")


@pytest.mark.parametrize(
    ("labels", "names"),
    [([2019, 2020], ["Shop", "Sales: 2019", "Sales: 2020"]), (["Q1", "Q2"], None)],
)
def test_merged_header_cells(labels, names, write_file):
    rows = [["Shop", "Sales"], [None, *labels], ["a", 1, 2], ["b", 3, None], ["c", 5, 6]]
    frame = read_table(write_file(build_xlsx(rows, ["A1:A2", "B1:C1", "B4:C4"])))
    assert list(frame) == (names or ["Shop", "Sales: Q1", "Sales: Q2"])
    assert frame.to_numpy().tolist() == [["a", 1, 2], ["b", 3, 3], ["c", 5, 6]]


@pytest.mark.parametrize("replacements", [(), [(b"<v></v>", b"<v>0</v>")]], ids=["none", "zero"])
def test_formula_without_cached_value_raises(replacements, write_file):
    rows = [["a", "b"], [1, "=A2*2"], [2, "=A3*2"]]
    with pytest.raises(FileError, match=r"cell B2 .* formula without a cached value"):
        read_table(write_file(build_xlsx(rows, replacements=replacements)))


def test_cached_formulas_are_read(write_file):
    rows = [["a", "b"], [1, "=A2*2"], [0, "=A3*2"]]
    cached = [(b"A2*2</f><v>", b"A2*2</f><v>2"), (b"A3*2</f><v>", b"A3*2</f><v>0")]
    assert read_table(write_file(build_xlsx(rows, replacements=cached)))["b"].tolist() == [2, 0]


def test_uncached_totals_are_skipped(write_file):
    rows = [["shop", "sales"], ["a", 1], ["b", 2], ["Total", "=SUM(B2:B3)"]]
    assert read_table(write_file(build_xlsx(rows)))["sales"].tolist() == [1, 2]


@pytest.mark.parametrize(("epoch", "serial"), [(None, 44289.5), (CALENDAR_MAC_1904, 42827.5)])
def test_serial_dates_become_dates(epoch, serial, write_file):
    noon = dt.datetime(2021, 4, 3, 12)
    rows = [["opened", "Order Date", "year to date"], [noon, serial, serial], [serial] * 3]
    assert read_table(write_file(build_xlsx(rows, epoch=epoch))).to_dict("list") == {
        "opened": [noon] * 2,
        "Order Date": [noon] * 2,
        "year to date": [serial] * 2,
    }


def test_int96_timestamps_do_not_overflow(tmp_path):
    values = [dt.datetime(9999, 12, 31), dt.datetime(1, 1, 1), dt.datetime(2020, 1, 1, 0, 0, 0, 5)]
    options = {"use_deprecated_int96_timestamps": True, "store_schema": False}
    parquet.write_table(pa.table({"end": values}), tmp_path / "table", **options)
    assert read_table(tmp_path / "table")["end"].tolist() == values


@pytest.mark.parametrize(
    "data",
    [
        "1.5\t'a b'\tx\n2\t'5%'\ty",
        "1.5 'a b' x % first\n2,\t'5%',y,",
        "1.5,a b,x%it's\n{0 2, 1 '5%', 2 y} % {sparse}",
        "{0\t1.5\t1\t'a b'}\n2  \"5%\"  y",
    ],
)
def test_arff_separators_and_comments(data, write_file):
    header = (
        "@relation\tr % it's a test\n@attribute\tn\tnumeric%kg\n@attribute s string % free\n"
        "@attribute c {x y} % {old}\n@data % rows\n"
    )
    expected = {"n": [1.5, 2], "s": ["a b", "5%"], "c": ["x", "y"]}
    assert read_table(write_file(header + data)).to_dict("list") == expected


@pytest.mark.parametrize(
    ("pattern", "text", "expected"),
    [
        ("d/M/yy", "3/4/21", "2021-04-03"),
        ("MM-dd-yyyy", "04-03-2021", "2021-04-03"),
        ("yyyyMMddHHmm", "202104031705", "2021-04-03 17:05"),
        ("yyyy-MM-dd'T'HH:mm:ss.SSS", "2021-04-03T17:05:01.250", "2021-04-03 17:05:01.25"),
        ("EEE, MMM d, ''yy", "Sat, Apr 3, '21", "2021-04-03"),
        ("dd MMMM yyyy h 'o''clock' a", "03 April 2021 12 o'clock AM", "2021-04-03"),
        ("yyyy.MM.dd G 'at' K:mm a z", "2021.04.03 AD at 0:08 PM PDT", "2021-04-03 19:08Z"),
        ("yyyy-MM-dd kk:mmXXX", "2021-04-03 24:30+05:30", "2021-04-02 19:00Z"),
        ("yyyy-DDD", "2021-093", "2021-04-03"),
        ("YYYY-'W'ww-u", "2021-W13-6", "2021-04-03"),
        ("yyyy-MM", "2021-04", "2021-04-01"),
    ],
)
def test_arff_date_patterns(pattern, text, expected, write_file):
    path = write_file(f'@relation r\n@attribute d date "{pattern}" % note\n@data\n"{text}"\n?\n')
    first, second = read_table(path)["d"]
    assert first == pd.Timestamp(expected)
    assert second is pd.NaT


def test_arff_invalid_date_names_its_line(write_file):
    with pytest.raises(FileError, match="line 4 has '30/02/2021' for the date attribute 'd'"):
        read_table(write_file("@relation r\n@attribute d date dd/MM/yyyy\n@data\n30/02/2021\n"))


@pytest.mark.parametrize(
    ("limit", "message"),
    [("MAX_ROWS", "more rows"), ("MAX_COLUMNS", "9 columns"), ("MAX_CELLS", "more cells")],
)
def test_limits_stop_reading_early(limit, message, write_file, monkeypatch):
    monkeypatch.setattr(limits, limit, 5)
    monkeypatch.setattr(delimited, "CHUNK_SIZE", 5000)
    monkeypatch.setattr(delimited, "HEAD_SIZE", 1000)
    text = "a,b,c,d,e,f,g,h,i\n" + "1,2,3,4,5,6,7,8,9\n" * 3000
    # The invalid last line would give another error.
    with pytest.raises(FileError, match=message):
        read_table(write_file(text + "1,2\n"))
    with pytest.raises(FileError, match=message):
        read_table(write_file(pd.read_csv(io.StringIO(text)).to_parquet()))


def test_highly_compressed_file_is_counted_before_it_is_loaded(write_file, monkeypatch):
    monkeypatch.setattr(reader, "MAX_UNCHECKED_BYTES", 1000)
    monkeypatch.setattr(delimited, "CHUNK_SIZE", 20_000)
    monkeypatch.setattr(delimited, "HEAD_SIZE", 1000)
    path = write_file(gzip.compress(b"a,b\n" + b"1,2\n" * 200_000))
    assert len(read_table(path)) == 200_000
    monkeypatch.setattr(limits, "MAX_ROWS", 190_000)
    allocated_bytes, check_table_size = [], reader.check_table_size

    def record_allocation(*shape):
        allocated_bytes.append(pa.total_allocated_bytes())
        check_table_size(*shape)

    monkeypatch.setattr(reader, "check_table_size", record_allocation)
    with pytest.raises(FileError, match="more rows"):
        read_table(path)
    assert max(allocated_bytes) - allocated_bytes[0] < 1_000_000  # The rows need 1.9 MB.
    assert sum(map(len, read_batches(path))) == 200_000
