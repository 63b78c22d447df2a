"""Monte Carlo tree search with an ask-and-tell interface (AlphaD3M, section 2.1)."""

from bisect import bisect_left, bisect_right, insort
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from math import inf, isfinite, sqrt
from random import Random

from pipeseer.provenance.records import Result
from pipeseer.search.game import Game
from pipeseer.search.protocol import Proposal
from pipeseer.space.pipeline import Derivation, Move, PipelineSpec

type Policy[State, Action] = Callable[
    [State, Sequence[Action]], tuple[Sequence[float], float | None]
]
"""The paper's `(p, v) = f(s)`: a prior for each action, and the expected reward or None."""

_DEFAULT_VALUE = 0.5
# An ambiguous grammar can have far more derivations than pipelines. After this many duplicates
# `ask` selects actions at random, and after this many it reports that the search is exhausted.
_DUPLICATES_BEFORE_RANDOM, _MAX_DUPLICATES = 10, 500


def uniform(state: object, actions: Sequence[object]) -> tuple[Sequence[float], None]:
    """Return equal priors for `actions`, and no value estimate. This is the default policy."""
    return [1 / len(actions)] * len(actions), None


@dataclass(eq=False, slots=True)
class Node[State, Action]:
    """A state with its visit statistics.

    Attributes
    ----------
    priors : list of float
        One per action; empty until the node is expanded.
    value_estimate : float or None
        The policy's value, which counts as one more reward.
    children : dict
        Child nodes by action index.
    result_count, reward_sum : int, float
        The number of results in the subtree, and the sum of their rewards.
    simulation_count, simulation_reward_sum : int, float
        The same for simulated episodes, which propose nothing.
    pending_count : int
        Proposals without a result. Each counts as a reward of 0 (virtual loss).
    is_exhausted : bool
        Whether every pipeline in the subtree has been proposed or told.
    """

    state: State
    actions: Sequence[Action]
    priors: list[float] = field(default_factory=list)
    value_estimate: float | None = None
    children: dict[int, Node[State, Action]] = field(default_factory=dict)
    result_count: int = 0
    reward_sum: float = 0.0
    simulation_count: int = 0
    simulation_reward_sum: float = 0.0
    pending_count: int = 0
    is_exhausted: bool = False

    @property
    def visits(self) -> int:
        return self.result_count + self.simulation_count

    def compute_value(self, virtual_losses: int = 0, default: float | None = None) -> float | None:
        """Return Q, the mean reward. `default` replaces the rewards if there are none."""
        total, count = self.reward_sum + self.simulation_reward_sum, self.visits
        if self.value_estimate is not None:
            total, count = total + self.value_estimate, count + 1
        elif not count:
            return None if default is None else default / (1 + virtual_losses)
        return total / (count + virtual_losses)

    def get_open_actions(self) -> list[int]:
        exhausted = {index for index, child in self.children.items() if child.is_exhausted}
        return [index for index in range(len(self.actions)) if index not in exhausted]


