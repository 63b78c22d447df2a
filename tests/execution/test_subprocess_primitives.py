"""Fit every primitive that runs in a worker process."""

import pickle

import numpy as np
import pandas as pd
import pytest

from pipeseer import AutoClassifier, AutoRegressor, Grammar
from pipeseer.engine.candidate_pool import CandidatePool
from pipeseer.space.grammar.validation import is_installed
from pipeseer.space.registry import BUILTIN_PRIMITIVES


@pytest.mark.parametrize("task", ["multiclass", "regression"])
def test_every_subprocess_primitive_fits_pickles_and_predicts(task, monkeypatch):
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.integers(-3, 4, (150, 3)), columns=list("abc"))
    X["category"] = rng.choice(["x", "y", "z"], 150)
    y = X["a"] + X["b"] / 4 + rng.normal(0, 0.1, 150)
    y = np.digitize(y, [-1.2, 1.2]) if task == "multiclass" else y
    primitives = [
        p
        for p in BUILTIN_PRIMITIVES.values()
        if not p.in_thread and task in p.tasks and is_installed(p) and not p.is_opt_in
    ]
    lines = [p.name if p.role == "learner" else f"{p.name} sk_ridge" for p in primitives]
    grammar = Grammar.from_text("<pipeline> ::= " + " | ".join(lines))

    evaluations = []
    add_result = CandidatePool.add

    def record_evaluation(pool, entry, evaluation):
        evaluations.append((evaluation, pool.scoring.evaluation))
        return add_result(pool, entry, evaluation)

    monkeypatch.setattr(CandidatePool, "add", record_evaluation)
    estimator = AutoClassifier if task == "multiclass" else AutoRegressor
    model = estimator(None, max_evaluations=99, cv=2, grammar=grammar, n_jobs=1, random_state=0)
    leaderboard = model.fit(X, y).leaderboard_

    assert (
        leaderboard.loc[leaderboard["status"] != "ok", ["pipeline", "reason"]].to_numpy().tolist()
        == []
    )
    assert sorted(leaderboard["pipeline"]) == sorted(lines)
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(model)).predict(X), model.predict(X))
    assert len(evaluations) == len(lines)
    for evaluation, context in evaluations:
        predictions = context.predict_out_of_fold(pickle.loads(pickle.dumps(evaluation.models)))
        name = str(evaluation.result.pipeline)
        np.testing.assert_allclose(predictions, evaluation.predictions, atol=1e-4, err_msg=name)
