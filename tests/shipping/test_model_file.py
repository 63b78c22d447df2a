import copy
import datetime as dt
import errno
import json
import os
import pickle
import sys
from zipfile import ZipFile

import numpy as np
import pandas as pd
import pytest
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import Ridge
from sklearn.metrics import fbeta_score, make_scorer
from sklearn.model_selection import KFold, StratifiedKFold
from sklearn.preprocessing import FunctionTransformer

import pipeseer
from pipeseer import Grammar, Store
from pipeseer.provenance.records import Result, StopReason
from pipeseer.saving import ModelFileError, archive
from pipeseer.saving.codec import Decoder, encode_parts
from pipeseer.saving.registry import build_registry
from pipeseer.space.primitives.linear import Linear
from pipeseer.space.syntax import parse_pipeline

LINEAR = "numbers standardize impute linear"


@pytest.fixture(scope="module")
def model_path(ensemble_fit, tmp_path_factory):
    path = tmp_path_factory.mktemp("models") / "model.seer"
    ensemble_fit[0].save(path)
    return path


@pytest.fixture
def save_and_load(tmp_path):
    def run(model, **options):
        model.save(tmp_path / "model.seer")
        return pipeseer.load(tmp_path / "model.seer", **options)

    return run


def edit_part(source, target, name, change):
    """Copy a model file, and apply `change` to the JSON part `name`."""
    with ZipFile(source) as old, ZipFile(target, "w") as new:
        for part in old.namelist():
            content = old.read(part)
            if part == name:
                change(document := json.loads(content))
                content = json.dumps(document)
            new.writestr(part, content)
    return target


def set_old_numpy_version(source, target):
    return edit_part(source, target, "manifest.json", lambda m: m["versions"].update(numpy="1.0"))


def test_loaded_model_equals_the_original(ensemble_fit, model_path):
    (model, X, y), loaded = ensemble_fit, pipeseer.load(model_path)
    np.testing.assert_array_equal(loaded.predict_proba(X), model.predict_proba(X))
    np.testing.assert_array_equal(loaded.predict(X), model.predict(X))
    pd.testing.assert_frame_equal(loaded.leaderboard_, model.leaderboard_)
    assert loaded.get_params() == model.get_params()
    assert (loaded.findings_, loaded.best_score_) == (model.findings_, model.best_score_)
    assert loaded.record_.entries == model.record_.entries
    assert loaded.evaluate(X, y) == model.evaluate(X, y)
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(loaded)).predict(X), model.predict(X))


def test_manifest_describes_the_model(ensemble_fit, model_path):
    with ZipFile(model_path) as file:
        manifest, names = json.loads(file.read("manifest.json")), file.namelist()
    used = ensemble_fit[0].leaderboard_.query("weight > 0")
    assert {m["pipeline"]: m["weight"] for m in manifest["recipe"]} == dict(
        zip(used["pipeline"], used["weight"], strict=True)
    )
    assert (manifest["classes"], manifest["schema"]["day"]) == (["no", "yes"], "date")
    assert manifest["versions"]["numpy"] == np.__version__
    assert not any(name.endswith(".skops") for name in names)


def test_shared_steps_stay_shared(two_member_fit, save_and_load):
    model = two_member_fit[0]
    (first, _), (second, other_fold) = save_and_load(model).blend_.models_
    assert first[1] is second[1]
    assert first[1] is not other_fold[1]


@pytest.mark.parametrize(
    "labels",
    [
        np.array([False, True]),
        np.array([3, 200], np.uint8),
        np.array([1, "one"], object),
        np.array(["2020-01-01", "2021-01-01"], "datetime64[s]"),
        pd.interval_range(0, 2),
        pd.date_range("2020", periods=2, tz="Europe/Oslo"),
        np.array([dt.date(2020, 1, 1), dt.date(2021, 1, 1)]),
    ],
    ids=str,
)
def test_class_labels_round_trip(labels, create_table, fit_model, save_and_load):
    X, y = create_table("binary")
    model = fit_model(X, pd.Series(labels[(y == "yes").to_numpy(int)]), LINEAR, pos_label=labels[0])
    loaded = save_and_load(model)
    assert loaded.classes_.dtype == model.classes_.dtype
    assert list(map(repr, loaded.predict(X))) == list(map(repr, model.predict(X)))
    assert repr(loaded.pos_label) == repr(labels[0])


