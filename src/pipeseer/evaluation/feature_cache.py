"""Each fold's features. A step that several pipelines share is fitted once."""

import threading
from collections import OrderedDict, defaultdict
from collections.abc import Callable, Hashable
from contextlib import nullcontext
from copy import copy
from dataclasses import dataclass, replace
from math import inf
from typing import Any

import numpy as np
from scipy import sparse

from pipeseer.data.blocks import take_rows
from pipeseer.data.lazy_matrix import LazyMatrix, materialize
from pipeseer.evaluation.context import EvaluationContext
from pipeseer.evaluation.splitting import subsample_indices
from pipeseer.runtime.resources import resolve_n_jobs
from pipeseer.space.applying import concatenate_columns
from pipeseer.space.builder import build_union
from pipeseer.space.pipeline import Chain, StepSpec, UnionSpec

MAX_CACHE_BYTES = 300_000_000
MIN_LAZY_ROWS = 100_000  # More than the samples that steps are fitted on.


@dataclass(frozen=True)
class Features:
    """Fitted steps, and their outputs for the training and validation rows."""

    steps: tuple[Any, ...]
    train_indices: Any
    train: Any
    valid: Any  # None for a model that is not validated.

    @property
    def nbytes(self) -> int:
        arrays = self.train.values() if isinstance(self.train, dict) else [self.train]
        return sum(2 * a.data.nbytes if sparse.issparse(a) else a.nbytes for a in arrays)


class FeatureStore:
    """A thread-safe store that evicts the least recently used features."""

    def __init__(self, max_bytes: float = MAX_CACHE_BYTES) -> None:
        self.max_bytes, self._size = max_bytes, 0
        self._entries: OrderedDict[Hashable, Features] = OrderedDict()
        self._lock = threading.Lock()
        self._key_locks: defaultdict[Hashable, threading.Lock] = defaultdict(threading.Lock)

    def get_or_compute(self, key: Hashable, compute: Callable[[], Features]) -> Features:
        with self._lock:
            key_lock = self._key_locks[key]
        with key_lock:
            with self._lock:
                if key in self._entries:
                    self._entries.move_to_end(key)
                    return self._entries[key]
            features = compute()
            if features.nbytes > self.max_bytes / 2:  # It would be evicted before it is reused.
                return features
            with self._lock:
                self._entries[key] = features
                self._size += features.nbytes
                while self._size > self.max_bytes:
                    self._size -= self._entries.popitem(last=False)[1].nbytes
            return features


