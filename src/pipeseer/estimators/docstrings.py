"""The parameters and attributes that the estimators share, documented once."""

from inspect import cleandoc

PARAMETERS = """\
time_budget : float or None, default=30
    The most seconds that `fit` may take. It ends sooner if more search would gain nothing. None
    requires `max_evaluations`, and makes a seeded fit deterministic.
metric : str, callable or None, default=None
    The metric to optimize: a name such as "roc_auc", "mae" or any scikit-learn scorer name, or a
    `scorer(model, X, y)` for which higher is better. The default is log loss or RMSE.
objective : str or None, default=None
    The loss that a regressor's learners and ensemble weights minimize: "squared_error",
    "absolute_error", "poisson", "gamma", "tweedie(POWER)" or "quantile(LEVEL)". By default it
    follows `metric`. If only `objective` is given, the metric follows it.
quantiles : list of float or None, default=None
    A regressor's increasing levels for `predict_quantiles`, such as [0.1, 0.5, 0.9]. Their
    searches share `time_budget` with that for `predict`.
monotonic_cst : dict or None, default=None
    Maps a numeric column to 1 if the prediction must never fall as the column increases, or to -1
    if it must never rise. For two classes, the prediction is the positive class's probability.
max_evaluations : int or None, default=None
    The most pipelines to train. Skipped pipelines do not count.
cv : int, splitter, iterable or None, default=None
    The cross-validation: a fold count, a scikit-learn splitter, or `(train, validation)` index
    pairs. By default it is chosen from the table's size and the budget.
ensemble : bool, default=True
    If False, keep only the best single pipeline.
search : str, default="guided"
    How pipelines are proposed: "guided", "portfolio", "alphad3m", "self-play", "edits", "mcts" or
    "random".
grammar : Grammar, path or None, default=None
    The search space: a `Grammar`, the path of a grammar file, "alphad3m" or "foundation".
include : list of str or None, default=None
    The names of the only learners to use, such as ["lightgbm", "linear"].
exclude : list of str or None, default=None
    The names of learners or transformers to leave out.
column_types : dict or None, default=None
    Overrides type inference: maps a column to "number", "category", "date", "text" or a date
    format.
ignore : column or list of columns, default=()
    Columns to leave out.
time_column : column or None, default=None
    A column of dates or numbers. Each fold then validates on later rows than it trains on.
pos_label : label, dict or None, default=None
    The positive class of a binary target. The default is the later of the two sorted labels.
    A dict maps the names of several targets to their positive classes.
store : Store, path or None, default=None
    A provenance store to learn from, and to which this fit's runs are added.
n_jobs : int or None, default=None
    The number of cores to use. None and -1 mean all allowed cores, and -2 all but one.
client : distributed.Client or None, default=None
    A Dask client on whose workers to train.
memory_limit : int, str or None, default=None
    The memory that all evaluations may use together: bytes, or a size such as "4GB". The default
    is most of the available memory.
max_latency : float or None, default=None
    The most seconds that predicting one row may take.
exportable : bool, default=False
    If True, use only the columns and pipelines that can be exported to ONNX.
warm_start : bool, default=False
    If True, another `fit` on the same rows continues the search.
checkpoint : path or None, default=None
    A file to which the best model so far is saved during `fit`.
random_state : int, RandomState or None, default=None
    The seed of the folds, the search and the learners.
verbose : int or None, default=None
    Whether to show a progress bar. None shows it on a terminal and in a notebook."""

ATTRIBUTES = """\
best_score_ : float
    The score to expect on new rows, in the metric's own sign.
oof_predictions_ : ndarray of shape (n_samples,) or (n_samples, n_classes)
    The out-of-fold value or probabilities of each row of `X`, or NaN if it was not validated.
leaderboard_ : DataFrame
    Every pipeline that was tried, best first.
best_pipeline_ : Pipeline
    The best single pipeline, unfitted. It takes the raw table.
findings_ : DataDiagnostics
    The task, the column types, the folds, and warnings about the data. Print it.
feature_importances_ : ndarray of shape (n_features,)
    Permutation importances, which sum to 1.
metric_ : str
    The name of the metric of the fit.
positive_ : int or None
    The index of the positive class of a binary target.
target_name_ : str or None
    The name of `y`, if it had one.
n_features_in_ : int
    The number of columns in the training table.
feature_names_in_ : ndarray of shape (n_features,)
    The column names, if the training table had them.
estimators_ : list of estimators
    Only with several targets: a fitted estimator for each, which has `positive_`, `blend_` and
    `record_`. Scores and importances are then means over the targets.
encoder_ : TableEncoder
    Converts a raw table to the arrays that pipelines read.
blend_ : WeightedEnsemble
    The fitted pipelines and their weights.
record_ : FitSummary
    The search results and validation scores."""


def document_estimator[T: type](cls: T) -> T:
    """Substitute `{parameters}` and `{attributes}` in a class's docstring."""
    text = cleandoc(cls.__doc__ or "").replace("{parameters}", PARAMETERS)
    cls.__doc__ = text.replace("{attributes}", ATTRIBUTES)
    return cls
