import bz2
import datetime as dt
import gzip
import io
import lzma
import sys
import types
import zipfile

import openpyxl
import pandas as pd
import pyarrow as pa
import pytest
import xlwt
from pyarrow import parquet

from pipeseer.data.files import FileError, FileWarning, delimited, read_batches, read_table, reader

pytestmark = pytest.mark.filterwarnings("ignore::pipeseer.data.files.FileWarning")

CLEAN = 'age,city,price\n30,Oslo,1.5\n41,"Rome, IT",2.25\n52,Zoë,3.0\n'
TABLE = {"age": [30, 41, 52], "city": ["Oslo", "Rome, IT", "Zoë"], "price": [1.5, 2.25, 3.0]}
BODY = CLEAN.partition("\n")[2]


def get_cells(frame):
    return {name: [None if pd.isna(v) else v for v in column] for name, column in frame.items()}


def format_csv(separator):
    return pd.DataFrame(TABLE).to_csv(sep=separator, index=False)


def build_zip(*members):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name in members:
            archive.writestr(name, CLEAN)
    return buffer.getvalue()


def build_workbook(**sheets):
    book, buffer = openpyxl.Workbook(), io.BytesIO()
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    book.save(buffer)
    return buffer.getvalue()


VARIANTS = {
    "clean": CLEAN,
    **{f"separator {separator!r}": format_csv(separator) for separator in ";\t| "},
    "declared separator": "sep=~\n" + format_csv("~"),
    "byte-order mark": "\ufeff" + CLEAN,
    "windows": CLEAN.replace("\n", "\r\n"),
    "old mac": CLEAN.replace("\n", "\r"),
    "no last line end": CLEAN.rstrip(),
    "title": "Sales\n" + CLEAN,
    "padded title": "Sales,,\n,,\n" + CLEAN,
    "title as wide as the table": "Sales, by city, in euros\n\n" + CLEAN,
    "title wider than the table": "Sales, by city, by age, net\n" + CLEAN,
    "title with another separator": "Sales, net\n" + format_csv(";"),
    "export details": "Made,2024-01-31,\nBy,Ann,\n" + CLEAN,
    "comments": "# made today\n# by Ann, in Oslo\n" + CLEAN,
    "group names": "Person,Person,Sale\n" + CLEAN,
    "units": "age,city,price\n(years),,EUR\n" + BODY,
    "no units": "age,city,price\n-,,-\n" + BODY,
    "totals": CLEAN + "Total,,6.75\n",
    "empty rows": "\n\n" + CLEAN.replace("1.5\n", "1.5\n\n  \n,,\n") + ",,\n,\n",
    "padded names": " age ,city\u00a0, price\n" + BODY,
    "space before quotes": CLEAN.replace(',"', ', "'),
    "empty last column": CLEAN.replace("\n", ",\n"),
    "separator after the header": "age,city,price,\n" + BODY,
    "separator after each row": "age,city,price\n" + BODY.replace("\n", ",\n"),
    "gzip": gzip.compress(CLEAN.encode()),
    "bzip2": bz2.compress(CLEAN.encode()),
    "xz": lzma.compress(CLEAN.encode()),
    "zstd": pa.compress(CLEAN.encode(), "zstd", asbytes=True),
    "lz4": pa.compress(CLEAN.encode(), "lz4", asbytes=True),
    "zip from a mac": build_zip("a.csv", "__MACOSX/._a.csv"),
    "parquet": pd.DataFrame(TABLE, index=[7, 3, 4]).to_parquet(),
    "gzipped parquet": gzip.compress(pd.DataFrame(TABLE).to_parquet()),
    "excel": build_workbook(
        notes=[["Read me"]],
        sales=[[], ["Sales"], [], list(TABLE), *zip(*TABLE.values(), strict=True)],
    ),
    "arff": "% sales\n@RELATION s\n@attribute age integer\n@attribute 'city' string\n"
    "@attribute price real\n@data\n30, Oslo, 1.5\n% gap\n41,'Rome, IT',2.25 % dear\n52,Zoë,3\n",
}


@pytest.mark.parametrize("variant", VARIANTS)
def test_file_variant_gives_the_clean_table(variant, write_file):
    assert get_cells(read_table(write_file(VARIANTS[variant]))) == TABLE


