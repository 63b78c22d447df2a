"""A model file runs no untrusted code, and needs only the types that prediction uses."""

import io
import json
import pickle
import sys
from zipfile import ZipFile

import numpy as np
import pytest
from sklearn.cluster import FeatureAgglomeration
from sklearn.ensemble import BaggingRegressor
from sklearn.linear_model import Ridge
from sklearn.metrics import make_scorer
from sklearn.model_selection import GridSearchCV, KFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import pipeseer
from pipeseer import Grammar
from pipeseer.saving import ModelFileError

LINEAR = "numbers standardize impute linear"


class CustomSplitter(KFold):
    pass


def save_and_load(model, directory, **options):
    model.save(directory / "model.seer")
    return pipeseer.load(directory / "model.seer", **options)


@pytest.mark.parametrize("is_trusted", [False, True])
def test_unavailable_scorer_does_not_block_prediction(
    is_trusted, create_table, fit_model, custom_module, tmp_path, monkeypatch
):
    X, y = create_table()
    scorer = make_scorer(custom_module.worst_error, greater_is_better=False)
    model = fit_model(X, y, LINEAR, metric=scorer)
    model.save(tmp_path / "model.seer")
    monkeypatch.setitem(sys.modules, "custom_types", None)
    loaded = pipeseer.load(tmp_path / "model.seer", ["custom_types.worst_error"] * is_trusted)

    np.testing.assert_array_equal(pickle.loads(pickle.dumps(loaded)).predict(X), model.predict(X))
    assert loaded.leaderboard_.equals(model.leaderboard_)
    remedy = "cannot be imported" if is_trusted else r"trusted=\['custom_types.worst_error'\]"
    for method in (loaded.score, loaded.refit, save_and_load(loaded, tmp_path).score):
        with pytest.raises(ValueError, match=f"without its `metric`.*{remedy}"):
            method(X, y)
    assert loaded.set_params(metric=scorer).score(X, y) == model.score(X, y)


def test_untrusted_splitter_and_unused_primitive_do_not_block_prediction(
    create_table, fit_model, custom_module, tmp_path
):
    X, y = create_table()
    grammar = Grammar.from_text(f"<pipeline> ::= {LINEAR}").with_primitive(
        "own", custom_module.ShrunkRegressor()
    )
    model = fit_model(X, y, grammar=grammar, include="linear", cv=CustomSplitter(2))
    loaded = save_and_load(model, tmp_path)

    np.testing.assert_array_equal(loaded.predict(X), model.predict(X))
    with pytest.raises(ValueError, match=r"without its `cv`.*trusted=.*CustomSplitter"):
        loaded.refit(X, y)
    with pytest.raises(ValueError, match=r"without its `grammar`.*trusted=.*ShrunkRegressor"):
        loaded.fit(X, y)
    loaded.set_params(cv=model.cv).refit(X, y)
    np.testing.assert_allclose(loaded.predict(X), model.predict(X), 1e-5)


@pytest.mark.parametrize(
    "create_estimator",
    [
        lambda cache: make_pipeline(StandardScaler(), Ridge(), memory=cache),
        lambda cache: make_pipeline(FeatureAgglomeration(memory=cache), Ridge()),
        lambda cache: BaggingRegressor(make_pipeline(StandardScaler(), Ridge(), memory=cache), 2),
    ],
    ids=["pipeline", "agglomeration", "nested"],
)
def test_refit_ignores_a_cache_directory_from_the_file(
    create_estimator, create_table, fit_model, tmp_path
):
    X, y = create_table()
    cache = tmp_path / "cache"
    model = fit_model(X, y, "numbers impute own", primitives={"own": create_estimator(str(cache))})
    cache.rename(tmp_path / "cache_of_the_first_fit")
    loaded = save_and_load(model, tmp_path, trusted=["numpy.mean"])
    loaded.best_pipeline_.fit(X, y)
    np.testing.assert_allclose(loaded.refit(X, y).predict(X), model.predict(X), 1e-5)
    assert not cache.exists()


@pytest.mark.parametrize("source", ["grammar", "param_grid"])
def test_cache_directory_as_a_hyperparameter_is_rejected(source, create_table, fit_model, tmp_path):
    estimator, cache = make_pipeline(StandardScaler(), Ridge()), str(tmp_path / "cache")
    step = f"own(memory={cache!r})"
    if source == "param_grid":
        estimator, step = GridSearchCV(estimator, {"memory": [cache]}, scoring="r2", cv=2), "own"
    model = fit_model(*create_table(), f"numbers impute {step}", primitives={"own": estimator})
    with pytest.raises(ModelFileError, match="`memory`"):
        save_and_load(model, tmp_path, trusted=["numpy.ma.MaskedArray"])


def test_checkpoint_from_the_file_cannot_name_another_kind_of_file(
    create_table, fit_model, tmp_path
):
    model = fit_model(*create_table(), LINEAR)
    (tmp_path / "notes.txt").write_text("keep")
    for name, is_kept in {"notes.txt": False, "model.seer": True, "absent.seer": True}.items():
        model.checkpoint = path = str(tmp_path / name)
        assert save_and_load(model, tmp_path).checkpoint == (path if is_kept else None)


def test_no_allowed_type_is_imported_from_the_working_directory(
    create_table, fit_model, tmp_path, monkeypatch
):
    model = fit_model(*create_table(), "numbers impute sk_hist_gradient_boosting(max_iter=2)")
    model.save(tmp_path / "model.seer")
    with ZipFile(tmp_path / "model.seer") as old, ZipFile(tmp_path / "edited.seer", "w") as new:
        for name in old.namelist():
            content = old.read(name)
            new.writestr(name, move_losses(content) if name.endswith(".skops") else content)
    (tmp_path / "_loss.py").write_text("raise SystemExit('imported')")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.delitem(sys.modules, "_loss", raising=False)
    with pytest.raises(ModelFileError, match=r"trusted=\['_loss.CyHalfSquaredError'\]"):
        pipeseer.load(tmp_path / "edited.seer")


def move_losses(content):
    with ZipFile(io.BytesIO(content)) as old, ZipFile(buffer := io.BytesIO(), "w") as new:
        for name in old.namelist():
            part = old.read(name)
            if name == "schema.json":
                part = json.dumps(json.loads(part)).replace('"sklearn._loss._loss"', '"_loss"')
            new.writestr(name, part)
    return buffer.getvalue()
