"""Renamed hyperparameters stay compatible with stored runs and pretrained weights."""

import pytest

from pipeseer import Grammar
from pipeseer.prediction.encoding import Vocabulary
from pipeseer.space.registry import BUILTIN_PRIMITIVES
from pipeseer.space.renamed_hyperparameters import RENAMED_HYPERPARAMETERS, rename_hyperparameters
from pipeseer.space.syntax import parse_pipeline


@pytest.mark.parametrize("name", RENAMED_HYPERPARAMETERS)
def test_table_maps_removed_names_to_constructor_parameters(name):
    parameters = set(BUILTIN_PRIMITIVES[name].create_estimator("squared_error").get_params())
    assert parameters >= set(RENAMED_HYPERPARAMETERS[name].values())
    assert parameters.isdisjoint(RENAMED_HYPERPARAMETERS[name])


def test_renaming_is_idempotent_and_skips_strings_and_other_primitives():
    text = "my_mlp(rate=1, note='mlp(rate=2)') bins(count=4) mlp(decay=1.0, rate=0.1)"
    expected = (
        "my_mlp(rate=1, note='mlp(rate=2)') bins(n_bins=4) mlp(learning_rate=0.1, weight_decay=1.0)"
    )
    assert rename_hyperparameters(text) == rename_hyperparameters(expected) == expected


def test_surrogate_tokens_use_stable_names():
    pipeline = parse_pipeline("texts ngrams(max_features=9) lightgbm(learning_rate=0.1)")
    tokens = set(Vocabulary.from_pipelines([[pipeline]]).tokens)
    assert tokens >= {"lightgbm.rate", ".rate", "texts ngrams.size"}


def test_productions_expand_in_stable_name_order():
    grammar = Grammar.from_text(
        "<pipeline> ::= lightgbm(learning_rate=<a>, max_bin=<b>)\n<a> ::= 0.1\n<b> ::= 31"
    )
    derivation = grammar.derive(parse_pipeline("lightgbm(learning_rate=0.1, max_bin=31)"))
    assert [move.production for move in derivation[1:]] == ["<b> ::= 31", "<a> ::= 0.1"]
