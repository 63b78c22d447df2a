"""Self-play on recorded runs: a tree search restricted to pipelines with known results."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from math import log
from typing import NamedTuple

import numpy as np

from pipeseer.provenance.records import Result
from pipeseer.search.game import Game
from pipeseer.search.network import START_TOKENS, PolicyNetwork
from pipeseer.search.policy import CONTEXT_SIZE, FLAG_COUNT, Action, NetworkPolicy, tokenize_action
from pipeseer.search.policy_training import PolicyTrainingSet
from pipeseer.search.tree import TreeSearch, compute_reward, get_loss
from pipeseer.space.pipeline import PipelineSpec

EXPLORATION = 0.4  # Lower than in a live search, so that visit counts improve more on the priors.
EPISODES_PER_PIPELINE, MAX_EPISODES = 4, 400
TIME_PENALTY_EXPONENT = 0.005  # Ten times the run time is equivalent to 1.2% more loss.

LegalActions = tuple[Action, ...]


class Trajectory(NamedTuple):
    """The actions that build `pipeline`, and the legal actions at each step."""

    pipeline: PipelineSpec
    actions: tuple[Action, ...]
    legal_actions: tuple[LegalActions, ...]


def find_trajectory(game: Game, pipeline: PipelineSpec) -> Trajectory | None:
    """Return None if `pipeline` is unreachable in `game`."""
    if (actions := game.find_actions(pipeline)) is None:
        return None
    state, legal_actions = game.get_initial_state(), []
    for action in actions:
        legal_actions.append(tuple(game.get_legal_actions(state)))
        state = game.apply_action(state, action)
    return Trajectory(pipeline, tuple(actions), tuple(legal_actions))


def compute_rewards(results: Sequence[Result], penalize_time: bool) -> list[float]:
    """Return each result's normalized rank. `penalize_time` breaks near ties by run time."""
    losses = [get_loss(result) for result in results]
    if penalize_time:
        losses = [
            log(max(loss, 1e-12)) + TIME_PENALTY_EXPONENT * log(0.05 + result.seconds)
            for loss, result in zip(losses, results, strict=True)
        ]
    sorted_losses = sorted(losses)
    return [compute_reward(loss, sorted_losses) for loss in losses]


class ReplayState(NamedTuple):
    """The actions so far, and the indices of the trajectories with that prefix."""

    history: tuple[Action, ...]
    matches: tuple[int, ...]


@dataclass(frozen=True)
class ReplayGame:
    """One dataset's recorded trajectories as a game, which ends when only one of them matches."""

    context: np.ndarray
    trajectories: Sequence[Trajectory]
    rewards: Sequence[float]

    def get_initial_state(self) -> ReplayState:
        return ReplayState((), tuple(range(len(self.trajectories))))

    def get_legal_actions(self, state: ReplayState) -> Sequence[Action]:
        if len(state.matches) == 1:
            return ()
        step = len(state.history)
        return tuple(dict.fromkeys(self.trajectories[i].actions[step] for i in state.matches))

    def apply_action(self, state: ReplayState, action: Action) -> ReplayState:
        step = len(state.history)
        matches = [i for i in state.matches if self.trajectories[i].actions[step] == action]
        return ReplayState((*state.history, action), tuple(matches))

    def build_pipeline(self, state: ReplayState) -> PipelineSpec:
        return self.trajectories[state.matches[0]].pipeline

    def find_actions(self, pipeline: PipelineSpec) -> Sequence[Action] | None:
        for trajectory in self.trajectories:
            if trajectory.pipeline == pipeline:
                state = self.get_initial_state()
                while self.get_legal_actions(state):
                    state = self.apply_action(state, trajectory.actions[len(state.history)])
                return state.history
        return None

    def compute_visit_frequencies(self, network: PolicyNetwork, seed: int) -> np.ndarray:
        """Return the fraction of episodes under `network` that end in each trajectory.

        Each state starts with one visit to its best trajectory. Otherwise a large subtree, whose
        optimum is rarely found first, would lose to a small subtree with a worse optimum.
        """
        policy = NetworkPolicy(network, self.context)
        search = TreeSearch[ReplayState, Action](self, policy, seed, exploration=EXPLORATION)
        for index in np.argsort(self.rewards)[::-1].tolist():
            search.initialize_visits(self.trajectories[index].actions, self.rewards[index])
        episode_count = min(EPISODES_PER_PIPELINE * len(self.trajectories), MAX_EPISODES)
        indices = [
            search.simulate_episode(lambda state: self.rewards[state.matches[0]]).matches[0]
            for _ in range(episode_count)
        ]
        return np.bincount(indices, minlength=len(self.trajectories)) / episode_count


