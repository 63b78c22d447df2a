import threading
from dataclasses import replace
from itertools import count

import numpy as np
import pytest
from sklearn.base import BaseEstimator, ClassifierMixin, TransformerMixin, clone
from sklearn.dummy import DummyRegressor
from sklearn.linear_model import Ridge
from sklearn.neighbors import KNeighborsRegressor
from sklearn.preprocessing import StandardScaler

from pipeseer.data.blocks import take_rows
from pipeseer.data.dataset import build_dataset
from pipeseer.evaluation import evaluator
from pipeseer.evaluation.context import Job, create_evaluation_context
from pipeseer.evaluation.evaluator import Evaluator
from pipeseer.evaluation.fold_threads import FoldThreads
from pipeseer.evaluation.splitting import FoldSplitter, SplitPlan
from pipeseer.provenance.records import StopReason
from pipeseer.space.applying import predict_pipeline
from pipeseer.space.syntax import parse_pipeline
from pipeseer.space.users_primitive import create_user_primitive
from pipeseer.tasks.objectives import LOG_LOSS, SQUARED_ERROR

RNG = np.random.default_rng(0)
X = {
    "a": RNG.normal(size=360),
    "b": RNG.normal(size=360),
    "shop": RNG.choice([f"shop {i}" for i in range(90)], 360),
}
Y = X["a"] + X["b"] + RNG.normal(0, 0.3, 360)


def create_context(y=Y, weight=None, **custom):
    classify = y.dtype.kind == "i"
    dataset = build_dataset(X, y, classify=classify, sample_weight=weight)
    primitives = {name: create_user_primitive(name, value) for name, value in custom.items()}
    objective = LOG_LOSS if classify else SQUARED_ERROR
    return create_evaluation_context(dataset, FoldSplitter(3, 3), objective, primitives)


def create_job(text, **options):
    return Job(parse_pipeline(text), **options)


def test_shared_step_is_fitted_once_per_fold_on_training_rows():
    seen = []

    class Recorder(TransformerMixin, BaseEstimator):
        def fit(self, X, y):
            seen.append(y.tolist())
            return self

        def transform(self, X):
            return X

    context = create_context(recorder=Recorder())
    evaluate = Evaluator(context)
    for text in (
        "numbers recorder linear",
        "numbers recorder squash linear",
        "[numbers recorder, categories counts] linear",
    ):
        assert evaluate(create_job(text)).result.status == "ok"
    assert seen == [Y[train].tolist() for train, _ in context.splits.folds]


def test_fold_predictions_are_independent_of_validation_targets():
    context = create_context()
    valid = context.splits.folds[0][1]
    changed = Y.copy()
    changed[valid] = RNG.normal(size=len(valid))
    work = create_job(
        "[numbers screen, categories target_encode] pairs impute log_target linear(steps=1)"
    )
    before, after = (Evaluator(replace(context, y=y))(work).predictions for y in (Y, changed))
    np.testing.assert_array_equal(before[: len(valid)], after[: len(valid)])
    assert (before[len(valid) :] != after[len(valid) :]).all()


@pytest.mark.parametrize(
    "text",
    [
        "[numbers [, splines], categories target_encode] log_target lightgbm",
        "numbers squash mlp(width=8)",
        "numbers kernel_ridge",
        "forest",
        "numbers scaler ridge",
    ],
)
def test_stored_predictions_match_fitted_and_rebuilt_pipelines(text):
    context = create_context(ridge=Ridge(), scaler=StandardScaler().set_output(transform="pandas"))
    evaluation = Evaluator(context)(create_job(text))
    result, (train, valid) = evaluation.result, context.splits.folds[0]
    assert result.loss == pytest.approx(np.mean((evaluation.predictions - context.y_valid) ** 2))
    stored, held_out = evaluation.predictions[: len(valid)], take_rows(context.blocks, valid)
    outputs = predict_pipeline(evaluation.models[0], held_out, 0, {})
    np.testing.assert_allclose(outputs, stored, atol=2e-3)
    unfitted = clone(context.builder.build_pipeline(result.pipeline, result.stages))
    unfitted.fit(take_rows(context.blocks, train), Y[train])
    np.testing.assert_allclose(unfitted.predict(held_out), stored, atol=2e-3)