def test_custom_enum_labels_round_trip(create_table, fit_model, save_and_load, custom_module):
    X, y = create_table("binary")
    model = fit_model(
        X,
        y.astype(object).map({"no": custom_module.Size.SMALL, "yes": custom_module.Size.LARGE}),
        LINEAR,
    )
    assert list(save_and_load(model, trusted=[custom_module.Size]).predict(X)) == list(
        model.predict(X)
    )


def test_parameters_are_made_portable(create_table, fit_model, save_and_load, tmp_path):
    X, y = create_table("binary")
    (tmp_path / "own.grammar").write_text(f"<pipeline> ::= {LINEAR}")
    with Store(tmp_path / "runs.db") as store:
        model = fit_model(
            X,
            y,
            grammar=tmp_path / "own.grammar",
            cv=StratifiedKFold(3, shuffle=True, random_state=5),
            metric=make_scorer(fbeta_score, beta=2, pos_label="yes"),
            random_state=np.random.RandomState(1),
            ignore=pd.Index(["note"]),
            store=store,
        )
        model.client = object()
        model.save(tmp_path / "model.seer")
    (tmp_path / "own.grammar").unlink()
    loaded = pipeseer.load(tmp_path / "model.seer")
    assert (loaded.client, loaded.store) == (None, str(tmp_path / "runs.db"))
    assert (loaded.ignore, repr(loaded.cv)) == (["note"], repr(model.cv))
    assert loaded.random_state.randint(2**30) == model.random_state.randint(2**30)
    assert loaded.score(X, y) == model.score(X, y)
    assert isinstance(loaded.best_pipeline_[-1], Linear)


def test_cv_generator_is_saved_as_a_list(create_table, fit_model, save_and_load):
    X, y = create_table()
    loaded = save_and_load(fit_model(X, y, LINEAR, cv=KFold(3).split(X)))
    assert [valid.tolist() for _, valid in loaded.cv] == np.arange(150).reshape(3, -1).tolist()


def test_custom_types_must_be_trusted(
    create_table, fit_model, custom_module, tmp_path, monkeypatch
):
    X, y = create_table()
    grammar = Grammar.default().with_primitive(
        "shrunk", custom_module.ShrunkRegressor(), {"share": [0.9, 1.0]}
    )
    scorer = make_scorer(custom_module.worst_error, greater_is_better=False)
    model = fit_model(X, y, grammar=grammar, include="shrunk", metric=scorer)
    model.save(path := tmp_path / "model.seer")

    with monkeypatch.context() as patch:
        patch.delitem(sys.modules, "custom_types")
        with pytest.raises(
            ModelFileError, match=r"\['custom_types.ShrunkRegressor', 'custom_types.worst_error'\]"
        ):
            pipeseer.load(path)
        assert "custom_types" not in sys.modules
        patch.setitem(sys.modules, "custom_types", None)
        with pytest.raises(
            ModelFileError, match=r"needs custom_types\.ShrunkRegressor.*cannot be imported"
        ):
            pipeseer.load(path, ["custom_types.ShrunkRegressor", "custom_types.worst_error"])
    with pytest.raises(ModelFileError, match=r"trusted=\['custom_types.worst_error'\]"):
        pipeseer.load(path, custom_module.ShrunkRegressor).score(X, y)
    with pytest.raises(TypeError, match="trusted takes a list"):
        pipeseer.load(path, True)

    loaded = pipeseer.load(
        path, trusted=[custom_module.ShrunkRegressor, "custom_types.worst_error"]
    )
    assert loaded.score(X, y) == model.score(X, y)
    assert str(loaded.grammar) == str(grammar)
    assert loaded.grammar.primitives["shrunk"].version == grammar.primitives["shrunk"].version


def test_lambda_scorer_is_omitted_with_a_warning(create_table, fit_model, save_and_load):
    X, y = create_table()
    scorer = make_scorer(lambda y, predictions: -np.abs(y - predictions).max())
    model = fit_model(X, y, LINEAR, metric=scorer)
    with pytest.warns(RuntimeWarning, match="without its scorer"):
        loaded = save_and_load(model)
    np.testing.assert_array_equal(loaded.predict(X), model.predict(X))
    pd.testing.assert_frame_equal(loaded.leaderboard_, model.leaderboard_)
    with pytest.raises(ValueError, match="Pass it again"):
        loaded.score(X, y)
    assert loaded.set_params(metric=scorer).score(X, y) == model.score(X, y)


