import pytest

from pipeseer.prediction.normalization import ScoreNormalizer
from pipeseer.prediction.similar_datasets import SimilarDatasets
from pipeseer.prediction.surrogate import SurrogateModel
from pipeseer.provenance.records import Profile, Result
from pipeseer.provenance.store import Store
from pipeseer.space.registry import PRIMITIVE_VERSIONS
from pipeseer.space.syntax import parse_pipeline

LANDMARKER, GOOD, POOR = map(parse_pipeline, ["columns standardize impute linear", "good", "poor"])
SCORES = {LANDMARKER: 0.4, POOR: 0.6, GOOD: 0.3}


def create_profile(task="binary", **statistics):
    return Profile(task, {"rows": 1000, "numbers": 8, "classes": 2} | statistics)


@pytest.fixture
def store(tmp_path):
    with Store(tmp_path / "runs.db") as store:
        yield store


def add_results(store, profile, scores, versions=PRIMITIVE_VERSIONS, **fields):
    dataset_id = store.add_table(profile)
    for pipeline, loss in scores.items():
        store.add(dataset_id, Result(pipeline, **{"status": "ok", "loss": loss} | fields), versions)


def transfer_from_store(store, **options):
    surrogate = SurrogateModel.load().bind_dataset(
        create_profile(), ScoreNormalizer("probabilities", 0, 0.69)
    )
    surrogate.observe(LANDMARKER, 0.4, 0.1)
    similar = SimilarDatasets(store, surrogate.model, surrogate.profile)
    return similar.transfer_results(surrogate, lambda result: result.loss, **options), surrogate


def test_similar_dataset_ranks_unknown_pipelines(store):
    add_results(store, create_profile(rows=1050), SCORES)
    pipelines, surrogate = transfer_from_store(store)
    good, poor = surrogate.predict([GOOD, POOR]).score
    assert pipelines == [LANDMARKER, GOOD, POOR]
    assert good < 0.4 < poor


def test_max_results_keeps_the_best(store):
    add_results(store, create_profile(), SCORES)
    assert transfer_from_store(store, max_results=2)[0] == [LANDMARKER, GOOD]


@pytest.mark.parametrize(
    ("profile", "fields"),
    [
        (create_profile(rows=400_000, numbers=900), {}),
        (create_profile("multiclass", classes=3), {}),
        (create_profile(), {"status": "dropped"}),
        (create_profile(), {"rows": 200}),
    ],
)
def test_dissimilar_datasets_and_partial_results_are_ignored(store, profile, fields):
    add_results(store, profile, SCORES, **fields)
    assert transfer_from_store(store)[0] == []


def test_scores_beyond_the_optimum_are_ignored(store):
    add_results(store, create_profile(), {pipeline: -loss for pipeline, loss in SCORES.items()})
    assert transfer_from_store(store)[0] == []


def test_outdated_results_are_ignored(store):
    add_results(store, create_profile(), {GOOD: 0.3, POOR: 0.6})
    add_results(store, create_profile(), {LANDMARKER: 0.4}, PRIMITIVE_VERSIONS | {"linear": -1})
    assert transfer_from_store(store)[0] == [GOOD, POOR]


def test_custom_primitive_results_require_the_same_version(store):
    add_results(store, create_profile(), SCORES, PRIMITIVE_VERSIONS | {"good": 7})
    surrogate = SurrogateModel.load().bind_dataset(
        create_profile(), ScoreNormalizer("probabilities", 0, 0.69)
    )
    for version, expected in {7: [LANDMARKER, GOOD, POOR], 8: [LANDMARKER, POOR]}.items():
        datasets = SimilarDatasets(
            store, surrogate.model, create_profile(), PRIMITIVE_VERSIONS | {"good": version}
        )
        assert datasets.transfer_results(surrogate, lambda result: result.loss) == expected


def test_latest_consistent_dataset_with_new_results_is_used(store):
    add_results(store, create_profile(rows=1001), {LANDMARKER: 0.4, POOR: 0.6})
    add_results(store, create_profile(rows=1002), {LANDMARKER: 0.41, GOOD: 0.3})
    add_results(store, create_profile(rows=1003), {LANDMARKER: 0.1, POOR: 0.05})
    add_results(store, create_profile(rows=1004), {LANDMARKER: 0.4})
    assert transfer_from_store(store, local_scores={LANDMARKER: 0.4})[0] == [LANDMARKER, GOOD]


def test_subsampled_landmarker_anchors_large_datasets(store):
    add_results(store, create_profile(), {LANDMARKER: 0.4}, rows=200)
    add_results(store, create_profile(), {GOOD: 0.3})
    assert transfer_from_store(store, local_scores={LANDMARKER: 0.4})[0] == [LANDMARKER, GOOD]
