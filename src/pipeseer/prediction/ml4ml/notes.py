"""The dataset metadata that ML4ML requires. A store has no rows, so this is an attachment."""

import json
from collections.abc import Iterable
from dataclasses import asdict, dataclass, field
from typing import Self

import numpy as np

from pipeseer.data.blocks import Blocks
from pipeseer.data.dataset import Dataset
from pipeseer.prediction.ml4ml import REQUIRED_PACKAGES
from pipeseer.prediction.ml4ml.configuration import DDNet
from pipeseer.prediction.ml4ml.targets import compute_baseline_losses
from pipeseer.prediction.pytorch import find_missing_packages
from pipeseer.provenance.store import Store

METADATA_PREFIX = "ml4ml/notes/"
"""The attachment name of a dataset's metadata is this prefix and the table id."""


@dataclass
class DatasetMetadata:
    """ML4ML's description of a dataset. The field names are stored as JSON.

    Attributes
    ----------
    difficulty : dict of str to float
        The difficulty number, by `str(ddnet)`.
    meta_features : dict of str to float
        The meta-features, by name.
    constants : dict of str to float
        The loss of the best constant prediction, by metric name.
    """

    difficulty: dict[str, float] = field(default_factory=dict)
    meta_features: dict[str, float] = field(default_factory=dict)
    constants: dict[str, float] = field(default_factory=dict)

    def to_bytes(self) -> bytes:
        return json.dumps(asdict(self), separators=(",", ":")).encode()

    @classmethod
    def from_bytes(cls, content: bytes | None) -> Self:
        return cls() if content is None else cls(**json.loads(content))

    def is_complete(self, ddnets: Iterable[DDNet]) -> bool:
        """Return whether there are meta-features, and a difficulty number for all `ddnets`."""
        return bool(self.meta_features) and all(str(ddnet) in self.difficulty for ddnet in ddnets)

    def compute_missing(
        self,
        blocks: Blocks,
        y: np.ndarray,
        groups: np.ndarray | None = None,
        ddnets: Iterable[DDNet] = (DDNet(),),
        *,
        with_meta_features: bool = True,
    ) -> Self:
        """Compute the missing values in place. `y` holds class codes or floats."""
        from pipeseer.prediction.ml4ml.ddnet import compute_difficulty_number

        self.constants = compute_baseline_losses(y)
        for ddnet in ddnets:
            if str(ddnet) not in self.difficulty:
                self.difficulty[str(ddnet)] = compute_difficulty_number(blocks, y, groups, ddnet)
        if with_meta_features and not self.meta_features:
            from pipeseer.prediction.ml4ml.meta_features import extract_meta_features

            self.meta_features = extract_meta_features(blocks, y)
        return self


def note_table(
    store: Store, table_id: str, dataset: Dataset, ddnets: Iterable[DDNet] = (DDNet(),)
) -> bool:
    """Compute the metadata that `pipeseer configure` requires, and attach it to a store.

    Parameters
    ----------
    store : Store
        The store that holds the dataset's runs.
    table_id : str
        The dataset's id in `store`.
    dataset : Dataset
        The rows on which the runs were evaluated.
    ddnets : iterable of DDNet, default=(DDNet(),)
        The architectures for which to compute a difficulty number.

    Returns
    -------
    attached : bool
        False if the extra `learn` is not installed. The store is then unchanged.
    """
    store.profile(table_id)  # Raises for an unknown id.
    if find_missing_packages(REQUIRED_PACKAGES):
        return False
    metadata = DatasetMetadata.from_bytes(store.attachment(METADATA_PREFIX + table_id))
    metadata.compute_missing(dataset.blocks, dataset.y, dataset.groups, ddnets)
    store.attach(METADATA_PREFIX + table_id, metadata.to_bytes())
    return True
