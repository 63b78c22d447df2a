"""Convert any scikit-learn estimator to a pipeline specification.

The specification identifies the estimator in stores and in the surrogate. It cannot always be built
again, since it may name classes that are not primitives.
"""

import inspect
import math
import re
from collections.abc import Iterable, Iterator, Mapping
from functools import cache
from numbers import Integral, Real
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator

from pipeseer.space.pipeline import Chain, PipelineSpec, StepSpec, UnionSpec, Value
from pipeseer.space.primitive import CLASSIFICATION, REGRESSION
from pipeseer.space.registry import BUILTIN_PRIMITIVES
from pipeseer.tasks.objectives import LOG_LOSS, SQUARED_ERROR

ScalarParams = dict[str, Value]

MAX_LIST_LENGTH = 5  # A longer list is described by its length.
_IGNORED_PARAMETERS = re.compile(
    r"random_(state|seed)|seed|n_jobs|n_?threads?|num_threads|thread_count|verbos\w+|silent"
    r"|logging_level|memory|copy(_[Xx])?"
)
_COLUMNS = StepSpec("columns")


def describe(estimator: Any) -> PipelineSpec:
    """Convert an estimator to a pipeline specification with its non-default hyperparameters.

    Parameters
    ----------
    estimator : estimator instance
        Any scikit-learn-compatible estimator or composite, fitted or not.

    Returns
    -------
    PipelineSpec
        An empty branch of a union passes its input through. A learner before the last step
        provides its predictions as features.

    Examples
    --------
    >>> from sklearn.pipeline import make_pipeline
    >>> from sklearn.preprocessing import MaxAbsScaler
    >>> from sklearn.svm import SVC
    >>> str(describe(make_pipeline(MaxAbsScaler(), SVC(C=3.14159, random_state=1))))
    'sk_max_abs_scaler sk_svm(C=3.142)'
    """
    if isinstance(estimator, type) or not hasattr(estimator, "fit"):
        raise TypeError(f"estimator must be an instance, such as Ridge(); got {estimator!r}")
    chain = _convert_to_chain(estimator) or ()
    if len(chain) > 1 and chain[0] == _COLUMNS:
        chain = chain[1:]
    if chain and isinstance(last := chain[-1], StepSpec):
        return PipelineSpec(chain[:-1], last)
    return PipelineSpec(chain, StepSpec("passthrough"))


def _convert_to_chain(estimator: Any) -> Chain | None:
    """Return None if the estimator outputs no columns."""
    if estimator is None or isinstance(estimator, str):
        return None if estimator == "drop" else ()
    match _get_library_class_name(estimator.__class__):
        case "Pipeline":
            return _concatenate_chains(_convert_to_chain(step) for _, step in estimator.steps)
        case "FeatureUnion":
            return _merge_branches(
                _convert_to_chain(branch) for _, branch in estimator.transformer_list
            )
        case "ColumnTransformer":
            branches = [branch for _, branch, _ in estimator.transformers]
            return _merge_branches(map(_convert_to_chain, [*branches, estimator.remainder]))
        case "GraphPipeline":
            return _convert_graph(estimator.graph, estimator.root, set())
        case "EstimatorTransformer":
            return _merge_branches(
                [_convert_to_chain(estimator.estimator), () if estimator.passthrough else None]
            )
        case "VotingClassifier" | "VotingRegressor" | "StackingClassifier" | "StackingRegressor":
            members = _merge_branches(
                _convert_to_chain(member) for _, member in estimator.estimators
            )
            return (*(members or ()), _convert_to_step(estimator, excluded="estimators"))
        case "TransformedTargetRegressor":
            is_logarithm = estimator.func in (np.log, np.log1p, np.log2, np.log10)
            target = (
                StepSpec("log_target")
                if is_logarithm
                else _convert_to_step(estimator, excluded="regressor")
            )
            return _insert_target_step(target, estimator.regressor)
        case "LogTarget":
            return _insert_target_step(StepSpec("log_target"), estimator.estimator)
        case "CalibratedClassifierCV" if estimator.estimator is not None and not hasattr(
            estimator.estimator, "predict_proba"
        ):
            return _convert_to_chain(estimator.estimator)  # `PipelineBuilder` adds this wrapper.
        case "FunctionTransformer" if estimator.func is None:
            return ()
        case "Passthrough" | "TableEncoder":
            return ()
        case "SkipTransformer":
            return None
    return (_convert_to_step(estimator),)


