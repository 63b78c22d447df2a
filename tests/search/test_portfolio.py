from importlib.resources import files

import pytest

from pipeseer.data.blocks import BLOCK_NAMES
from pipeseer.provenance.records import Profile, Result
from pipeseer.search.fidelity import remove_fidelity
from pipeseer.search.plan import ResourcePlan
from pipeseer.search.portfolio import PortfolioSearch, is_applicable, select_portfolio_lines
from pipeseer.search.scheduler import Scheduler
from pipeseer.space.grammar.grammar import Grammar
from pipeseer.space.syntax import parse_pipeline

TEXT = files("pipeseer.search").joinpath("portfolio.txt").read_text(encoding="utf-8")
LINES = {line for line in TEXT.splitlines() if line and line[0] != "#" and line[-1] != ":"}


def create_profile(task="regression", rows=500, **statistics):
    names = (*BLOCK_NAMES, "classes", "levels", "repeating", "most_levels", "text_length")
    return Profile(task, dict.fromkeys(names, 0) | {"rows": rows} | statistics)


def create_search(profile, select_fidelity=lambda pipeline: pipeline):
    column_types = [column_type for column_type in BLOCK_NAMES if profile.statistics[column_type]]
    return PortfolioSearch(
        Grammar.default().for_table(profile.task, column_types), profile, select_fidelity
    )


def get_proposals(search):
    return [proposal.pipeline for proposal in iter(search.ask, None)]


def get_step_names(pipeline):
    return {step.name for step in pipeline.steps()}


def has_fidelity(pipeline):
    return remove_fidelity(pipeline) != pipeline


def test_default_grammar_derives_every_line_and_fidelity_is_unset():
    grammar, pipelines = Grammar.default(), list(map(parse_pipeline, sorted(LINES)))
    assert len(pipelines) > 5
    assert [str(pipeline) for pipeline in pipelines if grammar.derive(pipeline) is None] == []
    assert [str(pipeline) for pipeline in pipelines if has_fidelity(pipeline)] == []


@pytest.mark.parametrize("task", ["binary", "multiclass", "regression"])
@pytest.mark.parametrize("rows", [100, 100_000])
@pytest.mark.parametrize("column_type", BLOCK_NAMES)
def test_every_section_starts_with_a_linear_model(task, rows, column_type):
    first = parse_pipeline(
        select_portfolio_lines(TEXT, create_profile(task, rows, **{column_type: 3}))[0]
    )
    assert first.learner.name == "linear"


@pytest.mark.parametrize("column_type", BLOCK_NAMES)
def test_proposals_are_unique_and_read_only_present_column_types(column_type):
    pipelines = get_proposals(create_search(create_profile(**{column_type: 3})))
    assert len(set(pipelines)) == len(pipelines) > 3
    assert all(
        get_step_names(pipeline) & set(BLOCK_NAMES) == {column_type} for pipeline in pipelines
    )
    assert not any(
        get_step_names(pipeline) & {"log_target", "levels", "screen"} for pipeline in pipelines
    )


def test_wide_dataset_gets_feature_selection():
    pipelines = get_proposals(create_search(create_profile(numbers=20_000)))
    assert all(get_step_names(pipeline) & {"screen", "linear"} for pipeline in pipelines)


def test_grammar_derives_every_selected_fidelity():
    profile = create_profile(rows=20_000, numbers=30)
    for cpu_seconds in (1, 30, 1000):
        plan = ResourcePlan(profile, 16_000, 5, cpu_seconds, 1e12, lambda _: True)
        search = Scheduler(
            plan, lambda budget: create_search(profile, budget.select_fidelity)
        ).search
        boosters = [
            pipeline for pipeline in get_proposals(search) if pipeline.learner.name == "lightgbm"
        ]
        assert boosters
        assert all(map(has_fidelity, boosters))


def test_completed_pipelines_are_not_proposed_again():
    profile = create_profile(numbers=3)
    first, second, *_ = get_proposals(create_search(profile))
    search = create_search(profile)
    search.tell(Result(first, "ok", loss=1.0))
    search.tell(Result(second, "timeout"))
    assert search.ask().pipeline == second


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("numbers mlp(frequency_scale=1.0)", False),
        ("numbers mlp(frequency_count=4, frequency_scale=1.0)", True),
        ("categories crosses counts linear", False),
        ("[numbers levels, categories] crosses counts linear", True),
    ],
)
def test_pipeline_is_applicable_only_if_every_step_is(line, expected):
    profile = Profile("binary", {"numbers": 3, "categories": 1, "repeating": 1})
    assert is_applicable(parse_pipeline(line), profile) is expected
