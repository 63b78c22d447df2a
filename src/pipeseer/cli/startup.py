"""Shorten the start-up of `pipeseer predict`.

scikit-learn imports most of SciPy. The estimators import all training code, so that a fit spends
none of its time budget on imports. Prediction calls little of either, so the command postpones
those imports until first use, as Python 3.15's `lazy from` does for code that declares it.
"""

import builtins
import gc
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from types import SimpleNamespace
from typing import Any

IMPORTING_PACKAGES = ("sklearn.", "lightgbm.", "_pipeseer_lightgbm.", "pipeseer.")
# Names in `from MODULE import NAME` that `LazyImport` can stand in for. An import that is not
# listed runs as usual, so an outdated entry only costs time.
LAZY_NAMES = {
    "pipeseer.engine.multi_target": {"run_fits", "run_refits"},
    "scipy": {"interpolate", "linalg", "optimize", "special", "stats"},
    "scipy.integrate": {"trapezoid"},
    "scipy.interpolate": {"BSpline"},
    "scipy.linalg": {"block_diag"},
    "scipy.optimize": {"linear_sum_assignment"},
    "scipy.sparse": {"csgraph"},
    "scipy.sparse.csgraph": {"laplacian"},
    "scipy.sparse.linalg": {"LinearOperator", "cg"},
    "scipy.spatial": {"distance"},
    "scipy.spatial.distance": {"cdist"},
    "sklearn.callback._progressbar": {"ProgressBar"},
    "sklearn.model_selection": {
        "BaseCrossValidator",
        "GroupKFold",
        "StratifiedKFold",
        "TimeSeriesSplit",
        "check_cv",
    },
    "sklearn.tree": {"DecisionTreeClassifier", "DecisionTreeRegressor"},
}
# Modules whose lowercase names are all lazy.
LAZY_FUNCTION_MODULES = ("scipy.special", "scipy.stats", "sklearn.metrics")
# Modules that are reached as attributes of their package. SciPy reads every attribute of NumPy.
LAZY_SUBMODULES = ("numpy.f2py", "numpy.testing", "scipy.sparse.linalg")

import_eagerly = builtins.__import__


def is_lazy(module_name: str, name: str) -> bool:
    if name in getattr(sys.modules.get(module_name), "__dict__", ()):
        return False
    is_function = module_name in LAZY_FUNCTION_MODULES and name.islower() and name[0] != "_"
    return is_function or name in LAZY_NAMES.get(module_name, ())


class LazyImport:
    """A proxy for a function, class or module, which imports it on first use."""

    def __init__(self, module_name: str, name: str) -> None:
        self._module_name, self._name = module_name, name

    def _resolve(self) -> Any:
        value = getattr(import_eagerly(self._module_name, fromlist=[self._name]), self._name)
        return import_module(f"{self._module_name}.{self._name}") if value is self else value

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self._resolve()(*args, **kwargs)

    def __getattr__(self, attribute: str) -> Any:
        qualified_name = f"{self._module_name}.{self._name}"
        if is_lazy(qualified_name, attribute):
            return LazyImport(qualified_name, attribute)
        return getattr(self._resolve(), attribute)

    def __instancecheck__(self, instance: object) -> bool:
        return isinstance(instance, self._resolve())

    def __mro_entries__(self, bases: tuple[Any, ...]) -> tuple[type]:
        return (self._resolve(),)


def import_lazily(
    name: str, globals: Any = None, locals: Any = None, fromlist: Any = (), level: int = 0
) -> Any:
    """Replace `builtins.__import__`, and return proxies for the lazy names."""
    if not level and (globals or {}).get("__name__", "").startswith(IMPORTING_PACKAGES):
        if name in LAZY_SUBMODULES and not fromlist:
            return import_eagerly(name.partition(".")[0])
        if any(is_lazy(name, item) for item in fromlist or ()):
            values = {item: LazyImport(name, item) for item in fromlist}
            eager = {item: values[item]._resolve() for item in fromlist if not is_lazy(name, item)}
            return SimpleNamespace(values | eager)
    return import_eagerly(name, globals, locals, fromlist, level)


@contextmanager
def defer_imports() -> Iterator[None]:
    """Make the listed imports in the block lazy, and pause garbage collection during it.

    Does nothing in a program that has already imported NumPy, which may not be only a command.
    """
    if "numpy" in sys.modules:
        yield
        return
    gc.disable()
    builtins.__import__ = import_lazily
    try:
        for package, _, name in (module.rpartition(".") for module in LAZY_SUBMODULES):
            vars(import_module(package)).setdefault(name, LazyImport(package, name))
        yield
    finally:
        builtins.__import__ = import_eagerly
        gc.freeze()
        gc.enable()
