from itertools import islice

import pytest

from pipeseer.search.edits import MAX_EDITS, MAX_STEPS, EditGame
from pipeseer.search.replay_game import find_trajectory
from pipeseer.search.tree import TreeSearch
from pipeseer.space.registry import BUILTIN_PRIMITIVES
from pipeseer.space.syntax import parse_pipeline


def create_game(*names):
    return EditGame({name: BUILTIN_PRIMITIVES[name] for name in names})


GAME = create_game("sk_imputer", "sk_pca", "sk_ridge", "sk_svm", "numbers", "log_target")


def apply_named_actions(*names):
    state = GAME.get_initial_state()
    for name in names:
        state = GAME.apply_action(
            state, {str(edit): edit for edit in GAME.get_legal_actions(state)}[name]
        )
    return state


def test_actions_insert_delete_or_replace_a_step():
    state = apply_named_actions(
        "insert sk_svm as step 1", "go on", "insert sk_pca as step 1", "go on"
    )
    assert {
        str(e): " ".join(GAME.apply_action(state, e).steps) for e in GAME.get_legal_actions(state)
    } == {
        "insert sk_imputer as step 1": "sk_imputer sk_pca sk_svm",
        "insert sk_pca as step 1": "sk_pca sk_pca sk_svm",
        "insert sk_imputer as step 2": "sk_pca sk_imputer sk_svm",
        "insert sk_pca as step 2": "sk_pca sk_pca sk_svm",
        "delete step 1": "sk_svm",
        "replace step 1 by sk_imputer": "sk_imputer sk_svm",
        "replace step 2 by sk_ridge": "sk_pca sk_ridge",
    }


def test_episode_ends_at_the_edit_limit():
    state, lengths = GAME.get_initial_state(), []
    while edits := GAME.get_legal_actions(state):
        state = GAME.apply_action(state, edits[len(edits) == 2 and len(state.history) > 0])
        lengths.append(len(state.steps))
    assert (len(state.history), max(lengths)) == (2 * MAX_EDITS, MAX_STEPS)


def test_proposals_are_distinct_and_reproducible_from_their_actions():
    pipelines = [p.pipeline for p in islice(iter(TreeSearch(GAME, seed=0).ask, None), 40)]
    assert len(set(pipelines)) == 40
    for pipeline in pipelines:
        assert (
            GAME.build_pipeline(
                apply_named_actions(*map(str, find_trajectory(GAME, pipeline).actions))
            )
            == pipeline
        )


@pytest.mark.parametrize(
    "text",
    [
        "sk_svm(C=2)",
        "sk_mlp",
        "numbers sk_svm",
        "[sk_pca, sk_pca] sk_svm",
        "sk_pca " * 6 + "sk_svm",
    ],
)
def test_find_actions_rejects_unreachable_pipelines(text):
    assert GAME.find_actions(parse_pipeline(text)) is None


@pytest.mark.parametrize("names", [["sk_svm"], ["sk_ridge", "sk_svm"]])
def test_search_without_transformers_is_exhausted_after_each_learner(names):
    proposals = iter(TreeSearch(create_game(*names), seed=0).ask, None)
    assert sorted(str(proposal.pipeline) for proposal in proposals) == names
