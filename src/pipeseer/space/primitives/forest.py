"""Random forests and extra trees, grown by scikit-learn and stored as flat arrays."""

from typing import Any

import numpy as np
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor

from pipeseer.space.cost import Cost, Params, Workload
from pipeseer.space.primitive import BASIC_OBJECTIVES, declare_learner
from pipeseer.space.primitives.iterative import IterativeLearner, Stages
from pipeseer.space.primitives.monotonic import build_constraint_vector
from pipeseer.tasks.objectives import DEVIANCE_FAMILIES


class Forest(IterativeLearner):
    """A step is one tree. `max_features` is a fraction of `min(columns, 8 * sqrt(columns))`.

    For every deviance, splits minimize the Poisson deviance, and leaves hold means.

    In `nodes_`, a row goes to `children[node, 0]` if its `column` is at most `threshold`, otherwise
    to `children[node, 1]`. A negative child `c` is a leaf, whose outputs are `values[~c]`.
    """

    max_steps = 48
    patience = 48

    def __init__(
        self,
        objective: str = "squared_error",
        steps: int = 48,
        extra_trees: bool = True,
        max_features: float = 0.5,
        min_samples_leaf: int = 1,
        random_state: int = 0,
        monotonic_count: int = 0,
    ) -> None:
        self.objective = objective
        self.steps = steps
        self.extra_trees = extra_trees
        self.max_features = max_features
        self.min_samples_leaf = min_samples_leaf
        self.random_state = random_state
        self.monotonic_count = monotonic_count

    def _choose_stride(self, row_count: int, column_count: int) -> int:
        return 1 if row_count * column_count > 2e5 else 8

    def _train(self, X: Any, y: np.ndarray, weight: np.ndarray, X_valid: Any) -> Stages:
        rng = np.random.default_rng(self.random_state)
        is_classification = self._objective.is_classification
        X = np.asfortranarray(X)
        feature_count = round(self.max_features * min(X.shape[1], 8 * X.shape[1] ** 0.5))
        self._trees: list[dict[str, np.ndarray]] = []
        total, constraints = 0, build_constraint_vector(X.shape[1], self.monotonic_count)
        while self.steps_ < self.steps:
            tree = (DecisionTreeClassifier if is_classification else DecisionTreeRegressor)(
                splitter="random" if self.extra_trees else "best",
                max_features=max(1, feature_count),
                min_samples_leaf=max(self.min_samples_leaf, len(X) // 2000),  # Bounds model size.
                random_state=int(rng.integers(2**31)),
                monotonic_cst=constraints if self.monotonic_count else None,
                **({"criterion": "poisson"} if self._objective.has_log_link else {}),
            )
            bootstrap = np.bincount(rng.integers(len(X), size=len(X)), minlength=len(X))
            tree.fit(X, y, weight if self.extra_trees else weight * bootstrap, check_input=False)
            self._trees.append(flatten_tree(tree.tree_))
            self.steps_ += 1
            if X_valid is not None:
                total = total + tree.tree_.value[tree.tree_.apply(X_valid), 0]
            if self.steps_ % self.stride_ == 0 or self.steps_ == self.steps:
                yield None if X_valid is None else self._smooth_probabilities(total / self.steps_)

    def _smooth_probabilities(self, outputs: Any) -> np.ndarray:
        """Prevent zero probabilities, which a small forest often gives."""
        return 0.998 * outputs + 0.002 / self.n_outputs_ if self.n_outputs_ > 1 else outputs

    def save_best_iteration(self) -> None:
        split_offsets = np.cumsum([0] + [len(tree["column"]) for tree in self._trees])
        leaf_offsets = np.cumsum([0] + [len(tree["values"]) for tree in self._trees])
        nodes = {key: np.concatenate([t[key] for t in self._trees]) for key in self._trees[0]}
        tree_indices = np.repeat(np.arange(len(self._trees)), np.diff(split_offsets))[:, None]
        children = nodes["children"]
        children += np.where(children < 0, -leaf_offsets[tree_indices], split_offsets[tree_indices])
        self.nodes_ = nodes | {"roots": split_offsets[:-1]}

    def _compute_outputs(self, X: Any) -> np.ndarray:
        return np.vstack([self._traverse_trees(X[i : i + 1024]) for i in range(0, len(X), 1024)])

    def _traverse_trees(self, X: np.ndarray) -> np.ndarray:
        nodes = self.nodes_
        children, cells = nodes["children"].ravel(), X.ravel()
        positions = np.repeat(nodes["roots"], len(X))
        row_offsets = np.tile(np.arange(len(X)) * X.shape[1], len(nodes["roots"]))
        active = np.arange(len(positions))
        while len(active):
            node = positions.take(active)
            inputs = cells.take(row_offsets.take(active) + nodes["column"].take(node))
            node = children.take(2 * node + (inputs > nodes["threshold"].take(node)))
            positions[active] = node
            active = active.compress(node >= 0)
        values = nodes["values"].take(~positions, axis=0).reshape(-1, len(X), self.n_outputs_)
        return self._smooth_probabilities(values.mean(axis=0, dtype=float))

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in super().__getstate__().items() if name != "_trees"}


def flatten_tree(tree: Any) -> dict[str, np.ndarray]:
    is_leaf = tree.children_left < 0
    indices = np.where(is_leaf, -np.cumsum(is_leaf), np.cumsum(~is_leaf) - 1).astype(np.int32)
    children = np.column_stack([indices[tree.children_left], indices[tree.children_right]])
    is_split = ~is_leaf if tree.node_count > 1 else is_leaf  # A single leaf gets a dummy split.
    exact = tree.threshold[is_split]
    rounded = exact.astype(np.float32)
    return {
        "column": np.maximum(tree.feature[is_split], 0).astype(np.int32),
        "threshold": np.where(rounded > exact, np.nextafter(rounded, -np.inf), rounded),
        "children": children[is_split],
        "values": tree.value[is_leaf, 0].astype(np.float32),
    }


def _estimate_cost(params: Params, workload: Workload) -> Cost:
    rows, width, outputs = workload.rows, workload.width, workload.outputs
    features_per_split = max(1, params.get("max_features", 0.5) * min(width, 8 * width**0.5))
    seconds_per_cell = 6e-8 if params.get("extra_trees", True) else 3e-7
    step = 4e-4 + rows * (features_per_split + 3 + outputs / 5) * seconds_per_cell
    stage = step * (1 if rows * width > 2e5 else 8)
    return Cost(stage, step, 48, stage, 8 * rows * width + 400 * min(rows, 2000) * (outputs + 4))


PRIMITIVES = [
    declare_learner(
        "forest",
        create_estimator=Forest,
        objectives=BASIC_OBJECTIVES | DEVIANCE_FAMILIES,
        monotonic_knots=1,
        estimate_learner_cost=_estimate_cost,
    )
]
