"""The settings that Algorithm 1 selects for a store. The defaults are the paper's selection."""

import json
from dataclasses import asdict, dataclass, field
from itertools import product
from typing import Literal, Self, get_args

from pipeseer.space.renamed_hyperparameters import rename_hyperparameters

DataEncoding = Literal["difficulty", "meta-features"]
PipelineEncoding = Literal["one-hot", "gin"]
ENCODINGS: list[tuple[DataEncoding, PipelineEncoding]] = list(
    product(get_args(DataEncoding), get_args(PipelineEncoding))
)
ACTIVATIONS = {"relu": "ReLU", "tanh": "Tanh", "gelu": "GELU", "sigmoid": "Sigmoid"}
DEFAULT_P3M_STEPS = 300
CONFIGURATION_PREFIX = "ml4ml/configuration/"
"""The attachment name of a configuration is this prefix and the metric name."""


@dataclass(frozen=True)
class DDNet:
    """The architecture of the network whose holdout score is a dataset's difficulty number."""

    layers: int = 3
    width: int = 256
    activation: str = "relu"

    def __post_init__(self) -> None:
        if min(self.layers, self.width) < 1:
            raise ValueError(
                f"DDNet's layers and width must be >= 1, not {self.layers} and {self.width}"
            )
        if self.activation not in ACTIVATIONS:
            raise ValueError(
                f"DDNet's activation is {self.activation!r}, but must be one of "
                f"{', '.join(ACTIVATIONS)}"
            )

    def __str__(self) -> str:
        return f"{self.layers}x{self.width} {self.activation}"


@dataclass(frozen=True)
class Configuration:
    """The settings for predicting one metric from one store. The field names are stored as JSON.

    Attributes
    ----------
    threshold : float
        The largest difference in difficulty number that passes the filter.
    steps : int
        The maximum number of optimizer steps for P3M.
    pool : tuple of str or None
        The pipelines whose runs are used. None uses all runs.
    error : float or None
        The root mean squared error of the transformed score on held-out dataset families.
    """

    metric: str = "accuracy"
    classify: bool = True
    data_encoding: DataEncoding = "difficulty"
    pipeline_encoding: PipelineEncoding = "one-hot"
    threshold: float = 0.1
    ddnet: DDNet = field(default_factory=DDNet)
    steps: int = DEFAULT_P3M_STEPS
    pool: tuple[str, ...] | None = field(default=None, repr=False)
    error: float | None = None

    def to_bytes(self) -> bytes:
        return json.dumps(asdict(self)).encode()

    @classmethod
    def from_bytes(cls, content: bytes) -> Self:
        fields = json.loads(content)
        pool = (
            None if fields["pool"] is None else tuple(map(rename_hyperparameters, fields["pool"]))
        )
        return cls(**fields | {"ddnet": DDNet(**fields["ddnet"]), "pool": pool})
