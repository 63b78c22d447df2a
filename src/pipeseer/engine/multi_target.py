"""Search for several targets in turn, under one budget and on the same folds."""

import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from pipeseer.data.dataset import Dataset
from pipeseer.engine.config import FitConfig
from pipeseer.engine.refit import run_refit
from pipeseer.engine.session import SharedState, run_fit
from pipeseer.model.fitted_model import FittedModel
from pipeseer.tasks.metrics import Metric

MIN_TARGET_SECONDS = 0.001
MIN_CHECKPOINT_SECONDS = 10.0  # Per target. A shorter fit is not worth a first pass.

SaveCheckpoint = Callable[[list[FittedModel]], None]


def run_fits(
    config: FitConfig,
    datasets: Sequence[Dataset],
    X: Any,
    metrics: Sequence[Metric],
    start_time: float,
    previous: Sequence[FittedModel] = (),
    save_checkpoint: SaveCheckpoint | None = None,
) -> list[FittedModel]:
    """Return a model for each of `datasets`, continuing from `previous` if it is not empty.

    Each search gets an equal part of the remaining time, so what one leaves goes to the next.
    """
    count, budget, shared = len(datasets), config.time_budget, SharedState()
    models = dict(enumerate(previous))
    if config.max_latency is not None:
        config = replace(config, max_latency=config.max_latency / count)

    def search(index: int, is_minimal: bool) -> FittedModel:
        def save_all(model: FittedModel) -> None:
            assert save_checkpoint is not None
            save_checkpoint([(models | {index: model})[i] for i in range(count)])

        target_config, search_start = config, start_time
        if count > 1 and budget is not None:
            search_start = time.monotonic()
            seconds = (start_time + budget - search_start) / (count - index)
            target_config = replace(config, time_budget=max(seconds, MIN_TARGET_SECONDS))
        if index:
            target_config = replace(target_config, cv=models[0].ensemble.splitter)
        if is_minimal:
            target_config = replace(target_config, max_evaluations=1)
        dataset = datasets[index]  # A search adds notes, and a target may have two searches.
        findings = replace(dataset.findings, notes=list(dataset.findings.notes))
        is_complete = len({*models, index}) == count
        return run_fit(
            target_config,
            replace(dataset, findings=findings),
            X,
            metrics[index],
            search_start,
            models.get(index),
            save_all if save_checkpoint and is_complete else None,
            shared if count > 1 else None,
        )

    # A checkpoint needs a model of every target, so a long fit first trains one pipeline for each.
    is_long = count > 1 and (budget or 0) >= MIN_CHECKPOINT_SECONDS * count
    for is_first_pass in [True, False] if save_checkpoint and is_long and not models else [False]:
        for index in range(count):
            if shared.is_interrupted and index in models:
                continue
            try:
                models[index] = search(index, is_first_pass or shared.is_interrupted)
            except KeyboardInterrupt:  # It came before this target had a pipeline.
                if shared.is_interrupted or not index:
                    raise
                shared.is_interrupted = True
                models[index] = models.get(index) or search(index, is_minimal=True)
    return [models[index] for index in range(count)]


def run_refits(
    config: FitConfig,
    datasets: Sequence[Dataset],
    X: Any,
    metrics: Sequence[Metric],
    previous: Sequence[FittedModel],
) -> list[FittedModel]:
    models: list[FittedModel] = []
    for dataset, metric, model in zip(datasets, metrics, previous, strict=True):
        models.append(run_refit(config, dataset, X, metric, model))
        config = replace(config, cv=models[0].ensemble.splitter)
    return models
