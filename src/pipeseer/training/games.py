"""Load a store's runs as replay games, on which the policy network is trained."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from math import inf

from pipeseer.provenance.records import Profile, Result, StopReason
from pipeseer.provenance.store import Store
from pipeseer.search.game import GrammarGame
from pipeseer.search.policy import build_context
from pipeseer.search.replay_game import ReplayGame, Trajectory, compute_rewards, find_trajectory
from pipeseer.search.tree import get_loss
from pipeseer.space.grammar.grammar import Grammar, GrammarError
from pipeseer.space.registry import PRIMITIVE_VERSIONS, get_primitive_versions

MIN_RUNS = 3  # Per grammar and dataset. Rewards are ranks, which fewer runs cannot support.


@dataclass(frozen=True)
class GameRecording:
    """The runs on one dataset that one grammar derives, in the order of `game.trajectories`."""

    grammar: str
    family: str
    game: ReplayGame
    results: Sequence[Result]


def load_recorded_games(store: Store, grammars: dict[str, Grammar]) -> Iterator[GameRecording]:
    """Yield the latest run of each pipeline, for each dataset and grammar."""
    versions = dict(PRIMITIVE_VERSIONS)
    for grammar in grammars.values():
        versions |= get_primitive_versions(grammar.primitives)
    caches = {name: _TrajectoryCache(grammar) for name, grammar in grammars.items()}
    for table in store.rows(()).tables:
        profile, current = table.to_profile(), store.results(table.table_id, versions)
        latest = {str(result.pipeline): result for result in _filter_comparable_runs(current)}
        for name, cache in caches.items():
            pairs = list(cache.match_results(profile, latest))
            if len(pairs) >= MIN_RUNS and min(get_loss(result) for _, result in pairs) < inf:
                trajectories, results = zip(*pairs, strict=True)
                context = build_context(profile, grammars[name])
                game = ReplayGame(
                    context, trajectories, compute_rewards(results, penalize_time=True)
                )
                yield GameRecording(name, table.family_key, game, results)


class _TrajectoryCache:
    """Shares a grammar's trajectories between datasets with the same task and column types."""

    def __init__(self, grammar: Grammar) -> None:
        self._grammar = grammar
        self._games: dict[tuple[str, ...], tuple[GrammarGame, dict[str, Trajectory | None]]] = {}

    def match_results(
        self, profile: Profile, results: dict[str, Result]
    ) -> Iterator[tuple[Trajectory, Result]]:
        if (key := (profile.task, *profile.block_names)) not in self._games:
            try:
                specialized = self._grammar.for_table(profile.task, profile.block_names)
            except GrammarError:  # The grammar has no pipeline for this dataset.
                return
            self._games[key] = GrammarGame(specialized), {}
        game, trajectories = self._games[key]
        for text, result in results.items():
            if text not in trajectories:
                trajectories[text] = find_trajectory(game, result.pipeline)
            if trajectory := trajectories[text]:
                yield trajectory, result


def _filter_comparable_runs(results: Sequence[Result]) -> Iterator[Result]:
    """Drop runs that were skipped, subsampled, have no loss, or had an unusually short timeout."""
    max_seconds = max((result.seconds for result in results if result.status == "ok"), default=0)
    for result in results:
        is_premature = (
            result.stop_reason is StopReason.TIMEOUT and result.seconds < 0.9 * max_seconds
        )
        lacks_loss = result.status == "ok" and result.loss is None
        if not (
            is_premature or lacks_loss or result.rows is not None or result.status == "skipped"
        ):
            yield result
