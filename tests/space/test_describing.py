import numpy as np
import pytest
from lightgbm import LGBMClassifier, LGBMRegressor
from sklearn import compose, ensemble, linear_model, preprocessing, svm
from sklearn.base import BaseEstimator
from sklearn.decomposition import PCA
from sklearn.feature_selection import RFE, SelectKBest, chi2
from sklearn.impute import SimpleImputer
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import FeatureUnion, Pipeline, make_pipeline
from sklearn.utils import all_estimators

from pipeseer.space.builder import PipelineBuilder
from pipeseer.space.describing import describe
from pipeseer.space.registry import BUILTIN_PRIMITIVES
from pipeseer.space.syntax import parse_pipeline

RIDGE, SCALER = linear_model.Ridge(), preprocessing.StandardScaler()


class HomeMadeRegressor(BaseEstimator):
    def __init__(self, depth=3, link=None):
        self.depth, self.link = depth, link

    def fit(self, X, y):
        return self


@pytest.mark.parametrize(
    ("estimator", "text"),
    [
        (svm.SVR(C=np.float64(12.34567), verbose=True), "sk_svm(C=12.35)"),
        (svm.NuSVC(kernel=np.str_("poly")), "sk_nu_svm(kernel='poly')"),
        (svm.NuSVR(), "sk_nu_svm"),
        (linear_model.QuantileRegressor(), "sk_quantile_estimator"),
        (
            LGBMClassifier(num_leaves=7, n_jobs=2, max_bin=9),
            "lightgbm_lgbm(max_bin=9, num_leaves=7)",
        ),
        (LGBMRegressor(random_state=4), "lightgbm_lgbm"),
        (ensemble.RandomForestRegressor(max_features=1), "sk_random_forest(max_features=1)"),
        (MLPClassifier((8, 4)), "sk_mlp(hidden_layer_sizes_0=8, hidden_layer_sizes_1=4)"),
        (make_pipeline(PCA(), RIDGE), "sk_pca(n_components=None) sk_ridge"),
        (
            make_pipeline(SimpleImputer(strategy="median", add_indicator=True), RIDGE),
            "sk_missing_indicator(keep_empty_features=False) sk_ridge",
        ),
        (
            make_pipeline(SelectKBest(chi2), RFE(svm.LinearSVC(C=2)), svm.SVC()),
            "sk_select_k_best(score_func='chi2') "
            "sk_rfe(estimator='sk_linear_svm', estimator__C=2) sk_svm",
        ),
        (
            Pipeline([("a", "passthrough"), ("b", make_pipeline(SCALER)), ("c", RIDGE)]),
            "sk_standard_scaler sk_ridge",
        ),
        (
            make_pipeline(
                FeatureUnion([("a", SCALER), ("b", "drop"), ("c", "passthrough")]), RIDGE
            ),
            "[sk_standard_scaler, ] sk_ridge",
        ),
        (
            make_pipeline(
                compose.make_column_transformer((SCALER, ["a"]), remainder=PCA(0.99)), RIDGE
            ),
            "[sk_standard_scaler, sk_pca] sk_ridge",
        ),
        (
            compose.TransformedTargetRegressor(
                make_pipeline(SCALER, RIDGE), func=np.log1p, inverse_func=np.expm1
            ),
            "sk_standard_scaler log_target sk_ridge",
        ),
        (
            compose.TransformedTargetRegressor(transformer=SCALER),
            "sk_transformed_target(transformer='sk_standard_scaler') sk_linear_regression",
        ),
        (
            ensemble.StackingRegressor([("a", svm.SVR()), ("b", RIDGE)], final_estimator=RIDGE),
            "[sk_svm, sk_ridge] sk_stacking(final_estimator='sk_ridge')",
        ),
    ],
)
def test_description_has_non_default_parameters(estimator, text):
    assert str(describe(estimator)) == text
    assert parse_pipeline(text) == describe(estimator)


def test_custom_class_name_is_derived():
    step = describe(HomeMadeRegressor(link=np.log)).learner
    assert step.name.endswith("_home_made")
    assert step.params == (("link", "log"),)


@pytest.mark.parametrize(
    ("objective", "text"),
    [
        ("log_loss", "[numbers impute rank, categories one_hot] mlp(width=32)"),
        ("log_loss", "sk_imputer sk_select_percentile sk_linear_svm(C=0.1)"),
        ("absolute_error", "[columns, categories target_encode] log_target lightgbm(leaves=7)"),
        ("squared_error", "forest"),
    ],
)
def test_describe_inverts_build(objective, text):
    built = PipelineBuilder(BUILTIN_PRIMITIVES, objective, 5).build_pipeline(parse_pipeline(text))
    assert str(describe(built)) == text


@pytest.mark.filterwarnings("ignore::FutureWarning")
def test_every_sklearn_description_parses():
    described = 0
    for _, cls in all_estimators():
        try:
            estimator = cls()
        except TypeError:
            continue
        assert parse_pipeline(str(describe(estimator))) == describe(estimator)
        described += 1
    assert described > 150


@pytest.mark.parametrize("value", [linear_model.Ridge, "ridge", None])
def test_non_estimator_is_rejected(value):
    with pytest.raises(TypeError, match="must be an instance"):
        describe(value)


def test_logistic_alpha_is_described_as_c():
    model = linear_model.LogisticRegression()
    model.set_params(**({"alpha": 4} if "alpha" in model.get_params() else {"C": 0.25}))
    assert str(describe(model)) == "sk_logistic_regression(C=0.25)"
