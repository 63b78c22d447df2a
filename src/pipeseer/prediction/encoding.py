"""Encode pipelines as bags of tokens, the input of the surrogate network.

`scale svm(C=10)` has the tokens `learner svm`, `scale`, `first scale`, `last scale`, `svm.C` and
`.C`. The last two have the magnitude log(10).
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from math import inf, log
from typing import Any
from zlib import crc32

import numpy as np
from scipy import sparse

from pipeseer.space.pipeline import Chain, PipelineSpec, StepSpec, Value
from pipeseer.space.renamed_hyperparameters import get_stable_name

UNKNOWN_TOKEN_BUCKETS = 16
"""The number of trailing columns into which out-of-vocabulary tokens are hashed."""

MIN_DATASETS_PER_TOKEN = 8
UNKNOWN_TOKENS = {role: f"unknown {role}" for role in ("learner", "step", "setting")}
"""The placeholder of an out-of-vocabulary token, by role. One without a role is ignored."""

Token = tuple[str, str, float | None]
"""A role or "", a name, and a magnitude: the logarithm of a positive hyperparameter, or None."""

_Hyperparameter = tuple[str, str, Value, type]
"""A step name, and a hyperparameter's name, value and type. The type distinguishes 1 from True."""

_Component = Token | _Hyperparameter


class Vocabulary:
    """Assign each token an indicator column and, for its magnitude, a z-score and its square.

    `tokens` maps each name to the mean and standard deviation of its magnitude, or to (0, 0).
    """

    def __init__(self, tokens: Mapping[str, Sequence[float]]) -> None:
        self.tokens = tokens
        self._columns: dict[str, int] = {}
        column_count = 0
        for name, (_, std) in tokens.items():
            self._columns[name] = column_count
            column_count += 3 if std else 1
        self.width = column_count + UNKNOWN_TOKEN_BUCKETS

    @staticmethod
    def from_pipelines(pipelines_by_dataset: Iterable[Iterable[PipelineSpec]]) -> Vocabulary:
        """Keep the tokens that occur on enough datasets."""
        magnitudes: defaultdict[str, list[float]] = defaultdict(list)
        counts: Counter[str] = Counter()
        for pipelines in pipelines_by_dataset:
            components = {c for pipeline in pipelines for c in _get_components(pipeline)}
            pairs = {(name, magnitude) for c in components for _, name, magnitude in _tokenize(c)}
            counts.update({name for name, _ in pairs})
            for name, magnitude in pairs:
                if magnitude is not None:
                    magnitudes[name].append(magnitude)
        min_count = min(MIN_DATASETS_PER_TOKEN, max(counts.values(), default=0) / 2)
        tokens = dict.fromkeys(UNKNOWN_TOKENS.values(), (0.0, 0.0))
        for name in sorted(name for name, count in counts.items() if count >= min_count):
            logs = sorted(magnitudes[name])
            tokens[name] = (np.mean(logs).item(), max(np.std(logs).item(), 0.3)) if logs else (0, 0)
        return Vocabulary(tokens)

    def has_learner(self, name: str) -> bool:
        return f"learner {name}" in self.tokens

    def has_primitive(self, name: str) -> bool:
        return any(prefix + name in self.tokens for prefix in ("", "learner ", "dates ", "texts "))

    def encode(self, pipelines: Iterable[PipelineSpec], embedding: np.ndarray | None = None) -> Any:
        """Return a sparse `[pipelines, width]` matrix, or its dense product with `embedding`.

        Pipelines share most components, so each component is encoded once and the rows are summed.
        """
        indices: defaultdict[_Component, int] = defaultdict(lambda: len(indices))
        columns, row_offsets = list[int](), [0]
        for pipeline in pipelines:
            columns += map(indices.__getitem__, _get_components(pipeline))
            row_offsets.append(len(columns))
        arrays = (np.ones(len(columns), np.float32), np.array(columns, int), row_offsets)
        counts = sparse.csr_array(arrays, (len(row_offsets) - 1, len(indices)))
        encoded = self._encode_components(list(indices))
        return counts @ (encoded if embedding is None else encoded @ embedding)

    def _encode_components(self, components: Sequence[_Component]) -> sparse.csr_array:
        entries, row_offsets = [], [0]
        for component in components:
            for token in _tokenize(component):
                entries += self._encode_token(*token)
            row_offsets.append(len(entries))
        columns, values = np.reshape(entries, (-1, 2)).T
        arrays = (values.astype(np.float32), columns.astype(int), row_offsets)
        return sparse.csr_array(arrays, (len(components), self.width))

    def _encode_token(
        self, role: str, name: str, magnitude: float | None
    ) -> list[tuple[int, float]]:
        """Return (column, value) pairs."""
        if (column := self._columns.get(name)) is None:
            if not role:
                return []
            bucket = self.width - 1 - crc32(name.encode(errors="replace")) % UNKNOWN_TOKEN_BUCKETS
            distance = (1.5 if role == "learner" else 0.7) if magnitude is None else 0.4 * magnitude
            return [(self._columns[UNKNOWN_TOKENS[role]], 1), (bucket, distance)]
        mean, std = self.tokens[name]
        if magnitude is None or not std:
            return [(column, 1)]
        z_score = min(max((magnitude - mean) / std, -3), 3)
        return [(column, 1), (column + 1, z_score), (column + 2, z_score * z_score / 3)]


def _get_components(pipeline: PipelineSpec) -> list[_Component]:
    """Return the tokens, except that hyperparameters are left untokenized, which is faster."""
    chain, learner = pipeline.features, pipeline.learner
    components: list[_Component] = [(learner.name, k, v, type(v)) for k, v in learner.params]
    components.append(("learner", f"learner {learner.name}", None))
    _append_components(components, chain)
    if chain:
        for position, node in (("first", chain[0]), ("last", chain[-1])):
            name = node.name if isinstance(node, StepSpec) else "union"
            components.append(("", f"{position} {name}", None))
    return components


def _append_components(components: list[_Component], chain: Chain, prefix: str = "") -> None:
    for node in chain:
        if isinstance(node, StepSpec):
            # Date and text branches reuse numeric transformers, with far less effect on the score.
            prefix = f"{node.name} " if node.name in ("dates", "texts") else prefix
            components.append(("step", name := prefix + node.name, None))
            for key, value in node.params:
                components.append((name, key, value, type(value)))
        else:
            for branch in node.branches:
                if branch:
                    _append_components(components, branch, prefix)
                else:
                    components.append(("", "nothing", None))


def _tokenize(component: _Component) -> Iterator[Token]:
    """A hyperparameter also yields an unqualified token, which generalizes across primitives."""
    if len(component) == 3:
        yield component
        return
    step_name, key, value, _ = component
    key = get_stable_name(step_name.rpartition(" ")[2], key)
    for role, name in (("setting", f"{step_name}.{key}"), ("", f".{key}")):
        if isinstance(value, int | float) and not isinstance(value, bool) and 0 < value < inf:
            yield role, name, log(value)
        else:
            yield role, f"{name}={value}", None