@pytest.mark.parametrize("variant", ["title", "gzip", "parquet", "excel", "zip from a mac"])
def test_reads_non_seekable_stdin(variant, monkeypatch):
    content = VARIANTS[variant]
    pipe = io.BytesIO(content.encode() if isinstance(content, str) else content)
    stdin = types.SimpleNamespace(read=pipe.read, seekable=lambda: False)
    monkeypatch.setattr(sys, "stdin", types.SimpleNamespace(buffer=stdin))
    assert get_cells(read_table("-")) == TABLE


@pytest.mark.parametrize(
    ("variant", "message"),
    [
        ("export details", "header is line 3"),
        ("units", "line 2, which contains units"),
        ("totals", "'Total', which contains totals"),
        ("empty rows", "3 rows in which every cell is empty"),
        ("excel", "'sales', the largest of the sheets notes, sales"),
    ],
)
def test_skipped_content_emits_warning(variant, message, write_file):
    with pytest.warns(FileWarning, match=message):
        read_table(write_file(VARIANTS[variant]))


@pytest.mark.parametrize(
    ("text", "names", "row_count"),
    [
        ("a,a,b,a\n1,2,3,4\n", ["a", "a.1", "b", "a.2"], 1),
        (",a\n0,1.5\n1,2.5\n", ["Unnamed: 0", "a"], 2),
        (",a,b\nx,p,q\ny,r,s\n", ["Unnamed: 0", "a", "b"], 2),
        ("a,b,,\n1,2,3,4\n5,6,7,8\n", ["a", "b", "Unnamed: 2", "Unnamed: 3"], 2),
        ("0,1,2\n5,6,7\n", ["0", "1", "2"], 1),
        ("Growth\ncountry,2019,2020\nPeru,1,2\n", ["country", "2019", "2020"], 1),
        ("a,b\nx,unknown\ny,2\nz,3\n", ["a", "b"], 3),
        ("a,b\n\nx,unknown\ny,2\nz,3\n", ["a", "b"], 3),
        ("a,b,c\n1,,\n2,,\n3,4,5\n", ["a", "b", "c"], 3),
        ("word,count\nof,9\nthe,7\ntotal,3\n", ["word", "count"], 3),
        ("id,tags\n1,a|b|c\n2,d|e|f\n3,g|h|i\n", ["id", "tags"], 3),
        ("w, kg;h, m\n1,5;2,5\n3,5;4,5\n", ["w, kg", "h, m"], 2),
        ("price\n1,5\n2,25\n", ["price"], 2),
        ('note\nhello there\n""\n"a, b"\n', ["note"], 3),
        ("a;b\n", ["a", "b"], 0),
        ('age,"net, kg",a;b\nx,p;q,"x,y"\n', ["age", "net, kg", "a;b"], 1),
        ("sep=\0\n1\n", ["sep=\0"], 1),
    ],
)
def test_header_detection_keeps_all_data_rows(text, names, row_count, write_file):
    frame = read_table(write_file(text))
    assert (list(frame), len(frame)) == (names, row_count)


@pytest.mark.parametrize(
    "value", ["007", "-01", "+4420", "0x1F", "1,5", "$3", "NA", "inf", "9" * 25, " 1"]
)
def test_column_with_ambiguous_cell_keeps_strings(value, write_file):
    frame = read_table(write_file("a;b\n" + "1;1\n" * 60 + f"{value};2\n"))
    assert frame["a"].tolist() == ["1"] * 60 + [value]
    assert frame["b"].dtype == "int64"


def test_long_integers_are_exact(write_file):
    frame = read_table(write_file("a,b\n9007199254740993,9007199254740993\n1,\n"))
    assert get_cells(frame) == {"a": [9007199254740993, 1], "b": ["9007199254740993", ""]}


def test_as_written_columns_keep_strings(write_file):
    frame = read_table(write_file("a,b\n1.10,1.10\n1.1,\n"), as_written=["a"])
    assert get_cells(frame) == {"a": ["1.10", "1.1"], "b": [1.1, None]}