def test_clear_loser_is_dropped_after_one_fold():
    evaluate = Evaluator(create_context(mean=DummyRegressor(), ridge=Ridge()))
    best = evaluate(create_job("numbers linear")).result
    loser = evaluate(create_job("numbers mean", incumbent=best))
    assert (loser.result.status, len(loser.result.fold_losses)) == ("dropped", 1)
    assert loser.predictions is None
    assert evaluate(create_job("numbers ridge", incumbent=best)).result.status == "ok"


def test_iterative_loser_is_pruned():
    evaluate = Evaluator(create_context())
    best, slow = (
        evaluate(create_job("numbers linear")).result,
        "numbers screen(max_features=1) lightgbm",
    )
    slow += "(learning_rate=0.01, leaves=2)"
    assert (
        evaluate(create_job(slow, incumbent=best)).result.stages
        < evaluate(create_job(slow)).result.stages
    )


def test_iteration_count_is_bounded_on_separable_rows():
    context = create_context((Y > 0) * 1)
    rows = np.argsort(Y)[[0, 1, 2, 3, -4, -3, -2, -1]]
    blocks, split = take_rows(context.blocks, rows), (np.arange(1, 7), np.array([0, 7]))
    tiny = replace(context, blocks=blocks, y=context.y[rows], splits=SplitPlan([split]))
    assert (
        Evaluator(tiny)(
            create_job("numbers lightgbm(lambda_l2=10.0, learning_rate=0.02)")
        ).result.stages
        < 2000
    )


def test_iterative_learner_keeps_best_iteration_at_deadline():
    evaluate, calls = Evaluator(create_context()), count()
    cut = evaluate(create_job("numbers lightgbm(learning_rate=0.01)"), lambda: next(calls) > 20)
    assert (cut.result.status, cut.result.reason, len(cut.predictions)) == (
        "ok",
        StopReason.TRUNCATED,
        360,
    )
    assert evaluate(create_job("numbers linear"), lambda: True).result.status == "timeout"
    assert (
        evaluate(create_job("numbers linear", ignore_deadline=True), lambda: True).result.stages
        == 1
    )


def test_subsample_reduces_training_rows_only():
    evaluation = Evaluator(create_context(near=KNeighborsRegressor()))(
        create_job("numbers near", rows=50)
    )
    assert [model[-1].n_samples_fit_ for model in evaluation.models] == [50] * 3
    assert len(evaluation.predictions) == 360


def test_weights_reach_the_learner_and_the_loss():
    weight = np.exp(X["a"])
    context = create_context(weight=weight, mean=DummyRegressor())
    evaluation, train = Evaluator(context)(create_job("numbers mean")), context.splits.folds[0][0]
    assert evaluation.predictions[0] == pytest.approx(np.average(Y[train], weights=weight[train]))
    errors = (evaluation.predictions - context.y_valid) ** 2
    assert evaluation.result.loss == pytest.approx(
        np.average(errors, weights=weight[context.splits.validation_indices])
    )


class Margin(ClassifierMixin, BaseEstimator):
    """Has no probabilities, and takes no weights."""

    def fit(self, X, y):
        self.classes_ = np.unique(y)
        return self

    def decision_function(self, X):
        return X.sum(axis=1)

    def predict(self, X):
        return self.classes_[(self.decision_function(X) > 0).astype(int)]


def test_classifier_without_probabilities_is_calibrated():
    result = Evaluator(create_context((Y > 0).astype(int), custom=Margin()))(
        create_job("numbers custom")
    ).result
    assert result.loss < 0.25


@pytest.mark.parametrize(("custom", "y"), [(KNeighborsRegressor(), Y), (Margin(), (Y > 0) * 1)])
def test_learner_without_weight_support_is_skipped(custom, y):
    result = Evaluator(create_context(y, np.exp(X["a"]), custom=custom))(
        create_job("numbers custom")
    ).result
    assert (result.status, result.reason) == ("skipped", "custom takes no sample weights")


