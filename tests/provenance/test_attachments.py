import shutil
from pathlib import Path

import pytest

from pipeseer.provenance.records import Profile, Result
from pipeseer.provenance.store import Store, StoreError
from pipeseer.space.syntax import parse_pipeline

SCHEMA_1 = Path(__file__).parents[1] / "fixtures" / "schema_1"


def test_attachment_is_replaced_and_listed(tmp_path):
    with Store(tmp_path / "a.db") as store:
        assert store.attachment("weights") is None
        store.attach("weights", b"\x00\xff")
        store.attach("weights", b"")
        store.attach("notes/1", b"one")
    assert store.attachment("weights") == b""
    assert store.attachment_versions("weights") == [b""]
    assert store.attachments() == ["notes/1", "weights"]
    assert store.attachments("notes/") == ["notes/1"]
    with pytest.raises(StoreError, match="needs a name and bytes"):
        store.attach("weights", "text")


@pytest.mark.parametrize("exported", [False, True])
def test_merge_keeps_both_versions_and_prefers_the_later(tmp_path, exported):
    early, late = Store(tmp_path / "early.db"), Store(tmp_path / "late.db")
    early.attach("choice", b"early")
    early.attach("own", b"\x00mine")
    late.attach("choice", b"late")
    for target, source in [(early, late), (late, early)] * 2:
        if exported:
            source.export_parquet(tmp_path / "all.parquet")
            target.import_parquet(tmp_path / "all.parquet")
        else:
            target.merge(source)
    for store in (early, late):
        assert store.attachment("choice") == b"late"
        assert store.attachment_versions("choice") == [b"early", b"late"]
        assert store.attachment("own") == b"\x00mine"
        assert store.tables().empty


def assert_has_schema_1_runs(store):
    (table,) = store.tables().index
    assert store.tables().loc[table, ["name", "family"]].tolist() == ["churn", "telecom"]
    assert store.profile(table) == Profile("binary", {"rows": 500, "classes": 2})
    succeeded, failed = store.results(table)
    measurements = {
        "loss": 0.25,
        "fold_losses": (0.2, 0.3),
        "fold_seconds": (1.0, 0.5),
        "seconds": 1.5,
    }
    pipeline = parse_pipeline("sk_imputer sk_ridge")
    assert succeeded == Result(pipeline, "ok", scores={"accuracy": 0.875}, **measurements)
    assert succeeded.sketch.tolist() == [1, -2]
    assert failed == Result(parse_pipeline("sk_ridge"), "failed", "blanks")


def test_schema_1_is_migrated_by_the_first_attachment(tmp_path):
    path = Path(shutil.copy(SCHEMA_1 / "runs.db", tmp_path))
    with Store(path) as store:
        assert_has_schema_1_runs(store)
        assert (store.attachments(), store.attachment("choice")) == ([], None)
        assert Store(tmp_path / "new.db").merge(store) == 2
    assert path.read_bytes() == (SCHEMA_1 / "runs.db").read_bytes()
    with Store(path) as store:
        store.attach("choice", b"mine")
    with Store(path) as store:
        assert_has_schema_1_runs(store)
        assert store.attachment("choice") == b"mine"


def test_schema_1_export_is_imported(tmp_path):
    with Store(tmp_path / "new.db") as store:
        assert store.import_parquet(SCHEMA_1 / "runs.parquet") == 2
        assert_has_schema_1_runs(store)
