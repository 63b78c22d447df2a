"""The primitives of the AlphaD3M grammar: scikit-learn's estimators, mostly with defaults.

Each is imported on first use, since most fits use none of them.
"""

from functools import partial
from importlib import import_module
from typing import Any

from sklearn.base import BaseEstimator

from pipeseer.space.primitive import BASIC_OBJECTIVES, CLASSIFICATION, REGRESSION, PrimitiveSpec
from pipeseer.tasks.objectives import get_objective


def _import_attribute(path: str) -> Any:
    module, name = path.split(".")
    return getattr(import_module(f"sklearn.{module}"), name)


def _create_estimator(path: str, params: dict[str, Any], objective: str) -> BaseEstimator:
    return _import_attribute(path)(**params)


def _declare_transformer(name: str, path: str, **params: Any) -> PrimitiveSpec:
    return PrimitiveSpec(name, "transformer", partial(_create_estimator, path, params))


def _declare_classifier(name: str, path: str, **params: Any) -> PrimitiveSpec:
    return PrimitiveSpec(name, "learner", partial(_create_estimator, path, params), CLASSIFICATION)


def _declare_regressor(name: str, path: str, **params: Any) -> PrimitiveSpec:
    return PrimitiveSpec(name, "learner", partial(_create_estimator, path, params), REGRESSION)


def _create_learner(
    classifier: str, regressor: str, losses: dict[str, str], objective_name: str
) -> BaseEstimator:
    objective = get_objective(objective_name)
    estimator = _import_attribute(classifier if objective.is_classification else regressor)()
    if objective.family in losses:
        names = estimator.get_params(deep=False)
        setattr(estimator, "loss" if "loss" in names else "criterion", losses[objective.family])
        if objective.parameter is not None:
            setattr(estimator, "quantile" if "quantile" in names else "alpha", objective.parameter)
    return estimator


def _declare_learner(
    name: str, classifier: str, regressor: str = "", **losses: str
) -> PrimitiveSpec:
    """Declare a learner for all tasks. `losses` maps objectives to its `loss` or `criterion`."""
    regressor = regressor or classifier.replace("Classifier", "Regressor")
    make = partial(_create_learner, classifier, regressor, losses)
    return PrimitiveSpec(name, "learner", make, objectives=BASIC_OBJECTIVES.union(losses))


def _create_select_percentile(objective: str) -> BaseEstimator:
    test = "f_classif" if get_objective(objective).is_classification else "f_regression"
    select = _import_attribute("feature_selection.SelectPercentile")
    return select(_import_attribute(f"feature_selection.{test}"), percentile=50)


CLEANING = (
    _declare_transformer("sk_imputer", "impute.SimpleImputer", keep_empty_features=True),
    # MissingIndicator alone would discard the values, so its indicators are appended to them.
    _declare_transformer(
        "sk_missing_indicator",
        "impute.SimpleImputer",
        strategy="median",
        add_indicator=True,
        keep_empty_features=True,
    ),
)

TRANSFORMING = (
    _declare_transformer(
        "sk_one_hot",
        "preprocessing.OneHotEncoder",
        handle_unknown="infrequent_if_exist",
        max_categories=16,
        sparse_output=False,
    ),
    _declare_transformer(
        "sk_ordinal",
        "preprocessing.OrdinalEncoder",
        handle_unknown="use_encoded_value",
        unknown_value=-1,
        encoded_missing_value=-1,
    ),
    _declare_transformer("sk_pca", "decomposition.PCA", n_components=0.99),
    _declare_transformer("sk_standard_scaler", "preprocessing.StandardScaler"),
    _declare_transformer("sk_min_max_scaler", "preprocessing.MinMaxScaler"),
    _declare_transformer("sk_robust_scaler", "preprocessing.RobustScaler"),
    _declare_transformer("sk_quantile", "preprocessing.QuantileTransformer", n_quantiles=100),
    _declare_transformer("sk_power", "preprocessing.PowerTransformer"),
    _declare_transformer("sk_normalizer", "preprocessing.Normalizer"),
    _declare_transformer("sk_nystroem", "kernel_approximation.Nystroem"),
    PrimitiveSpec("sk_select_percentile", "transformer", _create_select_percentile),
)

LEARNERS = (
    _declare_learner("sk_ridge", "linear_model.RidgeClassifier", "linear_model.Ridge"),
    _declare_learner(
        "sk_sgd",
        "linear_model.SGDClassifier",
        log_loss="log_loss",
        absolute_error="epsilon_insensitive",
    ),
    _declare_learner(
        "sk_linear_svm",
        "svm.LinearSVC",
        "svm.LinearSVR",
        squared_error="squared_epsilon_insensitive",
    ),
    _declare_learner("sk_svm", "svm.SVC", "svm.SVR"),
    _declare_learner("sk_k_neighbors", "neighbors.KNeighborsClassifier"),
    _declare_learner("sk_mlp", "neural_network.MLPClassifier", poisson="poisson"),
    _declare_learner("sk_decision_tree", "tree.DecisionTreeClassifier", poisson="poisson"),
    _declare_learner("sk_bagging", "ensemble.BaggingClassifier"),
    _declare_learner("sk_random_forest", "ensemble.RandomForestClassifier", poisson="poisson"),
    _declare_learner("sk_extra_trees", "ensemble.ExtraTreesClassifier", poisson="poisson"),
    _declare_learner("sk_ada_boost", "ensemble.AdaBoostClassifier"),
    _declare_learner(
        "sk_gradient_boosting",
        "ensemble.GradientBoostingClassifier",
        absolute_error="absolute_error",
        quantile="quantile",
    ),
    _declare_learner(
        "sk_hist_gradient_boosting",
        "ensemble.HistGradientBoostingClassifier",
        absolute_error="absolute_error",
        poisson="poisson",
        gamma="gamma",
        quantile="quantile",
    ),
    _declare_classifier("sk_gaussian_nb", "naive_bayes.GaussianNB"),
    _declare_classifier("sk_logistic_regression", "linear_model.LogisticRegression"),
    _declare_classifier(
        "sk_linear_discriminant", "discriminant_analysis.LinearDiscriminantAnalysis"
    ),
    _declare_regressor("sk_linear_regression", "linear_model.LinearRegression"),
    _declare_regressor("sk_lasso", "linear_model.Lasso"),
    _declare_regressor("sk_elastic_net", "linear_model.ElasticNet"),
    _declare_regressor("sk_lars", "linear_model.Lars"),
    _declare_regressor("sk_matching_pursuit", "linear_model.OrthogonalMatchingPursuit"),
    _declare_regressor("sk_bayesian_ridge", "linear_model.BayesianRidge"),
    _declare_regressor("sk_ard", "linear_model.ARDRegression"),
    _declare_regressor("sk_huber", "linear_model.HuberRegressor"),
    _declare_regressor("sk_partial_least_squares", "cross_decomposition.PLSRegression"),
)

PRIMITIVES = (*CLEANING, *TRANSFORMING, *LEARNERS)
