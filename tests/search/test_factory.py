import subprocess
import sys
from itertools import islice

import numpy as np
import pandas as pd
import psutil
import pytest
from sklearn.naive_bayes import BernoulliNB

from pipeseer import AutoClassifier, AutoRegressor, Grammar, Store, load
from pipeseer.prediction import pytorch
from pipeseer.provenance.records import Profile, Result
from pipeseer.provenance.store import StoreError
from pipeseer.search.game import GrammarGame
from pipeseer.search.network import PolicyNetwork
from pipeseer.search.policy import (
    ATTACHMENT,
    CONTEXT_SIZE,
    load_bundled_network,
    load_pretrained_policy,
)
from pipeseer.search.tree import TreeSearch

RNG = np.random.default_rng(0)
X = pd.DataFrame(RNG.normal(size=(80, 3)), columns=list("abc"))
TARGET = X["a"] + RNG.normal(size=80) / 2
LABEL = TARGET > 0
PROFILE = Profile("binary", {"rows": 3000, "numbers": 12, "classes": 2})
FAST_PARAMS = {"cv": 2, "random_state": 0, "include": ["linear", "lightgbm", "kernel_ridge"]}


@pytest.fixture(scope="module")
def model():
    return AutoClassifier(None, max_evaluations=6, search="alphad3m", **FAST_PARAMS).fit(X, LABEL)


def test_derivations_survive_save_and_load(model, tmp_path):
    model.save(tmp_path / "model.seer")
    loaded = load(tmp_path / "model.seer")
    for row, pipeline in model.leaderboard_["pipeline"].items():
        derivation = model.derivation(row)
        assert list(derivation) == ["production", "prior", "visits", "value"]
        assert derivation.notna().all(axis=None)
        assert derivation["production"].str.contains(pipeline.split("(")[0].split()[-1]).any()
        assert derivation["prior"].between(0, 1, inclusive="right").all()
        pd.testing.assert_frame_equal(loaded.derivation(row), derivation)


def test_report_shows_priors(model, tmp_path):
    model.report(tmp_path / "report.html")
    assert "<i>prior " in (tmp_path / "report.html").read_text(encoding="utf-8")


def test_derivation_rejects_an_invalid_row(model):
    with pytest.raises(IndexError, match="rows 0 to 5, and no row 6"):
        model.derivation(6)
    with pytest.raises(TypeError, match="number of a row"):
        model.derivation("linear")


@pytest.mark.parametrize(("search", "count"), [("alphad3m", 6), ("self-play", 18)])
def test_seeded_fit_is_independent_of_n_jobs(search, count):
    first, second = (
        AutoRegressor(None, max_evaluations=count, search=search, n_jobs=n, **FAST_PARAMS).fit(
            X, TARGET
        )
        for n in (1, 2)
    )
    assert list(first.leaderboard_["pipeline"]) == list(second.leaderboard_["pipeline"])
    np.testing.assert_array_equal(first.predict(X), second.predict(X))
    # An untrained network has the value 0.5 in every state.
    assert any(first.derivation(row)["value"].iloc[-1] != 0.5 for row in range(count))


@pytest.mark.parametrize("search", ["alphad3m", "self-play", "edits"])
def test_text_and_date_dataset_fits_without_leaking_processes(search):
    texts = [f"the parcel {i} came {'early' if ok else 'broken'} today" for i, ok in LABEL.items()]
    table = pd.DataFrame({"note": texts, "day": pd.date_range("2020-01-01", periods=80)})
    before = set(psutil.Process().children())
    fitted = AutoClassifier(None, max_evaluations=3, search=search, **FAST_PARAMS).fit(table, LABEL)
    assert (fitted.predict(table) == LABEL).mean() > 0.9
    assert set(psutil.Process().children()) <= before


def test_self_play_without_torch_names_the_extra(monkeypatch):
    monkeypatch.setattr(pytorch, "find_spec", lambda name: None)
    with pytest.raises(ImportError, match=r"pip install 'pipeseer\[learn\]'"):
        AutoClassifier(1, search="self-play").fit(X, LABEL)


def test_search_does_not_import_torch():
    program = (
        "import sys, pipeseer.search.self_play, pipeseer.search.trainer\n"
        "from pipeseer import AutoRegressor\n"
        "model = AutoRegressor(None, max_evaluations=2, search='alphad3m', include='linear')\n"
        "model.fit([[i % 7] for i in range(30)], range(30))\n"
        "sys.exit('torch' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", program]).returncode == 0


def test_bundled_policy_covers_the_default_grammar_and_prefers_builtin_learners():
    game = GrammarGame(Grammar.default().for_table("binary", ["numbers"]))
    actions = game.get_legal_actions(game.get_initial_state())
    assert {action.name for action in actions} <= set(load_bundled_network().tokens)
    priors, _ = load_pretrained_policy(PROFILE)(game.get_initial_state(), actions)
    prior_by_name = dict(zip(map(str, actions), priors, strict=True))
    for body in (
        "<tree_features> <target> <booster>",
        "<dense_features> <target> <smooth_learner>",
    ):
        assert prior_by_name[f"<pipeline> ::= {body}"] > prior_by_name["<pipeline> ::= <S>"]


def test_unknown_primitive_is_explored_while_known_ones_improve():
    grammar = Grammar.default().with_primitive("custom", BernoulliNB())
    game = GrammarGame(grammar.for_table("binary", ["numbers"]))
    search, learners = TreeSearch(game, load_pretrained_policy(PROFILE), 0), []
    for count, proposal in enumerate(islice(iter(search.ask, None), 25), 1):
        learners.append(proposal.pipeline.learner.name)
        search.tell(Result(proposal.pipeline, "ok", loss=1 / count))
    assert "custom" in learners


def test_fit_loads_policy_weights_from_the_store(tmp_path):
    with Store(tmp_path / "runs.db") as store:
        store.attach(ATTACHMENT, PolicyNetwork.create_untrained(CONTEXT_SIZE, 0).to_bytes())
        model = AutoClassifier(None, max_evaluations=1, search="alphad3m", store=store.path)
        assert set(model.fit(X, LABEL).derivation()["value"]) == {0.5}
        store.attach(ATTACHMENT, b"something else")
        with pytest.raises(StoreError, match="Run `pipeseer pretrain` on it again"):
            model.fit(X, LABEL)
