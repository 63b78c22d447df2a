"""Simulate searches on the recorded runs of a dataset, without training.

An ensemble's squared error is `sum(w_i e_i) - sum(w_i w_j d_ij) / 2`, where `e` is each member's
error and `d` the squared distance between two members' predictions. This equals `w @ G @ w`, where
the Gram matrix `G_ij = (e_i + e_j - d_ij) / 2` is the mean product of two members' residuals.
"""

import heapq
from collections import deque
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from math import inf

import numpy as np

from pipeseer.model.ensemble_selection import ROUND_COUNT
from pipeseer.provenance.records import Profile, Result
from pipeseer.provenance.sketch import SKETCH_SIZE, rescale_sketch
from pipeseer.provenance.store import Store
from pipeseer.search.protocol import Proposal, Search
from pipeseer.search.slicing.gram import compute_gram_errors, select_gram_weights
from pipeseer.space.pipeline import PipelineSpec

MAX_CONSECUTIVE_UNRECORDED = 1000  # Proposals without a record, after which a simulation ends.


def select_replay_weights(gram: np.ndarray, allowed: np.ndarray) -> np.ndarray:
    """Call `select_gram_weights` with as many rounds as a fit uses."""
    return select_gram_weights(np, gram, allowed, ROUND_COUNT)


class Replay:
    """The latest run of each pipeline on one dataset.

    Parameters
    ----------
    profile : Profile
        The dataset's task and statistics.
    results : iterable of Result
        Its runs, oldest first.

    Attributes
    ----------
    results : list of Result
        One run per pipeline. All arrays follow this order.
    index : dict of PipelineSpec to int
        The index of each pipeline in `results`.
    seconds : ndarray of shape (n_runs,)
        Recorded CPU seconds.
    is_usable : ndarray of shape (n_runs,)
        Whether a run has the sketches that an ensemble member needs.
    valid_gram, test_gram : ndarray of shape (n_runs, n_runs)
        Gram matrices of the out-of-fold residuals and the test residuals.
    """

    def __init__(self, profile: Profile, results: Iterable[Result]) -> None:
        self.profile = profile
        self.results = list({result.pipeline: result for result in results}.values())
        self.index = {result.pipeline: index for index, result in enumerate(self.results)}
        self.seconds = np.array([result.seconds for result in self.results])
        self._sketches = np.zeros((2, len(self.results), SKETCH_SIZE))
        self.is_usable = np.zeros(len(self.results), bool)
        for index, run in enumerate(self.results):
            if run.status == "ok" and run.sketch is not None and run.test_sketch is not None:
                sketches = (
                    _rescale_sketch(run.sketch, run.scores),
                    _rescale_sketch(run.test_sketch, run.test_scores),
                )
                if np.abs(sketches).max() < 1e100:
                    self._sketches[:, index], self.is_usable[index] = sketches, True

    @cached_property
    def valid_gram(self) -> np.ndarray:
        return self._sketches[0] @ self._sketches[0].T

    @cached_property
    def test_gram(self) -> np.ndarray:
        return self._sketches[1] @ self._sketches[1].T

    @staticmethod
    def of(store: Store, table_id: str, versions: Mapping[str, int] | None = None) -> Replay:
        """Load the runs of one dataset.

        Parameters
        ----------
        store : Store
        table_id : str
            An index value of `store.tables()`.
        versions : mapping of str to int, optional
            If given, load only the runs that were made with these primitive versions.

        Returns
        -------
        replay : Replay
        """
        return Replay(store.profile(table_id), store.results(table_id, versions))

    def create_mask(self, pipelines: Iterable[PipelineSpec]) -> np.ndarray:
        """Return a Boolean mask of the runs of `pipelines`, which must all be recorded."""
        mask = np.zeros(len(self.results), bool)
        mask[[self.index[pipeline] for pipeline in pipelines]] = True
        return mask

    def select_weights(self, masks: np.ndarray) -> np.ndarray:
        """Select ensemble weights on the out-of-fold rows, for each row of `masks`."""
        return select_replay_weights(self.valid_gram, masks & self.is_usable)

    def compute_test_losses(self, masks: np.ndarray) -> np.ndarray:
        """Return the test Brier score or RMSE of the ensemble for each row of `masks`."""
        errors = compute_gram_errors(np, self.test_gram, self.select_weights(masks))
        return np.sqrt(errors) if self.profile.task == "regression" else errors


