"""Header rows, footnotes, row names and alignment in text files."""

import numpy as np
import pandas as pd
import pytest

from pipeseer.data.files import FileError, FileWarning, delimited, read_batches, read_table

pytestmark = pytest.mark.filterwarnings("ignore::pipeseer.data.files.FileWarning")

ROW_COUNT = 30
FRAME = pd.DataFrame(
    {
        "region": [["north", "south", "far east"][index % 3] for index in range(ROW_COUNT)],
        "units": [7 * index % 23 + 5 for index in range(ROW_COUNT)],
        "price": [(11 * index % 17 + 3) * 1.25 for index in range(ROW_COUNT)],
        "paid": [["yes", "no"][index % 2] for index in range(ROW_COUNT)],
    }
)
HEADER, _, BODY = FRAME.to_csv(index=False).partition("\n")
CLEAN = f"{HEADER}\n{BODY}"


def assert_equal(actual, expected):
    assert actual.to_dict("list") == expected.to_dict("list")
    assert list(actual) == list(expected)


@pytest.mark.parametrize(
    "subheader",
    [
        ",Open-Ended Response,Open-Ended Response,Response",
        "Response,Response,Response,Response",
        "Where do you live?,How many?,At what price?,Did you pay?",
        'Where?,How many?,Price?,Paid?\n{"ImportId":"Q1"},{"ImportId":"Q2"},{"ImportId":"Q3"},'
        '{"ImportId":"Q4"}',
        "string,int,float,bool",
        "discrete,continuous,continuous,discrete\n,,,class",
        "#adm1,#sold,#price,#status",
        "------,-----,-----,----",
        "Region name,Units sold,Unit price,Payment\n,pcs,EUR,",
    ],
)
def test_further_header_rows_are_skipped(subheader, write_file):
    with pytest.warns(FileWarning, match="Skipped line 2"):
        assert_equal(read_table(write_file(f"{HEADER}\n{subheader}\n{BODY}")), FRAME)


def test_first_row_of_censored_values_is_data(write_file):
    frame = read_table(write_file(f"{HEADER}\nwest,<5,>20.5,late\n{BODY}"))
    assert frame.iloc[0].tolist() == ["west", "<5", ">20.5", "late"]


def test_checkbox_columns_are_named_by_question_and_option(write_file):
    rows = "".join(f"{100 + i},{'Car' * (i % 2)},{'Bus' * (i % 3 > 0)},,Yes\n" for i in range(20))
    frame = read_table(write_file("ID,Travel?,,,Happy?\n,Car,Bus,Bike,Response\n" + rows))
    assert list(frame) == ["ID", "Travel?: Car", "Travel?: Bus", "Travel?: Bike", "Happy?"]
    assert frame["ID"].tolist() == list(range(100, 120))


@pytest.mark.parametrize(
    "row",
    ["west,,,yes", "west,refused,2.5,maybe", "north,,,", "west,NA,NA,", "west,3,,", "west,,,"],
)
def test_unusual_first_or_last_row_is_data(row, write_file):
    assert len(read_table(write_file(f"{HEADER}\n{row}\n{BODY}"))) == ROW_COUNT + 1
    assert len(read_table(write_file(f"{CLEAN}{row}\n"))) == ROW_COUNT + 1


@pytest.mark.parametrize("chunk_size", [40, 1 << 20])
@pytest.mark.parametrize(
    "footer",
    [
        "Source: farm survey",
        "Source: farm survey,,,",
        ",,,\n1 Figures are provisional.,,,\nSource:,farm survey,revised,",
        "\nFigures for 2019, 2020, and 2021 are provisional",
        "\nNotes\n(a) Estimated\n(b) Revised",
        "* estimated,,,",
        "\n(90 rows affected)",
        "All prices include value added tax at the standard rate,,,",
        "Total,,99,\n\nExported by Ann,2024-01-31",
        ",,,\nAverage,15.2,13.1,",
    ],
)
def test_footnotes_are_skipped(footer, chunk_size, write_file, monkeypatch):
    monkeypatch.setattr(delimited, "CHUNK_SIZE", chunk_size)
    monkeypatch.setattr(delimited, "HEAD_SIZE", min(10 * chunk_size, 1 << 18))
    path, expected = write_file(f"{HEADER}\n{BODY * 3}{footer}\n"), pd.concat([FRAME] * 3)
    with pytest.warns(FileWarning, match="footnotes"):
        assert_equal(read_table(path), expected)
    assert sum(map(len, read_batches(path, keep_empty=True))) == len(expected)