def test_unloadable_model_is_not_saved(create_table, fit_model, tmp_path):
    custom_primitives = {"twice": FunctionTransformer(lambda X: 2 * X)}
    model = fit_model(*create_table(), "numbers impute twice linear", primitives=custom_primitives)
    with pytest.raises(ModelFileError, match=r"<lambda> cannot be imported"):
        model.save(tmp_path / "model.seer")
    assert not list(tmp_path.iterdir())


def test_subclass_and_custom_attributes_round_trip(ensemble_fit, save_and_load):
    model = copy.copy(ensemble_fit[0])
    model.__class__ = ChurnClassifier
    model.release = "2027-01"
    loaded = save_and_load(model, trusted=[ChurnClassifier])
    assert (type(loaded), loaded.release) == (ChurnClassifier, "2027-01")


class ChurnClassifier(pipeseer.AutoClassifier):
    pass


def test_full_disk_preserves_the_existing_file(ensemble_fit, tmp_path, monkeypatch):
    def raise_disk_full(descriptor):
        raise OSError(errno.ENOSPC, "No space left on device")

    (path := tmp_path / "model.seer").write_bytes(b"earlier")
    monkeypatch.setattr(os, "fsync", raise_disk_full)
    with pytest.raises(OSError, match="No space"):
        ensemble_fit[0].save(path)
    assert [(file, file.read_bytes()) for file in tmp_path.iterdir()] == [(path, b"earlier")]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "is empty"),
        (b"a,b\n1,2\n", "is not a pipeseer model"),
        (pickle.dumps(Ridge()), "looks like a pickle"),
        (b"version https://git-lfs.github.com/spec/v1\n", "Git LFS pointer"),
    ],
)
def test_other_file_types_are_rejected(content, message, tmp_path):
    (tmp_path / "other").write_bytes(content)
    with pytest.raises(ModelFileError, match=message):
        pipeseer.load(tmp_path / "other")


def test_other_zip_and_missing_file_are_rejected(tmp_path):
    np.savez(tmp_path / "arrays.npz", [1])
    with pytest.raises(ModelFileError, match="a zip archive, but not"):
        pipeseer.load(tmp_path / "arrays.npz")
    with pytest.raises(FileNotFoundError):
        pipeseer.load(tmp_path / "absent.seer")


def test_corruption_is_detected_or_has_no_effect(ensemble_fit, model_path, tmp_path):
    (model, X, _), content, rng = ensemble_fit, model_path.read_bytes(), np.random.default_rng(0)
    path, error_count = tmp_path / "damaged.seer", 0
    for size in [2, 30, len(content) - 1, *rng.integers(4, len(content), 10)]:
        path.write_bytes(content[:size])
        with pytest.raises(ModelFileError, match="damaged or truncated"):
            pipeseer.load(path)
    headers = [*rng.integers(60, size=15), *rng.integers(-350, 0, 45)]
    for offset in [*headers, *rng.integers(len(content), size=20)]:
        flipped = bytearray(content)
        flipped[offset] ^= 1 << rng.integers(8)
        path.write_bytes(flipped)
        try:
            loaded = pipeseer.load(path)
        except ModelFileError:
            error_count += 1
        else:
            np.testing.assert_array_equal(loaded.predict_proba(X[:3]), model.predict_proba(X[:3]))
    assert error_count >= 30


def test_newer_format_is_rejected(model_path, tmp_path):
    path = edit_part(
        model_path, tmp_path / "m", "manifest.json", lambda m: m.update(pipeseer_format=3)
    )
    with pytest.raises(ModelFileError, match=r"has format 3.*Upgrade pipeseer"):
        pipeseer.load(path)


def test_unregistered_class_is_rejected(model_path, tmp_path):
    def change(document):
        document["objects"][0][0] = "collections.Counter"

    with pytest.raises(ModelFileError, match=r"damaged.*Counter is not a registered class"):
        pipeseer.load(edit_part(model_path, tmp_path / "m", "fitted/state.json", change))


