import numpy as np
import pytest

from pipeseer.prediction.encoding import UNKNOWN_TOKEN_BUCKETS
from pipeseer.prediction.network import (
    UNOBSERVED_VARIANCE,
    SurrogateInputs,
    compute_posterior,
    initialize_weights,
)
from pipeseer.prediction.normalization import ScoreNormalizer
from pipeseer.prediction.pytorch import use_torch_seed
from pipeseer.provenance.records import Profile, Result
from pipeseer.provenance.store import Store
from pipeseer.space.syntax import parse_pipeline
from pipeseer.training.recorded import load_recorded_datasets

torch = pytest.importorskip("torch")

# Each learner's loss relative to the dataset's typical loss, and its seconds.
PATTERN = {"good": (0.7, 3.0), "fair": (1.0, 0.3), "poor": (1.5, 0.03)}


@pytest.fixture(autouse=True)
def seed_torch():
    with use_torch_seed(0):
        yield


def test_numpy_and_torch_posteriors_match():
    rng, weights = np.random.default_rng(0), initialize_weights(5, 7, seed=0)
    shapes = [
        (2, 9, weights["embedding"].shape[1]),
        (2, 9, UNKNOWN_TOKEN_BUCKETS),
        (2, 7),
        (2, 4),
        (2, 3, 4),
    ]
    arrays = [rng.normal(0, 0.5, shape) for shape in shapes]
    arrays += [rng.choice([0, UNOBSERVED_VARIANCE], (2, 3, 4)), rng.integers(2, size=(2, 4))]
    arrays = [array.astype(np.float32) for array in arrays]
    tensors = {name: torch.from_numpy(array) for name, array in weights.items()}
    torch_outputs = compute_posterior(
        torch, tensors, SurrogateInputs(*map(torch.from_numpy, arrays))
    )
    for numpy_output, tensor in zip(
        compute_posterior(np, weights, SurrogateInputs(*arrays)), torch_outputs, strict=True
    ):
        assert numpy_output == pytest.approx(tensor.numpy(), abs=1e-3)


def create_profile(rows):
    return Profile("binary", {"rows": rows, "numbers": 5, "classes": 2, "constant_loss": 0.69})


def test_scores_beyond_the_optimum_are_excluded_from_training(tmp_path):
    with Store(tmp_path / "runs.db") as store:
        dataset_id = store.add_table(create_profile(100))
        for name, score in {"good": 0.0, "fair": 0.4, "negated": -0.4}.items():
            store.add(
                dataset_id, Result(parse_pipeline(name), "ok", scores={"log_loss": score}), {}
            )
        (recorded,) = load_recorded_datasets(store)
    np.testing.assert_array_equal(recorded.scores["log_loss"], [0, 0.4, np.nan])


def test_training_learns_learner_scores_and_costs(tmp_path):
    from pipeseer.training.predictor import train_predictor

    rng = np.random.default_rng(0)
    with Store(tmp_path / "runs.db") as store:
        for rows in range(900, 1100, 40):
            dataset_id, typical_loss = store.add_table(create_profile(rows)), rng.uniform(0.2, 0.4)
            for name, (factor, seconds) in PATTERN.items():
                for depth in range(1, 5):
                    scores = {"log_loss": typical_loss * factor * rng.uniform(0.98, 1.02)}
                    pipeline = parse_pipeline(f"{name}(depth={depth})")
                    store.add(
                        dataset_id, Result(pipeline, "ok", scores=scores, seconds=seconds), {}
                    )
        model = train_predictor(load_recorded_datasets(store), steps=60)

    surrogate = model.bind_dataset(create_profile(1000), ScoreNormalizer("probabilities", 0, 0.69))
    surrogate.observe(parse_pipeline("fair(depth=1)"), 0.3, 0.3)
    prediction = surrogate.predict([parse_pipeline(f"{name}(depth=2)") for name in PATTERN])
    assert prediction.score[0] < 0.285 < prediction.score[1] < 0.33 < prediction.score[2]
    assert (prediction.seconds[:-1] > 2 * prediction.seconds[1:]).all()
