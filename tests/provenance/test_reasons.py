import pytest

from pipeseer.provenance.records import Profile, Result, StopReason
from pipeseer.provenance.store import Store
from pipeseer.space.syntax import parse_pipeline


@pytest.mark.parametrize(
    ("reason", "stored"),
    [
        ("ValueError: could not convert: 'Secretville'", "ValueError: could not convert"),
        ("Found unknown categories ['Secretville']", "Found unknown categories"),
        ("The 'alpha' parameter must be a float", "The 'alpha' parameter must be a float"),
    ],
)
def test_cell_values_in_error_messages_are_not_stored(tmp_path, reason, stored):
    with Store(tmp_path / "runs.db") as store:
        table = store.add_table(Profile("binary", {}))
        store.add(table, Result(parse_pipeline("forest"), "failed", reason), {})
        assert store.results(table)[0].reason == stored


@pytest.mark.parametrize("reason", StopReason)
def test_stop_reason_round_trips(tmp_path, reason):
    with Store(tmp_path / "runs.db") as store:
        table = store.add_table(Profile("binary", {}))
        store.add(table, Result(parse_pipeline("forest"), "ok", reason), {})
        assert store.results(table)[0].stop_reason is reason
        assert store.runs()["reason"].tolist() == [reason.value]
