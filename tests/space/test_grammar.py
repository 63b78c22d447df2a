import pickle
from dataclasses import replace
from importlib.resources import files

import cloudpickle
import numpy as np
import pytest
from lightgbm import LGBMRegressor
from sklearn.base import BaseEstimator, RegressorMixin, clone
from sklearn.cluster import DBSCAN
from sklearn.decomposition import FastICA
from sklearn.ensemble import RandomForestRegressor
from sklearn.linear_model import Ridge
from sklearn.naive_bayes import BernoulliNB

from pipeseer.search.random import RandomSearch
from pipeseer.space.grammar import grammar as grammar_module
from pipeseer.space.grammar.grammar import Grammar, GrammarError, resolve_grammar
from pipeseer.space.registry import BUILTIN_PRIMITIVES
from pipeseer.space.syntax import parse_pipeline

SMALL = """
# Two learners.
<pipeline> ::= <features> <learner>
<features> ::= [numbers <scale>, categories sk_one_hot]
<scale>    ::= nothing | sk_pca
<learner>  ::= sk_ridge(alpha=<alpha>)
             | sk_gaussian_nb  # Classification only.
<alpha>    ::= default | 10.0
"""


def enumerate_language(grammar):
    return {str(proposal.pipeline) for proposal in iter(RandomSearch(grammar, 0).ask, None)}


def is_derivable(grammar, text):
    return grammar.derive(parse_pipeline(text)) is not None


def test_grammar_generates_exactly_its_language():
    assert enumerate_language(Grammar.from_text(SMALL)) == {
        f"[numbers{scale}, categories sk_one_hot] {learner}"
        for scale in ("", " sk_pca")
        for learner in ("sk_ridge", "sk_ridge(alpha=10.0)", "sk_gaussian_nb")
    }


def test_derivation_is_leftmost():
    pipeline = parse_pipeline("[numbers, categories sk_one_hot] sk_ridge")
    assert [step.production for step in Grammar.from_text(SMALL).derive(pipeline)] == [
        "<pipeline> ::= <features> <learner>",
        "<features> ::= [numbers <scale>, categories sk_one_hot]",
        "<scale> ::= nothing",
        "<learner> ::= sk_ridge(alpha=<alpha>)",
        "<alpha> ::= default",
    ]


@pytest.mark.parametrize(
    "text",
    [
        "numbers sk_ridge(alpha=3.0)",
        "numbers sk_ridge(alpha=10)",
        "numbers sk_ridge(tol=10.0)",
        "numbers sk_pca sk_pca sk_ridge",
        "[categories sk_one_hot, numbers] sk_ridge",
        "sk_ridge",
        "numbers unheard_of",
    ],
)
def test_pipelines_outside_the_language_have_no_derivation(text):
    assert not is_derivable(Grammar.from_text(SMALL), text)


def test_pruned_pipeline_has_the_same_derivation():
    grammar = Grammar.from_text(SMALL)
    unpruned = parse_pipeline("[numbers sk_pca, categories sk_one_hot] sk_ridge")
    pruned = unpruned.prune_column_types({"numbers"})
    assert grammar.derive(pruned) == grammar.derive(unpruned) is not None
    assert grammar.for_table("binary", {"numbers"}).derive(pruned) == grammar.derive(unpruned)
    assert grammar.for_table("binary", {"numbers"}).derive(unpruned) == grammar.derive(unpruned)
    assert grammar.for_table("binary", {"numbers", "categories"}).derive(pruned) is None


def test_for_table_keeps_only_applicable_productions():
    grammar = Grammar.from_text(SMALL).for_table("regression", {"categories"})
    assert enumerate_language(grammar) == {
        "categories sk_one_hot sk_ridge",
        "categories sk_one_hot sk_ridge(alpha=10.0)",
    }
    assert list(grammar.primitives) == ["categories", "sk_one_hot", "sk_ridge"]