def test_non_finite_predictions_are_a_failure():
    class NaNRegressor(DummyRegressor):
        def predict(self, X):
            return np.full(len(X), np.nan)

    result = Evaluator(create_context(nan_regressor=NaNRegressor()))(
        create_job("numbers nan_regressor")
    ).result
    assert (result.status, result.reason) == ("failed", "its predictions are not finite")


def test_class_absent_from_fold_gets_zero_probability():
    y = 2 * (Y > 0)
    y[0] = 1
    context = replace(create_context(y), splits=SplitPlan([(np.arange(100, 360), np.arange(100))]))
    probabilities = Evaluator(context)(create_job("numbers linear")).predictions
    assert not probabilities[:, 1].any()
    assert (probabilities.argmax(axis=1) == y[:100]).mean() > 0.85


def test_parallel_folds_give_the_same_predictions(monkeypatch):
    monkeypatch.setattr(evaluator, "MIN_PARALLEL_STAGE_SECONDS", 0)
    context, job = create_context(), create_job("numbers lightgbm")
    serial, parallel = (Evaluator(context, slot_count=count)(job) for count in (1, 3))
    np.testing.assert_array_equal(serial.predictions, parallel.predictions)
    assert parallel.result.seconds >= sum(parallel.result.fold_seconds)


def test_tasks_borrow_only_idle_slots():
    threads, barrier, identifiers = FoldThreads(3), threading.Barrier(2, timeout=30), set()

    def record_thread():
        identifiers.add(threading.get_ident())
        barrier.wait()

    with threads.hold_slot(), threads.hold_slot():
        threads.run_tasks([record_thread] * 6)
        assert len(identifiers) == 2
        with pytest.raises(ZeroDivisionError):
            threads.run_tasks([lambda: 1 / 0] * 2)


def test_deadline_interrupts_a_long_stage():
    context, calls = create_context(), count()
    job = create_job("numbers gaussian_process")
    # A fold checks the deadline three times before its only stage.
    result = Evaluator(context)(job, lambda: next(calls) > 15).result
    assert (result.status, result.fold_seconds[1:]) == ("timeout", (0, 0))


@pytest.mark.parametrize(
    "learner", ["linear", "lightgbm", "mlp(steps=24)", "forest", "kernel_ridge"]
)
def test_paused_and_resumed_pipeline_equals_an_uninterrupted_one(learner):
    context, job = create_context(), create_job(f"numbers standardize impute {learner}")
    expected, evaluate = Evaluator(context)(job), Evaluator(context)
    slices = [evaluate(replace(job, pause_seconds=0))]
    while slices[-1].result.stop_reason is StopReason.PAUSED:
        last = slices[-1]
        assert not last.result.is_final
        assert np.allclose(context.predict_out_of_fold(last.models), last.predictions, atol=1e-3)
        slices.append(evaluate(replace(job, pause_seconds=0)))
    assert len(slices) > 1
    assert slices[-1].result.stages == expected.result.stages
    assert np.array_equal(slices[-1].predictions, expected.predictions)
    seconds = [evaluation.result.seconds for evaluation in slices]
    assert seconds == sorted(seconds)


def test_paused_models_predict_after_the_evaluator_is_closed():
    evaluate = Evaluator(context := create_context())
    job = create_job("numbers lightgbm(learning_rate=0.02)", pause_seconds=0)
    first = evaluate(job)
    evaluate.close()
    assert np.allclose(context.predict_out_of_fold(first.models), first.predictions, atol=1e-5)
    assert evaluate(job).result.stages == first.result.stages  # It starts again.


def test_resumed_pipeline_keeps_its_best_iteration_at_the_deadline():
    evaluate = Evaluator(create_context())
    job = create_job("numbers lightgbm(learning_rate=0.02)", pause_seconds=0)
    first, second = evaluate(job), evaluate(job, lambda: True)
    assert second.result.stop_reason is StopReason.TRUNCATED
    assert np.array_equal(first.predictions, second.predictions)
