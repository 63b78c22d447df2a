"""Third-party and user-defined objects, serialized with skops, and the types a file may contain.

skops is imported lazily: that takes longer than loading a whole model, and most models need none.
"""

import io
import json
import warnings
from collections.abc import Collection
from contextvars import ContextVar
from functools import cache
from itertools import compress
from pkgutil import resolve_name
from typing import Any, Protocol
from zipfile import ZipFile

from pipeseer.runtime.private_apis import get_score_function
from pipeseer.saving.archive import ModelFileError, check_uncompressed_size
from pipeseer.saving.registry import State, build_registry
from pipeseer.saving.trust import UnavailableTypeError, disable_file_access

_SCHEMA_NAME = "schema.json"
# What the built-in scikit-learn primitives and scorers contain, beyond what skops itself trusts.
_INTERNAL_TYPES = (
    "numpy.dtype",
    "sklearn._loss._loss.CyAbsoluteError",
    "sklearn._loss._loss.CyHalfBinomialLoss",
    "sklearn._loss._loss.CyHalfMultinomialLoss",
    "sklearn._loss._loss.CyHalfSquaredError",
    "sklearn.calibration._CalibratedClassifier",
    "sklearn.calibration._SigmoidCalibration",
    "sklearn.ensemble._hist_gradient_boosting.predictor.TreePredictor",
    "sklearn.feature_selection._univariate_selection.f_classif",
    "sklearn.feature_selection._univariate_selection.f_regression",
    "sklearn.metrics._dist_metrics.EuclideanDistance64",
    "sklearn.metrics._scorer._Scorer",
    "sklearn.neighbors._kd_tree.KDTree",
    "sklearn.neural_network._stochastic_optimizers.AdamOptimizer",
    "sklearn.tree._tree.Tree",
)


class ObjectFactory(Protocol):
    """Resolves the pipeseer classes that are nested in third-party objects."""

    def get_class(self, name: str) -> Any: ...

    def create_object(self, name: str, state: State) -> Any: ...


_factory: ContextVar[ObjectFactory] = ContextVar("factory")


class NestedObject:
    """Replaces a pipeseer class in a skops schema, so that it is validated and migrated too."""

    def __setstate__(self, name_and_state: list[Any]) -> None:
        instance = _factory.get().create_object(*name_and_state)
        vars(self).update(vars(instance))
        self.__class__ = type(instance)


def dump_skops(objects: list[Any]) -> bytes:
    """Serialize `objects`. Raise `ModelFileError` if they could not be loaded again."""
    import skops.io

    try:
        content = skops.io.dumps(objects)
        type_names = skops.io.get_untrusted_types(data=content)
        custom_names = [name for name in type_names if name not in _get_allowed_types()]
        local_names = [name for name in custom_names if not _is_importable(name)]
        if custom_names and not local_names:
            skops.io.loads(content, trusted=type_names)
    except Exception as error:
        classes = ", ".join(sorted({type(item).__name__ for item in objects}))
        raise ModelFileError(
            f"The model cannot be saved. One of {classes} fails: {error}"
        ) from error
    if local_names:
        raise ModelFileError(
            f"The model cannot be saved, because {', '.join(local_names)} cannot be imported. "
            "Define your classes and functions at the top level of a module, and use no lambda."
        )
    return content


