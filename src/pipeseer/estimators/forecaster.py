"""`AutoForecaster`."""

import copy
import os
import time
from collections.abc import Iterable, Sequence
from dataclasses import fields
from numbers import Integral, Real
from typing import Any, ClassVar, Self

import pandas as pd
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted

from pipeseer.data.findings import DataDiagnostics
from pipeseer.engine.config import Path, derive_seed
from pipeseer.forecasting.backtest import METRICS
from pipeseer.forecasting.model import ForecastModel
from pipeseer.forecasting.reading import TableOptions, read_training_table, to_list
from pipeseer.forecasting.session import ForecastConfig, run_forecast_fit
from pipeseer.provenance.store import Store
from pipeseer.runtime.private_apis import Interval, StrOptions
from pipeseer.runtime.resources import resolve_n_jobs

_POSITIVE_INTEGER = Interval(Integral, 1, None, closed="left")


class AutoForecaster(BaseEstimator):
    """Forecast one or many time series, with prediction intervals, within a time budget.

    Parameters
    ----------
    horizon : int
        The number of steps to forecast after the end of each series.
    time_column : str
        The column of dates or evenly spaced numbers. The frequency is inferred from it.
    id_column : str or list of str, default=None
        The columns that identify a series. None means that the table is one series.
    time_budget : float or None, default=30
        The wall-clock seconds for `fit`. None needs `max_evaluations`, and with `random_state`
        gives the same model every time.
    metric : {"mase", "wql", "rmse", "mae"}, default="mase"
        The backtest metric. With "rmse" the point forecast estimates the mean, and otherwise the
        median.
    quantiles : sequence of float, default=(0.1, 0.9)
        The quantile levels that `predict` returns. They can be changed after `fit`.
    known_covariates : list of str, default=None
        The time-varying columns whose future values `predict` requires. All others are used only
        lagged. With None, `predict()` uses all of them lagged, and `predict(X_future)` requires
        the future values of all of them.
    seasons : int or list of int, default=None
        The seasonal periods, in steps. None infers them.
    cv : int, default=None
        The maximum number of backtest origins in each series. None chooses more for fewer series.
    max_evaluations : int, default=None
        The maximum number of pipelines to evaluate.
    ensemble : bool, default=True
        If False, keep only the best pipeline.
    include, exclude : list of str, default=None
        The only models to use, and the primitives not to use. The pretrained "chronos_bolt" is
        used only if `include` names it.
    column_types : dict, default=None
        Column types or date formats, by column, as for `AutoRegressor`.
    ignore : list of str, default=()
        Columns to leave out.
    store : Store or path, default=None
        A provenance store to which each evaluation is added.
    n_jobs : int, default=None
        The number of cores. None means all.
    random_state : int, RandomState or None, default=None
        The seed.
    verbose : int, default=None
        Whether to show a progress bar. None shows it on a terminal and in a notebook.

    Attributes
    ----------
    best_score_ : float
        The ensemble's backtest score. Lower is better.
    scores_ : dict of str to float
        All four metrics on the backtest.
    leaderboard_ : DataFrame
        Every evaluated pipeline, best first, with its weight in the ensemble.
    frequency_ : str
        The time between steps, such as "1 week".
    seasons_ : tuple of int
        The seasonal periods in use.
    findings_ : DataDiagnostics
        The decisions about the table. Print it for a summary.
    """

    model_: ForecastModel

    _parameter_constraints: ClassVar[dict[str, list]] = {
        "horizon": [_POSITIVE_INTEGER],
        "time_column": [str, Integral],
        "time_budget": [Interval(Real, 0, None, closed="neither"), None],
        "metric": [StrOptions(set(METRICS))],
        "cv": [_POSITIVE_INTEGER, None],
        "max_evaluations": [_POSITIVE_INTEGER, None],
        "ensemble": ["boolean"],
        "include": [str, Iterable, None],
        "exclude": [str, Iterable, None],
        "column_types": [dict, None],
        "store": [Store, str, os.PathLike, None],
        "n_jobs": [_POSITIVE_INTEGER, Interval(Integral, None, -1, closed="right"), None],
        "random_state": ["random_state"],
        "verbose": ["verbose", None],
    }

    def __init__(
        self,
        horizon: int,
        *,
        time_column: Any,
        id_column: Any = None,
        time_budget: float | None = 30,
        metric: str = "mase",
        quantiles: Sequence[float] = (0.1, 0.9),
        known_covariates: Iterable[str] | None = None,
        seasons: int | Iterable[int] | None = None,
        cv: int | None = None,
        max_evaluations: int | None = None,
        ensemble: bool = True,
        include: Iterable[str] | None = None,
        exclude: Iterable[str] | None = None,
        column_types: dict[Any, str] | None = None,
        ignore: Any = (),
        store: Store | Path | None = None,
        n_jobs: int | None = None,
        random_state: Any = None,
        verbose: int | None = None,
    ) -> None:
        self.horizon = horizon
        self.time_column = time_column
        self.id_column = id_column
        self.time_budget = time_budget
        self.metric = metric
        self.quantiles = quantiles
        self.known_covariates = known_covariates
        self.seasons = seasons
        self.cv = cv
        self.max_evaluations = max_evaluations
        self.ensemble = ensemble
        self.include = include
        self.exclude = exclude
        self.column_types = column_types
        self.ignore = ignore
        self.store = store
        self.n_jobs = n_jobs
        self.random_state = random_state
        self.verbose = verbose

    def fit(self, X: Any, y: Any) -> Self:
        """Backtest pipelines until `time_budget` is spent, and ensemble the best.

        Ctrl-C ends the search, and keeps the best model so far.

        Parameters
        ----------
        X : table of shape (n_samples, n_features)
            A long table in any row order: the time column, the id columns and any covariates.
        y : array-like of shape (n_samples,)
            The numeric target. It may have missing values.

        Returns
        -------
        self
        """
        start_time = time.monotonic()
        self._validate_params()
        self._get_quantile_levels()
        if self.time_budget is None and self.max_evaluations is None:
            raise ValueError("time_budget=None needs max_evaluations, or the fit would never end.")
        if isinstance(y, str):
            raise ValueError(f"y takes a value for each row, not a name. Pass X[{y!r}].")
        options = TableOptions(*(getattr(self, field.name) for field in fields(TableOptions)))
        config = ForecastConfig(
            time_budget=self.time_budget,
            max_evaluations=self.max_evaluations,
            metric=METRICS[self.metric],
            cv=self.cv,
            ensemble=self.ensemble,
            include=self.include,
            exclude=self.exclude,
            requires_future=self.known_covariates is not None,
            store=self.store,
            slot_count=resolve_n_jobs(self.n_jobs),
            seed=derive_seed(self.random_state),
            verbose=self.verbose,
        )
        self.model_ = run_forecast_fit(config, *read_training_table(X, y, options), start_time)
        return self

    def predict(self, X_future: Any = None, *, history: Any = None) -> pd.DataFrame:
        """Forecast `horizon` steps after the end of each series.

        Parameters
        ----------
        X_future : table, default=None
            The id columns, the time column and the known covariates, for each step of the horizon.
            Only its series are forecast. Rows outside the horizon are ignored.
        history : table or (X, y), default=None
            Newer observations, with the training columns and the target. Only its series are
            forecast, each from its last row, and they may be new. The model is not changed.

        Returns
        -------
        forecast : DataFrame
            The id columns, the time column, `prediction`, and a column such as "0.1" for each of
            `quantiles`. It is sorted by id, then by time.
        """
        levels, thread_count = self._get_quantile_levels(), resolve_n_jobs(self.n_jobs)
        return self._get_model().predict(X_future, history, levels, thread_count)

    def save(self, path: Path) -> None:
        """Write the model, with the end of each series, to `path`. `pipeseer.load` opens it."""
        from pipeseer.forecasting.model_file import save_forecaster

        save_forecaster(self.__getstate__(), self._get_model(), path)

    def report(self, path: Path) -> None:
        """Write one HTML file that plots history, backtests and forecast intervals."""
        from pipeseer.forecasting.report import write_forecast_report

        write_forecast_report(self._get_model(), path)

    @property
    def best_score_(self) -> float:
        return self.scores_[self._get_model().metric_name]

    @property
    def scores_(self) -> dict[str, float]:
        return dict(self._get_model().ensembles[0].scores)

    @property
    def leaderboard_(self) -> pd.DataFrame:
        return self._get_model().build_leaderboard()

    @property
    def frequency_(self) -> str:
        return str(self._get_model().schema.grid)

    @property
    def seasons_(self) -> tuple[int, ...]:
        return self._get_model().schema.seasons

    @property
    def findings_(self) -> DataDiagnostics:
        return self._get_model().findings

    def _get_model(self) -> ForecastModel:
        check_is_fitted(self)
        return self.model_

    def _get_quantile_levels(self) -> list[float]:
        levels = to_list(self.quantiles)
        if not all(isinstance(level, Real) and 0 < float(level) < 1 for level in levels):
            raise ValueError(
                f"quantiles must hold numbers strictly between 0 and 1, got {self.quantiles!r}."
            )
        return list(dict.fromkeys(round(float(level), 12) for level in levels))

    def __sklearn_clone__(self) -> Self:
        detached = copy.copy(self).set_params(store=None)
        return BaseEstimator.__sklearn_clone__(detached).set_params(store=self.store)

    def __getstate__(self) -> dict[str, Any]:
        """A store's connection cannot be pickled."""
        store = self.store.path if isinstance(self.store, Store) else self.store
        return super().__getstate__() | {"store": store}
