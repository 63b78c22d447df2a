"""A factory for each value of the `search` parameter."""

from collections.abc import Callable
from contextlib import ExitStack, closing
from dataclasses import dataclass
from itertools import chain, islice
from typing import Any

from pipeseer.evaluation.context import EvaluationContext
from pipeseer.prediction.normalization import ScoreNormalizer
from pipeseer.prediction.similar_datasets import SimilarDatasets
from pipeseer.prediction.surrogate import SurrogateModel
from pipeseer.provenance.records import Profile
from pipeseer.provenance.store import Store
from pipeseer.search.admission import MIN_SUBSAMPLE_ROWS
from pipeseer.search.budget import Budget
from pipeseer.search.candidates import CandidateGenerator
from pipeseer.search.game import Game, GrammarGame
from pipeseer.search.guided import SurrogateSearch
from pipeseer.search.initial_proposal import InitialProposalSearch
from pipeseer.search.plan import TYPICAL_PIPELINE
from pipeseer.search.policy import build_context, load_pretrained_policy
from pipeseer.search.portfolio import PortfolioSearch, get_initial_pipeline, iterate_portfolio
from pipeseer.search.protocol import Proposal, Search
from pipeseer.search.random import RandomSearch
from pipeseer.search.slicing.policy import load_slice_policy
from pipeseer.search.slicing.search import SliceSearch
from pipeseer.search.specialists import SpecialistSearch, exclude_specialists
from pipeseer.search.tree import Policy, TreeSearch, uniform
from pipeseer.space.grammar.grammar import Grammar
from pipeseer.space.registry import BUILTIN_PRIMITIVES, get_primitive_versions
from pipeseer.tasks.metrics import Metric
from pipeseer.tasks.objectives import LOG_LOSS, SQUARED_ERROR

MAX_TRANSFERRED_PIPELINES = 8  # From a similar dataset; they precede most of the portfolio.
MAX_SLICED_ROWS = 100_000
# The fraction of the budget in which a typical pipeline must start: on a table that the surrogate
# search would otherwise subsample, and on any other.
MAX_LARGE_START_FRACTION, MAX_START_FRACTION = 0.1, 0.35


@dataclass(frozen=True)
class SearchConfig:
    """The inputs of a search factory.

    Attributes
    ----------
    grammar : Grammar
        The result of `Grammar.for_table`.
    X_valid : table
        The raw validation rows, for a custom scorer.
    has_time_budget : bool
        If False, the search must not depend on measured times.
    has_custom_grammar, has_included_learners : bool
        Whether the user passed `grammar`, and `include`.
    is_open_ended : bool
        Whether `max_evaluations` or a warm start requests pipelines beyond the default stop.
    sliced_slot_count : int
        The number of cores that can pause and resume pipelines, or 0 if the fit cannot use slices.
    exit_stack : ExitStack
        Closed when the fit ends.
    """

    grammar: Grammar
    budget: Budget
    context: EvaluationContext
    metric: Metric
    X_valid: Any
    has_time_budget: bool
    has_custom_grammar: bool
    is_open_ended: bool
    has_included_learners: bool
    store: Store | None
    exit_stack: ExitStack
    sliced_slot_count: int = 0

    @property
    def profile(self) -> Profile:
        return self.budget.plan.profile

    @property
    def seed(self) -> int:
        return self.context.builder.seed

    @property
    def has_custom_space(self) -> bool:
        return self.has_custom_grammar or self.has_included_learners


