"""The contents of a model file, and the checks that loading performs.

The archive's `fitted` directory holds the fitted pipelines, and `model` everything else. The
unfitted specification therefore loads even if the fitted pipelines no longer do. With several
targets, each has both directories under `targets/INDEX/`.
"""

import copy
import os
import re
import sys
import warnings
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from importlib.metadata import PackageNotFoundError, version
from typing import Any, NoReturn

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.exceptions import NotFittedError

from pipeseer.data.blocks import Blocks
from pipeseer.model.fit_summary import UnavailableScorer
from pipeseer.model.inspection.importance import remove_validation_rows
from pipeseer.saving.archive import (
    FORMAT_KEY,
    ModelFileError,
    is_replaceable,
    read_archive,
    write_archive,
)
from pipeseer.saving.codec import SKOPS_NAME, Decoder, encode_parts, get_custom_estimators
from pipeseer.saving.migrations import migrate_root
from pipeseer.saving.registry import State, build_registry, create_instance, get_attribute_names
from pipeseer.saving.skops_io import SkopsArchive, dump_skops, get_trusted_names
from pipeseer.saving.trust import (
    UnavailableParameter,
    UnavailableTypeError,
    check_hyperparameters,
    describe_unavailable_types,
)
from pipeseer.space.defaults import get_default_parameters
from pipeseer.space.grammar.grammar import Grammar, GrammarError
from pipeseer.space.registry import BUILTIN_PRIMITIVES

Path = str | os.PathLike[str]

LIBRARIES = ("pipeseer", "numpy", "scipy", "pandas", "pyarrow", "scikit-learn", "lightgbm")
OPTIONAL_LIBRARIES = ("catboost", "xgboost")
VERIFICATION_ROW_COUNT = 8
MAX_OUT_OF_FOLD_VALUES = 1_000_000  # More would dominate the file's size.
TOLERANCE = 1e-5  # In units of probability, or of the target's standard deviation.


class _UnloadedPipelines:
    """Replaces the fitted pipelines of a model that was loaded with `recipe_only=True`."""

    def __getitem__(self, index: Any = None) -> NoReturn:
        raise NotFittedError("The model was loaded with recipe_only=True: call refit(X, y) first.")

    __iter__ = __getitem__


def save_models(models: Sequence[Any], path: Path, estimator_classes: tuple[type, ...]) -> None:
    """Write, for each target, a fitted instance of one of `estimator_classes` or of a subclass."""
    manifests, parts = list(map(_build_manifest, models)), dict[str, bytes]()
    for index, model in enumerate(models):
        prefix = f"targets/{index}/" if len(models) > 1 else ""
        parts |= {prefix + k: v for k, v in _encode_model(model, estimator_classes).items()}
    manifest = manifests[0]
    if len(models) > 1:
        versions = {name: v for item in manifests for name, v in item.pop("versions").items()}
        manifest = {"versions": versions, "targets": manifests}
    write_archive(path, manifest, parts)


def _encode_model(model: Any, estimator_classes: tuple[type, ...]) -> dict[str, bytes]:
    registry = build_registry(estimator_classes)
    cls: type = type(model)
    ensemble = copy.copy(model.blend_)
    summary = remove_validation_rows(model._get_fitted_model()).summary
    if summary.out_of_fold and summary.out_of_fold.values.size > MAX_OUT_OF_FOLD_VALUES:
        summary = replace(summary, out_of_fold=None)
    distribution = summary.held_out.get_distribution()
    rows = distribution.sample(VERIFICATION_ROW_COUNT, np.random.default_rng(0))
    fitted = {"rows": rows, **_detach_pipelines(ensemble, rows)}
    if (quantile_model := ensemble.quantile_model) is not None:
        nested = list(map(copy.copy, quantile_model.ensembles))
        ensemble.quantile_model = replace(quantile_model, ensembles=nested)
        fitted["quantiles"] = [_detach_pipelines(item, rows) for item in nested]
    state = _get_portable_state(model) | {"blend_": ensemble, "record_": summary}
    custom = {name: state.pop(name) for name in list(state) if name not in get_attribute_names(cls)}
    root = {
        "class": cls.__name__ if cls in estimator_classes else cls,
        "state": state,
        "custom_attributes": custom,
    }
    return encode_parts(root, "model", registry) | encode_parts(fitted, "fitted", registry)


def _detach_pipelines(ensemble: Any, rows: Blocks) -> State:
    """Remove the fitted pipelines, and return them with their predictions for `rows`."""
    return {"outputs": ensemble.predict_blocks(rows), "models": vars(ensemble).pop("models_")}