def test_for_table_explains_an_empty_result():
    grammar = Grammar.from_text(SMALL)
    with pytest.raises(GrammarError, match="column types, which are texts"):
        grammar.for_table("binary", {"texts"})
    with pytest.raises(GrammarError, match="none supports a regression task"):
        grammar.including("sk_gaussian_nb").for_table("regression", {"numbers"})


def test_for_table_removes_uninstalled_primitives(monkeypatch):
    absent = replace(BUILTIN_PRIMITIVES["sk_ridge"], requires="no_such_package")
    monkeypatch.setattr(
        grammar_module, "BUILTIN_PRIMITIVES", {**BUILTIN_PRIMITIVES, "sk_ridge": absent}
    )
    grammar = Grammar.from_text(SMALL)
    assert grammar.for_table("binary", {"numbers"}).learners == ["sk_gaussian_nb"]
    with pytest.raises(GrammarError, match="sk_ridge needs the package no_such_package"):
        grammar.including("sk_ridge").for_table("binary", {"numbers"})


def test_learners_are_included_and_excluded_by_name():
    grammar = Grammar.from_text(SMALL)
    assert grammar.including(["sk_ridge"]).learners == ["sk_ridge"]
    assert grammar.excluding(["sk_ridge", "sk_svm"]).learners == ["sk_gaussian_nb"]
    assert len(enumerate_language(grammar.excluding("sk_pca"))) == 3
    assert grammar.learners == ["sk_gaussian_nb", "sk_ridge"]
    for restrict in (grammar.including, grammar.excluding):
        with pytest.raises(GrammarError, match="did you mean sk_ridge"):
            restrict(["sk_rigde"])
    with pytest.raises(GrammarError, match="no pipeline is left"):
        grammar.excluding(grammar.learners)


@pytest.mark.parametrize(
    "names",
    [[Ridge()], Ridge(), ["linear", RandomForestRegressor()], RandomForestRegressor(), [Ridge]],
)
def test_including_an_estimator_names_the_remedy(names):
    with pytest.raises(TypeError, match=r"include takes names of primitives.*with_primitive"):
        Grammar.default().including(names)


@pytest.mark.parametrize("value", [Ridge(), ["linear"], 3])
def test_excluding_rejects_anything_but_names(value):
    with pytest.raises(TypeError, match="exclude takes names of primitives") as error:
        Grammar.default().excluding([value])
    assert repr(value) in str(error.value)


@pytest.mark.parametrize(
    ("values", "task", "invalid", "valid"),
    [
        ("'huber'", "regression", "'huber'", "'absolute_error'"),
        ("'absolute_error'", "binary", "'absolute_error'", "'log_loss'"),
        ("<a>", "regression", "None", "'squared_error'"),
    ],
)
def test_unsupported_objective_error_lists_the_valid_ones(values, task, invalid, valid):
    text = f"<pipeline> ::= lightgbm(objective={values})"
    if "<a>" in values:
        text += "\n<a> ::= default | 'squared_error' | <b>\n<b> ::= <a> | None"
    with pytest.raises(GrammarError, match=rf"line 1: lightgbm.objective={invalid}.*be .*{valid}"):
        Grammar.from_text(text).for_table(task, {"numbers"})


def test_supported_objectives_and_those_of_custom_primitives_are_accepted():
    text = "<pipeline> ::= lightgbm(objective='absolute_error') | custom(objective='huber')"
    grammar = Grammar.from_text(text, {"custom": LGBMRegressor()})
    assert grammar.for_table("regression", {"numbers"}).learners == ["custom", "lightgbm"]


def test_included_grammar_can_be_extended():
    grammar = Grammar.from_text("include alphad3m\n<E> ::= sk_svm(C=10) | sk_ridge")
    assert len(grammar.productions) == len(Grammar.alphad3m().productions) + 1
    assert is_derivable(grammar, "sk_imputer sk_pca sk_svm(C=10)")