class FeatureCache:
    """Computes the features of one context, and stores them. It is thread-safe."""

    def __init__(self, context: EvaluationContext, memory: float = inf) -> None:
        self.context, self._store = context, FeatureStore(min(MAX_CACHE_BYTES, memory / 4))
        self._shared_store: FeatureStore | None = None
        self._rows_key: Hashable = None
        self._row_bytes = sum(block.nbytes for block in context.blocks.values()) / len(context.y)
        self._is_large_table = self._row_bytes * len(context.y) > MAX_CACHE_BYTES / 4
        if (
            self._is_large_table and len(context.y) >= MIN_LAZY_ROWS
        ):  # Only subsamples are then stored.
            self._store.max_bytes /= 5
        # Computing features takes several times their size, so large ones are rate-limited.
        self._large_job_semaphore = threading.Semaphore(max(1, resolve_n_jobs(None) // 2))

    def get_features(
        self, chain: Chain, fold: int, max_rows: int | None, check_deadline: Callable[[], None]
    ) -> Features:
        """`check_deadline` is called before each step that has to be fitted, and may raise."""

        def take_fold() -> Features:
            splits, blocks = self.context.splits, self.context.blocks
            train = subsample_indices(splits.train_indices[fold], max_rows)
            validation = splits.get_validation_indices(fold)
            valid = None if validation is None else take_rows(blocks, validation, keep_sparse=True)
            numbers = blocks["numbers"]
            is_lazy = self._is_large_table and len(train) >= MIN_LAZY_ROWS
            if not (is_lazy and isinstance(numbers, np.ndarray)):
                return Features((), train, take_rows(blocks, train, keep_sparse=True), valid)
            others = {name: block[train] for name, block in blocks.items() if name != "numbers"}
            lazy = LazyMatrix(len(train), lambda rows: numbers[train[rows]])
            return Features((), train, others | {"numbers": lazy}, valid)

        def apply_chain(chain: Chain, key: tuple, get_input: Callable[[], Features]) -> Features:
            if not chain:
                return get_input()
            return self._get_or_compute((*key, *chain), lambda: apply_last(chain, key, get_input))

        def apply_last(chain: Chain, key: tuple, get_input: Callable[[], Features]) -> Features:
            inputs, node = apply_chain(chain[:-1], key, get_input), chain[-1]
            if isinstance(node, UnionSpec):
                prefix = (*key, *chain[:-1])
                branches = [apply_chain(branch, prefix, lambda: inputs) for branch in node.branches]
                return _concatenate_branches(inputs, branches)
            check_deadline()
            return self._fit_step(node, inputs, fold)

        root = fold, max_rows
        is_large = self._row_bytes * (max_rows or len(self.context.y)) > MAX_CACHE_BYTES / 4
        with self._large_job_semaphore if is_large else nullcontext():
            features = apply_chain(chain, root, lambda: self._get_or_compute(root, take_fold))
        if isinstance(features.train, LazyMatrix):  # Each job has its own deadline.
            features = replace(features, train=copy(features.train))
            features.train.check_deadline = check_deadline
        return features

    def _fit_step(self, step: StepSpec, inputs: Features, fold: int) -> Features:
        builder, train, valid = self.context.builder, inputs.train, inputs.valid
        estimator = builder.build_step(step)
        primitive = builder.primitives[step.name]
        y = self.context.get_targets(fold)[inputs.train_indices]
        train = train if primitive.reads_row_chunks else materialize(train)
        if inputs.steps and primitive.mutates_input:
            train, valid = train.copy(), None if valid is None else valid.copy()
        # A step with its own `fit_transform` treats the training rows differently from others.
        if isinstance(source := train, LazyMatrix) and "fit_transform" not in vars(type(estimator)):
            estimator.fit(source, y)
            train = LazyMatrix(len(source), lambda i: estimator.transform(source[i]), source.nbytes)
        else:
            train = estimator.fit_transform(train, y)
        valid = None if valid is None else estimator.transform(valid)
        if hasattr(train, "to_numpy"):
            train, valid = train.to_numpy(), None if valid is None else valid.to_numpy()
        return Features((*inputs.steps, estimator), inputs.train_indices, train, valid)

    def share(self, store: FeatureStore, rows_key: Hashable) -> None:
        """Keep the features that ignore the target in `store`, for others with the same rows."""
        if not self._is_large_table:
            store.max_bytes = self._store.max_bytes / 2
            self._shared_store, self._rows_key = store, rows_key

    def _get_or_compute(self, key: tuple, compute: Callable[[], Features]) -> Features:
        """`key` is the fold, the sample size, and the steps."""
        if self._shared_store is None or self._uses_target(key[2:]):
            return self._store.get_or_compute(key, compute)
        return self._shared_store.get_or_compute((self._rows_key, key), compute)

    def _uses_target(self, chain: Chain) -> bool:
        return any(
            any(map(self._uses_target, node.branches))
            if isinstance(node, UnionSpec)
            else self.context.builder.primitives[node.name].uses_target
            for node in chain
        )


def _concatenate_branches(inputs: Features, branches: list[Features]) -> Features:
    union = build_union([branch.steps[len(inputs.steps) :] for branch in branches])
    parts = [branch.train for branch in branches]
    if any(isinstance(part, LazyMatrix) for part in parts) and not any(map(sparse.issparse, parts)):
        nbytes = sum(part.nbytes for part in parts)
        train = LazyMatrix(len(parts[0]), lambda i: np.hstack([part[i] for part in parts]), nbytes)
    else:
        train = concatenate_columns(list(map(materialize, parts)))
    valid = None if inputs.valid is None else concatenate_columns([b.valid for b in branches])
    return Features((*inputs.steps, union), inputs.train_indices, train, valid)
