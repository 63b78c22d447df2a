"""Train a slice policy on a store's learning curves. Requires PyTorch."""

import warnings
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import torch

from pipeseer.prediction.pytorch import use_torch_seed
from pipeseer.provenance.store import Store
from pipeseer.search.slicing.policy import SlicePolicy
from pipeseer.training.bundled import get_bundled_curves_path
from pipeseer.training.pool import read_pool
from pipeseer.training.slicing.curves import load_curve_set
from pipeseer.training.slicing.replay import CurveReplay
from pipeseer.training.slicing.training import PREDICTOR_STAGE, train_slice_network


def load_replay(store: Store | None, includes_bundled: bool) -> tuple[CurveReplay, SlicePolicy]:
    """Return a replay of the pool's curves, and a policy without weights that standardized it."""
    pool = read_pool("slices")
    with TemporaryDirectory() as directory, Store(Path(directory, "curves.db")) as merged:
        if store is not None:
            merged.merge(store)
        if includes_bundled:
            merged.import_parquet(get_bundled_curves_path())
        curves = load_curve_set(merged, pool)
    with warnings.catch_warnings(action="ignore"):  # A meta-feature can be missing everywhere.
        means, stds = np.nanmean(curves.meta_features, 0), np.nanstd(curves.meta_features, 0)
    policy = SlicePolicy(pool, {}, means, np.maximum(stds, 0.1))
    curves = curves._replace(meta_features=policy.standardize(curves.meta_features))
    return CurveReplay(curves), policy


def pretrain_slice_policy(
    store: Store, steps: int | None = None, *, from_scratch: bool = False, seed: int = 0
) -> tuple[SlicePolicy, int]:
    """Return a trained slice policy, and the number of datasets that it was trained on.

    Trains on the curves in `store` and, unless `from_scratch`, on the bundled curves.
    """
    replay, policy = load_replay(store, includes_bundled=not from_scratch)
    config = replace(PREDICTOR_STAGE, iteration_count=steps or PREDICTOR_STAGE.iteration_count)
    is_training = torch.ones(len(replay.curves.families), dtype=torch.bool)
    with use_torch_seed(seed):
        weights = train_slice_network(replay, torch.tensor(policy.tokens), is_training, config)
    arrays = {name: tensor.numpy() for name, tensor in weights.items()}
    return replace(policy, weights=arrays), len(is_training)