class SkopsArchive:
    """One `foreign.skops` part. It imports only allowed types and those in `trusted_names`.

    Attributes
    ----------
    untrusted_names, missing_names : the types that are not trusted, and those that are trusted but
        cannot be imported.
    """

    def __init__(
        self, content: bytes, factory: ObjectFactory, trusted_names: Collection[str], path: str
    ) -> None:
        import skops.io

        self._factory = factory
        with ZipFile(io.BytesIO(content)) as archive:
            check_uncompressed_size(archive, path)
            self._parts = {name: archive.read(name) for name in archive.namelist()}
        self._schema = json.loads(self._parts[_SCHEMA_NAME], object_hook=self._migrate_node)
        self._type_names = set(skops.io.get_untrusted_types(data=self._build_zip(self._schema)))
        custom_names = self._type_names - _get_allowed_types()
        self.untrusted_names = custom_names.difference(trusted_names)
        trusted = custom_names - self.untrusted_names
        self.missing_names = {name for name in trusted if not _is_importable(name)}

    def load_objects(self) -> list[Any]:
        """Load the objects, with an `UnavailableTypeError` for each that needs such a type."""
        import skops.io
        from sklearn.exceptions import InconsistentVersionWarning

        unavailable_names = self.untrusted_names | self.missing_names
        nodes = self._schema["content"]
        is_available = [not _refers_to(node, unavailable_names) for node in nodes]
        content = self._build_zip(self._schema | {"content": list(compress(nodes, is_available))})
        # The stored predictions show whether another scikit-learn version matters.
        with (
            _factory.set(self._factory),
            warnings.catch_warnings(action="ignore", category=InconsistentVersionWarning),
        ):
            objects = skops.io.loads(content, sorted(self._type_names - unavailable_names))
        disable_file_access(objects)
        remaining = iter(objects)
        return [next(remaining) if flag else UnavailableTypeError() for flag in is_available]

    def _build_zip(self, schema: dict[str, Any]) -> bytes:
        with ZipFile(buffer := io.BytesIO(), "w") as archive:
            for name, content in (self._parts | {_SCHEMA_NAME: json.dumps(schema)}).items():
                archive.writestr(name, content)
        return buffer.getvalue()

    def _migrate_node(self, node: dict[str, Any]) -> dict[str, Any]:
        module, name = node.get("__module__"), node.get("__class__")
        if not (isinstance(module, str) and module.startswith("pipeseer.")):
            return node
        cls = self._factory.get_class(str(name))
        if node["__loader__"] != "ObjectNode":
            return node | {"__module__": cls.__module__, "__class__": cls.__name__}
        name_node = _create_node("JsonNode", str, json.dumps(name))
        content = _create_node("ListNode", list, [name_node, node["content"]])
        return node | _create_node("ObjectNode", NestedObject, content)


def get_trusted_names(trusted: Any) -> set[str]:
    """Resolve a `trusted=` argument to dotted names."""
    if isinstance(trusted, bool):
        raise TypeError(f"trusted takes a list of classes, functions or names, got {trusted}.")
    items = [trusted] if isinstance(trusted, str) or callable(trusted) else trusted or ()
    return set(map(_get_qualified_name, items))


def _get_qualified_name(item: Any) -> str:
    """Return the dotted name that skops gives to a class or function."""
    if isinstance(item, str):
        return item
    if not hasattr(item, "__name__"):
        raise TypeError(f"trusted takes classes, functions and dotted names, got {item!r}.")
    return f"{item.__module__}.{item.__name__}"


def _create_node(loader: str, cls: type, content: Any) -> dict[str, Any]:
    location = {"__module__": cls.__module__, "__class__": cls.__name__}
    return {"__loader__": loader, **location, "content": content}


def _refers_to(node: Any, type_names: Collection[str]) -> bool:
    if not type_names or not isinstance(node, dict | list):
        return False
    if isinstance(node, dict):
        name = f"{node.get('__module__')}.{node.get('__class__')}"
        if node.get("__loader__") == "MethodNode":
            name += f".{node['content']['func']}"
        if name in type_names:
            return True
    children = node.values() if isinstance(node, dict) else node
    return any(_refers_to(child, type_names) for child in children)


def _is_importable(qualified_name: str) -> bool:
    try:
        resolve_name(qualified_name)
    except ImportError, AttributeError, ValueError:
        return False
    return True


@cache
def _get_allowed_types() -> frozenset[str]:
    from sklearn import metrics, model_selection

    suffixes = "_score", "_error", "_loss", "_deviance"
    functions = [getattr(metrics, name) for name in metrics.__all__ if name.endswith(suffixes)]
    functions += [get_score_function(name) for name in metrics.get_scorer_names()]
    splitters = [cls for cls in vars(model_selection).values() if hasattr(cls, "get_n_splits")]
    allowed = (*_INTERNAL_TYPES, *functions, *splitters, *build_registry().values(), NestedObject)
    return frozenset(map(_get_qualified_name, allowed))
