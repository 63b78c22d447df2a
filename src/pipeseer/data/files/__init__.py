"""Table file I/O: delimited text, Parquet, workbooks and ARFF."""

from pipeseer.data.files.reader import read_batches, read_table
from pipeseer.data.files.source import FileError, FileWarning
from pipeseer.data.files.writer import write_batches

__all__ = ["FileError", "FileWarning", "read_batches", "read_table", "write_batches"]
