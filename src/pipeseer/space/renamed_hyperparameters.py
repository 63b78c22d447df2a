"""Hyperparameter names in model format 1 and store schemas 1 and 2, and their current names."""

import re
from collections.abc import Mapping

RENAMED_HYPERPARAMETERS: Mapping[str, Mapping[str, str]] = {
    "lightgbm": {
        "rate": "learning_rate",
        "min_leaf": "min_data_in_leaf",
        "columns": "feature_fraction",
        "rows": "bagging_fraction",
        "l2": "lambda_l2",
        "bins": "max_bin",
    },
    "catboost": {"rate": "learning_rate"},
    "xgboost": {"rate": "learning_rate", "depth": "max_depth", "columns": "colsample_bynode"},
    "forest": {"columns": "max_features", "min_leaf": "min_samples_leaf"},
    "mlp": {
        "rate": "learning_rate",
        "decay": "weight_decay",
        "waves": "frequency_count",
        "frequency": "frequency_scale",
        "batch": "batch_size",
    },
    "kernel_ridge": {"penalty": "alpha", "rotate": "full_metric"},
    "bins": {"count": "n_bins"},
    "crosses": {"count": "max_pairs"},
    "levels": {"count": "max_features", "distinct": "max_unique_fraction"},
    "nearby": {"top": "max_inputs", "reach": "neighbor_count"},
    "ngrams": {"size": "max_features"},
    "one_hot": {"levels": "max_categories"},
    "pairs": {"count": "max_features", "top": "max_inputs"},
    "screen": {"count": "max_features"},
    "splines": {"knots": "n_knots"},
    "target_encode": {"prior": "smooth"},
}
"""By primitive, each former name with its current name. No current name is also a former one."""

_FORMER_NAMES = {
    (primitive_name, current): former
    for primitive_name, names in RENAMED_HYPERPARAMETERS.items()
    for former, current in names.items()
}
_STRING = r"""'(?:[^'\\\n]|\\.)*'|"(?:[^"\\\n]|\\.)*["]"""
_STEP = re.compile(rf"{_STRING}|(?P<name>[\w.]+)\((?P<arguments>(?:{_STRING}|[^()'\"])*)\)")
_ARGUMENT = re.compile(rf"(\w+)\s*=\s*({_STRING}|[^,\s]+)")


def get_stable_name(primitive_name: str, hyperparameter: str) -> str:
    """Return a hyperparameter's first name, which identifies it in pretrained weights.

    The surrogate's tokens use this name, and the policy expands a production's hyperparameters in
    the order of these names. Renaming a hyperparameter therefore leaves the search unchanged.
    """
    return _FORMER_NAMES.get((primitive_name, hyperparameter), hyperparameter)


def rename_hyperparameters(text: str, *, sort: bool = True) -> str:
    """Replace the former hyperparameter names in a pipeline, production or grammar.

    Parameters
    ----------
    text : str
        Text in the grammar's syntax, as `str` writes it. Current names are left unchanged.
    sort : bool, default=True
        Whether to sort each step's hyperparameters by name, as in a pipeline. Pass False for a
        production or a grammar, where their order is the order of expansion.

    Examples
    --------
    >>> rename_hyperparameters("columns lightgbm(bins=63, columns=0.4, leaves=8)")
    'columns lightgbm(feature_fraction=0.4, leaves=8, max_bin=63)'
    """

    def rename_step(match: re.Match[str]) -> str:
        if (names := RENAMED_HYPERPARAMETERS.get(match["name"])) is None:
            return match[0]
        pairs = [(names.get(k, k), value) for k, value in _ARGUMENT.findall(match["arguments"])]
        arguments = ", ".join(map("=".join, sorted(pairs) if sort else pairs))
        return f"{match['name']}({arguments})"

    return _STEP.sub(rename_step, text)
