"""Subclass a TPOT estimator so that `fit` uses the prediction-guided evolver."""

import copy
import gc
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache, partial
from logging import CRITICAL
from typing import Any, Self

from sklearn.base import clone

from pipeseer.integrations.tpot.version_check import require_tpot

_CONFLICTING_PARAMS = (
    "budget_range",
    "threshold_evaluation_pruning",
    "selection_evaluation_pruning",
)


@dataclass(frozen=True)
class AccelerationOptions:
    """The arguments of `accelerate`."""

    store: Any
    name: str | None
    predictor: str
    ranker: Callable[..., Any] | None


def accelerate(
    estimator: Any,
    *,
    store: Any = None,
    name: str | None = None,
    predictor: str = "default",
    ranker: Callable[..., Any] | None = None,
) -> Any:
    """Return a copy of a TPOT estimator that evaluates only the pipelines predicted to be best.

    Parameters
    ----------
    estimator : TPOTClassifier, TPOTRegressor or TPOTEstimator
        An unfitted estimator of TPOT 1.1.
    store : Store or path, default=None
        Provides results on similar datasets, and receives each evaluation result.
    name : str, default=None
        The dataset's name in `store`.
    predictor : {"default", "ml4ml"}, default="default"
        The performance predictor, as for `Ranker`.
    ranker : callable, default=None
        A replacement for the class `Ranker`, with the same parameters, `rank`, `choose` and `tell`.

    Returns
    -------
    accelerated : TPOTEstimator
        An instance of a subclass of the type of `estimator`.
    """
    require_tpot()
    from tpot import TPOTEstimator

    if not isinstance(estimator, TPOTEstimator):
        raise TypeError(
            "estimator must be a TPOTClassifier, TPOTRegressor or TPOTEstimator, "
            f"not {estimator if isinstance(estimator, type) else type(estimator).__name__}"
        )
    if getattr(estimator, "_evolver_instance", None) is not None:
        raise ValueError(f"estimator must be unfitted, but {type(estimator).__name__} is fitted")
    params = vars(estimator) | getattr(estimator, "tpotestimator_kwargs", {})
    for param in _CONFLICTING_PARAMS:
        if params.get(param) is not None:
            raise ValueError(
                f"{param} must be None, not {params[param]!r}: accelerate does its own pruning"
            )
    accelerated = _create_uninitialized(getattr(estimator, "_base_class", type(estimator)))
    vars(accelerated).update(
        vars(estimator), _acceleration=AccelerationOptions(store, name, predictor, ranker)
    )
    if hasattr(estimator, "rng"):
        accelerated.rng = copy.deepcopy(estimator.rng)
    return accelerated


class _AcceleratedMixin:
    """Precedes TPOT's class in the method resolution order."""

    _base_class: type
    _acceleration: AccelerationOptions
    client: Any

    def fit(self, X: Any, y: Any) -> Self:
        self._start_time = time.monotonic()
        original_client = self.client
        with _freeze_gc(), self._open_client() as self.client, self.client.as_current():
            try:
                return super().fit(X, y)  # type: ignore[misc]
            finally:
                self.client = original_client

    @property
    def _evolver(self) -> Any:
        from pipeseer.integrations.tpot.evolver import GuidedEvolver

        return partial(GuidedEvolver, self)

    @_evolver.setter
    def _evolver(self, value: Any) -> None:
        """Ignore the assignment that TPOTClassifier and TPOTRegressor make during `fit`."""

    @contextmanager
    def _open_client(self) -> Iterator[Any]:
        """With `n_jobs=1` the worker is a thread, since a process takes seconds to import TPOT."""
        if self.client is not None:
            yield self.client
            return
        import dask
        from distributed import Client, LocalCluster

        params = getattr(self, "tpotestimator_kwargs", {}) | vars(self)
        n_jobs, memory_limit = params["n_jobs"], params["memory_limit"]
        with (
            dask.config.set({"distributed.worker.profile.enabled": False}),  # Dashboard only.
            LocalCluster(
                n_workers=n_jobs,
                threads_per_worker=1,
                processes=params.get("processes", True)
                and (n_jobs != 1 or memory_limit is not None),
                memory_limit=memory_limit,
                host="127.0.0.1",
                protocol="tcp",
                dashboard_address=None,
                silence_logs=CRITICAL,
            ) as cluster,
            Client(cluster, set_as_default=False) as client,
        ):
            yield client

    def __sklearn_clone__(self) -> Self:
        """The clone shares `client`, which cannot be copied."""
        params = getattr(self, "tpotestimator_kwargs", {}) | self.get_params(deep=False)  # type: ignore[attr-defined]
        copies = {name: clone(v, safe=False) for name, v in params.items() if name != "client"}
        return accelerate(
            self._base_class(**copies, client=self.client), **vars(self._acceleration)
        )

    def __reduce__(self) -> tuple[Any, ...]:
        return _create_uninitialized, (self._base_class,), self.__getstate__()


@contextmanager
def _freeze_gc() -> Iterator[None]:
    """Exclude TPOT's imports from the full collections that generating candidates triggers."""
    if gc.get_freeze_count():  # The caller froze objects, which must stay frozen.
        yield
        return
    gc.freeze()
    try:
        yield
    finally:
        gc.unfreeze()


@cache
def _get_accelerated_class(base_class: type) -> type:
    return type(
        f"Accelerated{base_class.__name__}",
        (_AcceleratedMixin, base_class),
        {"_base_class": base_class},
    )


def _create_uninitialized(base_class: type) -> Any:
    return object.__new__(_get_accelerated_class(base_class))
