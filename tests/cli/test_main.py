import subprocess
import sys

import pytest

from pipeseer.cli import COMMANDS


def test_help_lists_every_command_without_importing_the_libraries():
    command = [sys.executable, "-X", "importtime", "-m", "pipeseer", "--help"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    assert all(f"\n  {name} " in done.stdout for name in COMMANDS)
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "click" in imported
    assert not imported & {"numpy", "pandas", "pyarrow", "sklearn"}


@pytest.mark.parametrize(
    ("command", "status", "cause"),
    [
        ("fly", 2, "No such command 'fly'"),
        ("--fast", 2, "--fast"),
        ("fit a.csv", 2, "--target"),
        ("fit a.csv -t y --time soon", 2, "'soon' is not a positive duration"),
        ("fit a.csv -t y --time 0", 2, "'0' is not a positive duration"),
        ("fit a.csv -t y --type zip", 2, "COLUMN=TYPE"),
        ("fit absent.csv -t y", 1, "absent.csv: no such file"),
        ("fit a.csv -t churm", 1, "Did you mean 'churn'?"),
        ("fit a.csv -t price", 1, "It has x, w, churn."),
        ("fit a.csv -t churn --ignore x,z", 1, "no column 'z' (--ignore)"),
        ("fit a.csv -t churn --weight w", 1, "must be numbers, got heavy"),
        ("fit a.csv -t churn --group churn", 2, "cannot also be --weight or --group"),
        ("fit a.csv -t churn --task regression", 1, "requires a numeric target"),
        ("fit a.csv -t x --task regression --pos-label 1", 2, "is for classification"),
        ("fit bare.csv -t y", 1, "--header-row"),
        ("fit header.csv -t y", 1, "no rows"),
        ("fit ragged.csv -t y", 1, "line 3 has 1 cell"),
        ("fit latin.csv -t y", 1, "--encoding"),
        ("fit absent.csv -t y -o absent/a.seer", 1, "absent/a.seer: its directory does not exist"),
        ("fit a.csv -t churn -o .", 2, "must be a file"),
        ("fit a.csv -t churn -o a.csv", 2, "would overwrite a.csv"),
        ("predict a.seer a.csv -o ./a.csv", 2, "would overwrite a.csv"),
        ("predict absent.seer a.csv", 1, "absent.seer"),
        ("predict a.csv a.csv", 1, "a.csv"),
    ],
)
def test_error_is_one_line_that_names_the_cause(command, status, cause, run_command, tmp_path):
    files = {
        "a.csv": b"x,w,churn\n1,2,yes\n2,heavy,no\n3,1,no\n",
        "bare.csv": b"1.5,2,a\n2.5,3,b\n",
        "header.csv": b"x,y\n",
        "ragged.csv": b"x,y\n1,2\n3\n4,5\n",
        "latin.csv": b"x,y\nZo\xeb,1\n",
    }
    for name, content in files.items():
        (tmp_path / name).write_bytes(content)
    result = run_command(command, status)
    (line,) = result.stderr.splitlines()
    assert line.startswith("Error: ")
    assert cause in line
    assert {path.name: path.read_bytes() for path in tmp_path.iterdir()} == files


def test_control_characters_are_escaped(run_failing_command, tmp_path):
    (tmp_path / "a.csv").write_text("\x1b[2Jx,y\n1,2\n")
    assert r"It has \x1b[2Jx, y." in run_failing_command("fit a.csv -t z")
