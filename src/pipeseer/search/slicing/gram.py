"""Ensemble selection on the Gram matrix of the members' residuals.

The squared error of an ensemble with the weights `w` is `w @ gram @ w`. `xp` is NumPy or PyTorch.
"""

from math import inf
from typing import Any

type Array = Any


def select_gram_weights(xp: Any, gram: Array, allowed: Array, round_count: int) -> Array:
    """Run forward selection with replacement for many ensembles at once.

    `gram` has shape `(ensembles, members, members)`, or `(members, members)` if it is shared.
    `allowed` and the returned weights have shape `(ensembles, members)`. An ensemble with no
    allowed member has zero weights.
    """
    gram = xp.broadcast_to(gram, (*allowed.shape, allowed.shape[1]))
    ensembles = xp.arange(len(allowed))
    increases = xp.where(allowed, gram.diagonal(0, 1, 2), inf)
    counts, weights = xp.zeros_like(increases), xp.zeros_like(increases)
    total = xp.zeros_like(increases[:, 0])
    min_error = total + inf
    for size in range(1, round_count + 1):
        choice = increases.argmin(1)
        total += increases[ensembles, choice]
        increases += 2 * gram[ensembles, choice]
        counts[ensembles, choice] += 1
        is_improved = total / size**2 < min_error
        weights = xp.where(is_improved[:, None], counts / size, weights)
        min_error = xp.where(is_improved, total / size**2, min_error)
    return weights


def compute_gram_errors(xp: Any, gram: Array, weights: Array) -> Array:
    """Return the squared error of each row of `weights`, and infinity for a row of zeros."""
    errors = ((weights[..., None, :] @ gram)[..., 0, :] * weights).sum(-1)
    return xp.where(weights.sum(-1) > 0, errors.clip(0), inf)


def compute_mixing_gains(ensemble_error: Array, products: Array, errors: Array) -> Array:
    """Return the fraction of `ensemble_error` that the best weight on one more member removes.

    `errors` are the members' own, and `products` the mean products of their residuals with the
    ensemble's.
    """
    distances = errors - 2 * products + ensemble_error + 1e-30
    weights = ((ensemble_error - products) / distances).clip(0, 1)
    return weights * (2 * (ensemble_error - products) - weights * distances) / ensemble_error
