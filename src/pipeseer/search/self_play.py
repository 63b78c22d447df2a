"""A tree search that trains its policy network from scratch on the current dataset."""

import warnings
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any

import numpy as np

from pipeseer.provenance.records import Result
from pipeseer.search.game import Game
from pipeseer.search.network import PolicyNetwork
from pipeseer.search.policy import NetworkPolicy
from pipeseer.search.policy_training import PolicyTrainingSet
from pipeseer.search.protocol import Proposal
from pipeseer.search.replay_game import (
    ReplayGame,
    SelfPlayDataset,
    Trajectory,
    compute_rewards,
    find_trajectory,
)
from pipeseer.search.tree import TreeSearch

# Training starts when the result count has grown by both this number and this factor.
TRAINING_INTERVAL, TRAINING_GROWTH_FACTOR = 8, 1.15
MAX_TRAINING_RESULTS = 400  # Only the best are replayed, which bounds the time of a round.

SubmitTraining = Callable[[PolicyNetwork, PolicyTrainingSet, int], Future[PolicyNetwork]]


class SelfPlaySearch(TreeSearch[Any, Any]):
    """Periodically replay the results, train the network on them, and switch to the new weights.

    If `has_time_budget`, the search continues during training. Otherwise it blocks, which makes
    the proposals deterministic.
    """

    def __init__(
        self,
        game: Game,
        context: np.ndarray,
        submit_training: SubmitTraining,
        seed: int,
        has_time_budget: bool,
    ) -> None:
        network = PolicyNetwork.create_untrained(len(context), seed)
        self._network_policy = NetworkPolicy(network, context)
        super().__init__(game, self._network_policy, seed)
        self._context, self._submit_training = context, submit_training
        self._seed, self._has_time_budget = seed, has_time_budget
        self._episodes: dict[str, tuple[Trajectory, Result]] = {}
        self._training: Future[PolicyNetwork] | None = None
        self._next_training_count: float = TRAINING_INTERVAL

    def ask(self) -> Proposal | None:
        count = len(self._episodes)
        if self._training is None and count >= self._next_training_count:
            self._next_training_count = max(
                count + TRAINING_INTERVAL, count * TRAINING_GROWTH_FACTOR
            )
            self._training = self._start_training()
        if self._training is not None and (self._training.done() or not self._has_time_budget):
            training, self._training = self._training, None
            try:
                self._network_policy.set_network(training.result())
                self.clear_policy_outputs()
            except RuntimeError as error:  # The fit continues with the previous weights.
                self._next_training_count = np.inf
                warnings.warn(f"Self-play stopped learning: {error}.", RuntimeWarning, stacklevel=1)
        return super().ask()

    def tell(self, result: Result) -> None:
        super().tell(result)
        if result.status == "skipped":
            return
        if trajectory := find_trajectory(self._game, result.pipeline):
            self._episodes[str(result.pipeline)] = trajectory, result

    def _start_training(self) -> Future[PolicyNetwork]:
        trajectories, results = zip(*self._episodes.values(), strict=True)
        rewards = np.array(compute_rewards(results, self._has_time_budget))
        best = np.argsort(-rewards, kind="stable")[:MAX_TRAINING_RESULTS]
        game = ReplayGame(self._context, [trajectories[i] for i in best], rewards[best].tolist())
        seed = self._seed + len(trajectories)
        dataset = SelfPlayDataset(self._network_policy.network, [game], seed)
        training_set = dataset.run_self_play(dataset.network, seed, [1])
        return self._submit_training(dataset.network, training_set, seed)