class TreeSearch[State, Action]:
    """PUCT: from the root, take the action with the highest upper bound until a terminal state.

    A reward is the rank of a pipeline's loss among all results, from 0 (worst) to 1, so one
    `exploration` constant suits every metric and dataset. An incomplete evaluation has reward 0.

    Parameters
    ----------
    game : Game
        The search space, such as a `GrammarGame`.
    policy : callable, default=uniform
        Maps a state and its legal actions to their priors and a value estimate or None.
    seed : int, optional
        The random seed, for tie breaking and sampling.
    exploration : float, default=1.25
        The constant c of the paper's equation 2.
    sample_priors : bool, default=False
        In a leaf node, sample the action from the priors instead of taking their maximum. This
        diversifies the last actions of the proposals.
    """

    def __init__(
        self,
        game: Game[State, Action],
        policy: Policy[State, Action] = uniform,
        seed: int | None = None,
        *,
        exploration: float = 1.25,
        sample_priors: bool = False,
    ) -> None:
        self._game = game
        self._policy = policy
        self._rng = Random(None if seed is None else int(seed))
        self._exploration = exploration
        self._sample_priors = sample_priors
        self.root = self._create_node(game.get_initial_state())
        self._paths: dict[str, list[Node[State, Action]]] = {}  # By `str(pipeline)`.
        self._losses: dict[str, float] = {}
        self._sorted_losses: list[float] = []
        self._stale_count = 0  # Results since the last `_recompute_rewards`.

    def ask(self) -> Proposal | None:
        """Return a new pipeline with its derivation, or None if the search is exhausted."""
        if self._stale_count > len(self._losses) // 10:
            self._recompute_rewards()
        select_action = self._select_action
        for duplicate_count in range(_MAX_DUPLICATES):
            if self.root.is_exhausted:
                break
            if duplicate_count == _DUPLICATES_BEFORE_RANDOM:
                select_action = self._select_random_action
            path, indices = self._traverse(select_action)
            _mark_exhausted(path)
            pipeline = self._game.build_pipeline(path[-1].state)
            if self._paths.setdefault(str(pipeline), path) is path:
                for node in path:
                    node.pending_count += 1
                return Proposal(pipeline, _build_derivation(path, indices))
        return None

    def tell(self, result: Result) -> None:
        """Back up the reward of `result`, replacing any earlier result of the same pipeline."""
        key, loss = str(result.pipeline), get_loss(result)
        was_proposed = key in self._paths
        path = self._paths[key] if was_proposed else self._insert_path(result.pipeline)
        self._paths[key] = path
        if key in self._losses:
            self._sorted_losses.remove(self._losses[key])
            self._stale_count = len(self._losses)
        else:
            for node in path:
                node.result_count += 1
                node.pending_count -= was_proposed
        self._losses[key] = loss
        insort(self._sorted_losses, loss)
        # A new loss shifts the other ranks slightly; `ask` recomputes them when a tenth are new.
        self._stale_count += 1
        reward = compute_reward(loss, self._sorted_losses)
        for node in path:
            node.reward_sum += reward

    def derive(self, pipeline: PipelineSpec) -> Derivation | None:
        """Return the derivation of any pipeline with the current statistics, or None."""
        if (actions := self._game.find_actions(pipeline)) is None:
            return None
        return _build_derivation(*self._follow_actions(actions))

    def initialize_visits(self, actions: Iterable[Action], reward: float) -> None:
        """Give each unvisited node along `actions` one simulated visit with `reward`."""
        for node in self._follow_actions(actions)[0]:
            if not node.visits:
                node.simulation_count, node.simulation_reward_sum = 1, reward

    def simulate_episode(self, get_reward: Callable[[State], float]) -> State:
        """Run one episode and return its terminal state. Unlike proposals, episodes may repeat."""
        path, _ = self._traverse(self._select_action)
        reward = get_reward(path[-1].state)
        for node in path:
            node.simulation_count += 1
            node.simulation_reward_sum += reward
        return path[-1].state

    def clear_policy_outputs(self) -> None:
        """Discard cached priors and value estimates after the policy changes. Results remain."""
        stack = [self.root]
        while stack:
            node = stack.pop()
            node.priors, node.value_estimate = [], None
            stack += node.children.values()

    def _traverse(
        self, select_action: Callable[[Node[State, Action]], int]
    ) -> tuple[list[Node[State, Action]], list[int]]:
        """Return the nodes from the root to a terminal state, and the action index at each."""
        node = self.root
        path, indices = [node], []
        while node.actions:
            if not node.priors:
                self._expand_node(node)
            index = select_action(node)
            node = node.children.get(index) or self._get_child(node, index)
            indices.append(index)
            path.append(node)
        return path, indices

    def _follow_actions(
        self, actions: Iterable[Action]
    ) -> tuple[list[Node[State, Action]], list[int]]:
        iterator = iter(actions)
        return self._traverse(lambda node: node.actions.index(next(iterator)))

    def _select_action(self, node: Node[State, Action]) -> int:
        """Maximize equation 2: U(s, a) = Q(s, a) + c P(a|s) sqrt(N(s)) / (1 + N(s, a)).

        An unvisited action inherits the Q of its state. Ties are broken at random.
        """
        bounds = priors = node.priors
        if len(priors) == 1:
            return 0
        if node.children:
            mean = node.compute_value(default=_DEFAULT_VALUE) or 0.0
            scale = self._exploration * sqrt(node.visits + node.pending_count or 1)
            bounds = [mean + scale * prior for prior in priors]
            for index, child in node.children.items():
                pending = child.pending_count
                value = -inf if child.is_exhausted else child.compute_value(pending, mean) or 0.0
                visits = child.result_count + child.simulation_count + pending
                bounds[index] = value + scale * priors[index] / (1 + visits)
        elif self._sample_priors:
            return self._rng.choices(range(len(priors)), priors)[0]
        max_bound = max(bounds)
        if bounds.count(max_bound) == 1:
            return bounds.index(max_bound)
        return self._rng.choice([i for i, bound in enumerate(bounds) if bound == max_bound])

    def _select_random_action(self, node: Node[State, Action]) -> int:
        return self._rng.choice(node.get_open_actions())

    def _expand_node(self, node: Node[State, Action]) -> None:
        if len(node.actions) == 1:
            node.priors = [1.0]
        else:
            priors, value = self._policy(node.state, node.actions)
            node.value_estimate = None if value is None else float(value)
            node.priors = list(map(float, priors))

    def _create_node(self, state: State) -> Node[State, Action]:
        return Node(state, self._game.get_legal_actions(state))

    def _get_child(self, node: Node[State, Action], index: int) -> Node[State, Action]:
        if index not in node.children:
            state = self._game.apply_action(node.state, node.actions[index])
            node.children[index] = self._create_node(state)
        return node.children[index]

    def _insert_path(self, pipeline: PipelineSpec) -> list[Node[State, Action]]:
        """Create the nodes of a pipeline that was not proposed. An unreachable one has none."""
        actions = self._game.find_actions(pipeline)
        if actions is None:
            return []
        path = [self.root]
        for action in actions:
            path.append(self._get_child(path[-1], path[-1].actions.index(action)))
        _mark_exhausted(path)
        return path

    def _recompute_rewards(self) -> None:
        for key in self._losses:
            for node in self._paths[key]:
                node.reward_sum = 0.0
        for key, loss in self._losses.items():
            reward = compute_reward(loss, self._sorted_losses)
            for node in self._paths[key]:
                node.reward_sum += reward
        self._stale_count = 0