def test_unlabelled_text_rows_are_not_footnotes(write_file):
    rows = "".join(f"this is review number {index},{index % 2}\n" for index in range(20))
    assert len(read_table(write_file(f"text,label\n{rows}a review with no label yet,\n"))) == 21


def test_multi_line_cells_are_not_titles_footnotes_or_aligned_columns(write_file):
    paragraph = "\n\n" + "1 2 3\n" * 9 + "\n"
    expected = {"text": ["a\nb", "c", paragraph, "very\n" + "long " * 40], "n": [1, 2, 3, None]}
    frame = read_table(write_file(pd.DataFrame(expected).to_csv(index=False)))
    assert frame["text"].tolist() == expected["text"]


def test_spaces_in_multi_line_tsv_cells_are_kept(write_file):
    frame = read_table(write_file('text\tn\n"a b\nc d"\t1\n"e f\ng"\t2\n'))
    assert frame["text"].tolist() == ["a b\nc d", "e f\ng"]


def test_repeated_header_is_skipped(write_file):
    assert_equal(read_table(write_file(CLEAN + CLEAN)), pd.concat([FRAME] * 2))


@pytest.mark.parametrize(
    "columns", [list(FRAME), ["units", "price"], ["region", "paid"], ["price"]], ids=str
)
def test_missing_header_is_detected(columns, write_file):
    path = write_file(FRAME[columns].to_csv(header=False, index=False))
    expected = FRAME[columns].set_axis([f"column_{i + 1}" for i in range(len(columns))], axis=1)
    with pytest.warns(FileWarning, match="no header"):
        assert_equal(read_table(path), expected)
    assert_equal(read_table(path, header=False), expected)


@pytest.mark.parametrize(
    "names",
    [
        ["id", "2019", "2020"],
        ["id", "2020-01", "2020-02"],
        ["0", "1", "2"],
        ["id", *(str(400 + 2.5 * index) for index in range(8))],
    ],
    ids=str,
)
def test_numeric_column_names_are_a_header(names, write_file):
    values = np.random.default_rng(0).integers(0, 5000, (20, len(names) - 1))
    rows = "".join(f"s{i}," + ",".join(map(str, row)) + "\n" for i, row in enumerate(values))
    assert list(read_table(write_file(",".join(names) + "\n" + rows))) == names


def test_ambiguous_first_row_needs_an_option(write_file):
    path = write_file("9100,4400\n1,2\n2,1\n3,5\n")
    with pytest.raises(FileError, match=r"line 1 could be.*--header-row 1 or --no-header"):
        read_table(path)
    assert read_table(path, header_row=1).to_dict("list") == {"9100": [1, 2, 3], "4400": [2, 1, 5]}
    assert read_table(path, header=False)["column_1"].tolist() == [9100, 1, 2, 3]


def test_header_row_skips_any_preamble(write_file, monkeypatch):
    monkeypatch.setattr(delimited, "HEAD_SIZE", 500)
    path = write_file('key;"value;x\n' * 300 + CLEAN + "1,2\n")
    with pytest.raises(FileError, match=r"line 332 has 2 cells, but the header \(line 301\)"):
        read_table(path, header_row=301)
    assert_equal(read_table(write_file("a;b;c\n" * 300 + CLEAN), header_row=301), FRAME)


def test_header_row_range_is_exact(write_file):
    assert_equal(
        read_table(write_file(f"{HEADER}\nnorth,1,2,no\n{BODY}"), header_row=(1, 2)), FRAME
    )
    path = write_file(f"{HEADER}\nwest,few,low,\n{BODY}")
    assert len(read_table(path, header_row=1)) == ROW_COUNT
    assert len(read_table(path, header_row=(1, 1))) == ROW_COUNT + 1


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"header_row": 0}, "got 0"),
        ({"header_row": (3, 2)}, r"got \(3, 2\)"),
        ({"header_row": 1, "header": False}, "header=False"),
        ({"header_row": 99}, "line 99, which is empty"),
    ],
)
def test_invalid_header_options_raise(options, message, write_file):
    with pytest.raises(ValueError, match=message):
        read_table(write_file(CLEAN), **options)


