"""Train the policy network or the surrogate model on the runs in a store."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

from pipeseer.prediction.pytorch import require_packages, use_torch_seed
from pipeseer.prediction.surrogate import SurrogateModel
from pipeseer.provenance.store import Store
from pipeseer.search.network import PolicyNetwork
from pipeseer.search.policy import CONTEXT_SIZE, NetworkPolicy, load_bundled_network
from pipeseer.search.policy_training import train_policy
from pipeseer.search.replay_game import SelfPlayDataset
from pipeseer.search.tree import Policy, TreeSearch, get_loss, uniform
from pipeseer.space.grammar.grammar import Grammar
from pipeseer.training.bundled import get_bundled_run_paths
from pipeseer.training.games import MIN_RUNS, GameRecording, load_recorded_games
from pipeseer.training.portfolio import LOG_RATIO_BOUNDS
from pipeseer.training.recorded import load_recorded_datasets

FULL_WEIGHT_RUNS = 30  # A dataset with fewer runs has proportionally less weight.
FAMILY_PARTITION_COUNT = 5  # One partition of the families is held out.
TRAINING_ROUNDS, FINAL_ROUNDS = 3, 1  # Without the held-out families, and then with them.
BATCH_SIZE, MIN_STEPS, MAX_STEPS = 96, 20, 300
LEARNING_RATE, FINE_TUNING_RATE = 0.02, 0.003
EVALUATION_COUNTS = (1, 2, 4, 8, 16)  # Pipeline counts at which a search's regret is measured.
UNIFORM_SEED_COUNT = 5  # Searches with uniform priors have high variance.


@dataclass(frozen=True)
class Comparison:
    """Searches of one grammar on held-out datasets, restricted to the recorded pipelines.

    Attributes
    ----------
    grammar : str
    uniform_regrets, network_regrets : ndarray of shape (n_datasets, len(EVALUATION_COUNTS))
        The log ratio of the best loss found to the best loss recorded.
    """

    grammar: str
    uniform_regrets: np.ndarray
    network_regrets: np.ndarray


@dataclass(frozen=True)
class PretrainingResult:
    """The result of `pretrain`.

    Attributes
    ----------
    network : PolicyNetwork
        The trained network. `to_bytes()` serializes it for `Store.attach`.
    run_count, family_count : int
        The numbers of runs and dataset families that it was trained on.
    held_out_count : int
        The number of families that were held out for `comparisons`, before the final round.
    comparisons : list of Comparison
    """

    network: PolicyNetwork
    run_count: int
    family_count: int
    held_out_count: int
    comparisons: list[Comparison]


def pretrain(
    store: Store,
    grammars: dict[str, Grammar] | None = None,
    *,
    from_scratch: bool = False,
    seed: int = 0,
) -> PretrainingResult:
    """Train the policy and value network by self-play on recorded runs.

    Parameters
    ----------
    store : Store
        The runs. The store is not modified.
    grammars : dict of str to Grammar, optional
        The grammars to learn, by name. By default, the two bundled grammars.
    from_scratch : bool, default=False
        Start from random weights instead of the bundled ones.
    seed : int, default=0

    Returns
    -------
    result : PretrainingResult
    """
    require_packages("Pretraining")
    grammars = grammars or {"default": Grammar.default(), "alphad3m": Grammar.alphad3m()}
    recordings = list(load_recorded_games(store, grammars))
    if not recordings:
        raise ValueError(
            f"no table in {store.path} has {MIN_RUNS} current runs of one grammar "
            f"({', '.join(grammars)}): collect some, or fit with this store"
        )
    families = sorted({recording.family for recording in recordings})
    rng = np.random.default_rng(seed)
    held_out = set(rng.permutation(families)[: len(families) // FAMILY_PARTITION_COUNT].tolist())
    if from_scratch:
        network, learning_rate = PolicyNetwork.create_untrained(CONTEXT_SIZE, seed), LEARNING_RATE
    else:
        network, learning_rate = load_bundled_network(), FINE_TUNING_RATE
    with use_torch_seed(seed):
        train = [recording for recording in recordings if recording.family not in held_out]
        network = _train_by_self_play(network, train, TRAINING_ROUNDS, learning_rate, rng)
        comparisons = [
            _compare_with_uniform(network, name, test)
            for name in grammars
            if (test := [r for r in recordings if r.family in held_out and r.grammar == name])
        ]
        network = _train_by_self_play(network, recordings, FINAL_ROUNDS, learning_rate / 2, rng)
    run_count = len({id(result) for recording in recordings for result in recording.results})
    return PretrainingResult(network, run_count, len(families), len(held_out), comparisons)


def pretrain_predictor(
    store: Store, steps: int | None = None, *, from_scratch: bool = False, seed: int = 0
) -> tuple[SurrogateModel, int]:
    """Return a trained surrogate model, and the number of datasets that it was trained on.

    Trains on the runs in `store` and, unless `from_scratch`, on the bundled runs.
    """
    require_packages("Pretraining")
    from pipeseer.training.predictor import DEFAULT_STEPS, train_predictor

    if not (datasets := load_recorded_datasets(store)):
        raise ValueError(f"no table in {store.path} has enough current runs with scores")
    if not from_scratch:
        with TemporaryDirectory() as directory, Store(Path(directory, "all.db")) as merged:
            merged.merge(store)
            for path in get_bundled_run_paths():
                merged.import_parquet(path)
            datasets = load_recorded_datasets(merged)
    with use_torch_seed(seed):
        return train_predictor(datasets, steps or DEFAULT_STEPS, seed), len(datasets)


def _compare_with_uniform(
    network: PolicyNetwork, grammar: str, recordings: Sequence[GameRecording]
) -> Comparison:
    uniform_regrets = [
        np.mean([_compute_regrets(r, uniform, seed) for seed in range(UNIFORM_SEED_COUNT)], 0)
        for r in recordings
    ]
    regrets = [_compute_regrets(r, NetworkPolicy(network, r.game.context), 0) for r in recordings]
    return Comparison(grammar, np.array(uniform_regrets), np.array(regrets))


def _train_by_self_play(
    network: PolicyNetwork,
    recordings: Sequence[GameRecording],
    round_count: int,
    learning_rate: float,
    rng: np.random.Generator,
) -> PolicyNetwork:
    """In each round, search every dataset with the latest weights and train on the trajectories."""
    sizes = Counter((recording.grammar, recording.family) for recording in recordings)
    weights = [
        min(1, len(r.results) / FULL_WEIGHT_RUNS) / sizes[r.grammar, r.family] for r in recordings
    ]
    steps = int(np.clip(2 * sum(weights), MIN_STEPS, MAX_STEPS))
    dataset_seed, *round_seeds = rng.integers(2**30, size=1 + round_count).tolist()
    dataset = SelfPlayDataset(network, [recording.game for recording in recordings], dataset_seed)
    network = dataset.network
    for seed in round_seeds:
        training_set = dataset.run_self_play(network, seed, weights)
        network = train_policy(network, training_set, steps, BATCH_SIZE, learning_rate, seed)
    return network


def _compute_regrets(recording: GameRecording, policy: Policy[Any, Any], seed: int) -> np.ndarray:
    """Return one row of a `Comparison`."""
    search = TreeSearch(recording.game, policy, seed)
    pairs = zip(recording.game.trajectories, recording.results, strict=True)
    results = {id(trajectory.pipeline): result for trajectory, result in pairs}
    losses = []
    for proposal in islice(iter(search.ask, None), EVALUATION_COUNTS[-1]):
        result = results[id(proposal.pipeline)]
        search.tell(result)
        losses.append(get_loss(result))
    best_losses = np.array([min(losses[:count]) for count in EVALUATION_COUNTS])
    min_loss = min(map(get_loss, recording.results))
    return np.log((best_losses + 1e-12) / (min_loss + 1e-12)).clip(max=LOG_RATIO_BOUNDS[1])