@pytest.mark.parametrize(
    ("text", "decimal", "column"),
    [
        ("a,b\n1.234,x\n12,y\n", ".", [1.234, 12]),
        ("a;b\n1.234;x\n12;y\n", ",", ["1.234", "12"]),
        ("a;b\n1.234;0.5\n12;1\n", ".", [1.234, 12]),
        ("a\tb\n1.234\t0,5\n12\t1\n", ",", ["1.234", "12"]),
        ("a\tb\n1.234\tx\n12\ty\n", None, ["1.234", "12"]),
    ],
)
def test_possible_thousands_separator_keeps_strings(text, decimal, column, write_file):
    frame = read_table(write_file(text))
    assert (frame.attrs.get("decimal"), frame["a"].tolist()) == (decimal, column)


def test_unbalanced_quotes_in_tsv_are_data(write_file):
    frame = read_table(write_file('a\tb\n1\t"Hi" she message\n2\t"open\n3\t5" nail\n4\t"x"\n'))
    assert frame["b"].tolist() == ['"Hi" she message', '"open', '5" nail', "x"]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ('Title\n\na,b\n1,"x\ny"\n\n2,3\n4\n5,6\n', r"line 8 has 1 cell, but the header \(line 3"),
        ("a,b\n1,2\n3,4,5\n6,7\n8,9\n", "line 3 has 3 cells.*needs quotes"),
        ("a,b\nx,1,2\ny,3,4\n", "line 2 has 3 cells"),
        ("a,b,c\n1,2\n3,4\n", "line 2 has 2 cells"),
        ('a,b\n1,"x\n2,y\n3,"z"\n', "line 2 opens a quote"),
        ('a,b\n1,x\n2,"cut sho', "line 3 opens a quote"),
        (CLEAN.encode("cp1252"), "not UTF-8 text.*--encoding"),
        (CLEAN.encode("utf-16"), "not UTF-8 text.*--encoding"),
        ("a,b\n1,2\n".encode("utf-16-le"), "--encoding"),
        ("", "it is empty"),
        (" \n,,\n", "it is empty"),
        ('[{"a": 1, "b": 2}]', "JSON"),
        (b"ARROW1\0\0\xff\xff\xff\xff", "Feather"),
        (b"\x80\x05\x95\x07\0\0\0", "pickle"),
        (VARIANTS["gzip"][:-12], "corrupt or truncated"),
        (VARIANTS["parquet"][:-12], "corrupt or truncated"),
        (VARIANTS["excel"][:-40], "corrupt or truncated"),
        (build_zip("a.csv", "b.csv"), r"contains 2 files \(a.csv, b.csv\)"),
        ("@relation r\n@attribute a real\n@data\n1\n2,3\n", "line 5 has 2 values"),
        ("@relation r\n@attribute a real\n@data\n1\nx\n", "line 5 has 'x' for the numeric"),
        ("@relation r\n@attribute a relational\n@data\n", "line 2 declares the type"),
    ],
    ids=lambda value: value[:20] if isinstance(value, str) else "bytes",
)
def test_file_error_names_the_cause(content, cause, write_file):
    with pytest.raises(FileError, match=cause):
        read_table(write_file(content))


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16", "utf-8-sig"])
def test_encoding_parameter(encoding, write_file):
    assert get_cells(read_table(write_file(CLEAN.encode(encoding)), encoding=encoding)) == TABLE


def test_unknown_encoding_or_path_raises(write_file, tmp_path):
    with pytest.raises(FileError, match="'klingon' is not the name of a text encoding"):
        read_table(write_file(CLEAN), encoding="klingon")
    with pytest.raises(FileError, match=r"absent\.csv: no such file"):
        read_table(tmp_path / "absent.csv")


def test_batches_keep_strings_and_line_numbers(write_file, monkeypatch):
    monkeypatch.setattr(delimited, "HEAD_SIZE", 500)
    monkeypatch.setattr(delimited, "CHUNK_SIZE", 3000)
    text = "code,note,n\n" + '1.10,"a\nb",2\n' * 1500 + "A7,c,3\n"
    batches = list(read_batches(write_file(text), numbers=["n"]))
    assert len(batches) > 3
    columns = get_cells(pd.concat(batches))
    assert columns["code"] == ["1.10"] * 1500 + ["A7"]
    assert columns["n"] == [2] * 1500 + [3]
    with pytest.raises(FileError, match="line 3003 has 1 cell"):
        list(read_batches(write_file(text + "ragged\n")))