def create_guided_search(config: SearchConfig, policy: Policy | None = None) -> Search:
    """Use the weights in `config.store` if it has any, and otherwise the bundled weights."""
    profile, context, grammar = config.profile, config.context, config.grammar
    primitives, model = context.builder.primitives, SurrogateModel.load(config.store)
    loss_surrogate = model.bind_dataset(profile, ScoreNormalizer.from_objective(context))
    score_normalizer = ScoreNormalizer.from_metric(config.metric, context, config.X_valid)
    score_surrogate = model.bind_dataset(profile, score_normalizer)
    required_primitives = {name for name in grammar.primitives if name not in BUILTIN_PRIMITIVES}
    required_primitives.update(name for name in grammar.primitives if primitives[name].is_opt_in)
    if config.has_included_learners:
        required_primitives.update(grammar.learners)
    default_learners = [name for name in grammar.learners if primitives[name].searched_by_default]
    if default_learners and not config.has_custom_space:
        # Other learners need a subprocess, which takes seconds to start, and cannot be exported.
        grammar = grammar.including(default_learners)
    transferred = []
    if config.store is not None:
        datasets = SimilarDatasets(config.store, model, profile, get_primitive_versions(primitives))
        pipelines = datasets.transfer_results(loss_surrogate, lambda result: result.loss)
        transferred = [pipeline for pipeline in pipelines if grammar.derive(pipeline) is not None]
        metric_name = config.metric.stored_name
        datasets.transfer_results(score_surrogate, lambda result: result.scores.get(metric_name))

    def create_surrogate_search() -> Search:
        portfolio = iterate_portfolio(profile, config.budget.plan.is_budget_limited)
        tree_policy = policy or load_pretrained_policy(profile, config.store, grammar)
        known_grammar = exclude_specialists(grammar, model.vocabulary, required_primitives)
        search = SurrogateSearch(
            CandidateGenerator(known_grammar, tree_policy, config.seed),
            loss_surrogate,
            score_surrogate,
            config.budget,
            chain(islice(portfolio, 1), transferred[:MAX_TRANSFERRED_PIPELINES], portfolio),
            required_primitives,
            stop_early=not config.is_open_ended,
            preserve_fidelity=config.has_custom_grammar,
        )
        return SpecialistSearch(search, grammar, config.budget)

    if required_primitives or not _can_use_slices(config):
        return create_surrogate_search()
    return SliceSearch(
        load_slice_policy(config.store),
        grammar,
        config.budget,
        config.sliced_slot_count,
        score_surrogate,
        create_surrogate_search,
        transferred[1:],  # The first is an anchor for the scores, not the best.
    )


def _can_use_slices(config: SearchConfig) -> bool:
    """Whether the fit is of the kind on which the slice policy was trained."""
    plan, context = config.budget.plan, config.context
    start_seconds = plan.estimate_fold_cost(TYPICAL_PIPELINE).start * plan.n_splits
    can_subsample = plan.train_rows > 2 * MIN_SUBSAMPLE_ROWS
    max_fraction = MAX_LARGE_START_FRACTION if can_subsample else MAX_START_FRACTION
    return (
        config.sliced_slot_count > 0
        and not (config.has_custom_space or config.is_open_ended)
        and context.objective in (LOG_LOSS, SQUARED_ERROR)
        and not (context.builder.monotonic_signs or config.profile.statistics["texts"])
        and plan.train_rows <= MAX_SLICED_ROWS
        and start_seconds <= max_fraction * plan.cpu_seconds / config.sliced_slot_count
        and config.budget.rung_rows is None
    )


def _create_portfolio_search(config: SearchConfig) -> Search:
    fallback = None
    if config.has_custom_space or config.is_open_ended:
        fallback = TreeSearch(GrammarGame(config.grammar), uniform, config.seed)
    return PortfolioSearch(
        config.grammar,
        config.profile,
        config.budget.select_fidelity,
        fallback,
        interleave=config.has_custom_space,
        is_budget_limited=config.budget.plan.is_budget_limited,
    )


def _create_mcts_search(config: SearchConfig, policy: Policy = uniform) -> Search:
    search = TreeSearch(GrammarGame(config.grammar), policy, config.seed)
    return _prepend_initial_pipeline(search, config)


def _create_random_search(config: SearchConfig) -> Search:
    return _prepend_initial_pipeline(RandomSearch(config.grammar, config.seed), config)


def _create_alphad3m_search(config: SearchConfig) -> Search:
    policy = load_pretrained_policy(config.profile, config.store, config.grammar)
    return _create_mcts_search(config, policy)


def _create_self_play_search(config: SearchConfig, game: Game | None = None) -> Search:
    from pipeseer.search.self_play import SelfPlaySearch
    from pipeseer.search.trainer import PolicyTrainer

    trainer = config.exit_stack.enter_context(closing(PolicyTrainer()))
    context = build_context(config.profile, config.grammar)
    game = game or GrammarGame(config.grammar)
    search = SelfPlaySearch(game, context, trainer, config.seed, config.has_time_budget)
    return _prepend_initial_pipeline(search, config)


def _create_edit_search(config: SearchConfig) -> Search:
    from pipeseer.search.edits import EditGame

    return _create_self_play_search(config, EditGame(config.grammar.primitives))


def _prepend_initial_pipeline(search: TreeSearch, config: SearchConfig) -> Search:
    pipeline = get_initial_pipeline(config.profile)
    if pipeline and (derivation := search.derive(pipeline) or config.grammar.derive(pipeline)):
        return InitialProposalSearch(Proposal(pipeline, derivation), search)
    return search


SEARCH_FACTORIES: dict[str, Callable[[SearchConfig], Search]] = {
    "guided": create_guided_search,
    "portfolio": _create_portfolio_search,
    "alphad3m": _create_alphad3m_search,
    "self-play": _create_self_play_search,
    "edits": _create_edit_search,
    "mcts": _create_mcts_search,
    "random": _create_random_search,
}
