"""Seeded properties of the reader and the writer.

For a longer run on other seeds: python tests/data/files/test_fuzzing.py SECONDS [FIRST_SEED]
"""

import bz2
import contextlib
import csv
import faulthandler
import gzip
import io
import lzma
import random
import sys
import tempfile
import time
import traceback
import warnings
from pathlib import Path
from unittest import mock

import pandas as pd
import pytest

from pipeseer.data.files import FileError, delimited, read_batches, read_table, write_batches
from pipeseer.data.files.dialect import Dialect
from pipeseer.data.files.header import Header

WORDS = [
    "red",
    "Zoë",
    "東京",
    "a b",
    "x,y",
    "p;q",
    "a|b|c",
    'say "hi"',
    "two\nlines",
    '5" nail',
    "NA",
]
CODES = ["007", "+4420", "0x1F", "1,5", "$3", "12345678901234567890123", "2021-03-14", "=1+1"]
NAMES = ["age", "net, kg", "città", "价格", "a;b", "x y", 'q"r', "size (cm)", "id", "when"]
FRAGMENTS = [*',,;\t\n\n\n"\r |a1.\0\x1a\xa0', "Total", "kg", "sep=", "1,5", "9" * 20, "1e999", "-"]
ARFF = (
    "% note\n@relation r\n@attribute 'a b' numeric\n@attribute c {x,'y z'}\n@attribute d date "
    "dd/MM/yyyy\n@attribute s string\n@data\n1.5,x,01/02/2021,'it\\'s'\n?,'y z',?,b\n{0 3,3 'k'}\n"
)


def generate_columns(rng):
    generators = {
        "integer": lambda: rng.randint(-(10 ** rng.randint(0, 18)), 10**6),
        "float": lambda: round(rng.uniform(-1, 1) * 10 ** rng.randint(0, 6), 2),
        "nullable": lambda: rng.choice([None, rng.randint(0, 99) / 4]),
        "word": lambda: rng.choice([*WORDS, ""]),
        "code": lambda: rng.choice(CODES),
    }
    row_count, names = rng.randint(3, 40), rng.sample(NAMES, rng.randint(3, 7))
    chosen = [rng.choice(["integer", "float"]), *rng.choices(list(generators), k=len(names) - 1)]
    rng.shuffle(chosen)
    pairs = zip(names, chosen, strict=True)
    return {name: [generators[choice]() for _ in range(row_count)] for name, choice in pairs}


def encode_messy_csv(columns, rng):
    separator, ending = rng.choice(",;\t|"), rng.choice(["\n", "\r\n"])
    pad, extra = rng.choice(["", " "]), rng.choice([[], [], [""]])
    rows = [[pad + name + pad for name in columns], *map(list, zip(*columns.values(), strict=True))]
    rows = [row + extra for row in rows]
    width = len(rows[0])
    for _ in range(rng.choice([0, 0, 1, 3])):
        rows.insert(rng.randint(1, len(rows)), rng.choice([[], [""] * width]))
    title = rng.choice([[], [], [["Sales"]], [["Sales"], []], [["Sales"], ["Made", "today"], []]])
    if rng.random() < 0.5:
        title = [row + [""] * (width - len(row)) for row in title]
    text = io.StringIO()
    quoting = rng.choice([csv.QUOTE_MINIMAL, csv.QUOTE_ALL, csv.QUOTE_NONNUMERIC])
    writer = csv.writer(text, delimiter=separator, lineterminator=ending, quoting=quoting)
    writer.writerows(title + rows)
    data = (rng.choice(["", "\ufeff"]) + text.getvalue()).encode()
    data = data.removesuffix(rng.choice([b"", ending.encode()]))
    return rng.choice([bytes, bytes, bytes, gzip.compress, bz2.compress])(data)


def patch_chunk_size(rng):
    return mock.patch.multiple(
        delimited, CHUNK_SIZE=rng.choice([1, 30, 1 << 20]), HEAD_SIZE=1 << 10
    )


def get_cells(frame):
    return {name: [None if pd.isna(v) else v for v in column] for name, column in frame.items()}


def check_messy_file_round_trip(rng, path):
    columns = generate_columns(rng)
    path.write_bytes(encode_messy_csv(columns, rng))
    with patch_chunk_size(rng):
        assert get_cells(read_table(path)) == columns


def check_batches_keep_strings(rng, path):
    columns = generate_columns(rng)
    path.write_bytes(encode_messy_csv({name: c * 12 for name, c in columns.items()}, rng))
    with mock.patch.multiple(delimited, CHUNK_SIZE=rng.choice([200, 2000]), HEAD_SIZE=1 << 10):
        actual = get_cells(pd.concat(read_batches(path))[list(columns)])
    assert actual == {n: ["" if v is None else str(v) for v in c] * 12 for n, c in columns.items()}


def check_text_table_loses_no_row(rng, path):
    def generate_long_text():
        return "".join(
            rng.choices(["so ", "well, ", "yes; ", "\n", '"', "12"], k=rng.randint(1, 300))
        )

    generators = [generate_long_text, lambda: rng.choice(WORDS), lambda: rng.choice([*CODES, ""])]
    generators.append(lambda: rng.choice(["1", "2.5", "2.5", "", "unknown"]))
    row_count, names = rng.randint(1, 30), rng.sample(NAMES, rng.randint(2, 4))
    chosen = [rng.choice(generators[:2]), *rng.choices(generators, k=len(names) - 1)]
    columns = {
        n: [choice() for _ in range(row_count)] for n, choice in zip(names, chosen, strict=True)
    }
    columns[names[0]] = ["x" + cell for cell in columns[names[0]]]
    pd.DataFrame(columns).to_csv(path, sep=rng.choice(",;\t"), index=False)
    with patch_chunk_size(rng):
        assert get_cells(read_table(path, as_written=names)) == columns


