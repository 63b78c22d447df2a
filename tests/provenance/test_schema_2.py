"""A store of pipeseer 0.1.0 opens with all its runs and pretrained weights."""

import json
import shutil
from collections import Counter
from pathlib import Path

import numpy as np
import pytest

from pipeseer import Grammar, Store
from pipeseer.prediction.normalization import ScoreNormalizer
from pipeseer.prediction.surrogate import SurrogateModel
from pipeseer.provenance.records import StopReason
from pipeseer.search.policy import load_pretrained_network
from pipeseer.space.renamed_hyperparameters import rename_hyperparameters

DIRECTORY = Path(__file__).parents[1] / "fixtures" / "schema_2"
EXPECTED = json.loads((DIRECTORY / "expected.json").read_text())


@pytest.fixture(params=["runs.db", "runs.parquet"])
def store(request, tmp_path):
    if request.param == "runs.db":
        shutil.copy(DIRECTORY / "runs.db", tmp_path)
    with Store(tmp_path / "runs.db") as store:
        if request.param == "runs.parquet":
            store.import_parquet(DIRECTORY / "runs.parquet")
        yield store


def test_runs_are_complete_and_use_current_names(store):
    assert store.tables().index.tolist() == EXPECTED["table_ids"]
    assert store.attachments() == EXPECTED["attachments"]
    assert len(store.runs()) == EXPECTED["run_count"]
    results = store.results(EXPECTED["table_id"])
    pipelines = [rename_hyperparameters(text) for text in EXPECTED["pipelines"]]
    assert [str(result.pipeline) for result in results] == pipelines
    assert store.runs(EXPECTED["table_id"])["pipeline"].tolist() == pipelines
    assert [result.loss for result in results] == EXPECTED["losses"]
    reason_counts = Counter(result.stop_reason for result in results)
    stored_reasons = StopReason.TRUNCATED, StopReason.PRUNED, StopReason.TIMEOUT
    assert [reason_counts[reason] for reason in stored_reasons] == [1, 1, 1]


def test_stored_productions_are_those_of_the_default_grammar(store):
    productions = {production.name for production in Grammar.default().productions}
    moves = [move for result in store.results(EXPECTED["table_id"]) for move in result.derivation]
    boosters = {move.production for move in moves if move.production.startswith("<booster>")}
    assert boosters
    assert boosters <= productions
    assert boosters <= set(load_pretrained_network(store).tokens)


def test_pretrained_predictor_gives_the_same_predictions(store):
    profile, results = store.profile(EXPECTED["table_id"]), store.results(EXPECTED["table_id"])
    normalizer = ScoreNormalizer.from_stored_metric("rmse", profile)
    surrogate = SurrogateModel.load(store).bind_dataset(profile, normalizer)
    prediction = surrogate.predict([result.pipeline for result in results])
    np.testing.assert_allclose(prediction.score, EXPECTED["predicted_rmse"], rtol=1e-4)
    np.testing.assert_allclose(
        prediction.failure_probability, EXPECTED["predicted_failure"], atol=1e-4
    )
