"""No command replaces its own input or a file of another type."""

import io
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from pipeseer import Store
from pipeseer.cli.outputs import FileType, detect_file_type

EXISTING_FILES = {
    "other.seer": FileType.MODEL,
    "model_named.csv": FileType.MODEL,
    "other.csv": FileType.TABLE,
    "other.csv.gz": FileType.TABLE,
    "other.parquet": FileType.TABLE,
    "other.xlsx": FileType.ARCHIVE,
    "other.db": FileType.DATABASE,
    "runs.parquet": FileType.STORE_EXPORT,
    "weights.npz": FileType.WEIGHTS,
    "page.html": None,
    "script.py": None,
    "notes.txt": None,
}
COMMANDS = {
    "fit data.csv -t churn -o": FileType.MODEL,
    "refit model.seer data.csv -o": FileType.MODEL,
    "predict model.seer data.csv -o": FileType.TABLE,
    "explain model.seer data.csv -o": FileType.TABLE,
    "report model.seer -o": FileType.REPORT,
    "export model.seer -o": FileType.SCRIPT,
    "portfolio runs.db -o": FileType.PORTFOLIO,
    "pretrain runs.db -o": FileType.WEIGHTS,
    "store export runs.db": FileType.STORE_EXPORT,
}


@pytest.fixture(autouse=True)
def inputs(run_command, model_directory):
    shutil.copy(model_directory / "churn.seer", "model.seer")
    shutil.copy(model_directory / "customers.csv", "data.csv")
    Store("runs.db").close()


def read_directory():
    return {path.name: path.read_bytes() for path in Path().iterdir()}


def test_output_does_not_replace_another_file_type(run_failing_command, customers):
    for name in ("other.seer", "model_named.csv"):
        shutil.copy("model.seer", name)
    for name in ("other.csv", "other.csv.gz", "notes.txt"):
        customers[:3].to_csv(name)
    customers[:3].to_parquet("other.parquet")
    customers[:3].to_excel("other.xlsx")
    with Store("other.db") as store:
        store.export_parquet("runs.parquet")
    np.savez("weights.npz", weights=[1.0])
    Path("page.html").write_text("<!doctype html><title>About pipeseer</title>")
    Path("script.py").write_text('"""Uses pipeseer."""\n')
    expected = read_directory()
    for name, existing_type in EXISTING_FILES.items():
        assert detect_file_type(Path(name)) is existing_type
        for command, output_type in COMMANDS.items():
            if output_type is not existing_type:
                assert f"not {output_type.value}" in run_failing_command(f"{command} {name}", 2)
    assert read_directory() == expected


@pytest.mark.parametrize(
    "command",
    [
        "fit data.csv -t churn --store new.db -o ./new.db",
        "fit data.csv -t churn --store new.partial -o new",
        "predict model.seer data.csv -o symlink.csv",
        "explain model.seer data.csv -o hardlink.csv",
        "refit model.seer data.csv -o model.seer",
    ],
)
def test_output_does_not_replace_an_input(command, run_failing_command):
    os.symlink("data.csv", "symlink.csv")
    os.link("data.csv", "hardlink.csv")
    expected = read_directory()
    assert "would overwrite" in run_failing_command(command, 2)
    assert read_directory() == expected


@pytest.mark.parametrize("arguments", ["- -o data.csv < data.csv", "data.csv >> data.csv"])
def test_redirected_stream_is_an_input_or_output(arguments):
    expected = read_directory()
    command = f"'{sys.executable}' -m pipeseer predict model.seer {arguments}"
    result = subprocess.run(command, shell=True, capture_output=True, text=True)
    assert (result.returncode, "would overwrite" in result.stderr) == (2, True)
    assert read_directory() == expected


def test_default_report_name_does_not_replace_a_page(run_failing_command):
    Path("model.html").write_text("<h1>Notes</h1>")
    assert "model.html exists" in run_failing_command("report model.seer", 2)


@pytest.mark.parametrize(
    "command",
    [
        "predict model.seer data.csv -o out.txt",
        "predict model.seer data.csv --id id -o out.gz",
        "predict model.seer data.csv -o out.parquet",
        "refit model.seer data.csv -o out",
        "report model.seer -o out.html",
        "export model.seer -o out.py",
        "store export runs.db out.parquet",
    ],
)
def test_command_replaces_an_empty_file_and_its_own_output(command, run_command):
    path = Path(command.split()[-1])
    path.touch()
    run_command(command)
    assert path.stat().st_size
    assert detect_file_type(path) is COMMANDS[next(c for c in COMMANDS if c[:5] == command[:5])]


@pytest.mark.parametrize(
    "arguments",
    [
        "-t spend",
        "--weight income --weight visits",
        "--group id --group plan",
        "-o a.seer -o b.seer",
        "--type plan=text --type plan=category",
    ],
)
def test_conflicting_repeated_option_is_an_error(arguments, run_failing_command):
    message = run_failing_command(f"fit data.csv -t churn {arguments}", 2)
    assert arguments.split()[0] in message
    assert arguments.split()[-1].rpartition("=")[2] in message


def test_headerless_file_predicts_without_its_target_column(run_command, run_fit, customers):
    data = customers[["spend", "income", "visits"]]
    data.to_csv("train.csv", index=False, header=False)
    data.iloc[:, 1:].to_csv("features.csv", index=False, header=False)
    run_fit("train.csv --no-header -t column_1")
    with_target, without_target = (
        run_command(f"predict train.seer {name}").stdout for name in ("train.csv", "features.csv")
    )
    assert with_target == without_target
    assert pd.read_csv(io.StringIO(with_target))["prediction"].corr(data["spend"]) > 0.7


def test_header_row_option(run_command, run_failing_command):
    Path("titled.csv").write_text("a,b,c,d,e,f\n" + Path("data.csv").read_text())
    expected = run_command("predict model.seer data.csv").stdout
    assert run_command("predict model.seer titled.csv --header-row 2").stdout == expected
    command = "predict model.seer data.csv --header-row"
    assert "together" in run_failing_command(f"{command} 1 --no-header", 2)
    assert "'3-2'" in run_failing_command(f"{command} 3-2", 2)