@dataclass(frozen=True)
class Trace:
    """The results of a simulated search over time.

    Attributes
    ----------
    pipelines : list of PipelineSpec
        The pipelines in order of completion.
    times : ndarray of shape (n_pipelines,)
        Their completion times in seconds.
    losses : ndarray of shape (n_pipelines,)
        The ensemble's test loss after each completion.
    unrecorded_count : int
        The number of proposals that had no record.
    """

    pipelines: list[PipelineSpec]
    times: np.ndarray
    losses: np.ndarray
    unrecorded_count: int

    def loss_at(self, seconds: float) -> float:
        """Return the ensemble's test loss at `seconds`, or infinity before the first result."""
        finished_count = self.times.searchsorted(seconds, "right")
        return float(self.losses[finished_count - 1]) if finished_count else inf

    def find_time_to_loss(self, loss: float) -> float:
        """Return the first time at which the test loss is at most `loss`, or infinity."""
        return next((float(time) for time in self.times if self.loss_at(time) <= loss), inf)


def simulate(search: Search, replay: Replay, workers: int = 1, budget: float = inf) -> Trace:
    """Run a search in simulated time, in which each pipeline takes its recorded seconds.

    Parameters
    ----------
    search : Search
        An object with `ask` and `tell`. A proposal without a record is told as skipped.
    replay : Replay
    workers : int, default=1
        The number of pipelines that run at once.
    budget : float, default=inf
        Pipelines that would finish after this many seconds are not counted.

    Returns
    -------
    trace : Trace
    """
    running: list[tuple[float, int]] = []
    finished: list[tuple[float, int]] = []
    now, unrecorded_count, consecutive_count = 0.0, 0, 0
    while True:
        while len(running) < workers and consecutive_count < MAX_CONSECUTIVE_UNRECORDED:
            if (proposal := search.ask()) is None:
                break
            if (index := replay.index.get(proposal.pipeline)) is None:
                unrecorded_count, consecutive_count = unrecorded_count + 1, consecutive_count + 1
                search.tell(Result(proposal.pipeline, "skipped", "no recorded run"))
            else:
                consecutive_count = 0
                heapq.heappush(running, (now + replay.seconds[index], index))
        if not running or running[0][0] > budget:
            break
        finished.append(heapq.heappop(running))
        now, index = finished[-1]
        # A live search has no access to the test rows.
        search.tell(replace(replay.results[index], test_scores={}, test_sketch=None))
    times, order = np.array([time for time, _ in finished]), [index for _, index in finished]
    masks = np.zeros((len(order), len(replay.results)), bool)
    masks[:, order] = np.tri(len(order), dtype=bool)
    losses = replay.compute_test_losses(masks) if order else np.empty(0)
    pipelines = [replay.results[index].pipeline for index in order]
    return Trace(pipelines, times, losses, unrecorded_count)


class FixedOrder:
    """A search that proposes `pipelines` in order.

    Parameters
    ----------
    pipelines : sequence of PipelineSpec
        Duplicates are proposed once.
    """

    def __init__(self, pipelines: Sequence[PipelineSpec]) -> None:
        self._remaining = deque(dict.fromkeys(pipelines))

    def ask(self) -> Proposal | None:
        return Proposal(self._remaining.popleft()) if self._remaining else None

    def tell(self, result: Result) -> None:
        if result.pipeline in self._remaining:
            self._remaining.remove(result.pipeline)


def _rescale_sketch(sketch: np.ndarray, scores: Mapping[str, float]) -> np.ndarray:
    return rescale_sketch(sketch, scores["rmse"] if "rmse" in scores else scores["brier"] ** 0.5)
