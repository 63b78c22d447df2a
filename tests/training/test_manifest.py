import pytest

from pipeseer.training.manifest import interleave_entries, read_manifest, select_entries

HEADER = "name,role,task,train_rows,family,suite\n"


def write_and_read_manifest(directory, text, encoding="utf-8"):
    (directory / "manifest.csv").write_bytes(text.encode(encoding))
    return read_manifest(directory)


def test_manifest_with_bom_crlf_and_padding_matches_a_clean_one(tmp_path):
    clean = write_and_read_manifest(tmp_path, "name,role,task,train_rows\na,train,binary,10\n")
    saved = "name, role, task, train_rows\r\na, train, binary, 10 \r\n,,,\r\n"
    assert write_and_read_manifest(tmp_path, saved, "utf-8-sig") == clean
    assert (clean[0].family, clean[0].suites, clean[0].train_rows) == ("a", set(), 10)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("name,task,train_rows\n", "no comma-separated column 'role'"),
        (HEADER + "a,train,ranking,10\n", "line 2: task is 'ranking'"),
        (HEADER + "a,train,binary,many\n", "line 2: train_rows is 'many'"),
        (HEADER + "a,train,binary,10\na,dev,binary,10\n", "'a' 2 times"),
    ],
)
def test_invalid_manifest_is_rejected(tmp_path, text, message):
    with pytest.raises(ValueError, match=message):
        write_and_read_manifest(tmp_path, text)


def test_selection_never_includes_another_role(tmp_path):
    rows = "a,train,binary,9,,x;y\nb,dev,binary,9,,y\nc,train,binary,9\n"
    entries = write_and_read_manifest(tmp_path, HEADER + rows)
    assert [entry.name for entry in select_entries(entries, "train", [], [])] == ["a", "c"]
    assert [entry.name for entry in select_entries(entries, "train", [], ["y"])] == ["a"]
    assert [entry.name for entry in select_entries(entries, "dev", [], [])] == ["b"]
    with pytest.raises(ValueError, match="'b' has the role 'dev'"):
        select_entries(entries, "train", ["b"], [])
    with pytest.raises(ValueError, match="no table 'd'"):
        select_entries(entries, "train", ["d"], [])


def test_every_prefix_is_stratified_by_task_and_family(tmp_path):
    rows = [f"b{i},train,binary,9,f{i % 4},{'x' if i == 6 else ''}\n" for i in range(8)]
    rows += [f"r{i},train,regression,9\n" for i in range(4)]
    entries = write_and_read_manifest(tmp_path, HEADER + "".join(rows))
    order = interleave_entries(entries)
    assert order[0].name == "b6"
    assert [entry.task for entry in order[:8]] == ["binary", "regression"] * 4
    assert len({entry.family for entry in order[:8]}) == 8
    assert len(order) == 12
    assert interleave_entries(entries[::-1]) == order