def check_arrow_matches_tokenizer(rng, path):
    pieces = ["a", "", "1", " ", '"', '""', '"b"', '"c,\nd"', ' "e" ', 'f"', "\0", "\ufeff"]
    lines = [rng.choices(pieces, k=rng.choice([2] * 9 + [1, 3])) for _ in range(rng.randint(1, 6))]
    separator = rng.choice(",\t")
    text = "".join(separator.join(line) + "\n" for line in lines)
    dialect, header = Dialect(separator), Header(["x", "y"], 1, 1)

    def parse_chunks(chunks):
        tables = (delimited.parse_chunk(chunk, dialect, header) for chunk in chunks)
        try:
            return [row for table in tables for row in table.to_pylist()]
        except FileError as error:
            return str(error)

    with patch_chunk_size(rng):
        actual = parse_chunks(delimited.iter_chunks("", io.StringIO(text), dialect, 2))
    assert actual == parse_chunks([delimited.Chunk(text, 2, False)])


def check_corrupt_file_is_read_or_rejected(rng, path):
    columns, buffer = generate_columns(rng), io.BytesIO()
    choice = rng.choice(["csv"] * 8 + ["arff"] * 4 + ["parquet", "parquet", "xz", "zip", "xlsx"])
    if rng.random() < 0.3:
        buffer.write("".join(rng.choices(FRAGMENTS, k=rng.randint(0, 25))).encode())
    elif choice == "parquet":
        pd.DataFrame(columns).to_parquet(buffer)
    elif choice == "xlsx":
        pd.DataFrame(columns).to_excel(buffer, index=False, engine="openpyxl")
    elif choice == "zip":
        pd.DataFrame(columns).to_csv(buffer, compression="zip")
    else:
        text = ARFF.encode() if choice == "arff" else encode_messy_csv(columns, rng)
        buffer.write(lzma.compress(text, preset=0) if choice == "xz" else text)
    data = bytearray(buffer.getvalue())
    for _ in range(rng.randint(1, 4)):
        start = rng.randrange(len(data) + 1)
        new = rng.choice([b"", rng.randbytes(1), bytes(rng.choices(b"\"',;\t\n\r {}%@?\\0", k=2))])
        data[start : start + rng.choice([0, 1, len(new), len(new), 20, len(data)])] = new
    path.write_bytes(data)
    try:
        frame = read_table(path)
    except FileError as error:
        error_message = str(error)
    else:
        assert frame.columns.is_unique
        assert sum(map(len, read_batches(path))) == len(frame)
        return
    assert error_message.startswith(f"Cannot read {path}: ")


def check_written_text_has_no_formula(rng, path):
    texts = ["".join(rng.choices("=+-@ \t\n\"',;a1(", k=rng.randint(0, 5))) for _ in range(20)]
    numbers = [rng.uniform(-1, 1) * 10.0 ** rng.randint(-30, 30) for _ in texts]
    frame = pd.DataFrame({"text": texts, "number": numbers})
    write_batches([frame[:7], frame[7:]], path)
    with open(path, newline="", encoding="utf-8") as file:
        header, *rows = csv.reader(file)
    assert header == ["text", "number"]
    assert [float(number) for _, number in rows] == numbers
    for text, (cell, _) in zip(texts, rows, strict=True):
        assert cell in (text, "'" + text)
        if cell.lstrip()[:1] in set("=+-@"):
            assert set(cell) <= set(" +-1,")


PROPERTIES = [
    check_messy_file_round_trip,
    check_batches_keep_strings,
    check_text_table_loses_no_row,
    check_arrow_matches_tokenizer,
    check_corrupt_file_is_read_or_rejected,
    check_written_text_has_no_formula,
]


@pytest.mark.filterwarnings("ignore::pipeseer.data.files.FileWarning")
@pytest.mark.parametrize("check", PROPERTIES)
def test_property(check, tmp_path):
    for seed in range(80):
        check(random.Random(seed), tmp_path / f"seed-{seed}")


def run_fuzzer(seconds, first_seed=1000):
    warnings.simplefilter("ignore")
    faulthandler.enable()
    seed, failures, end = first_seed, 0, time.monotonic() + seconds
    with tempfile.TemporaryDirectory() as directory, contextlib.chdir(directory):
        while time.monotonic() < end and failures < 10:
            for check in PROPERTIES:
                faulthandler.dump_traceback_later(20, exit=True)  # A hang is a failure too.
                try:
                    check(random.Random(seed), Path("table"))
                except Exception:
                    failures += 1
                    print(f"{check.__name__}, seed {seed}\n{traceback.format_exc(-2)}")
            seed += 1
    print(f"Seeds {first_seed} to {seed - 1}, {len(PROPERTIES)} properties: {failures} failures")
    return failures


if __name__ == "__main__":
    sys.exit(run_fuzzer(*map(int, sys.argv[1:] or [60])))
