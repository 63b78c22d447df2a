"""A small neural network in NumPy, designed to converge in few steps."""

from collections.abc import Collection, Iterator
from typing import Any

import numpy as np

from pipeseer.data.lazy_matrix import CHUNK_ROWS, LazyMatrix
from pipeseer.space.cost import Cost, Params, Statistics, Workload
from pipeseer.space.primitive import declare_learner
from pipeseer.space.primitives.iterative import IterativeLearner, Stages, as_float32
from pipeseer.tasks.objectives import OBJECTIVES


def orthogonalize(matrix: np.ndarray) -> np.ndarray:
    """Move the singular values toward 1 with three Newton-Schulz iterations, as Muon does."""
    wide = matrix.T if len(matrix) > matrix.shape[1] else matrix
    gram = wide @ wide.T.copy()
    # The Gram matrix's norm tightly bounds the largest singular value, which saves two iterations.
    bound = float(np.linalg.norm(gram)) + 1e-30
    gram /= bound
    update = _compute_newton_schulz_update(gram)
    # The updates accumulate in a small square matrix, so the wide one is multiplied only once.
    product = update * bound**-0.5
    for _ in range(2):
        gram = update @ gram @ update
        update = _compute_newton_schulz_update(gram)
        product = update @ product
    return product @ matrix if wide is matrix else matrix @ product.T


def _compute_newton_schulz_update(gram: np.ndarray) -> np.ndarray:
    update = gram @ gram
    update *= 2.0315
    update -= 4.775 * gram
    update.flat[:: len(update) + 1] += 3.4445
    return update


