from dataclasses import replace
from math import inf
from types import SimpleNamespace

import numpy as np
import pytest
from sklearn.datasets import make_friedman1

from pipeseer import AutoRegressor, Grammar, Store
from pipeseer.provenance.records import Profile, Result, StopReason
from pipeseer.provenance.sketch import SKETCH_SIZE
from pipeseer.provenance.store import StoreError
from pipeseer.search.fidelity import remove_fidelity
from pipeseer.search.plan import ResourcePlan
from pipeseer.search.protocol import Proposal
from pipeseer.search.scheduler import Scheduler
from pipeseer.search.slicing.policy import SLICE_POLICY_ATTACHMENT_NAME, load_slice_policy
from pipeseer.search.slicing.search import SliceSearch
from pipeseer.space.syntax import parse_pipeline
from pipeseer.training.pool import read_pool
from pipeseer.training.replay import FixedOrder

STATISTICS = {"rows": 8000, "classes": 0, "numbers": 12, "categories": 0, "dates": 0, "texts": 0}
STATISTICS |= {"levels": 0, "repeating": 0, "text_length": 0, "skew": 0, "constant_loss": 1}
PROFILE = Profile("regression", STATISTICS | {"validation_rows": 2000})
DELEGATED = parse_pipeline("numbers lightgbm(leaves=256)")
SURROGATE = SimpleNamespace(
    observe=lambda *arguments: None, predict=lambda pipelines: SimpleNamespace(score=[0.5])
)


def simulate_fit(final_errors, seconds=3.0, excluded=(), preferred=(), memory=inf, run_seconds=2):
    """Return the jobs of one core, on which a learner's error decays to its `final_errors`."""
    plan = ResourcePlan(PROFILE, 7000, 2, seconds, memory, bool)
    grammar = Grammar.default().excluding(excluded).for_table("regression", ["numbers"])
    scheduler = Scheduler(
        plan,
        lambda budget: SliceSearch(
            load_slice_policy(),
            grammar,
            budget,
            1,
            SURROGATE,
            lambda: FixedOrder([DELEGATED]),
            preferred,
        ),
    )
    rng, jobs, used = np.random.default_rng(0), [], {}
    noise = rng.normal(size=SKETCH_SIZE)
    directions = {name: noise + rng.normal(0, 0.4, SKETCH_SIZE) for name in final_errors}
    while seconds > 0.05 and (scheduled := scheduler.create_job(seconds, 1)):
        pipeline, name = scheduled.job.pipeline, scheduled.job.pipeline.learner.name
        if scheduled.skip_reason:
            scheduler.tell(Result(pipeline, "skipped"))
            continue
        jobs.append(scheduled.job)
        total = 0.05 if name == "linear" else run_seconds
        spent = min(scheduled.job.pause_seconds, total)
        seconds, used[pipeline] = seconds - spent + used.get(pipeline, 0), spent
        error = final_errors[name] * (1 + 0.5 * np.exp(-4 * spent / total))
        sketch = directions[name] * error**0.5 / np.linalg.norm(directions[name])
        reason = StopReason.PAUSED if spent < total else ""
        scheduler.tell(Result(pipeline, "ok", reason, loss=error, seconds=spent, sketch=sketch))
    return jobs, used


def create_errors(**errors):
    names = ("linear", "lightgbm", "mlp", "forest", "kernel_ridge", "gaussian_process")
    return dict.fromkeys(names, 0.4) | errors


def test_bundled_policy_was_trained_on_the_bundled_pool():
    assert load_slice_policy().pool == read_pool("slices")


@pytest.mark.parametrize(("strong", "weak"), [("mlp", "lightgbm"), ("lightgbm", "mlp")])
def test_time_goes_to_the_learner_that_performs_best(strong, weak):
    jobs, used = simulate_fit(create_errors(**{strong: 0.1}))
    assert jobs[0].pipeline.learner.name == "linear"
    totals = {
        name: sum(seconds for pipeline, seconds in used.items() if pipeline.learner.name == name)
        for name in (strong, weak)
    }
    assert totals[strong] > 2 * totals[weak]


def test_slices_of_a_pipeline_grow_and_a_finished_one_is_not_resumed():
    jobs, used = simulate_fit(create_errors(mlp=0.1), seconds=8)
    assert len(jobs) > len(used)
    for pipeline in used:
        pauses = np.array([job.pause_seconds for job in jobs if job.pipeline == pipeline])
        assert (pauses[1:] >= 1.59 * pauses[:-1]).all()
        assert (pauses[:-1] < 2).all()


