from math import inf

import pytest
from sklearn.datasets import make_friedman1

from pipeseer import AutoRegressor, Grammar
from pipeseer.prediction.surrogate import SurrogateModel
from pipeseer.provenance.records import Profile, Result
from pipeseer.search.plan import ResourcePlan
from pipeseer.search.portfolio import PortfolioSearch, iterate_specialists
from pipeseer.search.scheduler import Scheduler
from pipeseer.search.specialists import SpecialistSearch, exclude_specialists

SPECIAL_NAMES = {"char_ngrams", "gaussian_process", "hashed_crosses", "formulas", "group_by"}
STATISTICS = {"rows": 3000, "classes": 0, "numbers": 8, "categories": 3, "dates": 0, "texts": 1}
STATISTICS |= {"levels": 20, "repeating": 1, "text_length": 20, "skew": 0}


def get_special_names(pipelines):
    return {step.name for pipeline in pipelines for step in pipeline.steps()} & SPECIAL_NAMES


def list_proposals(cpu_seconds=600, earlier=(), **statistics):
    profile = Profile("regression", STATISTICS | statistics)
    grammar = Grammar.default().for_table(profile.task, profile.block_names)

    def create_search(budget):
        portfolio = PortfolioSearch(grammar, profile, budget.select_fidelity)
        return SpecialistSearch(portfolio, grammar, budget)

    search = Scheduler(ResourcePlan(profile, 2400, 5, cpu_seconds, inf, bool), create_search).search
    for pipeline in earlier:
        search.tell(Result(pipeline, "ok", loss=1.0))
    return [proposal.pipeline for proposal in iter(search.ask, None)]


@pytest.mark.parametrize(
    ("statistics", "excluded"),
    [
        ({}, set()),
        ({"texts": 0, "text_length": 0}, {"char_ngrams"}),
        ({"text_length": 900}, {"char_ngrams"}),
        ({"numbers": 0, "repeating": 0}, {"gaussian_process", "formulas", "group_by"}),
        ({"categories": 0, "repeating": 0}, {"hashed_crosses", "group_by"}),
    ],
)
def test_applicable_specialists_are_proposed_once(statistics, excluded):
    proposals = list_proposals(**statistics)
    assert get_special_names(proposals) == SPECIAL_NAMES - excluded
    assert not get_special_names(proposals[0:3:2])
    assert len(set(proposals)) == len(proposals)


def test_text_specialist_is_second_and_others_are_fourth():
    assert list_proposals()[1].learner.name == "linear"
    assert {"char_ngrams", "embed"} & {step.name for step in list_proposals()[1].steps()}
    proposals = list_proposals(texts=0)
    assert not get_special_names(proposals[:3])
    assert get_special_names(proposals[3:4]) == {"gaussian_process"}


def test_specialists_without_their_column_type_are_dropped():
    profile = Profile("regression", STATISTICS | {"numbers": 0, "texts": 0})
    assert all(get_special_names([pipeline]) for pipeline in iterate_specialists(profile))


def test_unaffordable_and_finished_specialists_are_skipped():
    assert not get_special_names(list_proposals(cpu_seconds=0.2))
    assert not get_special_names(list_proposals(earlier=list_proposals()))


def test_generated_candidates_have_only_requested_specialist_primitives():
    vocabulary, default = SurrogateModel.load().vocabulary, Grammar.default()

    def get_remaining(grammar, required=()):
        return SPECIAL_NAMES & set(exclude_specialists(grammar, vocabulary, required).primitives)

    assert get_remaining(default) == set()
    assert get_remaining(default, ["group_by"]) == {"group_by"}
    assert get_remaining(
        Grammar.from_text("include default\n<pipeline> ::= formulas lightgbm")
    ) == {"formulas"}
    assert "gaussian_process" in get_remaining(default.including(["gaussian_process"]))


def test_default_search_selects_gaussian_process_on_smooth_target():
    X, y = make_friedman1(150, noise=0.01, random_state=0)
    model = AutoRegressor(None, max_evaluations=4, cv=2, random_state=0).fit(X, y)
    assert "gaussian_process" in model.leaderboard_.pipeline.iloc[0]
