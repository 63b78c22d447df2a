"""Encodes objects as JSON and one buffer of arrays. Third-party objects are delegated to skops.

In the JSON, a list is a list, and any other compound value is `{tag: content}`. Estimators and
dataclasses appear once in an object table, and `{"object": [index]}` refers to them, which
preserves shared references. An object refers only to earlier objects.
"""

import json
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from enum import Enum
from math import prod
from typing import Any

import numpy as np
from sklearn.pipeline import FeatureUnion, Pipeline
from sklearn.preprocessing import FunctionTransformer

from pipeseer.runtime.private_apis import has_output_config
from pipeseer.saving.archive import FORMAT_VERSION
from pipeseer.saving.migrations import MIGRATIONS, migrate_composite
from pipeseer.saving.registry import State, create_instance, get_state
from pipeseer.saving.scalars import SCALAR_CODECS
from pipeseer.saving.skops_io import dump_skops
from pipeseer.saving.trust import OPTIONAL_PARAMETERS, UnavailableParameter, UnavailableTypeError
from pipeseer.space.defaults import get_changed_parameters
from pipeseer.space.grammar.grammar import Grammar
from pipeseer.space.primitives.lightgbm import LightGBM

STATE_NAME, ARRAYS_NAME, SKOPS_NAME = "state.json", "arrays.bin", "foreign.skops"
_JSON_TYPES = frozenset({type(None), bool, int, float, str})
_COLLECTIONS = {"tuple": tuple, "set": set, "frozenset": frozenset}
_TAGS: dict[type, str] = {cls: tag for tag, cls in _COLLECTIONS.items()}
_TAGS |= {codec.cls: tag for tag, codec in SCALAR_CODECS.items()}
# These have no state but their parameters, so the installed scikit-learn constructs them anew.
_COMPOSITE_TYPES = {cls.__name__: cls for cls in (Pipeline, FeatureUnion, FunctionTransformer)}
_TRAINING_STATISTICS = ("split_gain=", "leaf_weight=", "leaf_count=", "internal_", "tree_sizes=")


def encode_parts(root: Any, directory: str, registry: Mapping[str, type]) -> dict[str, bytes]:
    """Return the archive parts, under `directory`, that hold `root`."""
    encoder = _Encoder(registry)
    document = {"root": encoder.encode(root), "objects": encoder.objects}
    parts = {
        STATE_NAME: json.dumps(document, separators=(",", ":")).encode(),
        ARRAYS_NAME: b"".join(encoder.chunks),
    }
    if encoder.third_party_objects:
        parts[SKOPS_NAME] = dump_skops(encoder.third_party_objects)
    return {f"{directory}/{name}": content for name, content in parts.items()}


def strip_training_statistics(model_text: str) -> str:
    """Remove the lines that prediction does not need, which are over half of a LightGBM model."""
    lines = model_text.split("\n")
    return "\n".join([line for line in lines if not line.startswith(_TRAINING_STATISTICS)])


class _Encoder:
    def __init__(self, registry: Mapping[str, type]) -> None:
        self.objects: list[Any] = []
        self.chunks: list[bytes] = []
        self.third_party_objects: list[Any] = []
        self._byte_count = 0
        self._memo: dict[int, tuple[Any, Any]] = {}  # The reference prevents reuse of the id.
        self._classes = frozenset(registry.values())

    def encode(self, value: Any) -> Any:
        cls = type(value)
        if cls is str and len(value) > 1000:
            return {"text": self._append_bytes(value.encode(errors="surrogatepass"))}
        if cls in _JSON_TYPES:
            return value
        if cls is list:
            return [self.encode(item) for item in value]
        if cls is dict:
            return {"dict": [self.encode(item) for pair in value.items() for item in pair]}
        if (tag := _TAGS.get(cls)) is not None:
            items = SCALAR_CODECS[tag].encode(value) if tag in SCALAR_CODECS else value
            return {tag: [self.encode(item) for item in items]}
        if cls is np.ndarray and value.dtype.names is None:
            return self._encode_array(value)
        if isinstance(value, np.generic):
            return {"item": [self._encode_array(np.array(value))]}
        if isinstance(value, Enum):
            enum = cls.__name__ if cls in self._classes else self.encode(cls)
            return {"member": [enum, value.name]}
        if id(value) not in self._memo:
            self._memo[id(value)] = value, self._encode_object(value)
        return self._memo[id(value)][1]

    def _append_bytes(self, content: bytes) -> list[int]:
        offset, padding = self._byte_count, -len(content) % 16
        self.chunks += [content, bytes(padding)]
        self._byte_count += len(content) + padding
        return [offset, len(content)]

    def _encode_array(self, array: np.ndarray) -> Any:
        if array.dtype.kind in "OT":
            return {"cells": [list(array.shape), self.encode(array.ravel().tolist())]}
        order: Any = "F" if array.flags.fnc else "C"
        offset, _ = self._append_bytes(array.tobytes(order))
        return {"array": [array.dtype.str, list(array.shape), order, offset]}

    def _encode_object(self, value: Any) -> Any:
        cls = type(value)
        if cls in self._classes:
            state = get_state(value)
            if cls is LightGBM and state.get("_text"):
                state["_text"] = strip_training_statistics(state["_text"])
        elif cls is Grammar:
            state = {"text": str(value), "primitives": get_custom_estimators(value)}
        elif cls in _COMPOSITE_TYPES.values() and not has_output_config(value):
            state = get_changed_parameters(value)
        elif cls.__module__.startswith("pipeseer."):
            raise TypeError(f"{cls.__name__} is not listed in pipeseer.saving.registry.")
        else:
            self.third_party_objects.append(value)
            return {"foreign": [len(self.third_party_objects) - 1]}
        encoded_state = {key: self.encode(item) for key, item in state.items()}
        self.objects.append([cls.__name__, encoded_state])
        return {"object": [len(self.objects) - 1]}


