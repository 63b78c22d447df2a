"""Fit AutoGluon-TimeSeries on the working directory's files. `forecasting_race.py` runs this.

The models are those of the `medium_quality` preset, with Chronos-Bolt tiny as the pretrained one.
"""

import sys
import time

import numpy as np
import pandas as pd
from autogluon.timeseries import TimeSeriesDataFrame, TimeSeriesPredictor

MODELS = {name: {} for name in ("SeasonalNaive", "ETS", "Theta")}
MODELS |= {"RecursiveTabular": {}, "DirectTabular": {}}
MODELS |= {"Chronos": {"model_path": "amazon/chronos-bolt-tiny"}}


def read_frame(name):
    table = pd.read_parquet(f"{name}.parquet")
    return TimeSeriesDataFrame.from_data_frame(table, id_column="id", timestamp_column="time")


def main():
    train, future = read_frame("train"), read_frame("future")
    predictor = TimeSeriesPredictor(
        target="y",
        prediction_length=len(future) // future.num_items,
        freq=future.freq,
        eval_metric="MASE",
        eval_metric_seasonal_period=int(sys.argv[2]),
        known_covariates_names=list(future.columns),
        verbosity=0,
    )
    start_time = time.monotonic()
    predictor.fit(train, time_limit=float(sys.argv[1]), hyperparameters=MODELS)
    fit_end = time.monotonic()
    forecast = predictor.predict(train, future if len(future.columns) else None)
    seconds = [fit_end - start_time, time.monotonic() - fit_end]
    print("AutoGluon trained:", ", ".join(predictor.model_names()))
    np.savez("result.npz", predictions=forecast["0.5"].sort_index().to_numpy(), seconds=seconds)


if __name__ == "__main__":
    main()
