"""Callbacks of the search loop. A failure in one gives a warning, and the fit continues."""

import sys
import threading
import warnings
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from pipeseer.engine.config import FitConfig
from pipeseer.engine.search_loop import SearchLoop
from pipeseer.model.fitted_model import FittedModel
from pipeseer.provenance.records import Profile, StopReason
from pipeseer.provenance.store import Store, StoreError, open_store
from pipeseer.space.registry import get_primitive_versions

MAX_CHECKPOINT_INTERVAL = 2.0
MIN_LONG_SLICE_BUDGET = 20.0  # With more seconds, a time slice can outlast that interval.


class ProgressCallback:
    """Shows the seconds of the budget or, without a budget, the evaluations.

    With `verbose=None` it is visible only on a terminal and in a notebook.
    """

    def __init__(self, config: FitConfig, start_time: float) -> None:
        self._budget, self._start_time, self._bar = config.time_budget, start_time, None
        is_interactive = "ipykernel" in sys.modules or (sys.stderr and sys.stderr.isatty())
        if config.verbose or (config.verbose is None and is_interactive):
            from tqdm import tqdm

            # tqdm's monitor thread and process lock would outlive the fit.
            bar_class: Any = type("Bar", (tqdm,), {"monitor_interval": 0})
            bar_class.set_lock(threading.RLock())
            count = "{n:.1f}/{total:g} s" if self._budget else "{n:.0f}/{total:g}"
            total, layout = self._budget or config.max_evaluations, "{bar:20} " + count + "  {desc}"
            self._bar = bar_class(total=total, bar_format=layout, leave=False)

    def __call__(self, loop: SearchLoop) -> None:
        if self._bar is None:
            return
        metric = loop.pool.scoring.metric
        scores = [entry.score for entry in loop.pool.entries if entry.score is not None]
        best = max(scores, key=lambda score: metric.sign * score, default=None)
        progress = loop.clock() - self._start_time if self._budget else len(scores)
        self._bar.n = min(progress, self._bar.total)
        suffix = "" if best is None else f", best {metric.name} {best:.5g}"
        self._bar.set_description_str(f"{len(scores)} pipelines{suffix}")

    def close(self) -> None:
        if self._bar is not None:
            self._bar.close()


class StoreCallback:
    """Adds each new result to a provenance store. A paused one waits until `close`."""

    def __init__(self, store: Store, profile: Profile, loop: SearchLoop) -> None:
        self._store, self._table_id = store, store.add_table(profile)
        self._versions = get_primitive_versions(loop.pool.scoring.evaluation.builder.primitives)
        self._entries, self._stored = loop.pool.entries, set(range(len(loop.pool.entries)))

    def __call__(self, loop: SearchLoop) -> None:
        self._store_results(includes_paused=False)

    def close(self) -> None:
        self._store_results(includes_paused=True)

    def _store_results(self, includes_paused: bool) -> None:
        for index, entry in enumerate(self._entries):
            result = entry.result
            is_waiting = result.stop_reason is StopReason.PAUSED and not includes_paused
            if is_waiting or index in self._stored or result.status == "skipped":
                continue
            self._stored.add(index)
            try:
                self._store.add(self._table_id, result, self._versions)
            except StoreError as error:  # The store retries the write later.
                warnings.warn(str(error), RuntimeWarning, stacklevel=1)


class CheckpointCallback:
    """Saves the best model so far, within a twentieth of the time."""

    def __init__(self, save: Callable[[FittedModel], None], loop: SearchLoop) -> None:
        self._save, self._saved_count = save, 0
        self._interval = min(MAX_CHECKPOINT_INTERVAL, loop.get_remaining_seconds() / 5)
        self._due_time = loop.clock() + self._interval
        self._save_seconds = 0.0
        self._has_long_slices = loop.get_remaining_seconds() > MIN_LONG_SLICE_BUDGET

    def __call__(self, loop: SearchLoop) -> None:
        start_time, result_count = loop.clock(), loop.result_count
        is_due = start_time >= self._due_time and result_count > self._saved_count
        # Later checkpoints hold more models, so they take longer than the previous one.
        has_time = loop.get_remaining_seconds() > max(self._interval, 4 * self._save_seconds)
        # Copies are slow, so with short slices a checkpoint waits for the running ones to end.
        loop.pool.copies_paused_models = has_time and (is_due or self._has_long_slices)
        if not (is_due and has_time and loop.pool.candidates) or loop.pool.has_changing_models:
            return
        try:
            self._save(loop.build_model())
        except (OSError, ValueError) as error:
            warnings.warn(f"No checkpoint was saved: {error}", RuntimeWarning, stacklevel=1)
        loop.pool.copies_paused_models = self._has_long_slices
        self._saved_count, self._save_seconds = result_count, loop.clock() - start_time
        self._due_time = start_time + max(self._interval, 20 * self._save_seconds)


@contextmanager
def open_fit_store(store: Any) -> Iterator[Store | None]:
    """Like `open_store`, but runs that cannot be written on closing give a warning."""
    stack = ExitStack()
    opened_store = stack.enter_context(open_store(store))
    try:
        yield opened_store
    finally:
        try:
            stack.close()
        except StoreError as error:
            warnings.warn(f"Some runs were not stored: {error}", RuntimeWarning, stacklevel=1)
