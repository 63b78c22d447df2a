from dataclasses import replace
from math import inf

import pytest

from pipeseer.provenance.records import Profile, Result
from pipeseer.search.plan import TYPICAL_PIPELINE, ResourcePlan, choose_fold_counts
from pipeseer.search.protocol import Proposal
from pipeseer.search.scheduler import Scheduler
from pipeseer.space.grammar.grammar import Grammar
from pipeseer.space.syntax import parse_pipeline

BOOSTERS = [parse_pipeline(f"numbers lightgbm(leaves={leaves})") for leaves in range(4, 34)]


def create_profile(rows, **statistics):
    counts = {"rows": rows, "numbers": 50, "classes": 2, "rarest_class": rows // 2}
    absent = ("categories", "dates", "texts", "levels", "repeating", "most_levels", "text_length")
    return Profile("binary", dict.fromkeys(absent, 0) | counts | statistics)


def create_plan(rows, cpu_seconds, memory_bytes=1e12):
    return ResourcePlan(create_profile(rows), rows, 1, cpu_seconds, memory_bytes, lambda _: True)


def create_large_plan():
    """A budget for a few pipelines on all rows, which is too small to compare many."""
    seconds = create_plan(5_000_000, 1).estimate_fold_cost(BOOSTERS[20]).seconds
    return create_plan(5_000_000, cpu_seconds=8 * seconds)


class FixedSearch:
    def __init__(self, pipelines, budget):
        self.pipelines, self.budget = list(pipelines), budget

    def ask(self):
        return Proposal(self.pipelines.pop(0)) if self.pipelines else None

    def tell(self, result):
        pass


def create_scheduler(plan, pipelines=BOOSTERS):
    return Scheduler(plan, lambda budget: FixedSearch(pipelines, budget))


def get_leaf_count(job):
    return dict(job.pipeline.learner.params)["leaves"]


def simulate_jobs(scheduler, slot_count=2):
    """Return the started jobs, given exact cost estimates and a loss that falls with leaf count."""
    now, deadline, running, jobs = 0.0, scheduler.plan.cpu_seconds / slot_count, [], []
    while now < deadline:
        while len(running) < slot_count and (
            item := scheduler.create_job(deadline - now, slot_count)
        ):
            _, job, skip_reason = item
            if skip_reason:
                scheduler.tell(Result(job.pipeline, "skipped", skip_reason, rows=job.rows))
            else:
                cost = scheduler.plan.estimate_fold_cost(job.pipeline, job.rows).seconds
                running.append((now + min(cost, job.timeout), len(jobs)))
                jobs.append(job)
        if not running:
            break
        now, index = running.pop(running.index(min(running)))
        job = jobs[index]
        loss = 1 / get_leaf_count(job) + (job.rows or inf) ** -0.1
        scheduler.tell(Result(job.pipeline, "ok", loss=loss, stages=50, rows=job.rows))
    return jobs


def test_successive_halving_grows_subsamples_and_promotes_the_best_to_all_rows():
    jobs = simulate_jobs(create_scheduler(create_large_plan()))
    sizes = [job.rows for job in jobs]
    subsample_sizes = sizes[: sizes.index(None)]
    assert subsample_sizes == sorted(subsample_sizes)
    assert len(set(subsample_sizes)) >= 2
    first_rung = sorted((get_leaf_count(job) for job in jobs if job.rows == sizes[0]), reverse=True)
    assert [get_leaf_count(job) for job in jobs if job.rows is None][:2] == first_rung[:2]


def test_exhausted_search_still_promotes_its_best_pipeline():
    jobs = simulate_jobs(create_scheduler(create_large_plan(), BOOSTERS[:1]))
    assert jobs[0].rows < 5_000_000
    assert jobs[-1].rows is None


def test_small_max_evaluations_disables_successive_halving():
    scheduler = create_scheduler(replace(create_large_plan(), max_evaluations=3))
    assert scheduler.create_job(inf, 2).job.rows is None


def test_small_dataset_is_not_subsampled():
    jobs = simulate_jobs(create_scheduler(create_plan(1000, cpu_seconds=240)))
    assert [(job.pipeline, job.rows) for job in jobs] == [(p, None) for p in BOOSTERS]


def test_job_above_the_memory_limit_is_skipped():
    scheduler = create_scheduler(create_plan(100_000, cpu_seconds=1000, memory_bytes=2e6))
    assert scheduler.create_job(500, 2).skip_reason.endswith("MB of memory, and 2 MB are available")


def test_job_waits_for_reserved_memory():
    plan = create_plan(100_000, cpu_seconds=1000)
    memory_bytes = 1.5 * plan.estimate_fold_cost(BOOSTERS[0]).bytes
    scheduler = create_scheduler(replace(plan, memory_bytes=memory_bytes))
    first = scheduler.create_job(500, 2).job
    assert scheduler.create_job(500, 2) is None
    scheduler.tell(Result(first.pipeline, "ok", loss=1.0))
    _, second, skip_reason = scheduler.create_job(400, 2)
    assert (second.pipeline, second.incumbent.loss, skip_reason) == (BOOSTERS[1], 1.0, "")


def test_only_the_first_job_ignores_the_deadline():
    scheduler = create_scheduler(create_plan(20_000, cpu_seconds=4))
    first, second = scheduler.create_job(1e-4, 2), scheduler.create_job(1e-4, 2)
    assert (first.job.ignore_deadline, first.skip_reason) == (True, "")
    assert not second.job.ignore_deadline
    assert "s were left" in second.skip_reason


@pytest.mark.parametrize("text", ["numbers lightgbm", "numbers impute kernel_ridge"])
def test_more_time_selects_a_higher_fidelity(text):
    budget = create_scheduler(create_plan(20_000, cpu_seconds=10)).budget
    pipelines = (budget.select_fidelity(parse_pipeline(text), seconds) for seconds in (0.01, 1000))
    low, high = (budget.estimate_seconds(pipeline, None) for pipeline in pipelines)
    assert high > 2 * low


@pytest.mark.parametrize(("remaining_seconds", "expected_ratio"), [(100, 4**0.6), (inf, 1)])
def test_measured_times_correct_estimates_only_with_a_time_budget(
    remaining_seconds, expected_ratio
):
    scheduler = create_scheduler(create_plan(1000, cpu_seconds=200))
    estimate_seconds, other_learner = scheduler.budget.estimate_seconds, parse_pipeline("linear")
    seconds, other_seconds = (estimate_seconds(p, None) for p in (BOOSTERS[0], other_learner))
    scheduler.create_job(remaining_seconds, 2)
    scheduler.tell(Result(BOOSTERS[0], "ok", loss=1.0, seconds=4 * seconds))
    assert estimate_seconds(BOOSTERS[0], None) == pytest.approx(expected_ratio * seconds)
    assert estimate_seconds(other_learner, None) == other_seconds


def test_search_receives_a_current_read_only_budget():
    scheduler = create_scheduler(create_plan(1000, cpu_seconds=200))
    budget = scheduler.search.budget
    scheduler.create_job(70, 2)
    scheduler.tell(result := Result(BOOSTERS[0], "ok", loss=1.0))
    assert (budget.remaining_seconds, budget.incumbent) == (70, result)
    with pytest.raises(AttributeError):
        budget.remaining_seconds = 1000


def test_fold_counts_depend_on_dataset_and_budget():
    fold_count, validation_folds = choose_fold_counts(create_profile(200), 2)
    assert fold_count == validation_folds >= 5
    fold_count, validation_folds = choose_fold_counts(create_profile(200_000), 2)
    assert validation_folds < fold_count / 4
    fold_count, validation_folds = choose_fold_counts(create_profile(200_000, rarest_class=20), 2)
    assert fold_count == validation_folds


def test_typical_pipeline_has_valid_hyperparameter_names():
    # A cost formula ignores unknown names, whereas a grammar rejects them.
    assert Grammar.from_text(f"<pipeline> ::= {TYPICAL_PIPELINE}").derive(TYPICAL_PIPELINE)


def test_expensive_initial_pipeline_reduces_validation_folds():
    pipeline = parse_pipeline("numbers standardize impute linear")
    assert choose_fold_counts(create_profile(200), 4, pipeline) == choose_fold_counts(
        create_profile(200), 4
    )
    wide_profile = create_profile(200, numbers=100_000)
    assert choose_fold_counts(wide_profile, 4, pipeline) == (5, 1)
    assert choose_fold_counts(wide_profile, 60, pipeline) == (5, 5)