def test_pipelines_outside_the_grammar_never_run():
    _, used = simulate_fit(create_errors(mlp=0.1), excluded=["mlp", "pairs"])
    assert len(used) > 2
    assert not {"mlp", "pairs"} & {step.name for pipeline in used for step in pipeline.steps()}


def test_delegate_gets_the_time_that_the_pool_does_not_need():
    jobs, _ = simulate_fit(create_errors(), seconds=60, run_seconds=0.05)
    [delegated] = [job for job in jobs if job.pause_seconds == inf]
    assert delegated.pipeline == DELEGATED


def test_preferred_pipeline_runs_right_after_the_first():
    forest = parse_pipeline("numbers impute forest")
    assert simulate_fit(create_errors())[0][1].pipeline != forest
    jobs, _ = simulate_fit(create_errors(), preferred=[forest])
    assert remove_fidelity(jobs[1].pipeline) == forest


def test_paused_pipelines_stay_within_half_of_the_memory():
    plan = ResourcePlan(PROFILE, 7000, 2, 3, inf, bool)

    def measure_paused_bytes(memory):
        _, used = simulate_fit(create_errors(), memory=memory, run_seconds=50)
        paused = [p for p in used if p.learner.name != "linear" and p != DELEGATED]
        return sum(2 * plan.estimate_fold_cost(pipeline).bytes for pipeline in paused)

    unlimited = measure_paused_bytes(inf)
    assert 0 < measure_paused_bytes(unlimited) <= unlimited / 2


def test_fit_keeps_one_entry_and_one_stored_run_per_pipeline(tmp_path):
    X, y = make_friedman1(2000, noise=0.3, random_state=0)
    model = AutoRegressor(2, random_state=0, store=tmp_path / "runs.db").fit(X, y)
    results = [e.result for e in model.record_.entries if e.result.status != "skipped"]
    assert len({result.pipeline for result in results}) == len(results) > 1
    assert all(result.sketch is None for result in results)
    with Store(tmp_path / "runs.db") as store:
        [table_id] = store.profiles()
        stored = store.results(table_id)
    assert {r.pipeline: r.loss for r in stored} == {r.pipeline: r.loss for r in results}
    assert len(stored) == len(results)
    pool = {remove_fidelity(p).prune_column_types(["numbers"]) for p in read_pool("slices")}
    entries = [e for e in model.record_.entries[:2] if remove_fidelity(e.result.pipeline) in pool]
    assert [entry.predicted_score > 0 for entry in entries] == [True, True]


def test_warm_start_keeps_members_that_ended_paused():
    X, y = make_friedman1(300, noise=0.3, random_state=0)
    model = AutoRegressor(None, max_evaluations=3, cv=2, random_state=0).fit(X, y)
    entries = model.record_.entries
    entries[:] = [replace(e, result=replace(e.result, reason=StopReason.PAUSED)) for e in entries]
    model.set_params(warm_start=True).fit(X, y)
    results = [entry.result for entry in model.record_.entries]
    assert len({remove_fidelity(result.pipeline) for result in results}) == 6
    assert [result.loss for result in results[:3]] == [entry.result.loss for entry in entries]


def test_paused_pipelines_reduce_the_memory_for_other_jobs():
    first, second = (parse_pipeline(f"numbers mlp(depth={depth})") for depth in (1, 3))
    plan = ResourcePlan(PROFILE, 7000, 1, 60, inf, bool)
    plan = replace(plan, memory_bytes=1.5 * plan.estimate_fold_cost(second).bytes)
    proposals = iter([Proposal(first, pause_seconds=1), Proposal(second)])
    search = SimpleNamespace(ask=lambda: next(proposals), tell=lambda result: None)
    scheduler = Scheduler(plan, lambda budget: search)
    assert not scheduler.create_job(60, 1).skip_reason
    scheduler.tell(Result(first, "ok", StopReason.PAUSED, loss=1.0, seconds=1.0))
    assert "MB of memory" in scheduler.create_job(59, 1).skip_reason


def test_damaged_policy_in_a_store_names_the_cause(tmp_path):
    policy = load_slice_policy()
    weights = policy.weights | {"hidden": policy.weights["hidden"][:3]}
    with Store(tmp_path / "runs.db") as store:
        for content in (b"not an archive", replace(policy, weights=weights).to_bytes()):
            store.attach(SLICE_POLICY_ATTACHMENT_NAME, content)
            with pytest.raises(StoreError, match="pretrain --slices"):
                load_slice_policy(store)
