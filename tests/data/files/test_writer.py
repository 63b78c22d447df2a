import errno
import os

import pandas as pd
import pytest

from pipeseer.data.files import FileError, FileWarning, read_table, write_batches
from pipeseer.runtime.atomic_write import check_writable

FRAME = pd.DataFrame({"id": ["007", "a,b", 'c"d'], "value": [0.1, -2.5, 1e-300]})


@pytest.mark.parametrize("name", ["a.csv", "a.TSV", "a.parquet", "a.csv.gz", "a.tsv.xz", "a.bz2"])
def test_write_read_round_trip(name, tmp_path):
    assert write_batches([FRAME[:1], FRAME[1:1], FRAME[1:]], tmp_path / name) == 3
    assert read_table(tmp_path / name).to_dict("list") == FRAME.to_dict("list")
    assert os.listdir(tmp_path) == [name]


def test_formulas_are_escaped_and_signed_numbers_are_not(tmp_path):
    frame = pd.DataFrame({"=name": ["=1+1", " @SUM(A1)", "-2+3", "a;=1", "-1", "+", "-1.5e3"]})
    with pytest.warns(FileWarning, match="apostrophe before 4 cells"):
        write_batches([frame], tmp_path / "a.csv")
    lines = (tmp_path / "a.csv").read_text().splitlines()
    assert lines == ["'=name", "'=1+1", "' @SUM(A1)", "'-2+3", '"a;=1"', "-1", "+", "-1.5e3"]


def test_write_error_preserves_existing_file(tmp_path):
    def iter_batches():
        yield FRAME
        raise OSError(errno.ENOSPC, "No space left on device")

    (tmp_path / "a.csv").write_text("earlier")
    with pytest.raises(OSError, match="No space"):
        write_batches(iter_batches(), tmp_path / "a.csv")
    assert os.listdir(tmp_path) == ["a.csv"]
    assert (tmp_path / "a.csv").read_text() == "earlier"


def test_symlink_and_permissions_are_preserved(tmp_path):
    (tmp_path / "real.csv").touch(0o600)
    (tmp_path / "link.csv").symlink_to("real.csv")
    write_batches([FRAME[:1]], tmp_path / "link.csv")
    assert (tmp_path / "real.csv").read_text() == "id,value\n007,0.1\n"
    assert (tmp_path / "real.csv").stat().st_mode & 0o777 == 0o600


def test_fifo_is_written_in_place(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    reader = os.open(tmp_path / "pipe", os.O_RDONLY | os.O_NONBLOCK)
    write_batches([FRAME[:1]], tmp_path / "pipe")
    assert os.read(reader, 100) == b"id,value\n007,0.1\n"
    os.close(reader)


def test_unwritable_path_raises(tmp_path):
    with pytest.raises(FileNotFoundError, match=r"absent/a\.csv"):
        check_writable(tmp_path / "absent" / "a.csv")
    with pytest.raises(IsADirectoryError):
        check_writable(tmp_path)
    with pytest.raises(FileError, match=r"ends in \.csv"):
        write_batches([FRAME], tmp_path / "a.xlsx")
