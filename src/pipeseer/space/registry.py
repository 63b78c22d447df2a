"""The registry of built-in primitives."""

from collections.abc import Mapping
from importlib import import_module
from pkgutil import iter_modules
from types import MappingProxyType

from pipeseer.space import primitives
from pipeseer.space.primitive import PrimitiveSpec


def _discover_primitives() -> dict[str, PrimitiveSpec]:
    by_name: dict[str, PrimitiveSpec] = {}
    for module in iter_modules(primitives.__path__, f"{primitives.__name__}."):
        for primitive in getattr(import_module(module.name), "PRIMITIVES", ()):
            if by_name.setdefault(primitive.name, primitive) is not primitive:
                raise ValueError(f"{module.name} defines a second primitive {primitive.name!r}")
    return by_name


def get_primitive_versions(primitives: Mapping[str, PrimitiveSpec]) -> dict[str, int]:
    return {name: primitive.version for name, primitive in primitives.items()}


BUILTIN_PRIMITIVES: Mapping[str, PrimitiveSpec] = MappingProxyType(_discover_primitives())
PRIMITIVE_VERSIONS = get_primitive_versions(BUILTIN_PRIMITIVES)
