from contextlib import closing
from math import inf

import numpy as np
import pytest
import torch
from click.testing import CliRunner

from pipeseer import Store
from pipeseer.cli import main
from pipeseer.prediction.pytorch import use_torch_seed
from pipeseer.provenance.curves import LearningCurve, load_curves
from pipeseer.provenance.sketch import SKETCH_SIZE
from pipeseer.search.slicing.network import apply_network
from pipeseer.search.slicing.policy import load_slice_policy
from pipeseer.search.slicing.state import SliceState
from pipeseer.training.collect import CollectionConfig, collect_runs
from pipeseer.training.collection_handler import create_collection_executor
from pipeseer.training.manifest import read_manifest, select_entries
from pipeseer.training.pool import read_pool
from pipeseer.training.slicing.pretrain import load_replay
from pipeseer.training.slicing.replay import CurveReplay, CurveSet, ReplayedFits, Scenarios
from pipeseer.training.slicing.training import TrainingConfig, train_slice_network
from pipeseer.training.slicing.validation import (
    create_network_policy,
    create_order_policy,
    evaluate_policy,
)

SECONDS = [0, 0.5, 1, 2, 4]


def create_replay(errors):
    """`errors` is `(datasets, pipelines, points)`. All residuals are parallel."""
    errors = np.array(errors, np.float32)
    dataset_count, pipeline_count, _ = errors.shape
    seconds = np.broadcast_to(np.float32(SECONDS), errors.shape).copy()
    seconds[:, 0] = [0, 0.01, inf, inf, inf]
    estimates = np.ones((dataset_count, pipeline_count), np.float32)
    curves = CurveSet(
        seconds,
        np.zeros(errors.shape, int),
        np.stack([errors**0.5] * 2, axis=1)[..., None],
        estimates / 100,
        estimates,
        np.zeros((dataset_count, 1), np.float32),
        np.ones(dataset_count, np.float32),
        np.arange(dataset_count),
    )
    return CurveReplay(curves)


@pytest.mark.parametrize(
    ("wall_seconds", "slot_count", "expected_error"),
    [(0.3, 1, 0.9), (1.1, 1, 0.7), (4.2, 1, 0.5), (1.1, 2, 0.3), (5.2, 1, 0.3), (9, 1, 0.1)],
)
def test_replay_keeps_the_points_that_fit_the_budget(wall_seconds, slot_count, expected_error):
    replay = create_replay([[[1, 0.9, 1, 1, 1], [1, 0.8, 0.7, 0.6, 0.5], [1, 0.4, 0.3, 0.2, 0.1]]])
    values = [0], [float(wall_seconds)], [slot_count], [0], [[1.0] * 3], [1.0]
    fits = ReplayedFits(replay, Scenarios(*map(torch.tensor, values)))
    loss = fits.run(create_order_policy([0, 1, 2], inf)).exp().item()
    assert loss == pytest.approx(expected_error, abs=1e-3)


@pytest.mark.parametrize("output", ["curve_weight", "policy_weight"])
def test_each_output_learns_to_choose_by_the_first_result(output, monkeypatch):
    # Only with one core and a short budget does the choice affect the loss.
    monkeypatch.setattr("pipeseer.training.slicing.training.SLOT_COUNTS", (1,))
    monkeypatch.setattr("pipeseer.training.slicing.training.CPU_BUDGET_RANGE", (1.05, 1.3))
    good, poor = [1, 0.4, 0.3, 0.2, 0.1], [1, 0.95, 0.95, 0.95, 0.95]
    replay = create_replay([[[1, 0.9, 1, 1, 1], good, poor], [[1, 0.5, 1, 1, 1], poor, good]])
    weights = {"curve_weight": 0, "policy_weight": 0} | {output: 1}
    config = TrainingConfig(
        30, 32, 4, learning_rate=0.01, decision_fraction=1, meta_noise=0, **weights
    )
    tokens = torch.eye(3)
    with use_torch_seed(0):
        weights = train_slice_network(replay, tokens, torch.ones(2), config)
    policy, errors = create_network_policy(weights, tokens, config), []
    for dataset in range(2):
        values = [dataset], [1.1], [1], [0], [[1.0] * 3], [1.0]
        errors.append(ReplayedFits(replay, Scenarios(*map(torch.tensor, values))).run(policy).exp())
    assert torch.cat(errors).tolist() == pytest.approx([0.3, 0.3], abs=1e-3)


def test_curve_survives_quantization():
    sketches = np.random.default_rng(0).normal(size=(3, 2, SKETCH_SIZE)) * 1e30
    sketches[2] = 0
    curve = LearningCurve(np.array([0.1, 0.2, 0.4]), np.array([8, 16, 16]), sketches)
    loaded = LearningCurve.from_bytes(curve.to_bytes())
    assert loaded.iterations.tolist() == [8, 16, 16]
    assert np.allclose(*(np.linalg.norm(c.sketches, axis=2) for c in (curve, loaded)))
    assert np.allclose(loaded.sketches, sketches, atol=0.02e30)


def test_collected_curves_train_a_policy_that_fits_use(dataset_directory, tmp_path):
    entries = select_entries(read_manifest(dataset_directory), "train", ["amount"], ())
    config = CollectionConfig(read_pool("slices"), records_curves=True, validation_fold_count=1)
    with Store(path := tmp_path / "runs.db") as store:
        with closing(create_collection_executor(1)) as executor:
            [first], [second] = (list(collect_runs(entries, store, config, executor)) for _ in "12")
        assert second.existing_count == first.status_counts["ok"] > 15
        [table_id] = store.profiles()
        curves = load_curves(store, table_id)
        for result in store.results(table_id):
            curve = curves[result.pipeline]
            assert (np.diff(curve.seconds) > 0).all()
            assert curve.iterations[-1] == result.stages
            errors = np.linalg.norm(curve.sketches[-1], axis=1)
            assert errors == pytest.approx([result.scores["rmse"], result.test_scores["rmse"]])
    arguments = ["pretrain", str(path), "--slices", "--steps", "1", "--from-scratch"]
    assert "a policy learned from 1 table" in CliRunner().invoke(main, arguments).output
    with Store(path) as store:
        assert load_slice_policy(store).to_bytes() != load_slice_policy().to_bytes()


def test_bundled_policy_agrees_in_numpy_and_beats_a_fixed_order():
    replay, standardizer = load_replay(None, includes_bundled=True)
    policy = load_slice_policy()
    assert np.allclose(policy.feature_means, standardizer.feature_means, equal_nan=True)
    weights = {name: torch.tensor(array) for name, array in policy.weights.items()}
    replay = CurveReplay(CurveSet(*(array[::8] for array in replay.curves)))

    def select_actions(state, features):
        logits = apply_network(torch, weights, torch.tensor(policy.tokens), features).logits
        first = SliceState(*(array[:1].numpy() for array in state))
        assert np.allclose(policy.evaluate(first).logits, logits[:1], atol=0.01)
        return logits.argmax(1)

    with use_torch_seed(0):
        fixed = evaluate_policy(replay, create_order_policy(range(len(policy.pool)), 1 / 6))
        assert evaluate_policy(replay, select_actions).mean() < fixed.mean() - 0.01
