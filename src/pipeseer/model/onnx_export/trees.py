"""Convert forests and LightGBM models to the `TreeEnsemble` operator."""

import re
from typing import Any, cast

import numpy as np

from pipeseer.model.onnx_export.graph import ExportError, Tensor, hstack
from pipeseer.space.primitives.forest import Forest
from pipeseer.space.primitives.lightgbm import LightGBM

# The bits of `decision_type` in LightGBM's model text.
CATEGORICAL, DEFAULT_LEFT, ZERO_IS_MISSING, NAN_IS_MISSING = 1, 2, 4, 8
# A single-leaf tree has no split in that text, so it gets one whose children are both the leaf.
SINGLE_LEAF_CHILDREN = {"left_child": "-1", "right_child": "-1"}
ZERO_THRESHOLD = np.float32(1e-35)  # LightGBM reads a value that is no larger than this as 0.


def _add_tree_ensemble(
    X: Tensor,
    nodes: dict[str, np.ndarray],
    default_left: np.ndarray,
    values: np.ndarray,
    targets: np.ndarray,
) -> Tensor:
    """Sum the reached leaf values per target. `nodes` has the layout of `Forest.nodes_`."""
    is_leaf = nodes["children"] < 0
    left, right = np.where(is_leaf, ~nodes["children"], nodes["children"]).T
    return X.apply(
        "TreeEnsemble",
        n_targets=int(targets.max()) + 1,
        tree_roots=nodes["roots"].tolist(),
        nodes_featureids=nodes["column"].tolist(),
        nodes_modes=np.zeros(len(left), np.uint8),  # Left if at most the threshold.
        nodes_splits=nodes["threshold"].astype(np.float32),
        nodes_missing_value_tracks_true=default_left.astype(int).tolist(),
        nodes_truenodeids=left.tolist(),
        nodes_trueleafs=is_leaf[:, 0].astype(int).tolist(),
        nodes_falsenodeids=right.tolist(),
        nodes_falseleafs=is_leaf[:, 1].astype(int).tolist(),
        leaf_targetids=targets.tolist(),
        leaf_weights=values.astype(np.float32),
    )


def convert_forest(learner: Forest, X: Tensor) -> Tensor:
    """An ONNX leaf holds one number, so each tree outputs an index into the leaf values."""
    nodes, n_trees = learner.nodes_, len(learner.nodes_["roots"])
    n_splits, n_leaves = len(nodes["column"]), len(nodes["values"])
    tree_of_split = np.repeat(np.arange(n_trees), np.diff(nodes["roots"], append=n_splits))
    split, side = np.nonzero(nodes["children"] < 0)
    tree_of_leaf = np.empty(n_leaves, int)
    tree_of_leaf[~nodes["children"][split, side]] = tree_of_split[split]
    leaf_indices = _add_tree_ensemble(
        X, nodes, np.ones(n_splits, bool), np.arange(n_leaves), tree_of_leaf
    )
    values = leaf_indices.cast(np.int32).lookup(nodes["values"])
    mean: Any = values.cast(float).sum_axis1(keepdims=False) / n_trees
    return cast(Tensor, learner._smooth_probabilities(mean))


def convert_lightgbm(learner: LightGBM, X: Tensor) -> Tensor:
    """Return the scores before the inverse link, one for each class or one for the target."""
    text = learner.get_model_text()

    def parse_field(key: str, dtype: type) -> np.ndarray:
        lines = re.findall(f"\n{key}=(.*)", text)
        joined = " ".join(line or SINGLE_LEAF_CHILDREN.get(key, "0") for line in lines)
        return np.fromstring(joined, dtype, sep=" ")

    n_leaves, decision_types = parse_field("num_leaves", int), parse_field("decision_type", int)
    if (decision_types & (CATEGORICAL | ZERO_IS_MISSING)).any():
        raise ExportError("lightgbm with categorical splits or zero_as_missing cannot be exported.")
    n_splits = np.maximum(n_leaves - 1, 1)
    roots, first_leaves = np.cumsum(n_splits) - n_splits, np.cumsum(n_leaves) - n_leaves
    tree = np.repeat(np.arange(len(roots)), n_splits)[:, None]
    children = np.column_stack([parse_field("left_child", int), parse_field("right_child", int)])
    children += np.where(children < 0, -first_leaves[tree], roots[tree])
    thresholds = parse_field("threshold", float)
    nodes = {"roots": roots, "children": children, "column": parse_field("split_feature", int)}
    nodes["threshold"] = _round_down(thresholds)
    # A feature without missing values in training treats NaN as 0.
    default_left = np.where(
        decision_types & NAN_IS_MISSING, decision_types & DEFAULT_LEFT > 0, thresholds >= 0
    )
    n_scores = learner.n_outputs_ if learner.n_outputs_ > 2 else 1
    targets = np.repeat(np.arange(len(roots)) % n_scores, n_leaves)
    scores = _add_tree_ensemble(
        X, nodes, default_left, parse_field("leaf_value", float), targets
    ).cast(float)
    return hstack([scores * 0, scores]) if learner.n_outputs_ == 2 else scores


def _round_down(thresholds: np.ndarray) -> np.ndarray:
    """Return the float32 thresholds that split float32 values exactly as `thresholds` do."""
    with np.errstate(over="ignore"):
        rounded = thresholds.astype(np.float32)
        rounded = np.where(rounded > thresholds, np.nextafter(rounded, -np.inf), rounded)
    return np.where(rounded == -ZERO_THRESHOLD, np.nextafter(-ZERO_THRESHOLD, -np.inf), rounded)
