import ast
import builtins
import io
import runpy
import subprocess
import sys
from dataclasses import astuple

import numpy as np
import pandas as pd
import pytest
from sklearn import kernel_ridge
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import Ridge
from sklearn.model_selection import GroupKFold, KFold, PredefinedSplit, RepeatedKFold
from sklearn.preprocessing import FunctionTransformer
from sklearn.utils.validation import check_is_fitted

from pipeseer.model.ensemble import WeightedEnsemble
from pipeseer.model.script.definitions import Namespace, Origin
from pipeseer.saving.registry import build_registry
from pipeseer.search.plan import ResourcePlan

TREES = "[numbers, categories target_encode] lightgbm(bagging_fraction=0.8, min_data_in_leaf=5)"
NUMBERS = "numbers standardize impute"
ROWS = np.arange(150)


def test_script_runs_without_pipeseer(ensemble_fit, create_table, tmp_path):
    model, X, y = ensemble_fit
    X_test = create_table("binary", 50, seed=1)[0]
    model.export(tmp_path / "train.py")
    X.assign(label=y).to_csv(tmp_path / "train.csv", index=False)
    X_test.to_csv(tmp_path / "new.csv", index=False)
    code = (
        "import runpy, sys; sys.modules['pipeseer'] = None; "
        "runpy.run_path('train.py', run_name='__main__')"
    )
    command = [sys.executable, "-c", code, "train.csv", "label", "new.csv"]
    process = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert process.returncode == 0, process.stderr
    assert pd.read_csv(io.StringIO(process.stdout))["prediction"].tolist() == list(
        model.predict(X_test)
    )


def test_script_reproduces_calibration_and_threshold(
    ensemble_fit, build_exported_model, create_table
):
    model, X, y = ensemble_fit
    X_test, estimator = create_table("binary", 200, seed=1)[0], build_exported_model(model)
    with pytest.raises(NotFittedError):
        check_is_fitted(estimator)
    estimator = clone(estimator).fit(X, y)
    assert estimator.decision_weights == model.blend_.decision_weights is not None
    np.testing.assert_allclose(
        estimator.predict_proba(X_test), model.predict_proba(X_test), atol=1e-6
    )
    np.testing.assert_array_equal(estimator.predict(X_test), model.predict(X_test))


def test_script_starts_with_specification_and_omits_unused_classes(
    create_table, fit_model, tmp_path
):
    fit_model(*create_table(), TREES).export(tmp_path / "train.py")
    text = (tmp_path / "train.py").read_text(encoding="utf-8")
    names = [node.name for node in ast.parse(text).body if hasattr(node, "name")]
    assert names[:2] == ["build", "columns"]
    assert len(names) == len(set(names))
    assert {"LightGBM", "OutOfFoldTargetEncoder", "WeightedEnsemble"} <= set(names)
    assert not {"MLP", "TopOneHotEncoder", "PrimitiveSpec"} & set(names)
    assert "from lightgbm import Booster, Dataset, Sequence\n" in text
    assert "from pipeseer" not in text


def test_all_classes_share_one_namespace():
    namespace = Namespace()
    classes = [cls for cls in build_registry().values() if ".primitives." in cls.__module__]
    classes += [
        build_registry()["TableEncoder"],
        build_registry()["FoldSplitter"],
        WeightedEnsemble,
    ]
    for cls in classes:
        namespace.add(cls.__name__, Origin(cls.__module__, cls.__name__))
    assert not namespace.names.keys() & {*vars(builtins), "build", "columns"}
    scope = {"__name__": "script"}
    exec("\n".join([namespace.render_imports(), *namespace.render_sections()]), scope)
    assert {scope[cls.__name__].__module__ for cls in classes} == {"script"}


@pytest.mark.parametrize(
    ("params", "fit"),
    [
        ({}, {"sample_weight": ROWS % 4 / 2}),
        ({}, {"groups": [None if row < 9 else f"g{row % 11}" for row in ROWS]}),
        ({"time_column": "day", "cv": 3}, {"sample_weight": 1 + ROWS % 3}),
        ({"cv": KFold(3, shuffle=True)}, {}),
        ({"cv": RepeatedKFold(n_splits=2, n_repeats=2, random_state=4)}, {}),
        ({"cv": GroupKFold(2)}, {"groups": ROWS % 7}),
        ({"cv": PredefinedSplit(ROWS % 3 - 1)}, {}),
        ({"cv": [(ROWS[:90], ROWS[90:])]}, {}),
        ({"metric": "mae"}, {}),
    ],
)
def test_script_matches_model_with_missing_targets(
    params, fit, create_table, fit_model, build_exported_model
):
    X, y = create_table()
    y[::13] = np.nan
    model = fit_model(X, y, TREES, fit=fit, **params)
    np.testing.assert_allclose(
        build_exported_model(model).fit(X, y, **fit).predict(X), model.predict(X), 1e-7
    )