@cache
def _get_library_class_name(cls: type) -> str:
    """Return the name of the nearest base class from a library with supported composites."""
    library_classes = (c for c in cls.__mro__ if _get_package(c) in ("sklearn", "tpot", "pipeseer"))
    return next(library_classes, object).__name__


def _get_package(cls: type) -> str:
    return cls.__module__.partition(".")[0]


def _concatenate_chains(chains: Iterable[Chain | None]) -> Chain | None:
    nodes: list[StepSpec | UnionSpec] = []
    for chain in chains:
        if chain is None:
            return None
        nodes += chain
    return tuple(nodes)


def _merge_branches(chains: Iterable[Chain | None]) -> Chain | None:
    branches: list[Chain] = []
    for chain in chains:
        if chain and len(chain) == 1 and isinstance(chain[0], UnionSpec):
            branches += chain[0].branches
        elif chain is not None:
            branches.append(chain)
    if len(branches) < 2:
        return branches[0] if branches else None
    return (UnionSpec(tuple(branches)),)


def _convert_graph(graph: Any, node: Any, visited: set[Any]) -> Chain | None:
    """Convert a graph. A shared node's inputs appear once, since they are fitted once."""
    children = [] if node in visited else sorted(graph.successors(node))
    visited.add(node)
    inputs = _merge_branches([_convert_graph(graph, child, visited) for child in children])
    return _concatenate_chains([inputs or (), _convert_to_chain(graph.nodes[node]["instance"])])


def _insert_target_step(target: StepSpec, regressor: Any) -> Chain:
    *features, learner = _convert_to_chain(regressor) or (StepSpec("sk_linear_regression"),)
    return (*features, target, learner)


def _convert_to_step(estimator: Any, excluded: str = "") -> StepSpec:
    params = _flatten_params({k: v for k, v in _get_parameters(estimator).items() if k != excluded})
    # From scikit-learn 1.10 on, its penalty is given as alpha. The recorded runs have C.
    if (
        _get_library_class_name(estimator.__class__) == "LogisticRegression"
        and params.get("alpha", 1) != 1
    ):
        alpha = float(params.pop("alpha") or 0)
        params |= _flatten_params({"C": 1 / alpha if alpha else math.inf})
    steps = (
        StepSpec(name, tuple(sorted(s for s in params.items() if not _is_default(*s, default))))
        for name, default in _get_candidate_names(estimator.__class__)
    )
    return min(steps, key=lambda step: len(step.params))


def _is_default(name: str, value: Value, default: ScalarParams) -> bool:
    # In max_features and max_samples, 1 is a count and 1.0 a fraction.
    is_same_type = not name.startswith("max_") or type(value) is type(default.get(name))
    return value == default.get(name) and is_same_type


def _get_parameters(estimator: Any) -> dict[str, Any]:
    cls = estimator.__class__
    if getattr(cls, "get_params", BaseEstimator.get_params) is BaseEstimator.get_params:
        # `get_params` would read the constructor's signature on every call.
        return {
            name: getattr(estimator, name, default) for name, default in _get_defaults(cls).items()
        }
    return {
        name: v
        for name, v in estimator.get_params(deep=False).items()
        if _affects_results(cls, name)
    }


@cache
def _affects_results(cls: type, name: str) -> bool:
    is_set_by_metric = name == "objective" and _get_package(cls) == "pipeseer"
    return name.isidentifier() and not is_set_by_metric and not _IGNORED_PARAMETERS.fullmatch(name)