def load_models(
    path: Path,
    manifest: dict[str, Any],
    parts: dict[str, bytes],
    estimator_classes: tuple[type, ...],
    trusted: Iterable[Any] = (),
    recipe_only: bool = False,
) -> list[Any]:
    """Load each target's estimator from `read_archive(path)`, and verify its predictions."""
    trusted_names, groups = get_trusted_names(trusted), dict[str, dict[str, bytes]]()
    for name, content in parts.items():
        key = re.sub(r"^targets/\d+/", "", name)
        groups.setdefault(name.removesuffix(key), {})[key] = content
    return [
        _load_model(path, manifest, group, estimator_classes, trusted_names, recipe_only)
        for group in list(groups.values()) or [{}]
    ]


def _load_model(
    path: Path,
    manifest: dict[str, Any],
    parts: dict[str, bytes],
    estimator_classes: tuple[type, ...],
    trusted_names: Any,
    recipe_only: bool,
) -> Any:
    decoder = Decoder(build_registry(estimator_classes), manifest[FORMAT_KEY])
    version_changes, model = "", None
    try:
        version_changes = describe_version_changes(manifest["versions"])
        archives = {
            directory: SkopsArchive(parts[name], decoder, trusted_names, str(path))
            for directory in (["model"] if recipe_only else ["model", "fitted"])
            if (name := f"{directory}/{SKOPS_NAME}") in parts
        }
        trust_remedy = describe_unavailable_types(
            {name for archive in archives.values() for name in archive.untrusted_names},
            {name for archive in archives.values() for name in archive.missing_names},
        )

        def decode_directory(directory: str) -> State:
            objects = archives[directory].load_objects() if directory in archives else []
            return decoder.decode_parts(parts, directory, objects, trust_remedy)

        model = _create_estimator(decode_directory("model"), decoder, estimator_classes)
        if manifest["versions"]["scikit-learn"] != get_installed_version("scikit-learn"):
            _rebuild_unfitted_pipelines(model)
        if not recipe_only:
            _restore_fitted_pipelines(model, **decode_directory("fitted"))
        return model
    except UnavailableTypeError:
        raise ModelFileError(f"{path} cannot be loaded. {trust_remedy}") from None
    except ModelFileError, MemoryError:
        raise
    except Exception as error:
        cause = f"{type(error).__name__}: {error}"
        if not version_changes:
            raise ModelFileError(f"{path} is damaged ({cause}).") from error
        remedy = "Install those versions to load it"
        if model is not None:
            remedy += (
                f", or retrain its pipelines: pipeseer.load({str(path)!r}, recipe_only=True)"
                ".refit(X, y), or `pipeseer refit`"
            )
        raise ModelFileError(
            f"{path} was saved with {version_changes}, and fails here ({cause}). {remedy}."
        ) from error


def read_library_versions(path: Path) -> dict[str, str]:
    """Return the versions of Python and the libraries with which a model file was saved."""
    return read_archive(path)[0]["versions"]


def _create_estimator(root: State, decoder: Decoder, estimator_classes: tuple[type, ...]) -> Any:
    root = migrate_root(root) if decoder.format_version == 1 else root
    cls = decoder.registry[root["class"]] if isinstance(root["class"], str) else root["class"]
    if not issubclass(cls, estimator_classes):
        raise TypeError(f"it contains a {cls.__name__}")
    model = create_instance(cls, root["state"])
    for name, value in root["custom_attributes"].items():
        if callable(getattr(cls, name, None)):
            raise ValueError(f"the attribute {name!r} would replace a method")
        vars(model).setdefault(name, value)
    for ensemble in (model.blend_, *model.blend_.quantile_ensembles):
        ensemble.models_ = _UnloadedPipelines()
        _add_missing_parameters([member.pipeline for member in ensemble.members])
    _sanitize_parameters(model)
    return model


def _sanitize_parameters(model: Any) -> None:
    if isinstance(model.metric, UnavailableParameter):
        model.metric = replace(model.metric, name=model.metric_)
    if isinstance(model.grammar, Grammar):
        specs = [model.grammar, *(entry.result.pipeline for entry in model.record_.entries)]
        check_hyperparameters(get_custom_estimators(model.grammar).values(), map(str, specs))
    if model.checkpoint is not None and not is_replaceable(model.checkpoint):
        model.checkpoint = None


