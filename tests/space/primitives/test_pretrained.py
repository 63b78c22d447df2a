"""The real libraries, with tiny random weights that the tests create."""

import runpy

import numpy as np
import pandas as pd
import pytest

import pipeseer
from pipeseer import AutoClassifier, AutoRegressor, Grammar
from pipeseer.space.primitives import pretrained
from pipeseer.space.primitives.pretrained import StaticEmbedder, TabICL
from pipeseer.space.registry import BUILTIN_PRIMITIVES

WORDS = ["[UNK]", "good", "great", "bad", "awful"]
X = np.random.default_rng(0).normal(size=(40, 3)).astype(np.float32)


@pytest.fixture
def embedding_directory(tmp_path):
    model2vec, tokenizers = pytest.importorskip("model2vec"), pytest.importorskip("tokenizers")
    vocabulary = {word: index for index, word in enumerate(WORDS)}
    tokenizer = tokenizers.Tokenizer(tokenizers.models.WordLevel(vocabulary, "[UNK]"))
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    vectors = np.array([[0, 0], [1, 0], [1, 0.1], [0, 1], [0.1, 1]], np.float32)
    model2vec.StaticModel(vectors, tokenizer).save_pretrained(tmp_path / "embedding")
    return str(tmp_path / "embedding")


@pytest.fixture(scope="module")
def tabicl_directory(tmp_path_factory):
    network = pytest.importorskip("tabicl._model.tabicl").TabICL
    torch, directory = pytest.importorskip("torch"), tmp_path_factory.mktemp("tabicl")
    config = {"embed_dim": 8, "col_num_inds": 4, "num_quantiles": 19, "zero_init": False}
    config |= {f"{part}_num_blocks": 1 for part in ("col", "row", "icl")}
    config |= {f"{part}_nhead": 2 for part in ("col", "row", "icl")}
    for filename, max_classes in [
        (pretrained.TABICL_CLASSIFIER, 10),
        (pretrained.TABICL_REGRESSOR, 0),
    ]:
        with torch.random.fork_rng():
            torch.manual_seed(0)
            state = network(**config, max_classes=max_classes).state_dict()
        checkpoint = {"config": config | {"max_classes": max_classes}, "state_dict": state}
        torch.save(checkpoint, directory / filename)
    return str(directory)


def test_embeddings_generalize_to_synonyms_after_saving_and_in_script(
    embedding_directory, tmp_path
):
    train = pd.DataFrame({"review": [f"{w} {i}" for i in range(20) for w in ("good", "bad")]})
    test, y = pd.DataFrame({"review": ["great", "awful"]}), ["yes", "no"] * 20
    grammar = Grammar.from_text(f"<pipeline> ::= texts embed(model={embedding_directory!r}) linear")
    model = AutoClassifier(
        None, max_evaluations=1, grammar=grammar, cv=2, column_types={"review": "text"}
    )
    model.fit(train, y).save(tmp_path / "model.seer")
    assert pipeseer.load(tmp_path / "model.seer").predict(test).tolist() == ["yes", "no"]
    model.export(tmp_path / "train.py")
    rebuilt = runpy.run_path(str(tmp_path / "train.py"))["build"]().fit(train, y)
    assert rebuilt.predict(test).tolist() == ["yes", "no"]


def test_changed_weights_are_rejected(embedding_directory):
    texts = np.array([["good"], [""]], object)
    step = StaticEmbedder(embedding_directory).fit(texts)
    assert step.transform(texts).tolist() == [[3, 0], [0, 0]]
    step.checksum_ += 1
    with pytest.raises(ValueError, match="checksum"):
        step.transform(texts)


def test_embed_never_downloads(monkeypatch):
    pytest.importorskip("model2vec")
    monkeypatch.setattr("huggingface_hub.hf_hub_download", pytest.fail)
    assert not BUILTIN_PRIMITIVES["embed"].is_applicable({"model": "nobody/absent"}, (), {})
    with pytest.raises(FileNotFoundError, match="hf download nobody/absent"):
        StaticEmbedder("nobody/absent").fit(np.array([["good"]], object))


def test_tabicl_is_only_in_foundation_grammar():
    assert "tabicl" not in Grammar.default().primitives
    assert "tabicl" in Grammar.from_text("include foundation").learners


def test_tabicl_classifier_matches_library(tabicl_directory):
    from tabicl import TabICLClassifier

    rows, y = np.where(X > 1.5, np.nan, X), np.array(["a", "b", "c"])[np.arange(40) % 3]
    learner = TabICL("log_loss", model=tabicl_directory).fit(rows, y)
    path = f"{tabicl_directory}/{pretrained.TABICL_CLASSIFIER}"
    expected = TabICLClassifier(2, model_path=path, random_state=0).fit(rows, y).predict_proba(X)
    np.testing.assert_allclose(learner.predict_proba(X), expected, atol=1e-4)
    assert len(learner.set_params(max_rows=10).fit(rows, y).X_) == 10


def test_tabicl_is_searched_saved_and_exported(tabicl_directory, tmp_path):
    grammar = Grammar.from_text(f"<pipeline> ::= tabicl(model={tabicl_directory!r})")
    model = AutoRegressor(
        None, max_evaluations=1, grammar=grammar, cv=2, n_jobs=1, random_state=0
    ).fit(X, X.sum(axis=1))
    expected = model.predict(X)
    assert np.ptp(expected) > 0
    model.save(tmp_path / "model.seer")
    np.testing.assert_allclose(pipeseer.load(tmp_path / "model.seer").predict(X), expected)
    model.export(tmp_path / "train.py")
    rebuilt = runpy.run_path(str(tmp_path / "train.py"))["build"]().fit(X, X.sum(axis=1))
    np.testing.assert_allclose(rebuilt.predict(X), expected, atol=1e-5)