class SelfPlayDataset:
    """Replay games, encoded once for any number of self-play rounds.

    The `network` attribute is the argument with its vocabulary extended by the recorded actions.
    """

    def __init__(self, network: PolicyNetwork, games: Sequence[ReplayGame], seed: int) -> None:
        self._games = games
        trajectories = [trajectory for game in games for trajectory in game.trajectories]
        recorded = dict.fromkeys(action for t in trajectories for action in t.actions)
        self.network = network.extend_vocabulary(map(tokenize_action, recorded), seed)

        # An action that was never taken stays outside the vocabulary and keeps a uniform prior.
        legal_sets = dict.fromkeys(legal for t in trajectories for legal in t.legal_actions)
        vocabulary = self.network.token_indices
        actions = {a.name: a for legal in legal_sets for a in legal if a.name in vocabulary}
        action_rows = {name: row for row, name in enumerate(actions, 1)}
        legal_masks, mask_rows = _build_legal_masks(legal_sets, action_rows)

        max_length = max(len(trajectory.actions) for trajectory in trajectories)
        action_indices, mask_indices = np.zeros((2, len(trajectories), max_length), np.int64)
        for row, (_, taken, legal_actions) in enumerate(trajectories):
            action_indices[row, : len(taken)] = [action_rows[action.name] for action in taken]
            mask_indices[row, : len(taken)] = [mask_rows.get(legal, 0) for legal in legal_actions]
        self._training_set = PolicyTrainingSet(
            self.network.encode([START_TOKENS, *map(tokenize_action, actions.values())]),
            legal_masks,
            action_indices,
            mask_indices,
            np.array([game.context for game in games for _ in game.trajectories]),
            np.arange(CONTEXT_SIZE) >= FLAG_COUNT,
            np.concatenate([game.rewards for game in games]),
            np.ones(len(trajectories)),
        )

    def run_self_play(
        self, network: PolicyNetwork, seed: int, game_weights: Sequence[float]
    ) -> PolicyTrainingSet:
        """Run one round on every game, and weight the trajectories by visit frequency."""
        sample_weights = [
            weight * game.compute_visit_frequencies(network, seed + index)
            for index, (game, weight) in enumerate(zip(self._games, game_weights, strict=True))
        ]
        return replace(self._training_set, sample_weights=np.concatenate(sample_weights))


def _build_legal_masks(
    legal_sets: Iterable[LegalActions], action_rows: Mapping[str, int]
) -> tuple[np.ndarray, dict[LegalActions, int]]:
    """Return `PolicyTrainingSet.legal_masks`, and the row of each set with several actions."""
    columns_by_set = {
        legal: tuple(action_rows[action.name] for action in legal if action.name in action_rows)
        for legal in legal_sets
        if len(legal) > 1
    }
    rows = {columns: row for row, columns in enumerate(dict.fromkeys(columns_by_set.values()), 1)}
    masks = np.zeros((1 + len(rows), 1 + len(action_rows)), bool)
    for columns, row in rows.items():
        masks[row, list(columns)] = True
    return masks, {legal: rows[columns] for legal, columns in columns_by_set.items()}