def _rebuild_unfitted_pipelines(model: Any) -> None:
    """A default of one scikit-learn release can be invalid in another."""
    builtin_names = BUILTIN_PRIMITIVES.keys() - getattr(model.grammar, "custom_primitives", {})
    fitted = model._get_fitted_model()
    for part in (fitted, *fitted.quantile_submodels):
        builder, members = part.create_builder(), part.ensemble.members
        for index, result in enumerate(part.summary.member_results):
            if all(step.name in builtin_names for step in result.pipeline.steps()):
                pipeline = builder.build_pipeline(result.pipeline, result.stages)
                members[index] = replace(members[index], pipeline=pipeline)


def _add_missing_parameters(value: Any) -> None:
    """An estimator from an older library lacks the parameters that were added since."""
    if isinstance(value, BaseEstimator):
        vars(value).update(get_default_parameters(type(value)) | vars(value))
        _add_missing_parameters(list(vars(value).values()))
    elif isinstance(value, list | tuple):
        for item in value:
            _add_missing_parameters(item)


def _restore_fitted_pipelines(
    model: Any, rows: Blocks, quantiles: Iterable[State] = (), **main: Any
) -> None:
    scale = 1.0 if model.blend_.is_classifier else float(np.std(model.record_.held_out.y))
    ensembles = (model.blend_, *model.blend_.quantile_ensembles)
    for ensemble, part in zip(ensembles, (main, *quantiles), strict=True):
        ensemble.models_ = part["models"]
        outputs = ensemble.predict_blocks(rows)
        if not np.allclose(outputs, part["outputs"], 1e-9, TOLERANCE * scale, True):
            raise ValueError("its predictions differ from the stored predictions")


def _get_portable_state(model: Any) -> State:
    """Return the attributes, with each parameter in a form that is valid in another process."""
    state = dict(model.__getstate__())
    for name in model.get_params(deep=False):
        value = state[name]
        if isinstance(value, os.PathLike):
            state[name] = os.fspath(value)
        elif name in ("include", "exclude", "ignore") and _is_custom_iterable(value):
            state[name] = list(value)
    if isinstance(model.cv, Iterator):  # The fit has exhausted it.
        state["cv"] = model.blend_.splitter.cv
    if isinstance(state["grammar"], str) and os.path.isfile(state["grammar"]):
        with suppress(GrammarError):
            state["grammar"] = Grammar.from_file(state["grammar"])
    if callable(model.metric) and not isinstance(
        model.metric, UnavailableScorer | UnavailableParameter
    ):
        try:
            dump_skops([model.metric])
        except ModelFileError:
            scorer = state["metric"] = UnavailableScorer(model._resolve_current_metric().name)
            warnings.warn(
                f"The model is saved without its scorer {scorer.name!r}, which is not defined "
                "at the top level of a module. It predicts as before; to score or refit it after "
                "loading, pass the scorer again with set_params(metric=...).",
                RuntimeWarning,
                stacklevel=4,
            )
    return state


def _is_custom_iterable(value: Any) -> bool:
    return isinstance(value, Iterable) and not isinstance(value, str | bytes | list | tuple | set)


def _build_manifest(model: Any) -> dict[str, Any]:
    """Describe the model for people and other programs. Loading reads only the versions."""
    ensemble, summary = model.blend_, model.record_
    results = [summary.entries[index].result for index in summary.member_indices]
    primitive_names = {step.name for result in results for step in result.pipeline.steps()}
    libraries = (*LIBRARIES, *primitive_names.intersection(OPTIONAL_LIBRARIES), "python")
    return {
        "versions": {name: get_installed_version(name) for name in libraries},
        "task": model.findings_.task,
        "target": model.target_name_,
        "classes": None if ensemble.classes_ is None else list(map(str, ensemble.classes_)),
        "metric": model.metric_,
        "schema": {column.name: column.column_type for column in model.findings_.columns},
        "recipe": [
            {
                "pipeline": str(result.pipeline),
                "steps": result.stages,
                "rows": member.max_rows,
                "weight": member.weight,
            }
            for result, member in zip(results, ensemble.members, strict=True)
        ],
    }


def describe_version_changes(versions: dict[str, str]) -> str:
    return ", ".join(
        f"{name} {saved} (here {installed})"
        for name, saved in versions.items()
        if (installed := get_installed_version(name)) != saved
    )


def get_installed_version(library: str) -> str:
    if library == "python":
        return f"{sys.version_info.major}.{sys.version_info.minor}"
    if module := sys.modules.get(library):  # Parsing the metadata takes longer than most loads.
        return str(module.__version__)
    for distribution in (library, f"{library}-cpu"):
        with suppress(PackageNotFoundError):
            return version(distribution)
    return "not installed"