@pytest.mark.parametrize(
    ("separator", "quote"), [(",", '"'), (" ", '"'), ("\t", '"'), ("\t", ""), (";", ""), (" ", "")]
)
def test_r_row_names_have_no_header_cell(separator, quote, write_file):
    lines = [separator.join(f"{quote}{name}{quote}" for name in ["units", "price"])]
    for index, row in enumerate(FRAME.itertuples(), 1):
        lines.append(separator.join([f"{quote}{index}{quote}", str(row.units), str(row.price)]))
    frame = read_table(write_file("\n".join(lines)))
    assert frame.pop("Unnamed: 0").tolist() == list(range(1, ROW_COUNT + 1))
    assert_equal(frame, FRAME[["units", "price"]])


def test_r_escapes_quotes_with_backslashes(write_file):
    text = '"model" "note"\n"Mazda RX4" 21 "say \\"hi\\" twice"\n"Valiant" 18.1 "no"\n'
    frame = read_table(write_file(text))
    assert frame.to_dict("list")["note"] == ['say "hi" twice', "no"]
    assert frame["model"].tolist() == [21, 18.1]


def test_backslash_before_closing_quote_is_data(write_file):
    frame = read_table(write_file('path,size\n"C:\\",1\n"D:\\data\\",2\n'))
    assert frame["path"].tolist() == ["C:\\", "D:\\data\\"]


def test_unquoted_decimal_commas_are_not_row_names(write_file):
    with pytest.raises(FileError, match="line 2 has 3 cells"):
        read_table(write_file("id,price\n1,2,5\n2,3,75\n3,1,25\n"))


ALIGNED = {
    "right": FRAME.to_string(index=False),
    "left": "\n".join(
        "".join(f"{cell:<12}" for cell in row) for row in [list(FRAME), *FRAME.to_numpy()]
    ),
    "title and footnote": f"Sales in May\n\n{FRAME.to_string(index=False)}\n\nSource: the survey",
    "quoted": CLEAN.replace("far east", '"far east"').replace(",", "   "),
    "repeated tabs": CLEAN.replace("far east,", '"far east",\t').replace(",", "\t"),
}


@pytest.mark.parametrize("variant", ALIGNED)
def test_columns_aligned_with_whitespace(variant, write_file):
    assert_equal(read_table(write_file(ALIGNED[variant])), FRAME)


def test_aligned_columns_with_index_missing_values_and_long_names(write_file):
    expected = FRAME.rename(columns={"price": "unit price"})
    expected.loc[[2, 29], "unit price"] = np.nan
    frame = read_table(write_file(expected.to_string(na_rep="")))
    assert frame.pop("Unnamed: 0").tolist() == list(range(ROW_COUNT))
    pd.testing.assert_frame_equal(frame, expected, check_dtype=False)


@pytest.mark.parametrize(("header", "names"), [("", ["column_1", "column_2"]), ("x y", ["x", "y"])])
def test_numpy_savetxt(header, names, tmp_path):
    values = np.random.default_rng(0).normal(size=(20, 2))
    np.savetxt(tmp_path / "table", values, header=header)
    frame = read_table(tmp_path / "table")
    assert list(frame) == names
    np.testing.assert_array_equal(frame, values)


@pytest.mark.parametrize(
    "text",
    [
        "street address\n12 Main St\n14 Oak Ave\n3 High Rd\n",
        "timestamp\n2020-01-01 10:00\n2020-01-02 11:00\n",
        "review\nGood.  Very good\nBad.  Not for me at all\nFine.  OK\n",
    ],
)
def test_single_column_with_spaces_is_not_split(text, write_file):
    name, *values = text.splitlines()
    assert read_table(write_file(text)).to_dict("list") == {name: values}


def test_sparse_first_rows_are_not_titles(write_file):
    frame = read_table(write_file("3,1,,,,\n" * 3 + "4,2,5,6,7,8\n2,1,5,6,7,9\n" * 10))
    assert frame.shape == (23, 6)


def test_right_aligned_first_column_with_spaces(write_file):
    expected = FRAME.assign(region=FRAME["region"].replace("far east", 'the "far" east, mostly'))
    assert_equal(read_table(write_file(expected.to_string(index=False))), expected)