def test_recursion_stops_at_the_depth_limit():
    for rule in ("<more> sk_pca", "sk_pca <more>"):
        grammar = Grammar.from_text(f"<pipeline> ::= <more> sk_ridge\n<more> ::= nothing | {rule}")
        assert enumerate_language(grammar) == {
            "sk_pca " * count + "sk_ridge" for count in range(63)
        }
        assert is_derivable(grammar, "sk_pca " * 62 + "sk_ridge")
        assert not is_derivable(grammar, "sk_pca " * 63 + "sk_ridge")


@pytest.mark.parametrize(
    ("text", "line", "message"),
    [
        ("", 1, "needs a rule for <pipeline>"),
        ("\n<start> ::= sk_ridge", 2, "needs a rule for <pipeline>"),
        ("\n<pipeline> = sk_ridge", 2, "expected a rule"),
        ("pipeline ::= sk_ridge", 1, "expected a <symbol>"),
        ("\ninclude tpot", 2, "include alphad3m"),
        ("<pipeline> ::= sk_ridge\n | sk_svm(C=1\n", 2, "expected ',' or"),
        ("<pipeline> ::= sk_ridge\n |\n", 2, "found the end"),
        ("<pipeline> ::= sk_ridge\n | sk_rigde", 2, "did you mean sk_ridge"),
        ("<pipeline> ::= sk_ridge\n | sk_ridge(alpah=1)", 2, "did you mean alpha"),
        ("<pipeline> ::= <lerner>\n<learner> ::= sk_ridge", 1, "<lerner> has no rule"),
        ("include alphad3m\n<e> ::= sk_svm(C=3)", 2, "no other rule uses <e>"),
        ("<pipeline> ::= <a> sk_ridge\n<a> ::= sk_pca <a>", 2, "<a> does not terminate"),
        ("<pipeline> ::= sk_ridge\n | sk_pca", 2, "must always end in a learner"),
        ("include alphad3m\n\n<E> ::= sk_pca", 3, "must always end in a learner"),
        ("include alphad3m\n\n<DT> ::= sk_ridge", 3, "a learner must come last"),
        ("<pipeline> ::= sk_ridge sk_svm", 1, "a learner must come last"),
        ("<pipeline> ::= sk_pca numbers sk_svm", 1, "a selector must start its chain"),
        ("<pipeline> ::= [sk_pca, sk_svm] sk_svm", 1, "only selectors and transformers"),
        ("<pipeline> ::= [sk_pca] sk_svm", 1, "needs two branches"),
        ("<pipeline> ::= sk_svm(C=<c>)\n<c> ::= sk_pca", 1, "needs values"),
        ("<pipeline> ::= <c> sk_svm\n<c> ::= 1", 1, "only after 'hyperparameter='"),
        ("<pipeline> ::= sk_svm(kernel=<k>)\n<k> ::= rbf", 2, "needs quotes"),
        ("<pipeline> ::= sk_svm(C=<c>)\n<c> ::= 0.1, 1", 2, r"expected '\|'"),
        ("<pipeline> ::= sk_svm\n |" + " <a>" * 64 + " sk_svm\n<a> ::= sk_pca", 2, "limit of 64"),
    ],
)
def test_invalid_grammar_error_names_the_line(text, line, message):
    with pytest.raises(GrammarError, match=f"^grammar, line {line}: .*{message}"):
        Grammar.from_text(text)


def test_file_with_bom_and_crlf_is_accepted(tmp_path):
    path = tmp_path / "custom.grammar"
    path.write_text(SMALL, encoding="utf-8-sig", newline="\r\n")
    assert (
        str(resolve_grammar(path))
        == str(resolve_grammar(str(path)))
        == str(Grammar.from_text(SMALL))
    )
    path.write_text("\n# Größe\n" + SMALL, encoding="cp1252")
    with pytest.raises(GrammarError, match=r"custom\.grammar, line 2: not UTF-8"):
        resolve_grammar(path)