def test_parquet_keeps_its_types_in_every_batch(tmp_path, monkeypatch):
    monkeypatch.setattr(reader, "PARQUET_BATCH_CELL_COUNT", 1)
    big = [2**60 + 1] * 300 + [None]
    table = pa.table({"big": big, "kind": pa.array(["a"] * 300 + ["b"]).dictionary_encode()})
    parquet.write_table(table, tmp_path / "t")
    batches = list(read_batches(tmp_path / "t"))
    assert [value for batch in batches for value in get_cells(batch)["big"]] == big
    assert [batch["kind"].dtype.name for batch in batches] == ["category"] * 2
    assert get_cells(read_table(tmp_path / "t")) == table.to_pydict()


def test_sheet_preserves_cell_types(write_file):
    day = dt.datetime(2021, 4, 3)
    rows = [["id", 2020, "day", "mixed"], ["007", 1, day, 1.234], ["8", None, None, "n/a"]]
    path = write_file(build_workbook(large=[["a"]] * 20, requested=rows))
    assert get_cells(read_table(path, sheet="requested")) == {
        "id": ["007", "8"],
        "2020": [1, None],
        "day": [day, None],
        "mixed": [1.234, "n/a"],
    }
    with pytest.raises(FileError, match=r"no sheet 'other', only .*large, requested"):
        read_table(path, sheet="other")


def test_sheet_decimal_mark_is_inferred_from_text_cells(write_file):
    rows = [["real", "typed", "count"], [1.5, "1.200,5", "2.910"]]
    assert read_table(write_file(build_workbook(sheet=rows))).attrs == {"decimal": ","}


def test_arff_declares_categories_dates_and_sparse_rows(write_file):
    text = (
        "@relation r\n@attribute n numeric\n@attribute c {2, 1}\n"
        "@attribute d date 'dd/MM/yyyy'\n@attribute s string\n@data\n"
        "?,1,03/04/2021,'it\\'s'\n{0 5, 3 'a, b'}\n{}\n"
    )
    frame = read_table(write_file(text))
    assert frame["c"].dtype == "category"
    assert get_cells(frame) == {
        "n": [None, 5, 0],
        "c": ["1", "2", "2"],
        "d": [dt.datetime(2021, 4, 3), None, None],
        "s": ["it's", "a, b", None],
    }


@pytest.mark.parametrize("chunk_size", [1, 1000])
def test_keep_empty_preserves_empty_lines_in_single_column(chunk_size, write_file, monkeypatch):
    for name in ("CHUNK_SIZE", "HEAD_SIZE"):
        monkeypatch.setattr(delimited, name, chunk_size)
    path = write_file("note\n" + '\na\n\n \n"b\n\nc"\n""\nd\n' * 3 + "\n\n")
    actual = pd.concat(read_batches(path, keep_empty=True))
    assert actual["note"].tolist() == ["", "a", "", "", "b\n\nc", "", "d"] * 3


def write_xls(rows, path):
    book, date = xlwt.Workbook(), xlwt.easyxf(num_format_str="DD/MM/YYYY")
    sheet = book.add_sheet("sales")
    for row_index, row in enumerate(rows):
        for column_index, cell in enumerate(row):
            sheet.write(row_index, column_index, cell, *[date] * isinstance(cell, dt.datetime))
    book.save(path)


def write_ods(rows, path):
    pd.DataFrame(map(pd.Series, rows)).to_excel(path, engine="odf", header=False, index=False)


@pytest.mark.parametrize("write", [write_xls, write_ods])
def test_xls_and_ods_preserve_cell_types(write, tmp_path):
    days = [dt.datetime(2021, 4, day) for day in (3, 4, 5)]
    table = TABLE | {"code": ["007", "012", "300"], "paid": [True, False, True], "day": days}
    path = tmp_path / f"book.{write.__name__.removeprefix('write_')}"
    write([["Sales in May"], [], list(table), *zip(*table.values(), strict=True)], path)
    assert read_table(path).to_dict("list") == table
