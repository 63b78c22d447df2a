"""A fixed sequence of complementary pipelines, learned from recorded runs."""

from collections.abc import Callable, Iterator
from functools import cache
from importlib.resources import files

from pipeseer.provenance.records import Profile, Result
from pipeseer.search.applicability import add_feature_selection, is_applicable
from pipeseer.search.fidelity import remove_fidelity
from pipeseer.search.protocol import Proposal, Search
from pipeseer.space.grammar.grammar import Grammar
from pipeseer.space.pipeline import PipelineSpec
from pipeseer.space.registry import BUILTIN_PRIMITIVES
from pipeseer.space.syntax import parse_pipeline, tokenize

MAX_SMALL_ROWS = 1200


def get_dataset_tags(profile: Profile) -> frozenset[str]:
    """Return the tags that the section headers of a portfolio file match against."""
    statistics = profile.statistics
    task_type = "regression" if profile.task == "regression" else "classification"
    size = "small" if statistics["rows"] <= MAX_SMALL_ROWS else "large"
    is_mixed = statistics["categories"] + statistics["texts"] > statistics["numbers"] / 10
    return frozenset({profile.task, task_type, size, "mixed" if is_mixed else "numeric"})


def select_portfolio_lines(text: str, profile: Profile) -> list[str]:
    """Return the last section whose header, such as `regression small:`, matches the dataset.

    The lines before the first header are the default section.
    """
    lines: list[str] = []
    is_match = True
    for line in text.splitlines():
        if not line or line.startswith("#"):
            continue
        if line.endswith(":"):
            if is_match := get_dataset_tags(profile).issuperset(line[:-1].split()):
                lines = []
        elif is_match:
            lines.append(line)
    return lines


@cache
def _read_bundled_file(name: str) -> str:
    return files(__package__).joinpath(name).read_text(encoding="utf-8")


def get_initial_pipeline(profile: Profile) -> PipelineSpec | None:
    """Return the first portfolio pipeline, a linear model: the fastest usable model."""
    lines = select_portfolio_lines(_read_bundled_file("portfolio.txt"), profile)
    pipeline = parse_pipeline(lines[0]).prune_column_types(profile.block_names)
    return pipeline and add_feature_selection(pipeline, profile)


def iterate_portfolio(profile: Profile, is_budget_limited: bool) -> Iterator[PipelineSpec]:
    """Yield the bundled pipelines that apply to the dataset.

    If `is_budget_limited`, few pipelines will run, so the most accurate precede the cheapest.
    """
    lines = select_portfolio_lines(_read_bundled_file("portfolio.txt"), profile)
    if is_budget_limited:
        lines[1:1] = select_portfolio_lines(_read_bundled_file("strongest.txt"), profile)
    return _iterate_applicable(lines, profile)


@cache
def get_specialist_primitives() -> frozenset[str]:
    """Return the primitives that occur in `specialists.txt` and not in `portfolio.txt`."""
    special, common = (
        set(tokenize(_read_bundled_file(name))) for name in ("specialists.txt", "portfolio.txt")
    )
    return frozenset(special - common).intersection(BUILTIN_PRIMITIVES)


def iterate_specialists(profile: Profile) -> Iterator[PipelineSpec]:
    """Yield the applicable pipelines of `specialists.txt` that retain their special primitive."""
    lines = select_portfolio_lines(_read_bundled_file("specialists.txt"), profile)
    for pipeline in _iterate_applicable(lines, profile):
        if any(step.name in get_specialist_primitives() for step in pipeline.steps()):
            yield add_feature_selection(pipeline, profile)


def _iterate_applicable(lines: list[str], profile: Profile) -> Iterator[PipelineSpec]:
    for line in lines:
        pipeline = parse_pipeline(line).prune_column_types(profile.block_names)
        if pipeline is not None and is_applicable(pipeline, profile):
            yield pipeline


class PortfolioSearch:
    """Propose the portfolio pipelines that `grammar` derives.

    `select_fidelity` fits a pipeline to the remaining time. `fallback` is asked once the portfolio
    is exhausted and, if `interleave`, for every second proposal starting with the third.
    """

    def __init__(
        self,
        grammar: Grammar,
        profile: Profile,
        select_fidelity: Callable[[PipelineSpec], PipelineSpec],
        fallback: Search | None = None,
        interleave: bool = False,
        is_budget_limited: bool = False,
    ) -> None:
        self._grammar, self._profile, self._select_fidelity = grammar, profile, select_fidelity
        self._fallback, self._interleave = fallback, interleave
        self._portfolio = iterate_portfolio(profile, is_budget_limited)
        self._visited: set[PipelineSpec] = set()
        self._ask_count = 0

    def ask(self) -> Proposal | None:
        self._ask_count += 1
        sources = [self._ask_portfolio, self._ask_fallback]
        if self._interleave and self._ask_count > 2 and self._ask_count % 2:
            sources.reverse()
        for ask_source in sources:
            while proposal := ask_source():
                if (key := remove_fidelity(proposal.pipeline)) not in self._visited:
                    self._visited.add(key)
                    return proposal
        return None

    def tell(self, result: Result) -> None:
        if result.is_final:
            self._visited.add(remove_fidelity(result.pipeline))
        if self._fallback is not None:
            self._fallback.tell(result)

    def _ask_fallback(self) -> Proposal | None:
        return None if self._fallback is None else self._fallback.ask()

    def _ask_portfolio(self) -> Proposal | None:
        for original in self._portfolio:
            adapted = self._select_fidelity(add_feature_selection(original, self._profile))
            for pipeline in (adapted, original):
                if (derivation := self._grammar.derive(pipeline)) is not None:
                    return Proposal(pipeline, derivation)
        return None