@dataclass(frozen=True)
class Decoder:
    """Decodes the parts of one file, and migrates them if its format is an earlier one."""

    registry: Mapping[str, type]
    format_version: int = FORMAT_VERSION

    def decode_parts(
        self,
        parts: Mapping[str, bytes],
        directory: str,
        third_party_objects: list[Any],
        remedy: str = "",
    ) -> Any:
        """Return the root that `encode_parts` wrote under `directory`.

        Raises
        ------
        UnavailableTypeError
            If the root needs one of the errors in `third_party_objects`. An optional parameter that
            needs one becomes an `UnavailableParameter` that reports `remedy`.
        """
        document = json.loads(parts[f"{directory}/{STATE_NAME}"])
        buffer = bytearray(parts[f"{directory}/{ARRAYS_NAME}"])
        objects: list[Any] = []
        factories: dict[str, Callable[..., Any]] = {
            **{tag: codec.decode for tag, codec in SCALAR_CODECS.items()},
            **{tag: lambda *items, cls=cls: cls(items) for tag, cls in _COLLECTIONS.items()},
            "array": lambda *layout: _decode_array(buffer, *layout),
            "cells": lambda shape, items: np.fromiter(items, object, len(items)).reshape(shape),
            "foreign": lambda index: _require_available(third_party_objects[index]),
            "item": lambda array: array[()],
            "member": lambda enum, name: self._get_enum(enum).__members__[name],
            "object": lambda index: _require_available(objects[index]),
            "text": lambda start, size: buffer[start : start + size].decode(errors="surrogatepass"),
        }

        def decode(encoded: Any) -> Any:
            if type(encoded) is list:
                return [item if type(item) in _JSON_TYPES else decode(item) for item in encoded]
            if type(encoded) is not dict:
                return encoded
            ((tag, content),) = encoded.items()
            if tag == "dict":
                return decode_items(zip(decode(content[::2]), content[1::2], strict=True))
            return factories[tag](*decode(content))

        def decode_items(items: Iterable[tuple[Any, Any]]) -> dict[Any, Any]:
            decoded = {}
            for key, encoded in items:
                try:
                    decoded[key] = decode(encoded)
                except UnavailableTypeError:
                    if key not in OPTIONAL_PARAMETERS:
                        raise
                    decoded[key] = UnavailableParameter(key, remedy)
            return decoded

        for name, state in document["objects"]:
            try:
                objects.append(self.create_object(name, decode_items(state.items())))
            except UnavailableTypeError as error:
                objects.append(error)
        return decode(document["root"])

    def _get_enum(self, enum: Any) -> Any:
        """A registered enum is stored by name, and a user's enum as a third-party class."""
        return self.get_class(enum) if isinstance(enum, str) else enum

    def get_class(self, name: str) -> Any:
        """Return the current class for a name in the file."""
        if self.format_version == 1 and name in MIGRATIONS:
            return MIGRATIONS[name].target
        if name not in self.registry:
            raise ValueError(f"{name} is not a registered class")
        return self.registry[name]

    def create_object(self, name: str, state: State) -> Any:
        if self.format_version == 1:
            if name in MIGRATIONS:
                return MIGRATIONS[name].create_instance(state)
            name, state = migrate_composite(name, state)
        if name == Grammar.__name__:
            return Grammar.from_text(**state)
        if name in _COMPOSITE_TYPES:
            state.pop("memory", None)  # See `disable_file_access`.
            return _COMPOSITE_TYPES[name](**state)
        return create_instance(self.get_class(name), state)


def get_custom_estimators(grammar: Grammar) -> dict[str, Any]:
    """Return the user's estimators that `grammar` uses, by primitive name."""
    names = [name for name in grammar.primitives if name in grammar.custom_primitives]
    return {name: grammar.primitives[name].create_estimator("log_loss") for name in names}


def _require_available(value: Any) -> Any:
    if isinstance(value, UnavailableTypeError):
        raise value
    return value


def _decode_array(
    buffer: bytearray, dtype: str, shape: list[int], order: Any, offset: int
) -> np.ndarray:
    if not prod(shape):
        return np.empty(shape, dtype)
    return np.frombuffer(buffer, dtype, prod(shape), offset).reshape(shape, order=order)
