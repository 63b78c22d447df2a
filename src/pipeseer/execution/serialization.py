"""Pickle messages between processes, including classes and functions defined in `__main__`.

cloudpickle sends such definitions by value. If they also returned by value, cloudpickle would
overwrite the methods of the user's class, and `pickle` would reject a model that holds a copy of
the user's function. The worker therefore refers to each definition by its id in the parent.
"""

import io
import pickle
from collections.abc import Callable
from types import FunctionType
from typing import Any

import cloudpickle


class ParentSerializer:
    """Serializes requests and deserializes the responses of a `WorkerSerializer`."""

    def __init__(self) -> None:
        self._originals: dict[int, Any] = {}

    def serialize(self, request: object) -> bytes:
        sent_by_value: dict[int, Any] = {}

        def record_definition(definition: Any, reduced: Any) -> Any:
            if reduced is not NotImplemented:
                sent_by_value[id(definition)] = definition
            return reduced

        stream = io.BytesIO()
        pickler = _Pickler(stream, record_definition)
        pickler.dump(request)
        pickler.dump(dict(sent_by_value))  # The pickler's memo preserves their identity.
        self._originals.update(sent_by_value)
        return stream.getvalue()

    def deserialize(self, payload: bytes) -> Any:
        return _Unpickler(payload, self._originals).load()


class WorkerSerializer:
    """Deserializes the requests of a `ParentSerializer` and serializes responses."""

    def __init__(self) -> None:
        # Maps id(copy) to (id(original), copy). The reference prevents reuse of the id.
        self._copies: dict[int, tuple[int, Any]] = {}

    def deserialize(self, payload: bytes) -> Any:
        unpickler = pickle.Unpickler(io.BytesIO(payload))
        request = unpickler.load()
        self._copies.update({id(copy): (key, copy) for key, copy in unpickler.load().items()})
        return request

    def serialize(self, response: object) -> bytes:
        def reference_original(definition: Any, reduced: Any) -> Any:
            entry = self._copies.get(id(definition))
            return reduced if entry is None else (_OriginalLookup, (entry[0],))

        stream = io.BytesIO()
        _Pickler(stream, reference_original).dump(response)
        return stream.getvalue()


class _OriginalLookup:
    """A placeholder that `_Unpickler` replaces with a lookup of the original definition."""


class _Pickler(cloudpickle.Pickler):
    """Passes the reduction of each class and function through `hook`."""

    def __init__(self, stream: io.BytesIO, hook: Callable[[Any, Any], Any]) -> None:
        super().__init__(stream)
        self._hook = hook

    def reducer_override(self, obj: Any) -> Any:
        reduced = super().reducer_override(obj)
        return self._hook(obj, reduced) if isinstance(obj, type | FunctionType) else reduced


class _Unpickler(pickle.Unpickler):
    def __init__(self, payload: bytes, originals: dict[int, Any]) -> None:
        super().__init__(io.BytesIO(payload))
        self._originals = originals

    def find_class(self, module: str, name: str) -> Any:
        cls = super().find_class(module, name)
        return self._originals.__getitem__ if cls is _OriginalLookup else cls