def test_resolve_grammar_accepts_none_a_grammar_or_a_name():
    assert resolve_grammar(None) is Grammar.default()
    assert resolve_grammar(Grammar.alphad3m()) is resolve_grammar("alphad3m") is Grammar.alphad3m()
    with pytest.raises(TypeError, match="a Grammar, a path or None, not 3"):
        resolve_grammar(3)


@pytest.mark.parametrize("name", ["alphad3m", "default"])
def test_bundled_grammars_are_valid_and_derive_their_proposals(name):
    grammar = Grammar.from_file(files("pipeseer.space") / "grammars" / f"{name}.grammar")
    assert str(grammar) == str(getattr(Grammar, name)())
    for_table = grammar.for_table("binary", {"numbers", "texts"})
    search = RandomSearch(for_table, 0)
    for _ in range(100):
        pipeline = search.ask().pipeline
        assert for_table.derive(pipeline)
        assert grammar.derive(pipeline)


def test_custom_learner_reads_dense_features():
    text = "<pipeline> ::= sk_ridge\n<dense_features> ::= numbers sk_imputer"
    grammar = Grammar.from_text(text).with_primitive(
        "bernoulli", BernoulliNB(binarize=0.5), {"alpha": np.array([0.5, 2.0])}
    )
    assert enumerate_language(grammar) == {
        "sk_ridge",
        "numbers sk_imputer bernoulli(alpha=0.5)",
        "numbers sk_imputer bernoulli(alpha=2.0)",
    }
    primitive = grammar.primitives["bernoulli"]
    assert primitive.create_estimator("log_loss").binarize == 0.5
    assert primitive.create_estimator("log_loss") is not primitive.create_estimator("log_loss")
    assert not primitive.in_thread
    assert grammar.for_table("regression", {"numbers"}).learners == ["sk_ridge"]


def test_custom_transformer_precedes_every_learner():
    grammar = Grammar.from_text("<pipeline> ::= sk_ridge | sk_svm(C=3)")
    assert enumerate_language(grammar.with_primitive("ica", FastICA())) - enumerate_language(
        grammar
    ) == {
        "sk_imputer sk_standard_scaler ica sk_ridge",
        "sk_imputer sk_standard_scaler ica sk_svm(C=3)",
    }


def test_grammar_text_can_reference_custom_primitives():
    text = "<pipeline> ::= custom(alpha=2)"
    first, second = (Grammar.from_text(text, {"custom": Ridge(tol=tol)}) for tol in (0.1, 0.2))
    assert enumerate_language(first) == {"custom(alpha=2)"}
    assert first.primitives["custom"].version != second.primitives["custom"].version


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("sk_ridge", Ridge()), "is reserved"),
        (("my ridge", Ridge()), "letters, digits"),
        (("custom", Ridge), "an instance"),
        (("custom", DBSCAN()), "not a classifier, regressor or transformer"),
        (("custom", Ridge(), {"alpah": [1]}), "did you mean alpha"),
        (("custom", Ridge(), {"alpha": []}), "is empty"),
        (("custom", Ridge(), {"solver": "svd"}), "a list of values"),
        (("custom", Ridge(), {"alpha": [(1, 2)]}), "not a number, string"),
    ],
)
def test_invalid_custom_primitive_is_rejected(arguments, message):
    with pytest.raises((GrammarError, TypeError), match=message):
        Grammar.alphad3m().with_primitive(*arguments)


def test_grammar_survives_clone_and_pickling():
    class Local(RegressorMixin, BaseEstimator):
        def __init__(self, grammar=None):
            self.grammar = grammar

    grammar = Grammar.from_text(SMALL).with_primitive("local", Local())
    for copy in (clone(Local(grammar)).grammar, pickle.loads(cloudpickle.dumps(grammar))):
        assert enumerate_language(copy) == enumerate_language(grammar)
        assert type(copy.primitives["local"].create_estimator("squared_error")).__name__ == "Local"
    assert str(pickle.loads(pickle.dumps(Grammar.default()))) == str(Grammar.default())