@cache
def _get_defaults(cls: type) -> dict[str, Any]:
    """Return the constructor's defaults, including those of bases that receive its `**kwargs`."""
    defaults: dict[str, Any] = {}
    for constructor in (vars(c)["__init__"] for c in cls.__mro__[:-1] if "__init__" in vars(c)):
        _, *parameters = inspect.signature(constructor).parameters.values()
        for p in parameters:
            if p.kind not in (p.VAR_KEYWORD, p.VAR_POSITIONAL) and _affects_results(cls, p.name):
                defaults.setdefault(p.name, None if p.default is p.empty else p.default)
        if not any(p.kind is p.VAR_KEYWORD for p in parameters):
            break
    return defaults


def _flatten_params(parameters: Mapping[str, Any]) -> ScalarParams:
    params: ScalarParams = {}
    for name, value in parameters.items():
        if value is None or type(value) in (bool, int, str):
            params[name] = value
        else:
            params.update(_flatten_value(name, value))
    return params


def _flatten_value(name: str, value: Any) -> Iterator[tuple[str, Value]]:
    if isinstance(value, np.generic | np.ndarray):
        value = value.tolist()
    if isinstance(value, Mapping):
        value = list(value.values())
    if value is None or type(value) in (bool, int, str):
        yield name, value
    elif isinstance(value, Integral):
        yield name, int(value)
    elif isinstance(value, Real):
        yield name, "nan" if math.isnan(value) else float(f"{float(value):.4g}")
    elif isinstance(value, list | tuple | range):
        if 0 < len(value) <= MAX_LIST_LENGTH:
            for index, item in enumerate(value):
                yield from _flatten_value(f"{name}_{index}", item)
        else:
            yield f"{name}_count", len(value)
    elif hasattr(value, "fit") and not isinstance(value, type):
        inner = describe(value)
        yield name, " ".join(step.name for step in inner.steps())
        yield from ((f"{name}__{key}", inner_value) for key, inner_value in inner.learner.params)
    else:
        yield name, str(getattr(value, "__name__", type(value).__name__))


@cache
def _get_candidate_names(cls: type) -> list[tuple[str, ScalarParams]]:
    """Return the primitive names for `cls`, each with the parameters that it implies."""
    builtin = (
        _index_primitives_by_class().get(cls)
        if _get_package(cls) in ("sklearn", "pipeseer")
        else None
    )
    return builtin or [(_derive_primitive_name(cls), _flatten_params(_get_defaults(cls)))]


@cache
def _index_primitives_by_class() -> dict[type, list[tuple[str, ScalarParams]]]:
    by_class: dict[type, list[tuple[str, ScalarParams]]] = {}
    objectives = {LOG_LOSS.name: CLASSIFICATION, SQUARED_ERROR.name: REGRESSION}
    for name, primitive in BUILTIN_PRIMITIVES.items():
        for objective, tasks in objectives.items():
            if tasks & primitive.tasks:
                estimator = primitive.create_estimator(objective)
                candidates = by_class.setdefault(type(estimator), [])
                if (
                    candidate := (name, _flatten_params(_get_parameters(estimator)))
                ) not in candidates:
                    candidates.append(candidate)
    return by_class


def _derive_primitive_name(cls: type) -> str:
    """Return a name such as `xgboost_xgb`, which is shared by XGBClassifier and XGBRegressor."""
    stem = re.sub(r"SV[CR]$", "SVM", re.sub("Classifier|Regressor", "", cls.__name__))
    words = re.sub(r"(?<=[a-z0-9])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])", "_", stem)
    package = "sk" if _get_package(cls) == "sklearn" else _get_package(cls)
    name = re.sub(r"[\W_]+", "_", f"{package}_{words}").lower().lstrip("_0123456789").rstrip("_")
    return name if name and name not in BUILTIN_PRIMITIVES else f"{name}_estimator"
