"""The multilayer perceptron and the Adam training loop that DDNet and P3M share."""

from collections.abc import Callable
from itertools import islice, pairwise
from math import ceil

import torch
from torch import Tensor, nn

from pipeseer.prediction.ml4ml.configuration import ACTIVATIONS

BATCH_SIZE = 128
LEARNING_RATE = 0.001
MAX_EPOCHS = 200


def build_mlp(sizes: list[int], activation: str = "relu", dropout: float = 0.0) -> nn.Module:
    """`sizes` are the widths of the input, of each hidden layer and of the output."""
    layers: list[nn.Module] = []
    for input_size, output_size in pairwise(sizes[:-1]):
        layers += [nn.Linear(input_size, output_size), getattr(nn, ACTIVATIONS[activation])()]
        if dropout:
            layers.append(nn.Dropout(dropout))
    return nn.Sequential(*layers, nn.Linear(sizes[-2], sizes[-1]))


def train_network(
    network: nn.Module, compute_loss: Callable[[Tensor], Tensor], row_count: int, max_steps: int
) -> None:
    """Train for `MAX_EPOCHS` or `max_steps`, whichever is less. `compute_loss` takes row indices.

    The learning rate decays linearly to 0 over the second half, so that short runs converge.
    """
    batch_count = ceil(row_count / BATCH_SIZE)
    step_count = min(max_steps, MAX_EPOCHS * batch_count)
    optimizer = torch.optim.Adam(network.parameters(), LEARNING_RATE, fused=True)
    epochs = (torch.randperm(row_count).tensor_split(batch_count) for _ in range(MAX_EPOCHS))
    batches = (batch for epoch in epochs for batch in epoch)
    for step, batch in enumerate(islice(batches, step_count)):
        optimizer.param_groups[0]["lr"] = LEARNING_RATE * min(1, 2 * (1 - step / step_count))
        optimizer.zero_grad()
        compute_loss(batch).backward()
        optimizer.step()
    network.eval().requires_grad_(False)
