"""The trained slice policy, with the pool of pipelines that it schedules."""

import io
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from importlib.resources import files
from math import exp
from zipfile import BadZipFile

import numpy as np

from pipeseer.provenance.records import Profile
from pipeseer.provenance.store import Store, StoreError
from pipeseer.search.slicing.network import SliceOutputs, apply_network, initialize_weights
from pipeseer.search.slicing.state import SliceState, compute_features
from pipeseer.space.pipeline import PipelineSpec
from pipeseer.space.syntax import parse_pipeline

SLICE_POLICY_ATTACHMENT_NAME = "slice_policy.npz"


def build_token_matrix(pool: Sequence[PipelineSpec]) -> np.ndarray:
    """Mark each pipeline's own index, and the primitives that it shares with some others."""
    steps = [{step.name for step in pipeline.steps()} for pipeline in pool]
    marks = np.array([[name in names for name in sorted(set().union(*steps))] for names in steps])
    is_shared = (marks.sum(axis=0) > 1) & ~marks.all(axis=0)
    return np.hstack([np.eye(len(pool)), marks[:, is_shared]]).astype(np.float32)


def compute_constant_error(profile: Profile) -> float:
    """Return the squared error of a constant prediction. The Brier score is approximate."""
    statistics = profile.statistics
    if profile.task == "regression":
        return statistics["constant_loss"] or 1.0
    if profile.task == "multiclass":
        return 1 - exp(-statistics["constant_loss"]) or 1.0
    fraction = statistics["rarest_class"] / statistics["rows"]
    return fraction * (1 - fraction)


@dataclass(frozen=True)
class SlicePolicy:
    """The network's weights, and the mean and standard deviation of each meta-feature."""

    pool: list[PipelineSpec]
    weights: dict[str, np.ndarray]
    feature_means: np.ndarray
    feature_stds: np.ndarray

    @staticmethod
    def from_bytes(content: bytes) -> SlicePolicy:
        with np.load(io.BytesIO(content)) as archive:
            arrays = dict(archive)
        pool = [parse_pipeline(line) for line in arrays.pop("pool").tobytes().decode().splitlines()]
        means, stds = arrays.pop("standardization")
        return SlicePolicy(pool, arrays, means, stds)

    def to_bytes(self) -> bytes:
        arrays = self.weights | {
            "pool": np.frombuffer("\n".join(map(str, self.pool)).encode(), np.uint8),
            "standardization": np.stack([self.feature_means, self.feature_stds]),
        }
        np.savez(file := io.BytesIO(), allow_pickle=False, **arrays)
        return file.getvalue()

    @cached_property
    def tokens(self) -> np.ndarray:
        return build_token_matrix(self.pool)

    def standardize(self, meta_features: np.ndarray) -> np.ndarray:
        """Return standard scores, clipped to limit extrapolation."""
        scores = (meta_features - self.feature_means) / self.feature_stds
        return np.nan_to_num(scores).clip(-2.5, 2.5).astype(np.float32)

    def evaluate(self, state: SliceState) -> SliceOutputs:
        return apply_network(np, self.weights, self.tokens, compute_features(np, state))


def load_slice_policy(store: Store | None = None) -> SlicePolicy:
    """Load the policy that `pipeseer pretrain` saved in `store`, or else the bundled policy."""
    if store is None or (content := store.attachment(SLICE_POLICY_ATTACHMENT_NAME)) is None:
        return _load_bundled_policy()
    try:
        policy = SlicePolicy.from_bytes(content)
        expected = initialize_weights(policy.tokens.shape[1], len(policy.feature_means), 0)
        if any(policy.weights[name].shape != array.shape for name, array in expected.items()):
            raise ValueError("its layer shapes differ from this version's")
    except (ValueError, KeyError, TypeError, OSError, EOFError, BadZipFile) as error:
        raise StoreError(
            f"cannot load {SLICE_POLICY_ATTACHMENT_NAME} from {store.path}: {error}. "
            "Run `pipeseer pretrain --slices` on it again"
        ) from error
    return policy


@cache
def _load_bundled_policy() -> SlicePolicy:
    path = files(__package__).joinpath(SLICE_POLICY_ATTACHMENT_NAME)
    return SlicePolicy.from_bytes(path.read_bytes())