class MLP(IterativeLearner):
    """A step is one minibatch. Prediction uses a moving average of the weights.

    The inputs are the columns and, for each column with more than two values, `frequency_count`
    periodic embeddings whose initial frequencies have the standard deviation `frequency_scale`.
    Each input has a learned gain. `depth` layers of `width` units follow, with the activation
    x (1 + tanh x). Their matrices are trained with Muon, and all other weights with Adam.
    """

    allows_soft_targets = True

    allows_lazy = True

    def __init__(
        self,
        objective: str = "squared_error",
        steps: int = 300,
        width: int = 64,
        depth: int = 2,
        learning_rate: float = 0.06,
        weight_decay: float = 0.3,
        dropout: float = 0.0,
        frequency_count: int = 0,
        frequency_scale: float = 3.0,
        batch_size: int = 128,
        random_state: int = 0,
    ) -> None:
        self.objective = objective
        self.steps = steps
        self.width = width
        self.depth = depth
        self.learning_rate = learning_rate
        self.weight_decay = weight_decay
        self.dropout = dropout
        self.frequency_count = frequency_count
        self.frequency_scale = frequency_scale
        self.batch_size = batch_size
        self.random_state = random_state

    def _split_weights(self, flat: np.ndarray) -> list[np.ndarray]:
        """Return views: gains, frequencies, phases, head, head bias, layer biases, matrices."""
        periodic_count = len(self.periodic_columns_)
        input_count = self.n_features_in_ + periodic_count
        shapes: list[tuple[int, ...]] = [(input_count,), (periodic_count,), (periodic_count,)]
        shapes += [(self.width, self.n_outputs_), (self.n_outputs_,), *[(self.width,)] * self.depth]
        shapes += [(input_count, self.width), *[(self.width, self.width)] * (self.depth - 1)]
        ends = np.cumsum([np.prod(shape) for shape in shapes])
        flat = flat if len(flat) else np.zeros(ends[-1], np.float32)
        return [part.reshape(s) for part, s in zip(np.split(flat, ends[:-1]), shapes, strict=True)]

    def _forward(
        self,
        weights: list[np.ndarray],
        X: np.ndarray,
        masks: Any = None,
        tape: Any = None,
        dtype: Any = None,
    ) -> np.ndarray:
        """Run the network. Activations are `[units, rows]`, so that inner loops are contiguous.

        `dtype` is the precision of sin and tanh, by default that of `weights`.
        """
        gain, frequency, phase, head, head_bias, *layers = weights
        hidden = np.empty((len(gain), len(X)), gain.dtype)
        hidden[: X.shape[1]] = X.T
        columns = hidden[self.periodic_columns_]
        angles = columns * frequency[:, None]
        angles += phase[:, None]
        if dtype not in (None, angles.dtype.type):  # Reduce the range before rounding.
            angles -= 2 * np.pi * np.rint(angles / (2 * np.pi))
        np.sin(angles, out=hidden[X.shape[1] :], dtype=dtype)
        if tape is not None:
            tape.append((columns, angles))
        matrices = [gain[:, None] * layers[self.depth], *layers[self.depth + 1 :]]
        for index, matrix in enumerate(matrices):
            output = matrix.T @ hidden
            output += layers[index][:, None]
            gate = np.tanh(output, dtype=dtype)
            gate += 1
            output *= gate
            if tape is not None:
                derivative = 2 - gate
                derivative *= output
                derivative += gate
                if masks is not None:
                    output *= masks[index]
                    derivative *= masks[index]
                tape.append((hidden, derivative, matrix))
            hidden = output
        if tape is not None:
            tape.append(hidden)
        return self._objective.apply_inverse_link((head.T @ hidden + head_bias[:, None]).T)

    def _backward(
        self, weights: list[np.ndarray], grads: list[np.ndarray], tape: list, error: np.ndarray
    ) -> None:
        ones = np.ones(len(error), np.float32)
        grads[3][:], grads[4][:] = tape.pop() @ error, ones @ error
        error = np.dot(weights[3], error.T)
        for index in reversed(range(self.depth)):
            hidden, derivative, matrix = tape.pop()
            error *= derivative
            np.matmul(error, ones, out=grads[5 + index])
            np.matmul(hidden, error.T, out=grads[5 + self.depth + index])
            error = (matrix if index else matrix[self.n_features_in_ :]) @ error
        # Apply the chain rule to the product of the gains and the first matrix.
        first = grads[5 + self.depth]
        np.einsum("ij,ij->i", first, weights[5 + self.depth], out=grads[0])
        first *= weights[0][:, None]
        columns, angles = tape.pop()
        if len(angles):
            error *= np.cos(angles, out=angles)
            grads[1][:], grads[2][:] = np.einsum("ij,ij->i", error, columns), error @ ones

    def _initialize_weights(
        self, X: np.ndarray, mean_target: np.ndarray, rng: np.random.Generator
    ) -> np.ndarray:
        sample = np.sort(X[:: 1 + len(X) // 500], axis=0)
        non_binary = np.flatnonzero((sample[1:] != sample[:-1]).sum(axis=0) > 1)
        repeats = min(self.frequency_count, 512 // max(1, len(non_binary)))
        self.periodic_columns_ = np.repeat(non_binary, repeats)
        gain, frequency, phase, _, head_bias, *layers = weights = self._split_weights(np.empty(0))
        gain[:] = np.where(np.arange(len(gain)) < X.shape[1], 1, 0.3)
        frequency[:] = rng.normal(0, self.frequency_scale, len(frequency))
        phase[:] = rng.uniform(-np.pi, np.pi, len(phase))
        head_bias[:] = self._objective.apply_link(mean_target)
        for matrix in layers[self.depth :]:
            matrix[:] = rng.standard_normal(matrix.shape, np.float32) * (0.5 / len(matrix) ** 0.5)
        return np.concatenate([part.ravel() for part in weights])

    def _choose_stride(self, row_count: int, column_count: int) -> int:
        return int(
            np.clip(row_count // (2 * self.batch_size), 4, 30 if row_count < 200_000 else 100)
        )

    def _train(self, X: Any, y: np.ndarray, weight: np.ndarray, X_valid: Any) -> Stages:
        rng = np.random.default_rng(self.random_state)
        targets = self._encode_targets(y)
        flat = self._initialize_weights(X, weight @ targets / len(X), rng)
        average, gradient, momentum = flat.copy(), np.zeros_like(flat), np.zeros_like(flat)
        weights, grads, momenta, averaged = map(
            self._split_weights, (flat, gradient, momentum, average)
        )
        adam_size = sum(part.size for part in weights[: -self.depth])
        second_moment = np.zeros(adam_size, np.float32)
        adam_rates = np.full(adam_size, 0.15 * self.learning_rate, np.float32)
        adam_rates[: sum(part.size for part in weights[:3])] = self.learning_rate
        batch_size = scale_batch_size(self.batch_size, len(X))
        epoch_steps = len(X) // batch_size
        self.patience = 30 + 3 * epoch_steps
        is_active = rng.random((2 * batch_size, self.width), np.float32) >= self.dropout
        mask_pool = is_active.T.copy() / np.float32(1 - self.dropout)

        for step in range(self.steps):
            if step % epoch_steps == 0:
                batches = self._iter_batches(X, rng.permutation(len(X)), batch_size)
            rows, batch = next(batches)
            masks = None
            if self.dropout:
                starts = rng.integers(batch_size, size=self.depth)
                masks = [mask_pool[:, start : start + batch_size] for start in starts]
            tape: list = []
            outputs = self._forward(weights, batch, masks, tape)
            error = self._objective.compute_gradient(outputs, targets.take(rows, axis=0))
            self._backward(weights, grads, tape, error * weight.take(rows)[:, None])

            schedule = (1 + step / (100 + 5 * epoch_steps)) ** -0.5
            learning_rate = schedule * self.learning_rate
            momentum *= 0.9
            momentum += gradient
            second_moment += (gradient[:adam_size] ** 2 - second_moment) * max(0.03, 1 / (step + 1))
            adam_step = (0.1 * schedule) * adam_rates * momentum[:adam_size]
            flat[:adam_size] -= adam_step / (np.sqrt(second_moment) + 1e-8)
            flat[adam_size:] *= 1 - learning_rate * self.weight_decay * min(1, 16 / epoch_steps)
            for index in range(-self.depth, 0):
                direction = orthogonalize(0.9 * momenta[index] + grads[index])
                direction *= learning_rate
                weights[index] -= direction
            average += (flat - average) * (1 / (1 + step / 8))

            self.steps_ = step + 1
            if self.steps_ % self.stride_ == 0 or self.steps_ == self.steps:
                self._latest = average
                yield None if X_valid is None else self._forward_in_chunks(averaged, X_valid)

    def _iter_batches(
        self, X: Any, order: np.ndarray, batch_size: int
    ) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Yield row indices and features. A `LazyMatrix` is computed for many batches at once."""
        window_size = batch_size * (
            max(1, CHUNK_ROWS // batch_size) if isinstance(X, LazyMatrix) else 1
        )
        for start in range(0, len(order), window_size):
            rows = order[start : start + window_size]
            if isinstance(X, LazyMatrix):
                self._check_missing(window := as_float32(X[rows]))
            else:
                window = X.take(rows, axis=0)
            for offset in range(0, len(rows), batch_size):
                yield rows[offset : offset + batch_size], window[offset : offset + batch_size]

    def _forward_in_chunks(self, weights: list[np.ndarray], X: np.ndarray) -> np.ndarray:
        # sin and tanh are five times as fast in float32.
        chunks = (X[i : i + 512] for i in range(0, len(X), 512))
        return np.vstack([self._forward(weights, chunk, dtype=np.float32) for chunk in chunks])

    def save_best_iteration(self) -> None:
        self.weights_ = self._split_weights(self.__dict__.pop("_latest").copy())

    def _compute_outputs(self, X: Any) -> np.ndarray:
        # In float64, a row's result does not depend on how BLAS partitions the batch.
        return self._forward_in_chunks([part.astype(float) for part in self.weights_], X)


def scale_batch_size(batch_size: int, row_count: int) -> int:
    return min(row_count, batch_size * (4 if row_count > 30_000 else 2 if row_count > 6000 else 1))


def _estimate_cost(params: Params, workload: Workload) -> Cost:
    rows, width, outputs = workload.rows, workload.width, workload.outputs
    units, depth = params.get("width", 64), params.get("depth", 2)
    batch_size = scale_batch_size(params.get("batch_size", 128), rows)
    inputs = width + min(width * params.get("frequency_count", 0), 512)
    weights = units * (inputs + outputs + (depth - 1) * units)
    step = (
        1e-4 + weights * (batch_size * 4e-11 + 8e-9) + batch_size * (inputs + units * depth) * 2e-9
    )
    stage = step * min(max(rows / 256, 4), 30 if rows < 200_000 else 100)
    memory = 4 * rows * (width + outputs) + 40 * weights
    return Cost(stage, step, 60 + 12 * rows / batch_size, stage, memory)


def _is_applicable(params: Params, step_names: Collection[str], statistics: Statistics) -> bool:
    return "frequency_count" in params or "frequency_scale" not in params


PRIMITIVES = [
    declare_learner(
        "mlp",
        create_estimator=MLP,
        objectives=frozenset(OBJECTIVES),
        is_applicable=_is_applicable,
        estimate_learner_cost=_estimate_cost,
    )
]
