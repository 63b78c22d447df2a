import numpy as np
import pytest
from sklearn.datasets import load_diabetes, load_wine
from sklearn.linear_model import Ridge
from sklearn.metrics import make_scorer, max_error
from sklearn.model_selection import GridSearchCV
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from pipeseer import Store
from pipeseer.integrations import importing
from pipeseer.integrations.importing import import_search, import_tpot
from pipeseer.space.describing import describe

pytestmark = pytest.mark.filterwarnings("ignore")

WINE, DIABETES = load_wine(return_X_y=True), load_diabetes(return_X_y=True)


@pytest.fixture(autouse=True)
def annotated_ids(monkeypatch):
    """The table ids passed to `note_table`, which is mocked because it takes seconds."""
    table_ids = []
    monkeypatch.setattr(importing, "note_table", lambda _, table_id, __: table_ids.append(table_id))
    return table_ids


@pytest.fixture
def store(tmp_path):
    with Store(tmp_path / "runs.db") as store:
        yield store


def test_import_search_is_idempotent_and_keeps_failures(store, annotated_ids):
    pipeline = make_pipeline(StandardScaler(), KNeighborsClassifier())
    grid = {"kneighborsclassifier__n_neighbors": [1, 5, -1]}
    search = GridSearchCV(pipeline, grid, cv=3, error_score=0).fit(*WINE)
    assert import_search(store.path, search, *WINE, name="wine") == 3
    assert import_search(store, search, *WINE, name="wine") == 0

    runs, tables = store.runs(), store.tables()
    assert runs["pipeline"][0] == "sk_standard_scaler sk_k_neighbors(n_neighbors=1)"
    assert list(runs["status"]) == ["ok", "ok", "failed"]
    expected = [*search.cv_results_["mean_test_score"][:2], np.nan]
    np.testing.assert_array_equal(runs["score_accuracy"], expected)
    assert tables[["name", "task", "folds"]].to_numpy().tolist() == [["wine", "multiclass", 3]]
    assert set(annotated_ids) == set(tables.index)


def test_scores_are_converted_to_builtin_metrics(store):
    max_error_scorer = make_scorer(max_error, greater_is_better=False)
    scoring = {"a": "neg_mean_squared_error", "b": "neg_mean_absolute_error", "c": max_error_scorer}
    search = GridSearchCV(Ridge(), {"alpha": [2]}, scoring=scoring, refit="a").fit(*DIABETES)
    import_search(store, search, *DIABETES)
    [result] = store.results(store.tables().index[0])
    a, b, c = (search.cv_results_[f"mean_test_{key}"][0] for key in "abc")
    assert result.scores == pytest.approx({"rmse": (-a) ** 0.5, "mae": -b, "neg_max_error": c})


def test_import_tpot_reads_a_plain_run(store, client):
    TPOTRegressor = pytest.importorskip("tpot").TPOTRegressor
    with pytest.raises(ValueError, match="tpot must be fitted"):
        import_tpot(store, TPOTRegressor(), *DIABETES)
    params = {"cv": 2, "population_size": 6, "generations": 1, "verbose": 0, "random_state": 0}
    with client.as_current():
        tpot = TPOTRegressor("linear-light", client=client, **params).fit(*DIABETES)
    assert import_tpot(store, tpot, *DIABETES) == 6
    runs, table = store.runs(), tpot.evaluated_individuals
    np.testing.assert_allclose(runs["score_rmse"] ** 2, -table["mean_squared_error"].astype(float))
    assert list(runs["pipeline"]) == [str(describe(pipeline)) for pipeline in table["Instance"]]
    assert list(runs["status"] == "failed") == list(table["Eval Error"] == "INVALID")


def test_import_search_rejects_unfitted_search_and_mismatched_data(store):
    search = GridSearchCV(Ridge(), {"alpha": [2]})
    with pytest.raises(ValueError, match="search must be fitted"):
        import_search(store, search, *DIABETES)
    with pytest.raises(ValueError, match="fitted on 10 columns, but X has 13"):
        import_search(store, search.fit(*DIABETES), *WINE)
    assert store.tables().empty