def test_script_matches_model_with_string_target(create_table, fit_model, build_exported_model):
    X, y = create_table()
    formatted_y = y.map(lambda price: f"{price:.2f} €".replace(".", ","))
    model = fit_model(X, formatted_y, TREES)
    np.testing.assert_allclose(
        build_exported_model(model).fit(X, formatted_y).predict(X), model.predict(X), 1e-7
    )


def test_script_matches_model_with_subsampled_member(
    create_table, fit_model, build_exported_model, monkeypatch
):
    monkeypatch.setattr(ResourcePlan, "get_first_rung_rows", lambda self: 40)
    X, y = create_table()
    model = fit_model(X, y, TREES)
    assert model.blend_.members[0].max_rows == 40
    np.testing.assert_allclose(
        build_exported_model(model).fit(X, y).predict(X), model.predict(X), 1e-7
    )


def test_custom_primitives_are_imported_under_unique_names(
    create_table, fit_model, build_exported_model, custom_module
):
    X, y = create_table()
    custom_primitives = {
        "shrunk": custom_module.ShrunkRegressor(0.9),
        "arcsinh": FunctionTransformer(np.arcsinh),
    }
    model = fit_model(X, y, f"{NUMBERS} arcsinh shrunk", primitives=custom_primitives)
    np.testing.assert_allclose(
        build_exported_model(model).fit(X, y).predict(X), model.predict(X), 1e-7
    )

    namespace = Namespace()
    namespace.add("KernelRidge", Origin("pipeseer.space.primitives.kernel_ridge", "KernelRidge"))
    assert namespace.import_object(Origin(kernel_ridge.__name__, "KernelRidge")) == "KernelRidge_"
    assert "import KernelRidge as KernelRidge_" in namespace.render_imports()


def test_unexportable_component_is_named_in_error(create_table, fit_model, tmp_path):
    class Local(Ridge):
        pass

    path = tmp_path / "train.py"
    path.write_text("previous")
    with pytest.raises(ValueError, match=r"impute mine` cannot be exported.*Local"):
        fit_model(*create_table(), f"{NUMBERS} mine", primitives={"mine": Local()}).export(path)
    shuffled = KFold(2, shuffle=True, random_state=np.random.RandomState(0))
    with pytest.raises(ValueError, match=r"`cv` cannot be exported.*RandomState"):
        fit_model(*create_table(), TREES, cv=shuffled).export(path)
    assert path.read_text() == "previous"


def test_column_names_are_escaped(create_table, fit_model, tmp_path):
    X, y = create_table()
    X = X.rename(columns={"a": 'x"""\n\\\'{0}', "count": "ends in \\"})
    model = fit_model(X, y, TREES)
    model.export(tmp_path / "train.py")
    columns = runpy.run_path(str(tmp_path / "train.py"))["columns"]()
    assert list(map(astuple, columns)) == list(map(astuple, model.encoder_.columns))


def test_unknown_suffix_is_rejected(ensemble_fit, tmp_path):
    with pytest.raises(ValueError, match=r"'model.pkl' must end in \.py.*\.onnx"):
        ensemble_fit[0].export(tmp_path / "model.pkl")


def test_script_escapes_spreadsheet_formulas(fit_model, tmp_path, capsys):
    X = pd.DataFrame({"size": np.random.default_rng(0).normal(size=80)})
    y = pd.Series(np.where(X["size"] > np.linspace(-2, 2, 80), "=2+2", "a, b"), name="label")
    fit_model(X, y, "numbers lightgbm").export(tmp_path / "train.py")
    path = str(tmp_path / "train.csv")
    X.assign(label=y).to_csv(path, index=False)
    script = runpy.run_path(str(tmp_path / "train.py"))
    script["train_and_predict"](script["build"], [path, "label", path])
    assert set(pd.read_csv(io.StringIO(capsys.readouterr().out))["prediction"]) == {"'=2+2", "a, b"}