def get_loss(result: Result) -> float:
    """Return the loss, or infinity for an incomplete evaluation."""
    if result.status == "ok" and result.loss is not None and isfinite(result.loss):
        return result.loss
    return inf


def compute_reward(loss: float, sorted_losses: Sequence[float]) -> float:
    """Return the fraction of `sorted_losses` above `loss`, counting ties as one half."""
    if loss == inf:
        return 0.0
    rank = (bisect_left(sorted_losses, loss) + bisect_right(sorted_losses, loss)) / 2
    return 1 - rank / len(sorted_losses)


def _mark_exhausted(path: Sequence[Node]) -> None:
    """Mark the terminal node of `path`, and each ancestor whose children are all exhausted."""
    for node in reversed(path):
        if len(node.children) < len(node.actions) or node.get_open_actions():
            return
        node.is_exhausted = True


def _build_derivation(path: Sequence[Node], indices: Sequence[int]) -> Derivation:
    """A node without visits or a value estimate inherits its nearest ancestor's estimate."""
    steps, value_estimate = [], None
    for node, index in zip(path, indices, strict=False):
        child = node.children[index]
        if node.value_estimate is not None:
            value_estimate = node.value_estimate
        value = child.compute_value(0, value_estimate)
        steps.append(Move(str(node.actions[index]), node.priors[index], child.visits, value))
    return tuple(steps)
