"""P3M: a network that maps a dataset encoding and a pipeline encoding to the pipeline's result."""

from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd
import torch
from torch import Tensor, nn
from torch.nn.functional import binary_cross_entropy_with_logits

from pipeseer.prediction.ml4ml.configuration import Configuration, PipelineEncoding
from pipeseer.prediction.ml4ml.gin import GinEncoder
from pipeseer.prediction.ml4ml.matrix import standardize_columns
from pipeseer.prediction.ml4ml.mlp import build_mlp, train_network
from pipeseer.prediction.ml4ml.notes import DatasetMetadata
from pipeseer.prediction.ml4ml.runs import DatasetRuns
from pipeseer.prediction.pytorch import use_torch_seed
from pipeseer.space.pipeline import PipelineSpec

HIDDEN_SIZES = [256, 256, 256]
MAX_Z_SCORE = 3.0  # Inputs are clipped, because the network does not extrapolate reliably.
MIN_FEATURE_STD = 0.05  # Standardization must not amplify smaller differences between datasets.


class OneHotEncoder(nn.Identity):
    """Encodes a pipeline as an indicator vector of its primitives."""

    def __init__(self, vocabulary: Mapping[str, int]) -> None:
        super().__init__()
        self.vocabulary, self.width = vocabulary, len(vocabulary)

    def to_tensors(self, pipelines: Sequence[PipelineSpec]) -> tuple[Tensor, ...]:
        vectors = np.zeros((len(pipelines), self.width + 1), np.float32)
        for vector, pipeline in zip(vectors, pipelines, strict=True):
            vector[[self.vocabulary.get(step.name, -1) for step in pipeline.steps()]] = 1
        return (torch.from_numpy(vectors[:, :-1]),)


_PIPELINE_ENCODERS: dict[PipelineEncoding, type[OneHotEncoder | GinEncoder]] = {
    "one-hot": OneHotEncoder,
    "gin": GinEncoder,
}


class DatasetEncoder:
    """Standardizes the difficulty number or the meta-features, with statistics from `training`."""

    def __init__(self, training: Sequence[DatasetMetadata], configuration: Configuration) -> None:
        self._configuration = configuration
        features = pd.DataFrame(map(self._get_features, training))
        self._means = features.mean()
        self._reference = features.fillna(self._means).to_numpy()

    def __call__(self, datasets: Sequence[DatasetMetadata]) -> Tensor:
        features = pd.DataFrame(map(self._get_features, datasets), columns=self._means.index)
        values = np.where(features.isna(), self._means, features.to_numpy(float))
        z_scores = standardize_columns(values, self._reference, MIN_FEATURE_STD)
        return torch.tensor(z_scores.clip(-MAX_Z_SCORE, MAX_Z_SCORE), dtype=torch.float32)

    def _get_features(self, metadata: DatasetMetadata) -> dict[str, float]:
        if self._configuration.data_encoding == "difficulty":
            return {"difficulty": metadata.difficulty[str(self._configuration.ddnet)]}
        values = np.arcsinh(list(metadata.meta_features.values()))  # They span many magnitudes.
        return dict(zip(metadata.meta_features, values, strict=True))


class P3M:
    """The constructor trains on all runs of `datasets`, jointly with the GIN encoder if any.

    The first output is the transformed score, trained on the successful runs. The second, which
    the paper does not have, is the logit of an error or a timeout.

    Attributes
    ----------
    vocabulary : dict of str to int
        The index of each primitive in the training runs.
    """

    def __init__(
        self, datasets: Sequence[DatasetRuns], configuration: Configuration, seed: int = 0
    ) -> None:
        metadata = [dataset.metadata for dataset in datasets]
        self._encode_datasets = DatasetEncoder(metadata, configuration)
        dataset_features = self._encode_datasets(metadata)
        runs = [(i, p) for i, dataset in enumerate(datasets) for p in dataset.pipelines]
        runs += [(i, p) for i, dataset in enumerate(datasets) for p in dataset.failed_pipelines]
        pipelines: dict[PipelineSpec, int] = {}
        dataset_indices = torch.tensor([index for index, _ in runs])
        pipeline_indices = torch.tensor([pipelines.setdefault(p, len(pipelines)) for _, p in runs])
        names = sorted({step.name for pipeline in pipelines for step in pipeline.steps()})
        self.vocabulary = {name: index for index, name in enumerate(names)}
        targets = np.concatenate([dataset.targets for dataset in datasets])
        self._mean, self._std = float(targets.mean()), float(targets.std())
        z_scores = torch.tensor(standardize_columns(targets, targets), dtype=torch.float32)

        # Starting at the base rate keeps the failure loss from dominating the first steps.
        failure_rate = torch.tensor(1 - len(targets) / len(runs))
        self._output_offsets = torch.tensor([0, failure_rate.logit(eps=1e-3)])

        def compute_loss(batch: Tensor) -> Tensor:
            outputs = self._forward(
                dataset_features[dataset_indices[batch]],
                [tensor[pipeline_indices[batch]] for tensor in pipeline_tensors],
            )
            failed = batch >= len(targets)  # The successful runs come first in `runs`.
            errors = outputs[~failed, 0] - z_scores[batch[~failed]]
            failure_loss = binary_cross_entropy_with_logits(outputs[:, 1], failed.float())
            return errors.square().sum() / max(len(errors), 1) + failure_loss

        with use_torch_seed(seed):
            self._encoder = _PIPELINE_ENCODERS[configuration.pipeline_encoding](self.vocabulary)
            input_size = dataset_features.shape[1] + self._encoder.width
            self._head = build_mlp([input_size, *HIDDEN_SIZES, 2])
            pipeline_tensors = self._encoder.to_tensors(list(pipelines))
            network = nn.ModuleList([self._encoder, self._head])
            train_network(network, compute_loss, len(runs), configuration.steps)

    def predict(
        self, metadata: DatasetMetadata, pipelines: Sequence[PipelineSpec]
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return each pipeline's transformed score if it succeeds, and its failure probability."""
        if not pipelines:
            return np.zeros(0), np.zeros(0)
        with use_torch_seed(0):
            dataset_features = self._encode_datasets([metadata]).expand(len(pipelines), -1)
            outputs = self._forward(dataset_features, self._encoder.to_tensors(pipelines)).double()
        return self._mean + self._std * outputs[:, 0].numpy(), outputs[:, 1].sigmoid().numpy()

    def _forward(self, dataset_features: Tensor, pipeline_tensors: Sequence[Tensor]) -> Tensor:
        inputs = torch.cat([dataset_features, self._encoder(*pipeline_tensors)], dim=1)
        return self._head(inputs) + self._output_offsets
