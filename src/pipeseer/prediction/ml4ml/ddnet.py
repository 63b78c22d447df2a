"""Algorithm 3: a dataset's difficulty number is the holdout score of a small neural network."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import cross_entropy, mse_loss

from pipeseer.data.blocks import Blocks, take_rows
from pipeseer.evaluation.splitting import FoldSplitter, subsample_indices
from pipeseer.prediction.ml4ml.configuration import DDNet
from pipeseer.prediction.ml4ml.matrix import build_ordinal_matrix, standardize_columns
from pipeseer.prediction.ml4ml.mlp import build_mlp, train_network
from pipeseer.prediction.pytorch import use_torch_seed
from pipeseer.tasks.metrics import Metric

MAX_ROWS = 5000
MAX_STEPS = 400
DROPOUT = 0.5


def compute_difficulty_number(
    blocks: Blocks, y: np.ndarray, groups: np.ndarray | None, ddnet: DDNet
) -> float:
    """Return the accuracy, or R² if `y` holds floats, on a 25% holdout. The range is 0 to 1."""
    rows = subsample_indices(np.arange(len(y)), MAX_ROWS)
    y, groups, classify = y[rows], None if groups is None else groups[rows], y.dtype.kind == "i"
    splits = FoldSplitter(4, 1).split(take_rows(blocks, rows), y, groups, np.ones(len(y), bool))
    train, valid = splits.folds[0]
    X = build_ordinal_matrix(blocks, rows)
    inputs = torch.tensor(standardize_columns(X, X[train]).clip(-10, 10), dtype=torch.float32)
    criterion: Callable[[Tensor, Tensor], Tensor]
    if classify:
        targets, criterion, output_count = torch.tensor(y).long(), cross_entropy, int(y.max()) + 1
    else:
        y = standardize_columns(y, y[train])
        targets, criterion, output_count = torch.tensor(y[:, None]).float(), mse_loss, 1
    train_inputs, train_targets = inputs[train], targets[train]

    def compute_loss(batch: Tensor) -> Tensor:
        return criterion(network(train_inputs[batch]), train_targets[batch])

    with use_torch_seed(0):
        sizes = [X.shape[1], *[ddnet.width] * ddnet.layers, output_count]
        network = build_mlp(sizes, ddnet.activation, DROPOUT)
        train_network(network, compute_loss, len(train), MAX_STEPS)
        predictions = network(inputs[valid]).numpy()
    if classify:
        return float(np.mean(predictions.argmax(axis=1) == y[valid]))
    return max(0.0, float(Metric("r2")(y[valid], predictions[:, 0])))