@pytest.mark.parametrize("class_name", ["WeightedEnsemble", "TableEncoder", "FitSummary"])
def test_unknown_attribute_is_rejected(class_name, model_path, tmp_path):
    def change(document):
        dict(document["objects"])[class_name]["former_name"] = 2.0

    with pytest.raises(ModelFileError, match=f"{class_name} declares no attribute 'former_name'"):
        pipeseer.load(edit_part(model_path, tmp_path / "m", "model/state.json", change))


def test_predictions_are_verified_under_the_same_versions(create_table, fit_model, tmp_path):
    def change(document):
        dict(document["objects"])["Linear"]["intercept_"] = 5.0

    fit_model(*create_table(), LINEAR).save(path := tmp_path / "model.seer")
    with pytest.raises(ModelFileError, match="differ from the stored predictions"):
        pipeseer.load(edit_part(path, tmp_path / "m", "fitted/state.json", change))


def test_stop_reason_round_trips():
    result = Result(parse_pipeline("linear"), "ok", StopReason.TRUNCATED)
    parts = encode_parts(result, "model", build_registry())
    decoded = Decoder(build_registry()).decode_parts(parts, "model", [])
    assert decoded.stop_reason is StopReason.TRUNCATED


def test_size_limit_applies_to_save_and_load(ensemble_fit, model_path, tmp_path, monkeypatch):
    monkeypatch.setattr(archive, "MAX_UNCOMPRESSED_BYTES", model_path.stat().st_size)
    with pytest.raises(ModelFileError, match="the limit for a model file"):
        pipeseer.load(model_path)
    with pytest.raises(ModelFileError, match="the limit for a model file"):
        ensemble_fit[0].save(tmp_path / "model.seer")


def test_other_library_versions_load_if_predictions_match(ensemble_fit, model_path, tmp_path):
    model, X, _ = ensemble_fit
    loaded = pipeseer.load(set_old_numpy_version(model_path, tmp_path / "old.seer"))
    np.testing.assert_array_equal(loaded.predict_proba(X), model.predict_proba(X))


@pytest.mark.parametrize("failure", ["mismatch", "exception"])
def test_incompatible_model_can_be_refitted(
    failure, create_table, fit_model, tmp_path, monkeypatch
):
    X, y = create_table()
    model = fit_model(X, y, LINEAR)
    model.save(tmp_path / "model.seer")
    path = set_old_numpy_version(tmp_path / "model.seer", tmp_path / "old.seer")
    with monkeypatch.context() as patch:
        outputs = Linear._compute_outputs
        shift = 0.001 if failure == "mismatch" else None
        patch.setattr(Linear, "_compute_outputs", lambda self, X: outputs(self, X) + shift)
        with pytest.raises(ModelFileError, match=r"numpy 1\.0 \(here .*recipe_only=True"):
            pipeseer.load(path)
    recipe = pipeseer.load(path, recipe_only=True)
    with pytest.raises(NotFittedError, match="call refit"):
        recipe.predict(X)
    np.testing.assert_allclose(recipe.refit(X, y).predict(X), model.predict(X), 1e-7)


def test_new_library_parameters_take_their_defaults(create_table, fit_model, save_and_load):
    X, y = create_table()
    model = fit_model(X, y, "numbers impute sk_ridge")
    del model.blend_.members[0].pipeline[-1].positive
    np.testing.assert_allclose(save_and_load(model).refit(X, y).predict(X), model.predict(X), 1e-6)


def test_defaults_of_another_scikit_learn_are_replaced(create_table, fit_model, tmp_path):
    X, y = create_table()
    model = fit_model(X, y, "numbers impute sk_ridge(alpha=30.0)")
    model.blend_.members[0].pipeline[-1].solver = "deprecated"
    model.save(tmp_path / "model.seer")
    path = edit_part(
        tmp_path / "model.seer",
        tmp_path / "old.seer",
        "manifest.json",
        lambda manifest: manifest["versions"].update({"scikit-learn": "1.0"}),
    )
    np.testing.assert_allclose(pipeseer.load(path).refit(X, y).predict(X), model.predict(X), 1e-6)
