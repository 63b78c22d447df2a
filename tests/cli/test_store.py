import json

import pytest
from click.testing import CliRunner

from pipeseer.cli.store import store
from pipeseer.provenance.records import Profile, Result
from pipeseer.provenance.store import Store
from pipeseer.space.syntax import parse_pipeline


@pytest.fixture(autouse=True)
def two_stores(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, runs in [("a", 1), ("b", 2)]:
        with Store(f"{name}.db") as run_store:
            table = run_store.add_table(Profile("binary", {"rows": 500}), name)
            for _ in range(runs):
                run_store.add(table, Result(parse_pipeline("linear"), "ok", loss=0.5), {})


def run_command(command, exit_code=0):
    result = CliRunner().invoke(store, command, catch_exceptions=False)
    assert result.exit_code == exit_code, result.output
    return result.output


def test_merge_export_import_round_trip():
    assert run_command("merge all.db a.db b.db a.db").splitlines() == [
        "a.db: 1 new run",
        "b.db: 2 new runs",
        "a.db: 0 new runs",
    ]
    assert run_command("export all.db all.parquet") == "all.parquet: 3 runs\n"
    assert run_command("import a.db all.parquet") == "all.parquet: 2 new runs\n"
    *_, last, total = run_command("list a.db").splitlines()
    assert last.split()[1:] == ["b", "-", "binary", "500", "2"]
    assert total == "3 runs on 2 tables"
    assert [table["runs"] for table in json.loads(run_command("list a.db --json"))] == [1, 2]


def test_an_empty_store_is_listed():
    Store("empty.db").close()
    assert run_command("list empty.db") == "0 runs on 0 tables\n"


def test_invalid_command_prints_one_line_and_changes_no_file(tmp_path):
    run_command("export a.db a.parquet")
    for command, message in [
        ("list a.parquet", "is not a pipeseer store"),
        ("export a.db c.db", "must end in .parquet"),
        ("import a.db b.db", "as Parquet"),
        ("import a.db .", "metafeatures.parquet"),
    ]:
        (line,) = run_command(command, exit_code=1).splitlines()
        assert message in line
    assert "does not exist" in run_command("list typo.db", exit_code=2)
    assert run_command("list b.db").endswith("2 runs on 1 table\n")
    assert sorted(path.name for path in tmp_path.iterdir()) == ["a.db", "a.parquet", "b.db"]
